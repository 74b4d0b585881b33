//! The adapter makes no copy of a matrix, by the allocator's count.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};
use treepack::{Result, SaveOptions, Targets};
use treepack_tests::counting::{Counting, peak_during};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Serialize, Deserialize)]
struct Model(#[serde(with = "treepack_nalgebra")] DMatrix<f64>);

fn within_8_mib_beyond<T>(kept: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, used) = peak_during(work);
    assert!(used < kept + (8 << 20), "{used} bytes were allocated at once");
    result
}

#[test]
fn a_matrix_of_24_mb_is_saved_loaded_and_restored_in_under_8_mib() -> Result<()> {
    // Each thread has buffers of its own.
    rayon::ThreadPoolBuilder::new().num_threads(2).build_global().map_err(treepack::Error::invalid)?;
    let (folder, rows, columns) = (tempfile::tempdir()?, 1501, 2003);
    let model =
        Model(DMatrix::from_vec(rows, columns, (0..rows * columns).map(|index| index as f64).collect()));
    for name in ["model.json", "model.safetensors"] {
        let file = folder.path().join(name);
        within_8_mib_beyond(0, || SaveOptions::new().sync(false).save(&file, &model))?;
        let second_row = treepack::open(&file)?.into_array()?.slice(&[1..2, 0..3])?.to_vec::<f64>()?;
        assert_eq!(second_row, [model.0[(1, 0)], model.0[(1, 1)], model.0[(1, 2)]]);

        let Model(mut loaded) = within_8_mib_beyond(8 * rows * columns, || treepack::load(&file))?;
        assert!(loaded.as_slice() == model.0.as_slice());
        loaded.as_mut_slice().fill(0.0);
        within_8_mib_beyond(0, || {
            treepack::restore_into(&file, Targets::new().with("", treepack_nalgebra::target(&mut loaded)?))
        })?;
        assert!(loaded.as_slice() == model.0.as_slice());
    }
    Ok(())
}
