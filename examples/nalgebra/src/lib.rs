//! An adapter for another crate's tensor type, with nothing but treepack's public API: nalgebra's `DMatrix`.
//!
//! A matrix is stored by columns. It is saved from where it is, loaded straight into a new matrix, and restored in
//! place, so none of those makes a copy of it. The attribute takes any container of matrices too.
//!
//! ```
//! use nalgebra::DMatrix;
//!
//! #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
//! struct Model {
//!     #[serde(with = "treepack_nalgebra")]
//!     layers: Vec<DMatrix<f32>>,
//! }
//!
//! let model = Model { layers: vec![DMatrix::from_row_slice(2, 3, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])] };
//! let file = treepack::to_vec(&model)?;
//! assert!(treepack::from_slice::<Model>(&file)? == model);
//!
//! let (tree, mut live) = (treepack::from_slice::<treepack::Value>(&file)?, DMatrix::<f32>::zeros(2, 3));
//! tree.restore_into(treepack::Targets::new().with("/layers/0", treepack_nalgebra::target(&mut live)?))?;
//! assert_eq!(live, model.layers[0]);
//! # Ok::<(), treepack::Error>(())
//! ```

use bytemuck::Pod;
use nalgebra::{DMatrix, Scalar};
use serde::{Deserializer, Serialize, Serializer};
use treepack::ext::{ArrayRef, LoadArrays, SaveArrays, receive};
use treepack::{Element, Error, Placement, Result, Target};

/// Makes the traits ours to implement for a foreign type.
#[derive(Debug)]
pub enum Nalgebra {}

impl<T: Element + Pod + Scalar> SaveArrays<Nalgebra> for DMatrix<T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (shape, bytes) = ([self.nrows(), self.ncols()], bytemuck::cast_slice(self.as_slice()));
        ArrayRef::strided(T::DTYPE, &shape, &[1, self.nrows()], bytes)
            .map_err(Error::into_serde)?
            .serialize(serializer)
    }
}

impl<T: Element + Pod + Scalar> LoadArrays<Nalgebra> for DMatrix<T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        receive(deserializer, |array, receiver| {
            array.check_element::<T>()?;
            array.check_rank(2)?;
            receiver.reserve(array.byte_len(), Placement::Host)?;
            let mut matrix = DMatrix::from_element(array.shape()[0], array.shape()[1], T::zeroed());
            receiver.read_into(&array, target(&mut matrix)?)?;
            Ok(matrix)
        })
    }
}

/// The matrix, for `restore_into` to fill.
pub fn target<T: Element + Pod + Scalar>(matrix: &mut DMatrix<T>) -> Result<Target<'_>> {
    let (shape, strides) = ([matrix.nrows(), matrix.ncols()], [1, matrix.nrows()]);
    Ok(Target::strided(T::DTYPE, &shape, &strides, bytemuck::cast_slice_mut(matrix.as_mut_slice()))?.native())
}

/// Writes a field.
pub fn serialize<T: SaveArrays<Nalgebra>, S: Serializer>(
    field: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    field.save_arrays(serializer)
}

/// Reads a field.
pub fn deserialize<'de, T: LoadArrays<Nalgebra>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    T::load_arrays(deserializer)
}
