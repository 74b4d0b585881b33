//! Resumes from the folder that it is given and saves until it is killed, printing each step that is durable.

use treepack::checkpoint::{CheckpointOptions, Pick};
use treepack_tests::partly_frozen_at;

fn main() -> treepack::Result<()> {
    let mut manager =
        CheckpointOptions::new().keep_last(1).keep_every(50).manager(std::env::args_os().nth(1).unwrap())?;
    let first = manager.open(Pick::Latest)?.map_or(0, |restored| restored.step.number() + 1);
    for step in first.. {
        manager.save(step, &partly_frozen_at(step, 300_000))?;
        // With one save in flight, the one before has ended.
        if step > first {
            println!("{}", step - 1);
        }
    }
    Ok(())
}
