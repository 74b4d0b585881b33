//! Saving a step together, and what can go wrong with that.

use std::path::{Path, PathBuf};
use std::time::Duration;

use treepack::ErrorKind::{Checksum, Invalid, Io};
use treepack::checkpoint::{Best, CheckpointOptions, CheckpointReader, Pick, Rank, Shard};
use treepack::{Array, Dict, LoadOptions, Tuple, Value};
use treepack_tests::{assert_fails, assert_mentions};

use crate::team::{SHAPE, latest, own_part, rows, save, save_well, team, together, tree, weights};
use crate::{damage, files_in, named, numbers, read, write};

on_disk_and_in_a_bucket!(
    ranks_save_and_anyone_restores,
    what_does_not_fit_together_is_refused_to_every_rank,
    a_late_rank_is_named_and_the_step_can_be_tried_again,
    an_earlier_attempt_is_never_mixed_in,
    a_refusal_before_the_save_reaches_the_others,
    an_abandoned_save_fails_the_others_and_can_be_tried_again,
    damage_is_found,
    all_ranks_go_back_from_a_step_that_one_finds_damaged,
    messages_that_a_kill_has_left_go_with_their_step,
    pieces_are_joined_by_their_keys_in_any_order,
    no_rank_waits_for_a_step_that_was_removed_at_once,
);

fn ranks_save_and_anyone_restores(folder: &Path) {
    let mut team = team(folder, 3, "a", 60.0);
    (1..=3).for_each(|step| save_well(&mut team, step));
    assert!(team.iter().all(|manager| manager.last_durable() == Some(3)));
    assert_eq!(
        (numbers(folder), files_in(folder).len()),
        (vec![2, 3], named(folder, "arrays").len() + 2 * 2)
    );
    assert_eq!(latest(folder).unwrap(), tree(3, weights(3)));

    let (step, part) = (folder.join("step-00000003"), [150..450, 7..100]);
    let opened = LoadOptions::new().select(["/weights"]).open(&step).unwrap();
    let found = opened["weights"].as_array().unwrap().slice(&part).unwrap();
    assert_eq!(Value::from(found), weights(3).slice(&part).unwrap().into());
    treepack::save(folder.join("merged.json"), &treepack::open(&step).unwrap()).unwrap();
    assert!(read(&folder.join("merged.json")) == treepack::to_vec(&tree(3, weights(3))).unwrap());
}

fn what_does_not_fit_together_is_refused_to_every_rank(folder: &Path) {
    let mut team = team(folder, 2, "a", 60.0);
    let floats = Array::from_vec(&[300, 500], vec![0f32; 150_000]).unwrap();
    let seconds = [
        (tree(1, rows(1, 301..600)), "there is a gap: no piece has the element [300, 0]"),
        (tree(1, rows(1, 299..600)), "pieces overlap"),
        (tree(1, Shard::new(&SHAPE).with_piece(&[300, 0], floats.clone())), "and another float32"),
        (tree(1, Shard::new(&SHAPE).with_piece(&[301, 0], floats)), "is not inside the shape"),
        (tree(1, Shard::new(&[600])), "there is a gap"),
        (tree(1, weights(1)), "there is a gap"),
    ];
    for (second, words) in seconds {
        let part = |rank| if rank == 0 { own_part(1, 0, 2) } else { second.clone() };
        save(&mut team, 1, part).into_iter().for_each(|saved| assert_fails(saved, Invalid, words));
    }
    assert_eq!((numbers(folder), named(folder, "arrays")), (vec![], vec![]));
    save_well(&mut team, 1);
    assert_eq!(files_in(folder).len(), 4);
}

fn a_late_rank_is_named_and_the_step_can_be_tried_again(folder: &Path) {
    let mut team = team(folder, 4, "a", 3.0);
    save_well(&mut team, 1);
    for saved in save(&mut team[..2], 2, |rank| own_part(2, rank, 4)) {
        let error = saved.unwrap_err();
        assert_eq!(error.io_error().unwrap().kind(), std::io::ErrorKind::TimedOut);
        assert_mentions(&error, "no shard from ranks 2, 3 in 3s");
    }
    let late = save(&mut team[2..], 2, |rank| own_part(2, 2 + rank, 4));
    late.into_iter().for_each(|saved| assert_fails(saved, Io, "rank 0 says"));
    assert_eq!(numbers(folder), [1]);
    save_well(&mut team, 2);
    assert_eq!(latest(folder).unwrap(), tree(2, weights(2)));
}

fn an_earlier_attempt_is_never_mixed_in(folder: &Path) {
    let straggler = team(folder, 2, "earlier", 0.5).remove(1);
    let leader = team(folder, 2, "later", 0.5).remove(0);
    let [first, second] = save(&mut [leader, straggler], 1, |rank| own_part(1, rank, 2)).try_into().unwrap();
    assert_fails(first, Io, "no shard from rank 1");
    assert_fails(second, Io, "rank 0 has not started the step");

    // The receipt of rank 1 is left behind, and the job starts again with no new attempt.
    for saved in save(&mut team(folder, 3, "same", 2.0)[..2], 1, |rank| own_part(1, rank, 3)) {
        assert_fails(saved, Io, "no shard from rank 2");
    }
    let mut others = team(folder, 3, "same", 0.5);
    others.remove(1);
    let [leader, follower] = save(&mut others, 1, |rank| own_part(1, 2 * rank, 3)).try_into().unwrap();
    // On a disk the new rank 0 has cleared the old messages. In a bucket they are still there.
    if !folder.is_absolute() {
        assert_fails(leader, Invalid, "had the same attempt");
        assert_fails(follower, Io, "rank 0 says");
    } else {
        assert_fails(leader, Io, "no shard from rank 1");
        assert_fails(follower, Io, "rank 0");
    }
    assert!(numbers(folder).is_empty());
}

fn a_refusal_before_the_save_reaches_the_others(folder: &Path) {
    let mut team = team(folder, 2, "a", 600.0);
    save_well(&mut team, 5);
    let again = save(&mut team, 5, |rank| own_part(5, rank, 2));
    again.into_iter().for_each(|saved| assert_fails(saved, Invalid, "there is a step 5"));

    team[0].save(6, &own_part(6, 0, 2)).unwrap();
    let unsavable = std::cell::RefCell::new(0);
    let _in_use = unsavable.borrow_mut();
    assert_mentions(&team[1].save(6, &unsavable).unwrap_err(), "borrowed");
    assert_fails(team[0].wait(), Invalid, "rank 1 says");
    assert_eq!(latest(folder).unwrap(), tree(5, weights(5)));
}

fn an_abandoned_save_fails_the_others_and_can_be_tried_again(folder: &Path) {
    let mut team = team(folder, 2, "a", 600.0);
    team[0].save(1, &own_part(1, 0, 2)).unwrap();
    team[1].abandon_save(1, Some(&std::io::Error::other("out of data").into())).unwrap();
    assert_fails(team[0].wait(), Invalid, "rank 1 says: an I/O operation failed: out of data");
    save_well(&mut team, 1);
}

/// The file that has a rank's rows, which is its first.
fn rows_of(step: &Path, rank: usize) -> PathBuf {
    let end = format!("-{rank:05}-00000.safetensors");
    named(step, "arrays").into_iter().find(|file| file.to_str().unwrap().ends_with(&end)).unwrap()
}

fn damage_is_found(folder: &Path) {
    let mut team = team(folder, 2, "a", 60.0);
    (1..=2).for_each(|step| save_well(&mut team, step));
    let (step, reader) = (folder.join("step-00000002"), CheckpointReader::new(folder));
    let (shard, index) = (rows_of(&step, 1), named(&step, "index").remove(0));
    let (whole_shard, whole_index) = (read(&shard), read(&index));

    damage(&index);
    assert_eq!(latest(folder).unwrap(), tree(1, weights(1)));
    write(&index, &whole_index);
    write(&shard, &whole_shard[1..]);
    assert_eq!(latest(folder).unwrap(), tree(1, weights(1)));

    write(&shard, &whole_shard);
    damage(&shard);
    assert_eq!(latest(folder).unwrap(), tree(1, weights(1)));
    assert_fails(reader.verify(2), Checksum, shard.file_name().unwrap().to_str().unwrap());
    let opened = treepack::open(&step).unwrap()["weights"].clone().into_array().unwrap();
    assert!(opened.slice(&[0..300, 0..500]).unwrap().to_vec::<u32>().is_ok());
    assert_fails(opened.slice(&[300..600, 0..1]).unwrap().to_vec::<u32>(), Checksum, "weights");
    save_well(&mut team, 2);
    assert_eq!(latest(folder).unwrap(), tree(2, weights(2)));
}

fn all_ranks_go_back_from_a_step_that_one_finds_damaged(folder: &Path) {
    let mut first = team(folder, 3, "a", 60.0);
    (1..=2).for_each(|step| save_well(&mut first, step));
    drop(first);
    damage(&rows_of(&folder.join("step-00000002"), 2));
    let own_rows = |rank: usize, tree: Value| {
        tree["weights"].as_array().unwrap().slice(&[200 * rank..200 * (rank + 1), 0..500])?.to_vec::<u32>()
    };

    // A reader cannot ask the others, so it must not go back alone.
    let alone = CheckpointReader::new(folder)
        .restore_with(Pick::Latest, LoadOptions::new(), |tree, _| own_rows(2, tree));
    assert_fails(alone.map(drop), Checksum, "weights");

    let mut second = team(folder, 3, "b", 60.0);
    together(&mut second, |rank, manager| {
        let restored = manager.restore_with(Pick::Latest, LoadOptions::new(), |tree, _| own_rows(rank, tree));
        let restored = restored.unwrap().unwrap();
        assert_eq!((restored.step.number(), restored.skipped[0].step), (1, 2));
        assert!(restored.tree == own_rows(rank, tree(1, weights(1))).unwrap());
    });
    assert_eq!(
        (numbers(folder), named(&folder.join("damaged-step-00000002"), "manifest").len()),
        (vec![1], 1)
    );
    save_well(&mut second, 2);
    assert!(named(folder, "receipt").is_empty());
}

fn messages_that_a_kill_has_left_go_with_their_step(folder: &Path) {
    save_well(&mut team(folder, 2, "a", 60.0), 1);
    for name in ["start-0123456789abcdef.json", "receipt-0123456789abcdef-00001.json"] {
        write(&folder.join("step-00000001").join(name), b"{}");
    }
    let mut team = team(folder, 2, "b", 60.0);
    (2..=3).for_each(|step| save_well(&mut team, step));
    let kept = ["step-00000002", "step-00000003"].map(|step| folder.join(step));
    assert_eq!(files_in(folder), kept.map(|step| files_in(&step)).concat());
}

fn pieces_are_joined_by_their_keys_in_any_order(folder: &Path) {
    let by_keys = |numbers: [u8; 2], node: &dyn Fn(u8) -> Value| -> Value {
        Dict::from_entries(numbers.map(|number| (Value::from(Tuple::new([number])), node(number))))
            .unwrap()
            .into()
    };
    let part = |rank: usize| {
        let piece = |number| Shard::new(&[2]).with_piece(&[rank], Array::from(vec![number])).into();
        by_keys([[1, 2], [2, 1]][rank], &piece)
    };
    save(&mut team(folder, 2, "a", 60.0), 1, part).into_iter().for_each(Result::unwrap);
    assert_eq!(latest(folder).unwrap(), by_keys([1, 2], &|number| Array::from(vec![number; 2]).into()));
}

fn no_rank_waits_for_a_step_that_was_removed_at_once(folder: &Path) {
    let mut team = team(folder, 2, "a", 10.0);
    save_well(&mut team, 1);
    team[1].save(2, &own_part(2, 1, 2)).unwrap();
    // The longer a rank has waited, the less often it looks.
    std::thread::sleep(Duration::from_millis(500));
    team[0].save(2, &own_part(2, 0, 2)).unwrap();
    team.iter_mut().for_each(|manager| manager.remove(2).and_then(|()| manager.wait()).unwrap());
    assert_eq!(numbers(folder), [1]);
    save_well(&mut team, 2);
}

#[test]
fn only_rank_0_needs_the_metrics() {
    let (folder, options) =
        (tempfile::tempdir().unwrap(), CheckpointOptions::new().keep_best(1, Best::lowest("a")));
    let mut team = [0, 1].map(|rank| options.clone().rank(Rank::new(rank, 2, "a")).manager(&folder).unwrap());
    team[0].save_with_metrics(1, &0, [("a", 1.0)]).and_then(|()| team[1].save(1, &0)).unwrap();
    assert!(team.iter_mut().all(|manager| manager.wait().is_ok()));
}

#[test]
fn a_manager_with_no_rank_refuses_a_shard() {
    for saves_in_flight in [0, 1] {
        let folder = tempfile::tempdir().unwrap();
        let mut alone = [CheckpointOptions::new().saves_in_flight(saves_in_flight).manager(&folder).unwrap()];
        assert_fails(save(&mut alone, 1, |_| own_part(1, 0, 2)).remove(0), Invalid, "/weights: ");
        assert!(numbers(folder.path()).is_empty());
    }
}

#[test]
fn a_struct_holds_shards_and_comes_back_with_arrays() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct State<W> {
        weights: W,
    }
    let (folder, whole) = (tempfile::tempdir().unwrap(), weights(1));
    let options = CheckpointOptions::new().saves_in_flight(0);
    let mut alone = options.clone().rank(Rank::new(0, 1, "a")).manager(&folder).unwrap();
    alone.save(1, &State { weights: Shard::new(&SHAPE).with_piece(&[0, 0], &whole) }).unwrap();
    let restored = alone.restore::<State<Array>>(Pick::Latest).unwrap().unwrap();
    assert_eq!(Value::from(restored.tree.weights), whole.into());
    assert_fails(options.rank(Rank::new(2, 2, "a")).manager(&folder), Invalid, "no rank 2 among 2");
}
