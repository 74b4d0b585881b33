//! What the ranks of a job differ in, and what they share.

use std::path::Path;
use std::sync::mpsc;

use treepack::ErrorKind::{Mismatch, Unsupported};
use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick, Rank, Shard};
use treepack::{Array, CheckpointManager, LoadOptions, Result, Value};
use treepack_tests::{assert_fails, assert_mentions, every_node};

use crate::team::{latest, rows, save, team, together, weights};
use crate::{named, read};

on_disk_and_in_a_bucket!(
    each_rank_gets_its_own_values_back,
    large_arrays_that_differ_need_a_rank,
    a_step_that_all_ranks_remove_is_restored_by_none,
    stages_with_their_own_keys_make_one_tree,
    what_several_ranks_have_is_written_once_and_shared_out,
    a_job_shares_frozen_arrays_and_notes_nans,
);

fn save_all(team: &mut [CheckpointManager], step: u64, part: impl Fn(usize) -> Value) {
    save(team, step, part).into_iter().for_each(Result::unwrap);
}

fn restore_all(team: &mut [CheckpointManager]) -> Vec<Result<Value>> {
    together(team, |_, manager| Ok(manager.restore(Pick::Latest)?.unwrap().tree))
}

fn warned() -> (CheckpointOptions, mpsc::Receiver<treepack::Error>) {
    let (warn, warnings) = mpsc::channel();
    (CheckpointOptions::new().on_warning(move |problem| warn.send(problem).unwrap()), warnings)
}

fn each_rank_gets_its_own_values_back(folder: &Path) {
    let own = |rank: usize| {
        let zero = if rank == 1 { Array::from(vec![0f32]) } else { Array::from(vec![0i32]) };
        Value::dict([
            ("mean", Value::from(Array::from(vec![(rank % 2) as f32; 4]))),
            ("place", (rank as u64).into()),
            ("seen", Value::list((0..rank as u64).map(Value::from))),
            ("tail", Array::from(vec![1u8; rank]).into()),
            ("name", format!("@{rank},0").into()),
            ("zero", zero.into()),
            ("shuffled", Value::dict((0..3).map(|n| (((n + rank) % 3).to_string(), true)))),
            ("same", every_node()),
        ])
    };
    save_all(&mut team(folder, 3, "a", 60.0), 1, own);
    for (rank, found) in restore_all(&mut team(folder, 3, "b", 60.0)).into_iter().enumerate() {
        assert_eq!(treepack::to_vec(&found.unwrap()).unwrap(), treepack::to_vec(&own(rank)).unwrap());
        assert_eq!(
            LoadOptions::new().rank(rank).load::<Value>(folder.join("step-00000001")).unwrap(),
            own(rank)
        );
    }
    assert_fails(LoadOptions::new().rank(3).open(folder.join("step-00000001")), Mismatch, "no rank 3");

    let (options, warnings) = warned();
    assert_eq!(options.reader(folder).restore::<Value>(Pick::Latest).unwrap().unwrap().tree, own(0));
    let mut fewer = [0, 1].map(|rank| options.clone().rank(Rank::new(rank, 2, "c")).manager(folder).unwrap());
    restore_all(&mut fewer).into_iter().for_each(|found| assert_eq!(found.unwrap(), own(0)));
    let warnings = Vec::from_iter(warnings.try_iter());
    assert_eq!(warnings.len(), 3);
    warnings.iter().for_each(|warning| assert_mentions(warning, "/mean, /place, /seen"));
}

fn a_step_that_all_ranks_remove_is_restored_by_none(folder: &Path) {
    let mut team = team(folder, 2, "a", 60.0);
    let newest =
        |manager: &mut CheckpointManager| manager.restore::<u64>(Pick::Latest).unwrap().unwrap().tree;
    (1..=2).for_each(|step| save_all(&mut team, step, |_| step.into()));
    for manager in team.iter_mut().rev() {
        manager.remove(2).unwrap();
        assert_eq!(newest(manager), 1);
    }
    save_all(&mut team, 2, |_| 3.into());
    assert_eq!(Vec::from_iter(team.iter_mut().map(newest)), [3, 3]);
}

fn large_arrays_that_differ_need_a_rank(folder: &Path) {
    let own = |rank: usize| Value::dict([("drifted", Value::from(weights(rank as u64))), ("step", 1.into())]);
    let (options, warnings) = warned();
    let mut first = [0, 1].map(|rank| options.clone().rank(Rank::new(rank, 2, "a")).manager(folder).unwrap());
    (1..=2).for_each(|step| save_all(&mut first, step, own));
    let [warning] = Vec::from_iter(warnings.try_iter()).try_into().unwrap();
    assert_mentions(&warning, "/drifted differ between ranks");
    assert_eq!(restore_all(&mut first).remove(1).unwrap(), own(1));
    drop(first);

    assert_fails(latest(folder), Unsupported, "/drifted: the ranks saved different arrays");
    for found in restore_all(&mut team(folder, 3, "b", 60.0)) {
        assert_mentions(&found.unwrap_err(), "name one with `rank`");
    }
    let step = folder.join("step-00000002");
    assert_eq!(LoadOptions::new().rank(1).load::<Value>(&step).unwrap(), own(1));
    assert_eq!(LoadOptions::new().root("/step").load::<u64>(&step).unwrap(), 1);
    assert!(CheckpointReader::new(folder).verify(2).unwrap());
}

fn stages_with_their_own_keys_make_one_tree(folder: &Path) {
    let layers = |numbers: &[u64]| {
        Value::dict(numbers.iter().map(|&number| (format!("layer{number}"), weights(number))))
    };
    let own = |rank: usize| layers(&[[0, 1], [1, 2]][rank]);
    save_all(&mut team(folder, 2, "a", 60.0), 1, own);
    assert_eq!(latest(folder).unwrap(), layers(&[0, 1, 2]));
    assert_eq!(restore_all(&mut team(folder, 2, "b", 60.0)).remove(1).unwrap(), own(1));
}

/// Rank by rank.
fn bytes_written(folder: &Path, step: u64, ranks: u64) -> Vec<u64> {
    let manifest: Value =
        treepack::from_slice(&read(&folder.join(format!("step-{step:08}/manifest.json")))).unwrap();
    let files = || {
        manifest["arrays"]
            .children()
            .map(|(_, file)| file)
            .filter(|file| file["written_at"].as_u64() == Some(step))
    };
    let own = |rank| files().filter(move |file| file["rank"].as_u64() == Some(rank));
    (0..ranks).map(|rank| own(rank).map(|file| file["bytes"].as_u64().unwrap()).sum()).collect()
}

fn what_several_ranks_have_is_written_once_and_shared_out(folder: &Path) {
    let large = Array::from(Vec::from_iter(0..2_000_000u32));
    let one_array = |_| Value::dict([("large", large.clone())]);
    let hybrid = |rank: usize| {
        Value::list([7, 8, 9].map(|step| Value::from(rows(step, 300 * (rank % 2)..300 * (rank % 2 + 1)))))
    };
    let cases: [(&dyn Fn(usize) -> Value, Value); 2] = [
        (&one_array, one_array(0)),
        (&hybrid, Value::list([7, 8, 9].map(|step| Value::from(weights(step))))),
    ];
    let mut team = team(folder, 4, "a", 60.0);
    for ((own, whole), step) in cases.into_iter().zip(1..) {
        save_all(&mut team, step, own);
        let (written, size) = (
            bytes_written(folder, step, 4),
            whole.arrays().map(|(_, array)| array.byte_len() as u64).sum::<u64>(),
        );
        assert!(written.iter().all(|&bytes| bytes < size * 35 / 100), "{written:?}");
        assert!((size..size * 101 / 100).contains(&written.iter().sum()), "{written:?}");
        assert_eq!(latest(folder).unwrap(), whole);
    }
}

fn a_job_shares_frozen_arrays_and_notes_nans(folder: &Path) {
    let (options, _warnings) = warned();
    let mut team = [0, 1]
        .map(|rank| options.clone().keep_last(2).rank(Rank::new(rank, 2, "a")).manager(folder).unwrap());
    for step in 1..=6 {
        save_all(&mut team, step, |rank| {
            let trained = Array::from(vec![if (step, rank) == (6, 1) { f32::NAN } else { step as f32 }]);
            let (own, trained) =
                (rows(0, 300 * rank..300 * (rank + 1)), Shard::new(&[2]).with_piece(&[rank], trained));
            Value::dict([
                ("own", Value::from(own)),
                ("copied", weights(1).into()),
                ("trained", trained.into()),
            ])
        });
    }
    assert!(bytes_written(folder, 5, 2).iter().sum::<u64>() < 20_000);
    let restored = CheckpointReader::new(folder).restore::<Value>(Pick::Healthy).unwrap().unwrap();
    assert_eq!((restored.step.number(), &restored.tree["copied"]), (5, &weights(1).into()));
    assert_eq!(restored.tree["own"], weights(0).into());
}

#[test]
fn the_index_has_no_data_and_few_bytes_for_a_piece() {
    let (folder, ranks, arrays) = (tempfile::tempdir().unwrap(), 8, 50);
    // Uneven pieces, in no order, are the worst case.
    let start = |array: usize, place: usize| 1000 * place + place * place * (array + 1) % 7;
    save_all(&mut team(folder.path(), ranks, "a", 60.0), 1, |rank| {
        Value::dict((0..arrays).map(|array| {
            let place = (rank * 3 + array) % ranks;
            let own =
                Vec::from_iter((start(array, place)..start(array, place + 1)).map(|n| (n + array) as u32));
            let shard =
                Shard::new(&[start(array, ranks)]).with_piece(&[start(array, place)], Array::from(own));
            (format!("layers.{array}.weight"), Value::from(shard))
        }))
    });
    let bytes = read(&named(folder.path(), "index")[0]).len();
    assert!(bytes < 100 * ranks * arrays / 4, "{bytes}");
    let last = Array::from(Vec::from_iter((49..49 + start(49, ranks)).map(|n| n as u32)));
    assert_eq!(latest(folder.path()).unwrap()["layers.49.weight"], last.into());
}
