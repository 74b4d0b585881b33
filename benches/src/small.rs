//! The workloads that stay in memory, against derived serde_json; and how the cost grows.

use std::collections::BTreeMap;
use std::hint::black_box;

use ndarray::ArrayD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack::Value;

use crate::Result;
use crate::measure::{duration, medians, time, wake_free_memory};
use crate::workloads::{random, small_arrays};

const ROUNDS: usize = 31;

#[derive(PartialEq, Serialize, Deserialize)]
struct Ours(#[serde(with = "treepack::ndarray")] ArrayD<f32>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Derived(#[serde(with = "crate::peers::derived")] ArrayD<f32>);

/// The state of a tiny model, with arrays of type `A`.
#[derive(PartialEq, Serialize, Deserialize)]
struct State<A> {
    step: u64,
    run: String,
    loss: f64,
    optimizer: Optimizer,
    kernel: A,
    bias: A,
    momentum: A,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Optimizer {
    name: String,
    learning_rate: f64,
    betas: (f64, f64),
    nesterov: bool,
}

fn state<A>(wrap: fn(ArrayD<f32>) -> A) -> State<A> {
    State {
        step: 120_000,
        run: "baseline-3".to_owned(),
        loss: 0.034_567_812_345,
        optimizer: Optimizer {
            name: "adam".to_owned(),
            learning_rate: 3e-4,
            betas: (0.9, 0.999),
            nesterov: false,
        },
        kernel: wrap(random(&[4, 8], 1)),
        bias: wrap(random(&[8], 2)),
        momentum: wrap(random(&[4, 8], 3)),
    }
}

pub fn small_document() -> Result<()> {
    against_serde_json("A small document", 5000, &state(Ours), &state(Derived))
}

fn arrays<A>(count: usize, wrap: fn(ArrayD<f32>) -> A) -> BTreeMap<String, A> {
    small_arrays(count).0.into_iter().map(|(name, array)| (name, wrap(array))).collect()
}

pub fn many_arrays() -> Result<()> {
    against_serde_json("50,000 arrays of 256 bytes", 1, &arrays(50_000, Ours), &arrays(50_000, Derived))
}

/// Times `repeats` calls, the dropping of their results included, and gives the seconds for one.
fn each<T, E: std::error::Error + 'static>(
    repeats: usize,
    work: impl Fn() -> std::result::Result<T, E>,
) -> Result<f64> {
    Ok(time(|| (0..repeats).try_for_each(|_| black_box(work()).map(drop)))? / repeats as f64)
}

fn against_serde_json<A, B>(title: &str, repeats: usize, ours: &A, derived: &B) -> Result<()>
where
    A: PartialEq + Serialize + DeserializeOwned,
    B: PartialEq + Serialize + DeserializeOwned,
{
    let (tree, text, compact) =
        (treepack::to_value(ours)?, treepack::to_vec(ours)?, serde_json::to_vec(derived)?);
    if treepack::from_slice::<A>(&text)? != *ours || serde_json::from_slice::<B>(&compact)? != *derived {
        return Err("a load gave other values than were saved".into());
    }
    let saves = medians(
        ROUNDS,
        [
            &mut || each(repeats, || serde_json::to_vec(black_box(derived))),
            &mut || each(repeats, || treepack::to_vec(black_box(&tree))),
            &mut || each(repeats, || treepack::to_vec(black_box(ours))),
        ],
    )?;
    let loads = medians(
        ROUNDS,
        [
            &mut || each(repeats, || serde_json::from_slice::<B>(black_box(&compact))),
            &mut || each(repeats, || treepack::from_slice::<Value>(black_box(&text))),
            &mut || each(repeats, || treepack::from_slice::<A>(black_box(&text))),
        ],
    )?;
    println!("\n### {title}: {} bytes of text\n", text.len());
    println!("| Work | serde_json | treepack, `Value` | treepack, serde |\n|---|---|---|---|");
    for (work, [peer, value, typed]) in [("Save", saves), ("Load", loads)] {
        let cell = |seconds| format!("{} ({:.2}x)", duration(seconds), peer / seconds);
        println!("| {work} | {} | {} | {} |", duration(peer), cell(value), cell(typed));
    }
    Ok(())
}

pub fn scaling() -> Result<()> {
    println!("\n### Ten times the size: a save and a load, in memory\n");
    println!("| Tree | 50,000 | 500,000 | Ratio | serde_json's ratio |\n|---|---|---|---|---|");
    let string_keys = |count| (0..count).map(|key| (format!("key{key}"), key)).collect::<BTreeMap<_, _>>();
    let tuple_keys = |count| (0..count).map(|key| ((key, key), key)).collect::<BTreeMap<_, _>>();
    growth("Arrays", |count| arrays(count, Ours), |count| arrays(count, Derived))?;
    growth("String keys", string_keys, string_keys)?;
    // serde_json has no such keys, so it gets a list of pairs.
    growth("Tuple keys", tuple_keys, |count| Vec::from_iter(tuple_keys(count)))
}

fn growth<A, B>(title: &str, ours: impl Fn(usize) -> A, derived: impl Fn(usize) -> B) -> Result<()>
where
    A: Serialize + DeserializeOwned,
    B: Serialize + DeserializeOwned,
{
    let by_us = |value: &A| {
        wake_free_memory(2 << 30)?;
        time(|| treepack::from_slice::<A>(&treepack::to_vec(value)?))
    };
    let by_peer = |value: &B| {
        wake_free_memory(2 << 30)?;
        time(|| serde_json::from_slice::<B>(&serde_json::to_vec(value)?))
    };
    // One size at a time: a small run would otherwise live in the heap that a large one left.
    let at = |count| {
        let (ours, derived) = (ours(count), derived(count));
        medians(5, [&mut || by_us(&ours), &mut || by_peer(&derived)])
    };
    let ([few, peer_few], [many, peer_many]) = (at(50_000)?, at(500_000)?);
    let (ratio, peer_ratio) = (many / few, peer_many / peer_few);
    println!("| {title} | {} | {} | {ratio:.1}x | {peer_ratio:.1}x |", duration(few), duration(many));
    Ok(())
}
