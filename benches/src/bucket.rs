//! An S3 server, against `object_store` moving the finished file with the same parts and requests in flight.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStoreExt, WriteMultipart};

use crate::Result;
use crate::large::timed;
use crate::measure::{duration, extra_memory, medians};
use crate::workloads::Weights;

const ROUNDS: usize = 5;
const PART: u64 = 8 << 20;
const IN_FLIGHT: usize = 12;

async fn upload(store: &AmazonS3, key: &str, file: &Path) -> Result<()> {
    let mut upload =
        WriteMultipart::new_with_chunk_size(store.put_multipart(&key.into()).await?, PART as usize);
    let file = File::open(file)?;
    loop {
        let mut part = Vec::with_capacity(PART as usize);
        if (&file).take(PART).read_to_end(&mut part)? == 0 {
            return Ok(upload.finish().await.map(drop)?);
        }
        upload.wait_for_capacity(IN_FLIGHT).await?;
        upload.put(part.into());
    }
}

/// It keeps the parts as they come, and does not join them.
async fn download(store: &AmazonS3, key: &'static str, size: u64) -> Result<impl Sized> {
    let fetch = |start: u64| {
        let store = store.clone();
        tokio::spawn(async move { store.get_range(&key.into(), start..size.min(start + PART)).await })
    };
    let parts = stream::iter((0..size).step_by(PART as usize)).map(fetch).buffered(IN_FLIGHT);
    Ok(parts.try_collect::<Vec<_>>().await?.into_iter().collect::<object_store::Result<Vec<_>>>()?)
}

pub fn run(title: &str, weights: &Weights, folder: &Path) -> Result<()> {
    let Ok(bucket) = std::env::var("TREEPACK_TEST_BUCKET") else {
        println!("\nSKIPPED: S3, since no server was started.");
        return Ok(());
    };
    let (store, runtime) =
        (AmazonS3Builder::from_env().with_url(&bucket).build()?, tokio::runtime::Runtime::new()?);
    println!("\n### {title}, to and from S3\n");
    println!(
        "| Work | Plain transfer | treepack | Ratio | Memory beyond the arrays |\n|---|---|---|---|---|"
    );
    for key in ["a.safetensors", "a.json"] {
        let (url, file, bytes) = (format!("{bucket}/{key}"), folder.join(key), weights.bytes());
        treepack::save(&file, weights)?;
        let size = file.metadata()?.len();
        let saves = medians(
            ROUNDS,
            [&mut || timed(bytes, || runtime.block_on(upload(&store, key, &file))), &mut || {
                timed(bytes, || treepack::save(&url, weights))
            }],
        )?;
        if treepack::load::<Weights>(&url)? != *weights {
            return Err("a load gave other values than were saved".into());
        }
        let loads = medians(
            ROUNDS,
            [&mut || timed(bytes, || runtime.block_on(download(&store, key, size))), &mut || {
                timed(bytes, || treepack::load::<Weights>(&url))
            }],
        )?;
        let saving = extra_memory(|| treepack::save(&url, weights), 0)?;
        let loading = extra_memory(|| treepack::load::<Weights>(&url), bytes)?;
        for (work, [plain, ours], memory) in [("Save", saves, saving), ("Load", loads, loading)] {
            let memory = memory.map_or("unknown".to_owned(), |bytes| format!("{} MiB", bytes >> 20));
            println!(
                "| {work} {key} | {} | {} | {:.2}x | {memory} |",
                duration(plain),
                duration(ours),
                plain / ours
            );
        }
        std::fs::remove_file(file)?;
    }
    Ok(())
}
