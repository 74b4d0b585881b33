//! A store holds one tensor at a time.

use burn::module::Param;
use burn::store::{ModuleSnapshot, ModuleStore};
use burn::tensor::{Device, Tensor};
use treepack::burn::TreepackStore;
use treepack_tests::counting::{Counting, peak_during};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_module_is_saved_listed_and_loaded_with_no_second_copy() {
    const TENSOR: usize = 4 << 20;
    let folder = tempfile::tempdir().unwrap();
    let module = |value: f32| {
        Vec::from_iter(
            (0..16).map(|_| Param::from_tensor(Tensor::<1>::full([TENSOR / 4], value, &Device::flex()))),
        )
    };
    let (saved, mut loaded) = (module(1.5), module(2.5));
    let mut store = TreepackStore::from_file(folder.path().join("model.safetensors"));

    let ((), saving) = peak_during(|| saved.save_into(&mut store).unwrap());
    let (count, listing) = peak_during(|| store.get_all_tensors().unwrap().len());
    let (_, loading) = peak_during(|| loaded.load_from(&mut store).unwrap());
    assert!(
        saving < 4 * TENSOR && listing < TENSOR / 4 && loading < 4 * TENSOR,
        "{saving} {listing} {loading}"
    );
    assert!(count == 16 && loaded[15].to_data() == saved[15].to_data());
}
