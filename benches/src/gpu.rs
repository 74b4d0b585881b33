//! Arrays on a GPU, against copying them whole and against the same tree in host memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ndarray::ArrayD;
use treepack::cuda::cudarc::driver::{CudaContext, CudaSlice};
use treepack::{DeviceArray, LoadOptions, SaveOptions};

use crate::Result;
use crate::large::{ROUNDS, timed, timed_save};
use crate::measure::{duration, extra_memory, medians, time};
use crate::workloads::Weights;

type OnGpu = BTreeMap<String, DeviceArray<f32>>;

pub fn run(title: &str, weights: Weights, folder: &Path) -> Result<()> {
    let (bytes, stream) = (weights.bytes(), CudaContext::new(0)?.default_stream());
    println!("\n### {title} on a GPU: {} MB in {} arrays\n", bytes / 1_000_000, weights.0.len());

    let upload = |weights: &Weights| -> Result<OnGpu> {
        let mut arrays = OnGpu::new();
        for (name, array) in &weights.0 {
            let slice = stream.clone_htod(array.as_slice().ok_or("the array is not in C order")?)?;
            arrays.insert(name.clone(), DeviceArray::new(array.shape(), slice)?);
        }
        Ok(stream.synchronize().map(|()| arrays)?)
    };
    let download = |arrays: &OnGpu| -> Result<Weights> {
        let copy = |array: &DeviceArray<f32>| -> Result<_> {
            Ok(ArrayD::from_shape_vec(array.shape(), stream.clone_dtoh(array.as_slice())?)?)
        };
        arrays
            .iter()
            .map(|(name, array)| Ok((name.clone(), copy(array)?)))
            .collect::<Result<_>>()
            .map(Weights)
    };
    let (file, scratch, on_gpu) = (folder.join("gpu.json"), folder.join("scratch.json"), upload(&weights)?);
    let (unsynced, to_gpu) = (SaveOptions::new().sync(false), LoadOptions::new().device(&stream));

    let through_vecs = || -> Result<_> {
        let copies = download(&on_gpu)?;
        Ok(unsynced.save(&scratch, &copies).map(|()| copies)?)
    };
    let saves = medians(
        ROUNDS,
        [
            &mut || timed_save(&scratch, bytes, through_vecs),
            &mut || timed_save(&scratch, bytes, || unsynced.save(&scratch, &weights)),
            &mut || timed_save(&scratch, bytes, || unsynced.save(&scratch, &on_gpu)),
        ],
    )?;

    treepack::save(&file, &on_gpu)?;
    if download(&to_gpu.load(&file)?)? != weights {
        return Err("a load gave other values than were saved".into());
    }
    let through_vecs = || -> Result<_> {
        let copies = treepack::load(&file)?;
        Ok((upload(&copies)?, copies))
    };
    let loads = medians(
        ROUNDS,
        [
            &mut || timed(bytes, through_vecs),
            &mut || timed(bytes, || treepack::load::<Weights>(&file)),
            &mut || timed(bytes, || to_gpu.load::<OnGpu>(&file)),
        ],
    )?;

    println!(
        "| Work | Time | GB/s | Against a `Vec` for each array | Against host arrays |\n|---|---|---|---|---|"
    );
    for (work, [obvious, host, ours]) in [("Save", saves), ("Load", loads)] {
        let against = |peer: f64| format!("{:.2}x ({})", peer / ours, duration(peer));
        let speed = bytes as f64 / ours / 1e9;
        println!("| {work} | {} | {speed:.2} | {} | {} |", duration(ours), against(obvious), against(host));
    }

    treepack::cuda::release_buffers();
    let saving = extra_memory(|| unsynced.save(&scratch, &on_gpu), 0)?;
    treepack::cuda::release_buffers();
    if let Some((saving, loading)) = saving.zip(extra_memory(|| to_gpu.load::<OnGpu>(&file), 0)?) {
        let [saving, loading] = [saving, loading].map(|extra| extra.div_ceil(1 << 20));
        println!("\nRise in resident host memory: save {saving} MiB, load {loading} MiB.");
    }
    checkpoints(&on_gpu, folder)?;
    Ok([file, scratch].iter().try_for_each(fs::remove_file)?)
}

#[allow(unsafe_code)]
fn checkpoints(on_gpu: &OnGpu, folder: &Path) -> Result<()> {
    println!();
    let slices = || on_gpu.values().map(DeviceArray::as_slice);
    // SAFETY: the memory is only ever written.
    let pin =
        |slice: &CudaSlice<f32>| unsafe { slice.context().alloc_pinned_with_flags::<f32>(slice.len(), 0) };
    let mut pinned = slices().map(pin).collect::<std::result::Result<Vec<_>, _>>()?;
    let mut copy = || {
        time(|| {
            slices()
                .zip(&mut pinned)
                .try_for_each(|(slice, host)| slice.stream().memcpy_dtoh(slice, host))?;
            slices().take(1).try_for_each(|slice| slice.stream().synchronize())
        })
    };
    crate::checkpoint::compare(on_gpu, ("A copy to pinned memory", &mut copy), folder)
}
