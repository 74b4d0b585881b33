//! Opening the files that a command names, with a progress bar for the reading that follows.

use std::io;
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use treepack::{LoadOptions, Value};

use crate::args::Selection;

/// Work that ends sooner shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(200);

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn open(path: &Path, selection: &Selection, mut options: LoadOptions) -> treepack::Result<Value> {
    if !selection.patterns.is_empty() {
        options = options.select(&selection.patterns);
    }
    if is_standard_stream(path) { options.open_reader(io::stdin().lock()) } else { options.open(path) }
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
