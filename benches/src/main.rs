//! treepack beside its peers, in one run. It prints Markdown; docs/performance.md has the method.

mod bucket;
#[cfg(feature = "burn")]
mod burnpack;
mod causes;
mod checkpoint;
mod convert;
mod gpu;
mod large;
mod many_ranks;
mod measure;
mod numpy;
mod peers;
mod sharded;
mod small;
mod ten_times;
mod workloads;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// GPT-2's weights, on disk
    Gpt2,
    /// One array of 1 GiB, on disk
    OneArray,
    /// GPT-2's weights with a sync, on one thread, and with no huge pages
    Causes,
    /// 5.5 GB, and 500,000 arrays, on disk; it needs 20 GB of memory
    TenTimes,
    /// 50,000 small arrays, in memory
    ManyArrays,
    /// A document of 1 KB, in memory
    SmallDocument,
    /// Ten times the arrays and keys
    Scaling,
    /// A .npy file of 1 GiB
    Npy,
    /// GPT-2's weights as an .npz
    Npz,
    /// GPT-2's weights from Python's pickles
    Pickle,
    /// GPT-2's weights from burn's .bpk
    #[cfg(feature = "burn")]
    Burnpack,
    /// 1,000 .npy files of 1 MB
    Dataset,
    /// The memory that converting between any two formats takes
    Convert,
    /// The checkpoint manager
    Checkpoint,
    /// A step in two shards, and slices of it
    Sharded,
    /// A step of 8 million pieces from 1,000 ranks; it needs 16 GB of memory
    ManyRanks,
    /// GPT-2's weights, to and from the server of tests/services/s3_server.py
    S3,
    /// GPT-2's shapes and the one array, between GPU 0 and the disk
    Gpu,
}

#[derive(Parser)]
struct Args {
    /// The workloads to run [default: all]
    workloads: Vec<Workload>,

    /// GPT-2's model.safetensors [default: random values of the same shapes]
    #[arg(long)]
    gpt2: Option<PathBuf>,

    /// A Python that has NumPy and jaxns 2.6.9 [default: they are left out]
    #[arg(long)]
    python: Option<PathBuf>,

    /// A folder on the disk to measure, with 16 GB free
    #[arg(long, default_value = "target")]
    folder: PathBuf,

    #[arg(long, num_args = 2, hide = true)]
    convert_once: Vec<PathBuf>,

    #[arg(long, hide = true)]
    load_once: Option<PathBuf>,

    #[arg(long, hide = true)]
    restore_own_once: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let [from, to] = &args.convert_once[..] {
        return convert::once(from, to);
    }
    if let Some(file) = &args.load_once {
        return ten_times::load_once(file);
    }
    if let Some(run) = &args.restore_own_once {
        return many_ranks::restore_once(run);
    }
    let folder = tempfile::tempdir_in(&args.folder)?;
    let huge_pages = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    println!("Threads: {}.", std::thread::available_parallelism()?);
    println!("Transparent huge pages: {}.", huge_pages.as_deref().unwrap_or("unknown").trim());

    let on_disk = |title, weights| large::run(title, weights, folder.path(), args.python.as_deref());
    let gpt2 = || args.gpt2.as_deref().map_or_else(|| Ok(workloads::like_gpt2()), peers::load_safetensors);
    let gpt2_title = if args.gpt2.is_some() { "GPT-2" } else { "GPT-2's shapes, generated" };
    let numpy = || args.python.as_deref().map(peers::NumPy::start).transpose();
    for workload in if args.workloads.is_empty() { Workload::value_variants() } else { &args.workloads } {
        match workload {
            Workload::Gpt2 => on_disk(gpt2_title, gpt2()?),
            Workload::OneArray => on_disk("One array", workloads::one_array()),
            Workload::Causes => causes::run(gpt2_title, &gpt2()?, folder.path()),
            Workload::TenTimes => ten_times::run(folder.path()),
            Workload::ManyArrays => small::many_arrays(),
            Workload::SmallDocument => small::small_document(),
            Workload::Scaling => small::scaling(),
            Workload::Npy => numpy::npy(folder.path(), numpy()?.as_ref()),
            Workload::Npz => numpy::npz(gpt2_title, &gpt2()?, folder.path(), numpy()?.as_ref()),
            Workload::Pickle => numpy::pickle(gpt2_title, &gpt2()?, folder.path(), numpy()?.as_ref()),
            #[cfg(feature = "burn")]
            Workload::Burnpack => burnpack::run(gpt2_title, &gpt2()?, folder.path()),
            Workload::Dataset => numpy::dataset(folder.path(), numpy()?.as_ref()),
            Workload::Checkpoint => checkpoint::run(gpt2_title, &gpt2()?, folder.path()),
            Workload::Sharded => sharded::run(folder.path()),
            Workload::ManyRanks => many_ranks::run(folder.path()),
            Workload::S3 => bucket::run(gpt2_title, &gpt2()?, folder.path()),
            Workload::Convert => convert::run(folder.path()),
            Workload::Gpu if treepack::cuda::device_count()? == 0 => {
                println!("\nSKIPPED: the GPU workloads, since there is no GPU.");
                Ok(())
            }
            Workload::Gpu => gpu::run("GPT-2's shapes", workloads::like_gpt2(), folder.path())
                .and_then(|()| gpu::run("One array", workloads::one_array(), folder.path())),
        }?;
    }
    Ok(())
}
