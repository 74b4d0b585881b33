//! Base64 on slices, with SIMD where the processor has it.

use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurposeConfig};

/// Padding is written, and is stripped by the reader before it decodes.
const CONFIG: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::RequireNone);

#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
static ENGINE: LazyLock<base64::engine::Simd> = LazyLock::new(|| base64::engine::Simd::standard(CONFIG));

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon"))))]
static ENGINE: LazyLock<base64::engine::GeneralPurpose> =
    LazyLock::new(|| base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, CONFIG));

/// The length of the padded text for `bytes` bytes.
pub(crate) const fn encoded_len(bytes: usize) -> usize {
    bytes.div_ceil(3) * 4
}

/// Fills `out`, which must be [`encoded_len`] long.
pub(crate) fn encode(bytes: &[u8], out: &mut [u8]) {
    #[cfg(feature = "base64-turbo")]
    let written = base64_turbo::STANDARD.encode_slice(bytes, out);
    #[cfg(not(feature = "base64-turbo"))]
    let written = ENGINE.encode_slice(bytes, out);
    assert_eq!(written, Ok(out.len()), "the caller sizes the output");
}

pub(crate) fn append(bytes: &[u8], text: &mut Vec<u8>) {
    let start = text.len();
    text.resize(start + encoded_len(bytes.len()), 0);
    encode(bytes, &mut text[start..]);
}

/// Whether `byte` is in the standard or the URL-safe alphabet.
pub(crate) fn is_symbol(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_')
}

/// Decodes unpadded standard `symbols` into exactly `out`. False if they are anything else.
#[must_use]
pub(crate) fn decode(symbols: &[u8], out: &mut [u8]) -> bool {
    // Only whole groups, so that which endings are valid does not depend on the feature.
    #[cfg(feature = "base64-turbo")]
    let (symbols, out) = {
        let groups = (symbols.len() / 4).min(out.len() / 3).saturating_sub(1);
        let (whole, rest) = symbols.split_at(groups * 4);
        if base64_turbo::STANDARD_NO_PAD.decode_slice(whole, out) != Ok(groups * 3) {
            return false;
        }
        (rest, &mut out[groups * 3..])
    };
    ENGINE.decode_slice(symbols, out) == Ok(out.len())
}

/// Like [`decode`], but `out` starts `skip` bytes into the first group and may end inside the last.
#[must_use]
pub(crate) fn decode_part(symbols: &[u8], skip: usize, out: &mut [u8]) -> bool {
    let part_of_group = |symbols: &[u8], skip: usize, out: &mut [u8]| {
        let mut group = [0; 3];
        let decoded = out.is_empty() || ENGINE.decode_slice(symbols, &mut group).is_ok();
        out.copy_from_slice(&group[skip..skip + out.len()]);
        decoded
    };
    let (head, rest) = out.split_at_mut(((3 - skip) % 3).min(out.len()));
    let (middle, tail) = rest.split_at_mut(rest.len() / 3 * 3);
    let (head_symbols, rest) = symbols.split_at(if skip == 0 { 0 } else { symbols.len().min(4) });
    let (middle_symbols, tail_symbols) = rest.split_at(middle.len() / 3 * 4);
    part_of_group(head_symbols, skip, head)
        && decode(middle_symbols, middle)
        && part_of_group(tail_symbols, 0, tail)
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

    use super::*;

    #[test]
    fn any_byte_in_any_place_is_judged_as_by_the_scalar_engine() {
        let bytes: Vec<u8> = (0..400).map(|n: usize| (n * 89 + 251) as u8).collect();
        let (symbols, mut out) = (STANDARD_NO_PAD.encode(&bytes).into_bytes(), vec![0; bytes.len()]);
        for (at, byte) in (0..symbols.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut edited = symbols.clone();
            edited[at] = byte;
            assert_eq!(
                decode(&edited, &mut out).then_some(&out),
                STANDARD_NO_PAD.decode(&edited).as_ref().ok()
            );
        }
    }

    #[test]
    fn every_range_matches_the_scalar_engine() {
        for len in (0..8).chain(200..203) {
            let bytes: Vec<u8> = (0..len).map(|n: usize| (n * 89 + 251) as u8).collect();
            let mut text = Vec::new();
            append(&bytes, &mut text);
            assert_eq!(text, STANDARD.encode(&bytes).as_bytes());

            let symbols = STANDARD_NO_PAD.encode(&bytes).into_bytes();
            for (start, end) in (0..len).flat_map(|start| (start + 1..=len).map(move |end| (start, end))) {
                let covering = &symbols[start / 3 * 4..encoded_len(end).min(symbols.len())];
                let mut out = vec![0; end - start];
                assert!(decode_part(covering, start % 3, &mut out));
                assert_eq!(out, bytes[start..end]);
            }
        }
    }
}
