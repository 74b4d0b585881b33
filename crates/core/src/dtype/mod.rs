//! The one dtype model: everything that NumPy and ml_dtypes can put in an array.

mod literal;
mod nans;
mod number;
mod scalar;
mod spelling;
mod structure;
mod time;

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

pub use self::literal::Literal;
pub use self::number::{Number, Numeric};
use self::scalar::Scalar;
pub use self::structure::Field;
use self::structure::{Structure, Subarray};
use self::time::Time;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;

/// The type of an array's elements.
///
/// It parses from any spelling that NumPy takes (`"float32"`, `"<f4"`, `"M8[ns]"`, `"i4,f8"`,
/// `"[('x', '<f4')]"`) and from the names of ml_dtypes (`"bfloat16"`, `"int4"`). Any other identifier
/// is kept as an [unknown](DTypeKind::Unknown) dtype. It displays as the format spells it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DType {
    repr: Repr,
    /// Only ever set where byte order has a meaning.
    big_endian: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Scalar(Scalar),
    Time(Time),
    /// Length in bytes.
    Bytes(u32),
    /// Length in UTF-32 characters.
    Text(u32),
    Void(u32),
    Structure(Arc<Structure>),
    Subarray(Arc<Subarray>),
    Unknown(Arc<String>),
}

/// The family that a [`DType`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DTypeKind {
    /// `bool`.
    Bool,
    /// Signed integers, `int4` included.
    Int,
    /// Unsigned integers.
    UInt,
    /// Real floating point, `bfloat16` and the 8-bit types included.
    Float,
    /// Complex floating point.
    Complex,
    /// `datetime64`.
    DateTime,
    /// `timedelta64`.
    TimeDelta,
    /// Fixed-width byte strings, such as `|S3`.
    Bytes,
    /// Fixed-width UTF-32 text, such as `<U3`.
    Text,
    /// Raw bytes, such as `|V4`.
    Void,
    /// Named fields: see [`DType::fields`].
    Structured,
    /// A field that is itself an array: see [`DType::subarray`].
    Subarray,
    /// A name that this version does not know. Its data is carried along untouched.
    Unknown,
}

macro_rules! constants {
    ($($constant:ident $scalar:ident $name:literal,)*) => {$(
        #[doc = concat!("`", $name, "`.")]
        pub const $constant: DType = DType::little(Repr::Scalar(Scalar::$scalar));
    )*};
}

impl DType {
    constants! {
        BOOL Bool "bool",
        INT8 Int8 "int8",
        INT16 Int16 "int16",
        INT32 Int32 "int32",
        INT64 Int64 "int64",
        UINT8 UInt8 "uint8",
        UINT16 UInt16 "uint16",
        UINT32 UInt32 "uint32",
        UINT64 UInt64 "uint64",
        FLOAT16 Float16 "float16",
        BFLOAT16 BFloat16 "bfloat16",
        FLOAT32 Float32 "float32",
        FLOAT64 Float64 "float64",
        COMPLEX64 Complex64 "complex64",
        COMPLEX128 Complex128 "complex128",
    }

    const fn little(repr: Repr) -> Self {
        Self { repr, big_endian: false }
    }

    /// The family.
    pub fn kind(&self) -> DTypeKind {
        match &self.repr {
            Repr::Scalar(scalar) => scalar.kind(),
            Repr::Time(time) if time.is_delta => DTypeKind::TimeDelta,
            Repr::Time(_) => DTypeKind::DateTime,
            Repr::Bytes(_) => DTypeKind::Bytes,
            Repr::Text(_) => DTypeKind::Text,
            Repr::Void(_) => DTypeKind::Void,
            Repr::Structure(_) => DTypeKind::Structured,
            Repr::Subarray(_) => DTypeKind::Subarray,
            Repr::Unknown(_) => DTypeKind::Unknown,
        }
    }

    /// The bytes in one element, or `None` for an unknown dtype. Types narrower than a byte take one.
    #[inline]
    pub fn item_size(&self) -> Option<usize> {
        match &self.repr {
            Repr::Scalar(scalar) => Some(scalar.size()),
            Repr::Time(_) => Some(8),
            Repr::Bytes(len) | Repr::Void(len) => Some(*len as usize),
            Repr::Text(len) => Some(*len as usize * 4),
            Repr::Structure(structure) => Some(structure.size),
            Repr::Subarray(subarray) => subarray.size,
            Repr::Unknown(_) => None,
        }
    }

    /// The item size, which for an unknown dtype follows from an array's shape and its `len` bytes.
    pub fn item_size_for(&self, shape: &[usize], len: usize) -> usize {
        let count = || shape.iter().fold(1usize, |count, &len| count.saturating_mul(len));
        self.item_size().unwrap_or_else(|| len / count().max(1))
    }

    /// Whether elements are stored most significant byte first. Fields have their own order.
    #[inline]
    pub fn is_big_endian(&self) -> bool {
        self.big_endian
    }

    /// The same in big-endian order, which the dtypes of ml_dtypes have no spelling for.
    pub fn to_big_endian(&self) -> Result<Self> {
        let swapped = Self { repr: self.repr.clone(), big_endian: self.word_size() > 1 };
        if !swapped.big_endian || swapped.to_string().parse().is_ok_and(|parsed: Self| parsed == swapped) {
            return Ok(swapped);
        }
        Err(Error::new(ErrorKind::Unsupported, format_args!("big-endian {self} cannot be read")))
    }

    /// The fields of a structured dtype, in order.
    pub fn fields(&self) -> Option<&[Field]> {
        match &self.repr {
            Repr::Structure(structure) => Some(&structure.fields),
            _ => None,
        }
    }

    /// The element and the shape of a subarray field.
    pub fn subarray(&self) -> Option<(&DType, &[usize])> {
        match &self.repr {
            Repr::Subarray(subarray) => Some((&subarray.base, &subarray.shape)),
            _ => None,
        }
    }

    /// Whether this is `native` in either byte order.
    #[inline]
    pub fn is_any_order_of(&self, native: &DType) -> bool {
        self.repr == native.repr
    }

    /// What to add to a mismatch, if these raw bytes may be what NumPy made of `wanted`.
    pub fn advice_if_erased(&self, wanted: &DType) -> String {
        if self.kind() != DTypeKind::Void || self.item_size() != wanted.item_size() {
            return String::new();
        }
        format!(
            "; NumPy saves the dtypes that it lacks as raw bytes, and if these are {wanted}, \
             say so with `LoadOptions::void_dtype` or `--void-dtype`"
        )
    }

    /// The bytes that change places when the byte order does: half of a complex number.
    #[inline]
    pub fn word_size(&self) -> usize {
        match &self.repr {
            Repr::Scalar(scalar) if scalar.kind() == DTypeKind::Complex => scalar.size() / 2,
            Repr::Scalar(scalar) => scalar.size(),
            Repr::Time(_) => 8,
            Repr::Text(_) => 4,
            _ => 1,
        }
    }

    /// The name, for the dtypes that nearly every array has.
    #[inline]
    pub fn plain_name(&self) -> Option<&'static str> {
        match &self.repr {
            Repr::Scalar(scalar) if !self.big_endian => Some(scalar.name()),
            _ => None,
        }
    }

    /// The reverse of [`plain_name`](Self::plain_name).
    #[inline]
    pub fn from_plain_name(name: &[u8]) -> Option<Self> {
        Scalar::from_name(name).map(|scalar| Self::little(Repr::Scalar(scalar)))
    }

    /// Checks the nesting and the subarray shapes, below `ancestors` enclosing dtypes.
    fn check_limits(&self, limits: &Limits, ancestors: usize) -> Result<()> {
        if let Some(fields) = self.fields() {
            limits.check_depth(ancestors)?;
            fields.iter().try_for_each(|field| field.dtype().check_limits(limits, ancestors + 1))?;
        } else if let Some((base, shape)) = self.subarray() {
            limits.check_depth(ancestors)?;
            limits.check_dimensions(shape.len())?;
            base.check_limits(limits, ancestors + 1)?;
        }
        Ok(())
    }
}

impl Limits {
    /// What every writer checks, so that an array that is saved can be loaded.
    #[inline]
    pub fn check_array(&self, dtype: &DType, shape: &[usize]) -> Result<()> {
        self.check_dimensions(shape.len())?;
        dtype.check_limits(self, 0)
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_literal(&Literal::Text(text.into()), &Limits::new())
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_literal() {
            Literal::Text(text) => f.pad(&text),
            structured => {
                let mut json = Vec::new();
                structured.push_json(&mut json);
                f.pad(&String::from_utf8_lossy(&json))
            }
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
