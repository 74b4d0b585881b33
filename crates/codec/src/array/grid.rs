//! How finely a piece of an array is cut into tiles, each of which costs a line of the index.

const TILES_PER_ARRAY: usize = 512;
const MIN_TILE: usize = 256 << 10;
const MAX_TILE: usize = 32 << 20;
/// The first axis is cut first, since its tiles need no rearranging.
const BANDS: usize = 64;
/// In bytes. Shorter runs are slow to gather.
const MIN_RUN: usize = 512;

/// Into how many parts each axis goes. They are powers of two, as most shardings' are.
pub(super) fn grid(piece: &[usize], whole: &[usize], item_size: usize) -> Vec<usize> {
    let bytes = |shape: &[usize]| shape.iter().fold(item_size, |bytes, &len| bytes.saturating_mul(len));
    let smallest = (bytes(whole) / TILES_PER_ARRAY).clamp(MIN_TILE, MAX_TILE / 2);
    let (mut cuts, mut tile) = (vec![1; piece.len()], piece.to_vec());
    while bytes(piece) / cuts.iter().product::<usize>() / 2 >= smallest {
        let has_long_runs = |axis: usize| bytes(&tile[axis..]) / 2 >= MIN_RUN;
        let halvable = (0..tile.len()).filter(|&axis| tile[axis] > 1 && has_long_runs(axis));
        let parts_of_whole = |&axis: &usize| match whole[axis] / tile[axis] {
            parts if axis == 0 && parts < BANDS => 0,
            parts => parts,
        };
        let Some(axis) = halvable.min_by_key(parts_of_whole) else { break };
        cuts[axis] *= 2;
        tile[axis] /= 2;
    }
    cuts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_axis_comes_first_and_small_pieces_stay_whole() {
        let whole = |shape: &[usize]| grid(shape, shape, 4);
        assert_eq!(whole(&[100, 100]), [1, 1]);
        assert_eq!(whole(&[2048, 2048]), [64, 1]);
        assert_eq!(whole(&[8192, 8192]), [64, 8]);
        assert_eq!(whole(&[1 << 26, 3]), [512, 1]);
        assert_eq!(whole(&[3, 1 << 20]), [2, 16]);
        assert_eq!(grid(&[8192, 4096], &[8192, 8192], 4), [64, 4]);
        assert_eq!(grid(&[5, 0], &[5, 1 << 30], 4), [1, 1]);
    }
}
