//! Paths that name a step by what it is, such as `run/@latest`.

use std::path::{Path, PathBuf};

use treepack_core::text::Excerpt;
use treepack_store::Location;

use super::foreign::check_has_no_foreign;
use super::reader::CheckpointReader;
use super::retention::Best;
use super::step::Step;
use crate::{Error, Result};

/// The folder of the step that a path such as `run/@latest` names. Any other path gives `None`.
///
/// The names are `@latest`, `@healthy`, `@lowest:METRIC` and `@highest:METRIC`, and every load takes them. It goes by
/// the manifests alone. It fails if there is no such step, or if one that might have been it is damaged.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// # let mut manager = treepack::CheckpointManager::new(folder)?;
/// # manager.save_with_metrics(7, &0.5, [("loss", 0.1)])?;
/// # manager.wait()?;
/// let best = treepack::checkpoint::find_step(folder.join("@lowest:loss"))?;
/// assert_eq!(best, Some(folder.join("step-00000007")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn find_step(path: impl AsRef<Path>) -> Result<Option<PathBuf>> {
    let path = path.as_ref();
    let split = path.to_str().and_then(|text| match text.strip_prefix('@') {
        Some(name) => Some((".", name)),
        None => {
            text.rsplit_once("/@").or_else(|| text.rsplit_once(&format!("{}@", std::path::MAIN_SEPARATOR)))
        }
    });
    let Some((run, name)) = split else { return Ok(None) };
    let (best, is_healthy_only) = match name.split_once(':').unwrap_or((name.trim_end_matches('/'), "")) {
        ("latest", "") => (None, false),
        ("healthy", "") => (None, true),
        ("lowest", metric) => (Some(Best::lowest(metric)), false),
        ("highest", metric) => (Some(Best::highest(metric)), false),
        ("best", _) => {
            let message = "say which step is the best, as in @lowest:loss or @highest:accuracy";
            return Err(Error::invalid(message).in_file(Some(path)));
        }
        _ => return Ok(None),
    };
    let steps = CheckpointReader::new(run).all_steps()?;
    if steps.is_empty() {
        check_has_no_foreign(&Location::parse(run)?).map_err(|error| error.in_file(Some(path)))?;
    }
    let mut steps = steps.into_iter().rev().map(|(_, step)| step);
    let found = match best {
        None => steps
            .find(|step| !is_healthy_only || step.as_ref().is_ok_and(Step::is_healthy) || step.is_err())
            .unwrap_or_else(|| Err(Error::mismatch("the folder has no such step"))),
        Some(best) => steps.collect::<Result<Vec<_>>>().and_then(|steps| {
            let number = best.rank(steps.iter()).first().copied();
            steps.into_iter().find(|step| Some(step.number()) == number).ok_or_else(|| {
                Error::mismatch(format_args!("no step has a value for the metric {}", Excerpt(&best.metric)))
            })
        }),
    };
    found.map(|step| Some(step.path().to_owned())).map_err(|error| error.in_file(Some(path)))
}
