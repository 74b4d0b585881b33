//! burn's tensors as nodes of a tree. Each is fetched from its device only when it is written.

use burn_core::module::Module;
use burn_core::tensor::{BoolStore, Bytes, DType as BurnType};
use burn_store::ModuleSnapshot;
use burn_store::burn_pack::Tensor;
use serde::{Serialize, Serializer};

use super::dtypes::from_burn;
use super::saved::Packed;
use crate::ext::ArrayRef;
use crate::{DType, Error, ErrorKind, Result};

/// Writes a module as a field: `#[serde(serialize_with = "treepack::burn::serialize")]`.
///
/// It is the same dict that a [`TreepackStore`](super::TreepackStore) writes and loads. The save fails if a tensor
/// cannot be read from its device.
pub fn serialize<M: Module, S: Serializer>(module: &M, serializer: S) -> Result<S::Ok, S::Error> {
    Tensors::of(module).serialize(serializer)
}

/// A dict of tensors by name.
pub(super) struct Tensors(pub(super) Vec<Tensor>);

impl Tensors {
    pub(super) fn of(module: &impl Module) -> Self {
        Self(module.collect(None, None, false))
    }
}

impl Serialize for Tensors {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|tensor| (&tensor.name, Node(tensor))))
    }
}

struct Node<'a>(&'a Tensor);

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (tensor, shape, len) = (self.0, self.0.shape.to_vec(), [self.0.byte_len()]);
        let array = |dtype, shape| ArrayRef::lazy(dtype, shape, || fetch(tensor)).map_err(Error::into_serde);
        match from_burn(tensor.dtype) {
            Some(dtype) => array(dtype, &shape)?.serialize(serializer),
            None => {
                let bytes = array(DType::UINT8, &len)?;
                Packed { burn_dtype: tensor.dtype, shape: shape.clone(), bytes }.serialize(serializer)
            }
        }
    }
}

struct Fetched(Bytes);

impl AsRef<[u8]> for Fetched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn fetch(tensor: &Tensor) -> Result<Fetched> {
    let failed = |error| Error::new(ErrorKind::Device, format_args!("burn cannot read the tensor: {error}"));
    let bytes = tensor.to_bytes().map_err(failed)?;
    Ok(Fetched(match tensor.dtype {
        BurnType::Bool(BoolStore::U8 | BoolStore::U32) => {
            let is_true = |element: &[u8]| element.iter().any(|&byte| byte != 0);
            Bytes::from_elems(bytes.chunks(tensor.dtype.size()).map(is_true).collect())
        }
        _ => bytes,
    }))
}
