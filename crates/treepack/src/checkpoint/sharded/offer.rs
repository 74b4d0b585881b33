//! What a rank tells rank 0 that it has: its tree, with hashes in place of the arrays' data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treepack_codec::format::{Tile, joined};
use treepack_step::{BLOCK, Digest, Reader};

use super::index::{BY_RANK_CLASS, Elements, MARKED_CLASS, part_range};
use super::shard::Pieces;
use crate::{Array, DType, Error, Placement, Record, Result, Value, to_value};

pub(super) const OFFERED_CLASS: &str = "treepack.Offered";
/// After a piece's offset and shape, its row has the halves of its hash and its count of NaNs.
pub(super) const ROW_END: usize = 3;

/// Stands for an array or a shard.
#[derive(Serialize, Deserialize)]
pub(super) struct Offered {
    pub shape: Vec<usize>,
    pub is_shard: bool,
    /// `None` for a shard with no piece.
    pub elements: Option<Elements>,
    /// The number of its first piece, among all of the rank's.
    pub first: usize,
    /// A row for each piece that is not empty, end to end.
    pub rows: Array,
}

/// A rank's own side of its offer.
#[derive(Default)]
pub(super) struct Holdings(Vec<(Array, Arc<Digest>)>);

impl Holdings {
    /// Hashes each piece of a snapshot, and takes it out of the tree. An empty array stays as it is.
    pub fn take_from(&mut self, node: &mut Value) -> Result<()> {
        let (shape, tiles, is_shard) = match (Pieces::of(node)?, &*node) {
            (Some(Pieces { shape, tiles, .. }), _) => (shape, tiles, true),
            (_, Value::Array(array)) if array.byte_len() > 0 => {
                let whole = Tile { offset: vec![0; array.shape().len()], array: array.clone() };
                (array.shape().to_vec(), vec![whole], false)
            }
            (_, Value::Record(record))
                if [OFFERED_CLASS, MARKED_CLASS, BY_RANK_CLASS].contains(&record.class()) =>
            {
                return Err(Error::invalid(format_args!("the class {} is treepack's own", record.class())));
            }
            _ => {
                let mut children = node.children_mut();
                return children.try_for_each(|(segment, child)| {
                    self.take_from(child).map_err(|error| error.within(segment))
                });
            }
        };
        let (marks, mut offered) = (node.marks().clone(), to_value(&self.offer(shape, tiles, is_shard)?)?);
        *node =
            Record::new(OFFERED_CLASS, offered.as_dict_mut().map(std::mem::take).unwrap_or_default()).into();
        node.set_marks(marks);
        Ok(())
    }

    fn offer(&mut self, shape: Vec<usize>, tiles: Vec<Tile>, is_shard: bool) -> Result<Offered> {
        let (first, mut rows) = (self.0.len(), Vec::new());
        let sample = tiles.iter().map(|tile| &tile.array).max_by_key(|array| !array.is_empty()).cloned();
        for tile in tiles {
            tile.check_inside(&shape)?;
            let Tile { offset, array } = tile;
            let is_alike = |other: &&Array| {
                (other.dtype(), other.hint(), other.placement())
                    == (array.dtype(), array.hint(), array.placement())
            };
            if let Some(other) = sample.as_ref().filter(|other| !is_alike(other)) {
                return Err(Error::invalid(format_args!("one piece is {other:?}, and another {array:?}")));
            } else if array.byte_len() > 0 {
                let digest = Reader::Fixed.digests(&[&array])?.remove(0);
                rows.extend(offset.iter().chain(array.shape()).map(|&number| number as u64));
                rows.extend([(digest.hash >> 64) as u64, digest.hash as u64, digest.nans]);
                self.0.push((array, digest.into()));
            }
        }
        let elements = sample.map(|array| Elements {
            dtype: array.dtype().to_string(),
            item_size: array.byte_len() / array.len().max(1),
            hint: array.hint().map(str::to_owned),
            on_device: array.placement() == Placement::Device,
        });
        Ok(Offered { shape, is_shard, elements, first, rows: rows.into() })
    }

    /// A part of a piece, as an array to write. It is the piece's own memory, and needs no second hashing.
    pub fn part(&self, piece: usize, part: usize, parts: usize) -> Result<(Array, Arc<Digest>)> {
        let unknown = || Error::malformed("the plan has a piece that this rank has not offered");
        let (array, digest) = self.0.get(piece).filter(|_| part < parts).ok_or_else(unknown)?;
        if parts == 1 {
            return Ok((array.clone(), digest.clone()));
        }
        let range = part_range(array.byte_len(), part, parts);
        let (dtype, size) = match array.dtype().item_size() {
            Some(size) if BLOCK.is_multiple_of(size) => (array.dtype().clone(), size),
            _ => (DType::UINT8, 1),
        };
        let digest = digest.of_blocks(range.start.div_ceil(BLOCK)..range.end.div_ceil(BLOCK));
        Ok((joined(dtype, &[range.len() / size], vec![(array.clone(), range)])?, digest.into()))
    }
}
