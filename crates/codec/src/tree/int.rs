//! Integers of any size.

use std::fmt::{self, Display};
use std::str::FromStr;

use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Result};

/// Python's own limit on turning text into an integer.
const MAX_DIGITS: usize = 4300;

/// An integer of up to 4,300 digits, kept exactly.
///
/// Make one with `From` or `parse`; read it with [`get`](Self::get) or `to_string`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Int(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Small(i64),
    /// Decimal digits with no leading zero, for what does not fit `Small`.
    Large(Box<str>),
}

impl Int {
    /// The value as a Rust integer, or `None` if it does not fit.
    #[inline]
    pub fn get<T: TryFrom<i128> + TryFrom<u128>>(&self) -> Option<T> {
        match &self.0 {
            Repr::Small(small) => T::try_from(i128::from(*small)).ok(),
            Repr::Large(text) if text.starts_with('-') => T::try_from(text.parse::<i128>().ok()?).ok(),
            Repr::Large(text) => T::try_from(text.parse::<u128>().ok()?).ok(),
        }
    }

    #[inline]
    pub(crate) fn with_text<R>(&self, f: impl FnOnce(&str) -> R) -> R {
        match &self.0 {
            Repr::Small(small) => f(itoa::Buffer::new().format(*small)),
            Repr::Large(text) => f(text),
        }
    }

    /// The float with exactly this value, if there is one.
    pub(crate) fn to_exact_f64(&self) -> Option<f64> {
        self.with_text(|text| text.parse().ok().filter(|float: &f64| format!("{float:.0}") == text))
    }
}

macro_rules! from_primitives {
    ($($type:ty)*) => {$(
        impl From<$type> for Int {
            #[inline]
            fn from(int: $type) -> Self {
                Self(i64::try_from(int).map_or_else(|_| Repr::Large(int.to_string().into()), Repr::Small))
            }
        }

        impl From<$type> for super::Value {
            #[inline]
            fn from(int: $type) -> Self {
                Self::Int(int.into())
            }
        }
    )*};
}

from_primitives!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

impl FromStr for Int {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Ok(small) = text.parse() {
            return Ok(Self(Repr::Small(small)));
        }
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Error::invalid(format_args!("{} is not an integer", Excerpt(text))));
        }
        let digits = digits.trim_start_matches('0');
        if digits.len() > MAX_DIGITS {
            let message = format!("an integer has {} digits, over the limit of {MAX_DIGITS}", digits.len());
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let sign = if text.starts_with('-') { "-" } else { "" };
        Ok(Self(Repr::Large(format!("{sign}{digits}").into())))
    }
}

impl Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.pad_integral(!text.starts_with('-'), "", text.trim_start_matches('-')))
    }
}

impl fmt::Debug for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
