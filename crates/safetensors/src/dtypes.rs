//! The dtypes that safetensors has, and how it carries the others.

use std::sync::LazyLock;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use treepack_codec::{Array, DType};

/// Those whose bytes are the same on both sides.
static SHARED: LazyLock<Vec<(Dtype, DType)>> = LazyLock::new(|| {
    let names = [
        (Dtype::F32, "float32"),
        (Dtype::BF16, "bfloat16"),
        (Dtype::F16, "float16"),
        (Dtype::F64, "float64"),
        (Dtype::BOOL, "bool"),
        (Dtype::I8, "int8"),
        (Dtype::I16, "int16"),
        (Dtype::I32, "int32"),
        (Dtype::I64, "int64"),
        (Dtype::U8, "uint8"),
        (Dtype::U16, "uint16"),
        (Dtype::U32, "uint32"),
        (Dtype::U64, "uint64"),
        (Dtype::C64, "complex64"),
        (Dtype::F8_E4M3, "float8_e4m3fn"),
        (Dtype::F8_E4M3FNUZ, "float8_e4m3fnuz"),
        (Dtype::F8_E5M2, "float8_e5m2"),
        (Dtype::F8_E5M2FNUZ, "float8_e5m2fnuz"),
        (Dtype::F8_E8M0, "float8_e8m0fnu"),
    ];
    names.into_iter().filter_map(|(theirs, name)| Some((theirs, name.parse().ok()?))).collect()
});

pub(crate) fn ours(dtype: Dtype) -> Option<DType> {
    SHARED.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1.clone())
}

pub(crate) fn theirs(dtype: &DType) -> Option<Dtype> {
    SHARED.iter().find(|pair| pair.1 == *dtype).map(|pair| pair.0)
}

/// Whether other programs see this dtype as itself. Any other is written as bytes.
pub fn has_dtype(dtype: &DType) -> bool {
    theirs(dtype).is_some()
}

/// The header's entry for an array whose data starts at `start`.
pub(crate) fn info(array: &Array, start: usize) -> TensorInfo {
    let (dtype, shape) = carrier(array.dtype(), array.shape(), array.byte_len());
    TensorInfo { dtype, shape, data_offsets: (start, start + array.byte_len()) }
}

/// What the header says of an array of `len` bytes. Any other dtype is bytes, along one more axis.
pub(crate) fn carrier(dtype: &DType, shape: &[usize], len: usize) -> (Dtype, Vec<usize>) {
    if let Some(dtype) = theirs(dtype) {
        return (dtype, shape.to_vec());
    }
    let item_size = dtype.item_size_for(shape, len);
    (Dtype::U8, shape.iter().copied().chain((item_size != 1).then_some(item_size)).collect())
}
