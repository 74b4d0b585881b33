//! `ls`, and `verify` for a checkpoint folder.

use std::io::Write;
use std::path::Path;

use indicatif::{HumanBytes, HumanDuration};
use serde_json::json;
use treepack::checkpoint::{CheckpointReader, Pick, Step};
use treepack_core::text::Printable;

use crate::args::Ls;
use crate::failure::{BAD_FILE, Failure, Outcome, SUCCESS, about_file, unless_closed, warn};
use crate::inspect::counted;

pub fn list(args: &Ls, out: &mut impl Write) -> Outcome {
    let reader = CheckpointReader::new(&args.folder);
    let (steps, set_aside) = (reader.all_steps()?, reader.set_aside_folders()?);
    if steps.is_empty()
        && set_aside.is_empty()
        && let Err(of_other_tools) = reader.open(Pick::Latest)
    {
        warn(&args.folder, of_other_tools.message());
    }
    if args.json {
        let describe = |(number, step): &(u64, treepack::Result<Step>)| match step {
            Ok(step) => step_as_json(step),
            Err(cause) => json!({"step": number, verdict(cause): format!("{cause:#}")}),
        };
        let set_aside: Vec<_> = set_aside.iter().map(|path| path.to_string_lossy()).collect();
        writeln!(
            out,
            "{:#}",
            json!({"steps": Vec::from_iter(steps.iter().map(describe)), "set_aside": set_aside})
        )?;
        return Ok(SUCCESS);
    }
    writeln!(out, "{:>10}  {:>11}  {:16}  METRICS", "STEP", "SIZE", "SAVED")?;
    for (number, step) in &steps {
        let cells = step.as_ref().map_or_else(|cause| format!("{}: {cause:#}", verdict(cause)), cells);
        writeln!(out, "{number:>10}  {}", cells.trim_end())?;
    }
    set_aside.iter().try_for_each(|path| writeln!(out, "{}", about_file(path, "set aside")))?;
    writeln!(out, "{}", counted(steps.len(), "step"))?;
    Ok(SUCCESS)
}

/// For a manifest that cannot be read.
fn verdict(cause: &treepack::Error) -> &'static str {
    let is_refused = cause.io_error().is_some_and(|cause| cause.kind() != std::io::ErrorKind::NotFound);
    if is_refused || cause.kind() == treepack::ErrorKind::Unsupported { "unreadable" } else { "damaged" }
}

fn cells(step: &Step) -> String {
    let age = format!("{} ago", HumanDuration(step.saved_at().elapsed().unwrap_or_default()));
    let metrics: Vec<_> =
        step.metrics().iter().map(|(name, metric)| format!("{}={metric:?}", Printable(name))).collect();
    let health = step.nans().map(|nans| format!("unhealthy: {nans}"));
    let notes = Vec::from_iter(metrics.into_iter().chain(health)).join(" ");
    format!("{:>11}  {age:16}  {notes}", HumanBytes(step.bytes()).to_string())
}

fn step_as_json(step: &Step) -> serde_json::Value {
    let spell = |metric: &f64| if metric.is_finite() { json!(metric) } else { json!(format!("{metric:?}")) };
    let metrics: serde_json::Map<_, _> =
        step.metrics().iter().map(|(name, metric)| (name.clone(), spell(metric))).collect();
    let saved_at = step.saved_at().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs();
    json!({"step": step.number(), "path": step.path().to_string_lossy(), "bytes": step.bytes(), "saved_at": saved_at, "metrics": metrics, "healthy": step.is_healthy(), "nans": step.nans()})
}

/// `None` if the folder has no steps, and so may be one itself.
pub fn verify(folder: &Path, out: &mut impl Write) -> Result<Option<u8>, Failure> {
    let reader = CheckpointReader::new(folder);
    let (steps, mut status) = (reader.all_steps()?, SUCCESS);
    for (number, _) in &steps {
        match reader.verify(*number) {
            Ok(is_there) => {
                let verdict = format!("step {number}: {}", if is_there { "ok" } else { "removed meanwhile" });
                unless_closed(writeln!(out, "{}", about_file(folder, verdict)).and_then(|()| out.flush()))?;
            }
            Err(error) => status = Failure::from(error).report(BAD_FILE),
        }
    }
    reader.set_aside_folders()?.iter().for_each(|path| warn(path, "this step was set aside as damaged"));
    Ok((!steps.is_empty()).then_some(status))
}
