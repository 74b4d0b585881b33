//! Counting NaNs at the speed of memory.

use super::number::Numeric;
use super::scalar::{Encoding, Specials};

/// Counts the words for which `$is_nan` holds. The count has the words' width, so that it fills the same vectors.
macro_rules! count {
    ($bytes:expr, $word:ty, $is_nan:expr) => {{
        const SIZE: usize = size_of::<$word>();
        let count_run = |run: &[[u8; SIZE]]| {
            run.iter()
                .fold(0, |count: $word, &word| count + <$word>::from($is_nan(<$word>::from_le_bytes(word))))
        };
        let run_len = (<$word>::MAX as usize).min(1 << 30) / 64 * 64;
        $bytes.as_chunks::<SIZE>().0.chunks(run_len).map(|run| count_run(run) as u64).sum()
    }};
}

impl Numeric {
    /// How many NaNs `bytes` hold, which are whole elements. Each part of a complex number counts, and no time does.
    pub fn count_nans(self, bytes: &[u8]) -> u64 {
        match self.encoding {
            Encoding::Bool | Encoding::Signed { .. } | Encoding::Unsigned { .. } => 0,
            Encoding::Pair(part) => self.half(part).count_nans(bytes),
            Encoding::Single if !self.big_endian => count!(bytes, u32, |bits| f32::from_bits(bits).is_nan()),
            Encoding::Double if !self.big_endian => count!(bytes, u64, |bits| f64::from_bits(bits).is_nan()),
            Encoding::Small(format) if !self.big_endian => {
                let (mask, top) = (format.all_ones(), format.largest_finite_code());
                let last = top + u32::from(format.specials == Specials::Ieee);
                match (format.specials, self.size) {
                    (Specials::None, _) => 0,
                    (Specials::NegativeZeroIsNan, _) => count!(bytes, u8, |bits: u8| bits == 0x80),
                    (_, 1) => count!(bytes, u8, |bits: u8| bits & mask as u8 > last as u8),
                    _ => count!(bytes, u16, |bits: u16| (bits & mask as u16) as i16 > last as i16),
                }
            }
            _ => bytes.chunks_exact(self.size).filter(|one| self.read(one).parts().0.is_nan()).count() as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::dtype::DType;

    #[test]
    fn the_count_is_that_of_reading_each_element() {
        let small = "float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 \
                     float8_e5m2fnuz float8_e5m3fnu float8_e8m0fnu float4_e2m1fn";
        let large = "float16 bfloat16 float32 float64 complex64 complex32 >f4 >f2 >c8 int32";
        // Every pair of bytes comes at every place in an element.
        let bytes = Vec::from_iter((0..=u16::MAX).flat_map(|pair| pair.to_le_bytes().repeat(8)));
        for name in small.split_whitespace().chain(large.split(' ')) {
            let numeric = name.parse::<DType>().unwrap().numeric().unwrap();
            let parts = bytes.chunks(numeric.size).map(|element| numeric.read(element).parts());
            let expected: u64 = parts.map(|(re, im)| u64::from(re.is_nan()) + u64::from(im.is_nan())).sum();
            assert_eq!(numeric.count_nans(&bytes), expected, "{name}");
            assert_eq!(expected == 0, ["float4_e2m1fn", "int32"].contains(&name));
        }
    }
}
