//! The Rust types that an array's elements can be read as.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::vec::{HalfBitsVecExt, HalfFloatVecExt};
use half::{bf16, f16};
use num_complex::Complex;
use treepack_core::DType;
use treepack_core::memory::Buffer;

/// A Rust type that is one of the dtypes: `bool`, the integers up to 64 bits, `f16`, `bf16`, `f32`,
/// `f64`, `Complex<f32>` and `Complex<f64>`. The trait is sealed.
pub trait Element: sealed::Plain {
    /// The dtype, in little-endian order.
    const DTYPE: DType;
}

mod sealed {
    use super::Buffer;
    use crate::field::{LoadItem, SaveItem, Vectors};

    // The last two let code that is generic over `Element` use `treepack::vec`.
    pub trait Plain: Copy + Default + Send + Sync + 'static + SaveItem<Vectors> + LoadItem<Vectors> {
        fn plain_bytes(elements: &[Self]) -> &[u8];
        /// `None` if some bytes are not a valid `Self`.
        fn plain_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]>;
        /// `None` if the bytes are misaligned or not valid.
        fn view_plain(bytes: &[u8]) -> Option<&[Self]>;
        fn read_plain(bytes: &[u8]) -> Self;
        fn into_buffer(elements: Vec<Self>) -> Buffer;
        fn from_buffer(buffer: Buffer) -> Vec<Self>;
    }
}

macro_rules! elements {
    ($($type:ty => $dtype:ident,)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Plain for $type {
            fn plain_bytes(elements: &[Self]) -> &[u8] {
                bytemuck::cast_slice(elements)
            }

            fn plain_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(elements))
            }

            fn view_plain(bytes: &[u8]) -> Option<&[Self]> {
                bytemuck::try_cast_slice(bytes).ok()
            }

            #[inline]
            fn read_plain(bytes: &[u8]) -> Self {
                bytemuck::pod_read_unaligned(bytes)
            }

            #[inline]
            fn into_buffer(elements: Vec<Self>) -> Buffer {
                Buffer::from_vec(elements)
            }

            #[inline]
            fn from_buffer(buffer: Buffer) -> Vec<Self> {
                buffer.into_vec()
            }
        }
    )*};
}

elements! {
    i8 => INT8,
    i16 => INT16,
    i32 => INT32,
    i64 => INT64,
    u8 => UINT8,
    u16 => UINT16,
    u32 => UINT32,
    u64 => UINT64,
    f32 => FLOAT32,
    f64 => FLOAT64,
    Complex<f32> => COMPLEX64,
    Complex<f64> => COMPLEX128,
}

// Through their bits, since `half`'s own feature for bytemuck would add a macro crate to every build.
macro_rules! halves {
    ($($type:ty => $dtype:ident,)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Plain for $type {
            fn plain_bytes(elements: &[Self]) -> &[u8] {
                u16::plain_bytes(elements.reinterpret_cast())
            }

            fn plain_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
                u16::plain_bytes_mut(elements.reinterpret_cast_mut())
            }

            fn view_plain(bytes: &[u8]) -> Option<&[Self]> {
                u16::view_plain(bytes).map(HalfBitsSliceExt::reinterpret_cast)
            }

            #[inline]
            fn read_plain(bytes: &[u8]) -> Self {
                Self::from_bits(u16::read_plain(bytes))
            }

            fn into_buffer(elements: Vec<Self>) -> Buffer {
                Buffer::from_vec(elements.reinterpret_into())
            }

            fn from_buffer(buffer: Buffer) -> Vec<Self> {
                buffer.into_vec::<u16>().reinterpret_into()
            }
        }
    )*};
}

halves! {
    f16 => FLOAT16,
    bf16 => BFLOAT16,
}

impl Element for bool {
    const DTYPE: DType = DType::BOOL;
}

// Files hold bool bytes other than 0 and 1, which must never be looked at as a `bool`.
impl sealed::Plain for bool {
    fn plain_bytes(elements: &[Self]) -> &[u8] {
        bytemuck::cast_slice(elements)
    }

    fn plain_bytes_mut(_: &mut [Self]) -> Option<&mut [u8]> {
        None
    }

    fn view_plain(bytes: &[u8]) -> Option<&[Self]> {
        bytemuck::checked::try_cast_slice(bytes).ok()
    }

    #[inline]
    fn read_plain(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    // Both of these collect in place, into the allocation that they consume.
    fn into_buffer(elements: Vec<Self>) -> Buffer {
        Buffer::Align1(elements.into_iter().map(u8::from).collect())
    }

    fn from_buffer(buffer: Buffer) -> Vec<Self> {
        buffer.into_vec::<u8>().into_iter().map(|byte| byte != 0).collect()
    }
}

/// Puts whole elements of `dtype` into the machine's byte order.
#[inline]
pub(crate) fn to_native(dtype: &DType, bytes: &mut [u8]) {
    if dtype.is_big_endian() {
        bytes.chunks_exact_mut(dtype.word_size()).for_each(<[u8]>::reverse);
    }
}

/// Like [`to_native`], and makes each bool 0 or 1.
pub(crate) fn normalize(dtype: &DType, bytes: &mut [u8]) {
    to_native(dtype, bytes);
    if *dtype == DType::BOOL {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
