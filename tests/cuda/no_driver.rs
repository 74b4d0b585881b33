//! A machine with no CUDA driver, on which any call into cudarc would panic.

use treepack::cuda::{Device, device_count, release_buffers};
use treepack::{Array, DeviceArray, ErrorKind, LoadOptions, Placement, Value};
use treepack_tests::assert_mentions;

#[test]
fn a_file_from_a_gpu_loads_and_a_device_array_is_an_error() {
    // SAFETY: it is the library that treepack would load.
    if ["libcuda.so", "libcuda.so.1"].iter().any(|name| unsafe { libloading::Library::new(*name) }.is_ok()) {
        return eprintln!("SKIPPED: this machine has a CUDA driver.");
    }
    let saved = Value::from(Array::from(vec![1f32, 2.0]).with_placement(Placement::Device));
    let text = treepack::to_vec(&saved).unwrap();
    let to = |device| LoadOptions::new().device(device);
    for options in [LoadOptions::new(), to(Device::Host), to(Device::GpuIfAvailable)] {
        assert_eq!(options.from_slice::<Value>(&text).unwrap(), saved);
    }
    for error in [
        to(Device::Gpu(0)).from_slice::<Value>(&text).unwrap_err(),
        to(Device::GpuIfAvailable).from_slice::<DeviceArray<f32>>(&text).unwrap_err(),
        treepack::from_slice::<DeviceArray<f32>>(&text).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Device);
        assert_mentions(&error, "no CUDA driver is installed");
    }
    release_buffers();
    assert_eq!(device_count().unwrap(), 0);
}
