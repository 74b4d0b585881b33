//! Opening the files that a command names, with a progress bar for the reading that follows.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Once, mpsc};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use treepack::checkpoint::find_step;
use treepack::{LeftOut, Limits, LoadOptions, Result, Value};

use crate::args::Reading;
use crate::failure::{about_file, warn};

/// Work that ends sooner shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(200);

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// The step that a path such as `run/@latest` names, which the user is told. Any other path stays as it is.
pub fn named_step(path: &Path) -> Result<PathBuf> {
    let found = find_step(path).transpose().filter(|_| !path.exists() && !is_folder(path)).transpose()?;
    if let Some(step) = &found {
        let _ = writeln!(
            io::stderr(),
            "treepack: {}",
            about_file(path, format_args!("this is {}", step.display()))
        );
    }
    Ok(found.unwrap_or_else(|| path.to_owned()))
}

/// Adds what the command line says of reading.
pub fn options_for(reading: &Reading, mut options: LoadOptions) -> LoadOptions {
    if let Some(root) = &reading.root {
        options = options.root(root);
    }
    if !reading.patterns.is_empty() {
        options = options.select(&reading.patterns);
    }
    options = reading.rank.into_iter().fold(options, LoadOptions::rank);
    if let Some(bytes) = reading.limit.max_bytes {
        options = options.limits(Limits::new().max_bytes(bytes));
    }
    reading.void_dtypes.iter().cloned().fold(options, LoadOptions::void_dtype).flat(reading.flat)
}

/// A file's tree, and what else the file has.
pub fn open(path: &Path, reading: &Reading, options: LoadOptions) -> Result<(Value, Option<LeftOut>)> {
    let (path, (sender, left_out)) = (&named_step(path)?, mpsc::channel());
    let options = options_for(reading, options).on_left_out(move |what| sender.send(what).or(Ok(())));
    let tree =
        if is_standard_stream(path) { options.open_reader(io::stdin().lock()) } else { options.open(path) }?;

    // Metadata is the least of what may be left out.
    let left_out = left_out.try_iter().min_by_key(|what| matches!(what, LeftOut::Metadata(_)));
    match left_out {
        Some(LeftOut::LaterItems) => warn(
            path,
            "the file has several arrays or pickles, and only the first is read; if equinox wrote it, name it .eqx",
        ),
        Some(LeftOut::LaterBytes) => warn(path, "the file goes on after its tree, and the rest is not read"),
        Some(ref what @ LeftOut::OtherRanks(_)) => warn(path, what.to_string()),
        _ => {}
    }
    Ok((tree, left_out))
}

/// Options that draw a bar on standard error, if it is a terminal, as the tree's arrays are read.
///
/// The bar goes away when they have all been read, or the tree is dropped.
pub fn with_bar(action: &'static str) -> LoadOptions {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left");
    let bar = ProgressBar::hidden()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(action)
        .with_finish(ProgressFinish::AndClear);
    let (start, shown) = (Instant::now(), Once::new());
    LoadOptions::new().progress(move |done, total| {
        if done == total {
            bar.finish_and_clear();
        } else if start.elapsed() >= BAR_DELAY {
            shown.call_once(|| {
                bar.set_length(total);
                bar.set_draw_target(ProgressDrawTarget::stderr());
            });
            bar.set_position(done);
        }
    })
}

pub fn is_folder(path: &Path) -> bool {
    treepack_store::Location::parse(path).is_ok_and(|location| location.is_folder())
}
