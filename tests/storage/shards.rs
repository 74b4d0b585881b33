use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use treepack::ErrorKind::{Checksum, Invalid, Io};
use treepack::checkpoint::{Best, CheckpointOptions, CheckpointReader, Pick, Rank, Shard};
use treepack::{Array, CheckpointManager, Dict, LoadOptions, Result, Tuple, Value};
use treepack_tests::{assert_fails, assert_mentions, every_node};

use crate::{damage, files_in, named, numbers, read, write};

on_disk_and_s3!(
    ranks_save_and_anyone_restores,
    what_does_not_fit_together_is_refused_to_every_rank,
    a_late_rank_is_named_and_the_step_can_be_tried_again,
    an_earlier_attempt_is_never_mixed_in,
    a_refusal_before_the_save_reaches_the_others,
    an_abandoned_save_fails_the_others_and_can_be_tried_again,
    damage_is_found,
    pieces_are_joined_by_their_keys_in_any_order,
    no_rank_waits_for_a_step_that_was_removed_at_once,
);

const SHAPE: [usize; 2] = [600, 500];

fn weights(step: u64) -> Array {
    Array::from_vec(&SHAPE, (0..300_000).map(|n| n + step as u32).collect()).unwrap()
}

fn tree(step: u64, weights: impl Into<Value>) -> Value {
    Value::dict([("step", Value::from(step)), ("weights", weights.into()), ("same", every_node())])
}

fn rows(step: u64, rows: Range<usize>) -> Shard {
    Shard::new(&SHAPE).with_piece(&[rows.start, 0], weights(step).slice(&[rows]).unwrap())
}

fn own_part(step: u64, rank: usize, count: usize) -> Value {
    tree(step, rows(step, 600 * rank / count..600 * (rank + 1) / count))
}

fn team(folder: &Path, count: usize, attempt: &str, seconds: f64) -> Vec<CheckpointManager> {
    let options = CheckpointOptions::new().keep_last(2).rank_timeout(Duration::from_secs_f64(seconds));
    (0..count)
        .map(|rank| options.clone().rank(Rank::new(rank, count, attempt)).manager(folder).unwrap())
        .collect()
}

fn save(team: &mut [CheckpointManager], step: u64, part: impl Fn(usize) -> Value) -> Vec<Result<()>> {
    let started: Vec<_> =
        team.iter_mut().enumerate().map(|(rank, manager)| manager.save(step, &part(rank))).collect();
    team.iter_mut().zip(started).map(|(manager, started)| started.and(manager.wait())).collect()
}

fn save_well(team: &mut [CheckpointManager], step: u64) {
    let count = team.len();
    save(team, step, |rank| own_part(step, rank, count)).into_iter().for_each(Result::unwrap);
}

fn latest(folder: &Path) -> Result<Value> {
    Ok(CheckpointReader::new(folder).restore(Pick::Latest)?.unwrap().tree)
}

fn ranks_save_and_anyone_restores(folder: &Path) {
    let mut team = team(folder, 3, "a", 60.0);
    (1..=3).for_each(|step| save_well(&mut team, step));
    assert!(team.iter().all(|manager| manager.last_durable() == Some(3)));
    assert_eq!((numbers(folder), files_in(folder).len()), (vec![2, 3], 2 * 5));
    assert_eq!(latest(folder).unwrap(), tree(3, weights(3)));

    let (step, part) = (folder.join("step-00000003"), [150..450, 7..100]);
    let opened = LoadOptions::new().select(["/weights"]).open(&step).unwrap();
    let found = opened["weights"].as_array().unwrap().slice(&part).unwrap();
    assert_eq!(Value::from(found), weights(3).slice(&part).unwrap().into());
    treepack::save(folder.join("merged.json"), &treepack::open(&step).unwrap()).unwrap();
    assert!(read(&folder.join("merged.json")) == treepack::to_vec(&tree(3, weights(3))).unwrap());

    let shards = named(&step, "shard");
    let pieces = |rank: usize| {
        treepack::load::<Value>(&shards[rank]).unwrap().arrays().map(|(path, _)| path).collect::<Vec<_>>()
    };
    assert_eq!(pieces(1), ["/weights/pieces/0"]);
    assert!(pieces(0).len() > 5);
    assert!(String::from_utf8(read(&shards[1])).unwrap().contains(r#""__needs__": ["shard"]"#));
}

fn what_does_not_fit_together_is_refused_to_every_rank(folder: &Path) {
    let mut team = team(folder, 2, "a", 60.0);
    let floats = Array::from_vec(&[300, 500], vec![0f32; 150_000]).unwrap();
    let seconds = [
        (tree(1, rows(1, 301..600)), "there is a gap: no piece has the element [300, 0]"),
        (tree(1, rows(1, 299..600)), "pieces overlap"),
        (tree(1, Shard::new(&SHAPE).with_piece(&[300, 0], floats.clone())), "and another float32"),
        (tree(1, Shard::new(&SHAPE).with_piece(&[301, 0], floats)), "is not inside the shape"),
        (tree(1, Shard::new(&[600])), "the shape is [600, 500] in rank 0 and [600] in rank 1"),
        (tree(2, rows(1, 300..600)), "(/step: 1 against 2"),
        (tree(1, weights(1)), "the array differs between rank 0 and rank 1"),
    ];
    for (second, words) in seconds {
        let part = |rank| if rank == 0 { own_part(1, 0, 2) } else { second.clone() };
        save(&mut team, 1, part).into_iter().for_each(|saved| assert_fails(saved, Invalid, words));
    }
    let differing = save(&mut team, 1, |rank| tree(1, weights(rank as u64)));
    differing.into_iter().for_each(|saved| assert_fails(saved, Invalid, "the array differs"));
    let zeros =
        save(&mut team, 1, |rank| [Array::from(vec![0f32]), Array::from(vec![0i32])][rank].clone().into());
    zeros.into_iter().for_each(|saved| assert_fails(saved, Invalid, "the array differs"));
    assert_eq!((numbers(folder), named(folder, "shard")), (vec![], vec![]));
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
    if folder.starts_with("s3:") {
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

fn damage_is_found(folder: &Path) {
    let mut team = team(folder, 2, "a", 60.0);
    (1..=2).for_each(|step| save_well(&mut team, step));
    let (step, reader) = (folder.join("step-00000002"), CheckpointReader::new(folder));
    let (shard, index) = (named(&step, "shard").remove(1), named(&step, "index").remove(0));
    let (whole_shard, whole_index) = (read(&shard), read(&index));

    damage(&index);
    assert_eq!(latest(folder).unwrap(), tree(1, weights(1)));
    write(&index, &whole_index);
    write(&shard, &whole_shard[1..]);
    assert_eq!(latest(folder).unwrap(), tree(1, weights(1)));

    write(&shard, &[&whole_shard[..1000], b"AAAAAAAA", &whole_shard[1008..]].concat());
    assert_fails(latest(folder), Checksum, "00001.json");
    assert_fails(reader.verify(2), Checksum, "00001.json");
    let opened = treepack::open(&step).unwrap()["weights"].clone().into_array().unwrap();
    assert!(opened.slice(&[0..300, 0..500]).unwrap().to_vec::<u32>().is_ok());
    assert_fails(opened.slice(&[400..401, 0..1]).unwrap().to_vec::<u32>(), Checksum, "/weights/pieces/0");
    save_well(&mut team, 2);
    assert_eq!(latest(folder).unwrap(), tree(2, weights(2)));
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
fn more_shards_than_may_be_open_are_restored() {
    let folder = tempfile::tempdir().unwrap();
    let mut team = team(folder.path(), 300, "a", 120.0);
    let row = |rank: usize| Array::from(vec![rank as u16; 3000]);
    let saved =
        save(&mut team, 1, |rank| Shard::new(&[900_000]).with_piece(&[rank * 3000], row(rank)).into());
    saved.into_iter().for_each(Result::unwrap);
    assert_eq!(
        latest(folder.path()).unwrap(),
        Array::from(Vec::from_iter((0..900_000).map(|n| (n / 3000) as u16))).into()
    );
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
