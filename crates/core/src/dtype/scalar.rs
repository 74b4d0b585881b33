//! The table of numeric dtypes.

use super::DTypeKind;

/// How a number's bits are laid out.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Bool,
    Signed {
        bits: u32,
    },
    Unsigned {
        bits: u32,
    },
    Small(SmallFloat),
    Single,
    Double,
    /// x87's 80 bits, padded to 16 bytes.
    Extended,
    Pair(Scalar),
}

/// A floating-point format of 16 bits or fewer.
#[derive(Clone, Copy)]
pub(super) struct SmallFloat {
    pub signed: bool,
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

/// Which codes of a [`SmallFloat`] are not finite numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Specials {
    /// The top exponent holds infinity and the NaNs.
    Ieee,
    AllOnesIsNan,
    NegativeZeroIsNan,
    None,
}

const fn signed(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Encoding {
    Encoding::Small(SmallFloat { signed: true, exponent_bits, mantissa_bits, bias, specials })
}

const fn unsigned(exponent_bits: u32, mantissa_bits: u32, bias: i32) -> Encoding {
    let specials = Specials::AllOnesIsNan;
    Encoding::Small(SmallFloat { signed: false, exponent_bits, mantissa_bits, bias, specials })
}

macro_rules! scalars {
    ($($scalar:ident $name:literal $size:literal $encoding:expr,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub(super) enum Scalar { $($scalar,)* }

        impl Scalar {
            #[inline]
            pub fn from_name(name: &[u8]) -> Option<Self> {
                $(if name == $name.as_bytes() { return Some(Self::$scalar); })*
                None
            }

            #[inline]
            pub fn name(self) -> &'static str {
                match self { $(Self::$scalar => $name,)* }
            }

            #[inline]
            pub fn size(self) -> usize {
                match self { $(Self::$scalar => $size,)* }
            }

            #[inline]
            pub fn encoding(self) -> Encoding {
                match self { $(Self::$scalar => $encoding,)* }
            }
        }
    };
}

scalars! {
    Float32 "float32" 4 Encoding::Single,
    Float64 "float64" 8 Encoding::Double,
    Float16 "float16" 2 signed(5, 10, 15, Specials::Ieee),
    BFloat16 "bfloat16" 2 signed(8, 7, 127, Specials::Ieee),
    Bool "bool" 1 Encoding::Bool,
    Int8 "int8" 1 Encoding::Signed { bits: 8 },
    Int16 "int16" 2 Encoding::Signed { bits: 16 },
    Int32 "int32" 4 Encoding::Signed { bits: 32 },
    Int64 "int64" 8 Encoding::Signed { bits: 64 },
    UInt8 "uint8" 1 Encoding::Unsigned { bits: 8 },
    UInt16 "uint16" 2 Encoding::Unsigned { bits: 16 },
    UInt32 "uint32" 4 Encoding::Unsigned { bits: 32 },
    UInt64 "uint64" 8 Encoding::Unsigned { bits: 64 },
    Float128 "float128" 16 Encoding::Extended,
    Complex64 "complex64" 8 Encoding::Pair(Scalar::Float32),
    Complex128 "complex128" 16 Encoding::Pair(Scalar::Float64),
    Complex256 "complex256" 32 Encoding::Pair(Scalar::Float128),
    Complex32 "complex32" 4 Encoding::Pair(Scalar::Float16),
    BComplex32 "bcomplex32" 4 Encoding::Pair(Scalar::BFloat16),
    Int1 "int1" 1 Encoding::Signed { bits: 1 },
    Int2 "int2" 1 Encoding::Signed { bits: 2 },
    Int4 "int4" 1 Encoding::Signed { bits: 4 },
    UInt1 "uint1" 1 Encoding::Unsigned { bits: 1 },
    UInt2 "uint2" 1 Encoding::Unsigned { bits: 2 },
    UInt4 "uint4" 1 Encoding::Unsigned { bits: 4 },
    E2M1Fn "float4_e2m1fn" 1 signed(2, 1, 1, Specials::None),
    E2M3Fn "float6_e2m3fn" 1 signed(2, 3, 1, Specials::None),
    E3M2Fn "float6_e3m2fn" 1 signed(3, 2, 3, Specials::None),
    E3M4 "float8_e3m4" 1 signed(3, 4, 3, Specials::Ieee),
    E4M3 "float8_e4m3" 1 signed(4, 3, 7, Specials::Ieee),
    E4M3B11Fnuz "float8_e4m3b11fnuz" 1 signed(4, 3, 11, Specials::NegativeZeroIsNan),
    E4M3Fn "float8_e4m3fn" 1 signed(4, 3, 7, Specials::AllOnesIsNan),
    E4M3Fnuz "float8_e4m3fnuz" 1 signed(4, 3, 8, Specials::NegativeZeroIsNan),
    E5M2 "float8_e5m2" 1 signed(5, 2, 15, Specials::Ieee),
    E5M2Fnuz "float8_e5m2fnuz" 1 signed(5, 2, 16, Specials::NegativeZeroIsNan),
    E5M3Fnu "float8_e5m3fnu" 1 unsigned(5, 3, 15),
    E8M0Fnu "float8_e8m0fnu" 1 unsigned(8, 0, 127),
}

impl Scalar {
    #[inline]
    pub fn kind(self) -> DTypeKind {
        match self.encoding() {
            Encoding::Bool => DTypeKind::Bool,
            Encoding::Signed { .. } => DTypeKind::Int,
            Encoding::Unsigned { .. } => DTypeKind::UInt,
            Encoding::Pair(_) => DTypeKind::Complex,
            _ => DTypeKind::Float,
        }
    }
}
