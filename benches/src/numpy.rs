//! NumPy's files and pickles, against NumPy, ndarray-npy and npyz.

use std::fs;
use std::path::Path;

use ndarray::{ArrayD, IxDyn};
use treepack::{Array, SaveOptions, npy};

use crate::Result;
use crate::large::{ROUNDS, timed, timed_save};
use crate::measure::{duration, medians, wake_free_memory};
use crate::peers::{self, NumPy};
use crate::workloads::{Weights, random};

const GIB: u64 = 1 << 30;

/// NaN if there is no NumPy.
fn by_numpy(numpy: Option<&NumPy>, verb: &str, path: &Path, bytes: u64) -> Result<f64> {
    let Some(numpy) = numpy else { return Ok(f64::NAN) };
    wake_free_memory(2 * bytes)?;
    let seconds = numpy.time(verb, path)?;
    if verb.starts_with("save") {
        fs::remove_file(path)?;
    }
    Ok(seconds)
}

fn print_heading(title: &str) {
    println!("\n### {title}\n\n| Work | Time | GB/s | Against the fastest peer |\n|---|---|---|---|");
}

fn print_rows(work: &str, bytes: u64, names: &[&str], times: &[f64]) {
    let ran = || names.iter().zip(times).filter(|(_, seconds)| !seconds.is_nan());
    let peers = ran().filter(|(name, _)| !name.starts_with("treepack"));
    let fastest = peers.map(|(_, &seconds)| seconds).reduce(f64::min);
    for (name, &seconds) in ran() {
        let ratio = fastest.map_or("none was run".to_owned(), |fastest| format!("{:.2}x", fastest / seconds));
        println!(
            "| {work}: {name} | {} | {:.2} | {ratio} |",
            duration(seconds),
            bytes as f64 / seconds / 1e9
        );
    }
}

pub fn npy(folder: &Path, numpy: Option<&NumPy>) -> Result<()> {
    let [file, scratch] = ["array.npy", "scratch.npy"].map(|name| folder.join(name));
    let (array, unsynced) = (random(&[16384, 16384], 1), SaveOptions::new().sync(false));
    let names = ["NumPy", "ndarray-npy", "npyz", "treepack"];
    let load = || npy::open(&file)?.into_ndarray::<f32, IxDyn>();
    print_heading("A .npy file of 1 GiB");

    npy::save(&file, &array)?;
    by_numpy(numpy, "hold", &file, 0)?;
    let saves = medians(
        ROUNDS,
        [
            &mut || by_numpy(numpy, "save", &scratch, GIB),
            &mut || timed_save(&scratch, GIB, || ndarray_npy::write_npy(&scratch, &array)),
            &mut || timed_save(&scratch, GIB, || peers::save_npyz(&scratch, &array)),
            &mut || timed_save(&scratch, GIB, || unsynced.save_npy(&scratch, &array)),
        ],
    )?;
    print_rows("Write", GIB, &names, &saves);
    let loads = medians(
        ROUNDS,
        [
            &mut || by_numpy(numpy, "load", &file, GIB),
            &mut || timed(GIB, || ndarray_npy::read_npy::<_, ArrayD<f32>>(&file)),
            &mut || timed(GIB, || peers::load_npyz(&file)),
            &mut || timed(GIB, load),
        ],
    )?;
    print_rows("Read", GIB, &names, &loads);
    let is_right = load()? == array;

    npy::save(&file, &array.t())?;
    let reordered = medians(
        3,
        [&mut || by_numpy(numpy, "load_c_order", &file, 2 * GIB), &mut || {
            timed(2 * GIB, || treepack::load::<Array>(&file))
        }],
    )?;
    print_rows("Read Fortran order into C order", GIB, &["NumPy", "treepack"], &reordered);
    if !is_right || treepack::load::<Array>(&file)?.as_ndarray::<f32, IxDyn>()? != array.t() {
        return Err("a load gave other values than were saved".into());
    }
    Ok(fs::remove_file(file)?)
}

pub fn npz(title: &str, weights: &Weights, folder: &Path, numpy: Option<&NumPy>) -> Result<()> {
    let [file, scratch] = ["weights.npz", "scratch.npz"].map(|name| folder.join(name));
    let (bytes, names) = (weights.bytes(), ["NumPy", "treepack"]);
    print_heading(&format!("{title} as an .npz"));
    for (kind, verb, deflate, rounds) in
        [("stored", "savez", false, ROUNDS), ("deflated", "savez_compressed", true, 1)]
    {
        let options = SaveOptions::new().deflate(deflate);
        options.save(&file, weights)?;
        by_numpy(numpy, "hold", &file, 0)?;
        if treepack::load::<Weights>(&file)? != *weights {
            return Err("a load gave other values than were saved".into());
        }
        let unsynced = options.sync(false);
        let saves = medians(
            rounds,
            [&mut || by_numpy(numpy, verb, &scratch, bytes), &mut || {
                timed_save(&scratch, bytes, || unsynced.save(&scratch, weights))
            }],
        )?;
        print_rows(&format!("Write, {kind}"), bytes, &names, &saves);
        let loads = medians(
            rounds,
            [&mut || by_numpy(numpy, "load_npz", &file, bytes), &mut || {
                timed(bytes, || treepack::load::<Weights>(&file))
            }],
        )?;
        print_rows(&format!("Read, {kind}"), bytes, &names, &loads);
    }
    Ok(fs::remove_file(file)?)
}

/// Python writes the pickles, so this needs it.
pub fn pickle(title: &str, weights: &Weights, folder: &Path, numpy: Option<&NumPy>) -> Result<()> {
    if numpy.is_none() {
        println!("\nSKIPPED: the pickle workload, since there is no Python.");
        return Ok(());
    }
    let (archive, bytes) = (folder.join("weights.npz"), weights.bytes());
    treepack::save(&archive, weights)?;
    by_numpy(numpy, "hold", &archive, 0)?;
    print_heading(&format!("{title} from a pickle"));
    for (protocol, rounds) in [(5, ROUNDS), (4, ROUNDS), (2, 3)] {
        let file = folder.join(format!("{protocol}.pkl"));
        by_numpy(numpy, "pickle", &file, 0)?;
        if treepack::load::<Weights>(&file)? != *weights {
            return Err("a load gave other values than were saved".into());
        }
        let loads = medians(
            rounds,
            [&mut || by_numpy(numpy, "load_pickle", &file, bytes), &mut || {
                timed(bytes, || treepack::load::<Weights>(&file))
            }],
        )?;
        print_rows(&format!("Protocol {protocol}"), bytes, &["`pickle.load`", "treepack"], &loads);
        let peak = crate::convert::peak_of(&file, &folder.join("converted.safetensors"))?;
        println!(
            "| Protocol {protocol}: most resident memory in converting it | {} MiB | | |",
            peak.div_ceil(1 << 20)
        );
        fs::remove_file(file)?;
    }
    Ok(fs::remove_file(archive)?)
}

pub fn dataset(folder: &Path, numpy: Option<&NumPy>) -> Result<()> {
    let (folder, bytes) = (folder.join("dataset"), 1_000_000_000);
    let mut writer = npy::dataset_writer(&folder);
    (0..1000).try_for_each(|seed| writer.write(Array::from(random(&[250, 1000], seed))))?;
    writer.finish()?;
    let read = |dataset: npy::Dataset| {
        timed(1 << 28, || match dataset.blocks()?.map(|block| Ok(block?.rows())).sum::<Result<usize>>()? {
            250_000 => Result::Ok(()),
            _ => Err("rows are missing".into()),
        })
    };
    let all = || npy::dataset(&[&folder]);
    let times = medians(
        ROUNDS,
        [
            &mut || by_numpy(numpy, "load_each", &folder, 1 << 28),
            &mut || read(all()),
            &mut || read(all().prefetch_threads(0)),
            &mut || read(all().batch_size(64)),
        ],
    )?;
    print_heading("1,000 .npy files of 1 MB");
    let names = ["a loop of `np.load`", "treepack", "treepack, no prefetch", "treepack, batches of 64 rows"];
    print_rows("Read", bytes, &names, &times);
    Ok(fs::remove_dir_all(folder)?)
}
