//! Killing a training run at random moments.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use treepack::Value;
use treepack::checkpoint::{CheckpointReader, Pick};

use crate::noise;

/// Ends the run even if an assertion fails first.
struct Run(Child);

impl Drop for Run {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Starts an endless run and kills it, `kills` times over, and returns the newest step that is left in `folder`.
///
/// Every other run first saves a step, however slow the machine. The rest may be killed as they start or restore.
pub fn kill_repeatedly(command: &mut Command, folder: &Path, kills: usize) -> u64 {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    std::fs::create_dir_all(folder).unwrap();
    let reader = CheckpointReader::new(folder);
    let newest = || reader.steps().unwrap().last().map(|step| step.number());
    let (mut seen, mut time_to_save) = (None, Duration::ZERO);
    for (round, random) in noise(kills, seed).into_iter().enumerate() {
        let (started, mut run) = (Instant::now(), Run(command.stdout(Stdio::null()).spawn().unwrap()));
        if round % 2 == 0 {
            while newest() <= seen {
                assert!(run.0.try_wait().unwrap().is_none(), "round {round}: the run ended by itself");
                assert!(started.elapsed() < Duration::from_secs(120), "round {round}: the run saves nothing");
                sleep(Duration::from_millis(1));
            }
            (seen, time_to_save) = (newest(), started.elapsed());
        }
        // Squared, so that many kills come just after a save, while old steps are removed.
        let share = f64::from(random) / 255.0;
        sleep(time_to_save.mul_f64(if round % 2 == 0 { share * share } else { 1.2 * share }));
        assert!(run.0.try_wait().unwrap().is_none(), "round {round}: the run ended by itself");
        drop(run);

        let restored = reader.restore::<Value>(Pick::Latest).unwrap().unwrap();
        assert!(restored.skipped.is_empty() && Some(restored.step.number()) >= seen, "round {round}");
        seen = Some(restored.step.number());
    }
    seen.unwrap()
}

/// Runs it to its end, and returns what it printed.
pub fn finish(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
