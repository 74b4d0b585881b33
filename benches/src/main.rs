//! treepack beside its peers, in one run. It prints Markdown; docs/performance.md has the method.

mod gpu;
mod large;
mod measure;
mod peers;
mod small;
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
    /// 50,000 small arrays, in memory
    ManyArrays,
    /// A document of 1 KB, in memory
    SmallDocument,
    /// Ten times the arrays and keys
    Scaling,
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

    /// A Python that has jaxns 2.6.9 [default: jaxns is left out]
    #[arg(long)]
    python: Option<PathBuf>,

    /// A folder on the disk to measure, with 8 GB free
    #[arg(long, default_value = "target")]
    folder: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let folder = tempfile::tempdir_in(&args.folder)?;
    let huge_pages = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    println!("Threads: {}.", std::thread::available_parallelism()?);
    println!("Transparent huge pages: {}.", huge_pages.as_deref().unwrap_or("unknown").trim());

    let on_disk = |title, weights| large::run(title, weights, folder.path(), args.python.as_deref());
    for workload in if args.workloads.is_empty() { Workload::value_variants() } else { &args.workloads } {
        match (workload, &args.gpt2) {
            (Workload::Gpt2, Some(file)) => on_disk("GPT-2", peers::load_safetensors(file)?),
            (Workload::Gpt2, None) => on_disk("GPT-2's shapes, generated", workloads::like_gpt2()),
            (Workload::OneArray, _) => on_disk("One array", workloads::one_array()),
            (Workload::ManyArrays, _) => small::many_arrays(),
            (Workload::SmallDocument, _) => small::small_document(),
            (Workload::Scaling, _) => small::scaling(),
            (Workload::Gpu, _) if treepack::cuda::device_count()? == 0 => {
                println!("\nSKIPPED: the GPU workloads, since there is no GPU.");
                Ok(())
            }
            (Workload::Gpu, _) => gpu::run("GPT-2's shapes", workloads::like_gpt2(), folder.path())
                .and_then(|()| gpu::run("One array", workloads::one_array(), folder.path())),
        }?;
    }
    Ok(())
}
