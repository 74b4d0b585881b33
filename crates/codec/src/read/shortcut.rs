//! The one-line array node exactly as the native dialect writes it, read in one sweep.
//!
//! It only ever accepts what the general reader would, with the same result, and leaves the rest to it.

use treepack_core::DType;
use treepack_core::shape::{Shape, byte_len};

use super::tokens::parse_hex;
use crate::base64::encoded_len;
use crate::syntax::BEFORE_CRC;
use crate::tree::Placement;

pub(super) struct NativeLine {
    pub placement: Placement,
    pub dtype: DType,
    pub shape: Shape,
    /// The length of the base64 less its padding, and where in the line it starts.
    pub symbols: usize,
    pub symbols_at: usize,
    pub crc: u32,
    pub line_len: usize,
}

impl NativeLine {
    /// `None` unless `text` starts with a whole node of a plain dtype and no hint.
    #[inline]
    pub fn parse(text: &[u8], max_dimensions: usize) -> Option<Self> {
        let rest = text.strip_prefix(br#"{"type": "__"#)?;
        let (placement, rest) = match rest.strip_prefix(b"jax_") {
            Some(rest) => (Placement::Device, rest),
            None => (Placement::Host, rest),
        };
        let rest = rest.strip_prefix(br#"ndarray__", "__dtype__": ""#)?;
        let (name, rest) = rest.split_at(rest.iter().position(|&byte| byte == b'"')?);
        let dtype = DType::from_plain_name(name)?;

        let (mut shape, mut rest) = (Shape::new(), rest.strip_prefix(br#"", "__shape__": ["#)?);
        while rest.first()? != &b']' {
            let item = if shape.is_empty() { rest } else { rest.strip_prefix(b", ")? };
            let digits;
            (digits, rest) = item.split_at(item.iter().position(|byte| !byte.is_ascii_digit())?);
            if !matches!(digits, [b'0'] | [b'1'..=b'9', ..])
                || digits.len() > 9
                || shape.len() >= max_dimensions
            {
                return None;
            }
            shape.push(digits.iter().fold(0, |len, digit| len * 10 + usize::from(digit - b'0')));
        }
        let rest = rest.strip_prefix(br#"], "__data__": ""#)?;

        let (len, symbols_at) = (byte_len(&shape, dtype.item_size()?).ok()?, text.len() - rest.len());
        let (data, rest) = rest.split_at_checked(encoded_len(len))?;
        let (symbols, padding) = data.split_at(data.len() - (3 - len % 3) % 3);
        if padding.iter().any(|&byte| byte != b'=') || symbols.last() == Some(&b'=') {
            return None;
        }
        let (crc, rest) = rest.strip_prefix(BEFORE_CRC)?.split_first_chunk::<8>()?;
        let (crc, line_len) = (parse_hex(crc)?, text.len() - rest.strip_prefix(br#""}"#)?.len());
        Some(Self { placement, dtype, shape, symbols: symbols.len(), symbols_at, crc, line_len })
    }
}
