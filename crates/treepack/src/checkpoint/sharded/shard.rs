//! The node that holds one process's pieces of an array.

use serde::ser::{Serialize, SerializeStruct, Serializer};
use treepack_codec::format::{SHARD_CLASS, Tile};

use crate::checkpoint::seal::parse_crc;
use crate::{Array, Dict, Error, Record, Result, Value};

/// The pieces that one [`Rank`](super::Rank) has of an array, to be saved in the array's place.
///
/// Together, the ranks' pieces must have each element. Two may be the same box, and must not overlap otherwise. A
/// restore has the whole array there, of which [`Array::slice`] reads any part.
///
/// A piece is anything that saves as an array, such as an [`Array`], a `DeviceArray`, or a reference to one.
///
/// A gap or an overlap fails the save in every rank. [The module](crate::checkpoint#save-from-several-processes) has a whole example.
///
/// ```
/// use treepack::Array;
/// use treepack::checkpoint::Shard;
///
/// let last_two_rows = Shard::new(&[4, 3]).with_piece(&[2, 0], Array::from_vec(&[2, 3], vec![0f32; 6])?);
/// # Ok::<(), treepack::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Shard<A = Array> {
    shape: Vec<usize>,
    offsets: Vec<Vec<usize>>,
    pieces: Vec<A>,
}

impl<A> Shard<A> {
    /// No piece yet of an array of this shape.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), offsets: Vec::new(), pieces: Vec::new() }
    }

    /// Adds the piece whose first element is at `offset` in the whole array.
    #[must_use]
    pub fn with_piece(mut self, offset: &[usize], piece: A) -> Self {
        self.offsets.push(offset.to_vec());
        self.pieces.push(piece);
        self
    }
}

impl<A: Serialize> Serialize for Shard<A> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut record = serializer.serialize_struct(SHARD_CLASS, 3)?;
        record.serialize_field("shape", &self.shape)?;
        record.serialize_field("offsets", &self.offsets)?;
        record.serialize_field("pieces", &self.pieces)?;
        record.end()
    }
}

impl From<Shard> for Value {
    fn from(Shard { shape, offsets, pieces }: Shard) -> Self {
        let numbers = |numbers: &[usize]| Value::list(numbers.iter().map(|&number| number as u64));
        let fields = [
            ("shape", numbers(&shape)),
            ("offsets", Value::list(offsets.iter().map(|offset| numbers(offset)))),
            ("pieces", Value::list(pieces)),
        ];
        Record::new(SHARD_CLASS, Dict::from_iter(fields)).into()
    }
}

/// A shard node, taken apart.
pub(super) struct Pieces {
    pub shape: Vec<usize>,
    pub tiles: Vec<Tile>,
    /// In version 2, for an array that every rank has whole: the checksum of this rank's data and dtype.
    pub replica_crc: Option<u32>,
}

impl Pieces {
    /// `None` for any other node.
    pub fn of(node: &Value) -> Result<Option<Self>> {
        if !matches!(node, Value::Record(record) if record.class() == SHARD_CLASS) {
            return Ok(None);
        }
        let numbers = |list: &Value| -> Option<Vec<usize>> {
            list.as_items()?.iter().map(|number| number.as_u64()?.try_into().ok()).collect()
        };
        let parse = || {
            let (offsets, pieces) = (node.get("offsets")?.as_items()?, node.get("pieces")?.as_items()?);
            let tile = |(offset, piece): (_, &Value)| {
                Some(Tile { offset: numbers(offset)?, array: piece.as_array()?.clone() })
            };
            let tiles = offsets.iter().zip(pieces).map(tile).collect::<Option<_>>();
            let replica_crc =
                node.get("crc32").map_or(Some(None), |crc| parse_crc(crc.as_str()?).map(Some))?;
            let tiles = tiles.filter(|_| offsets.len() == pieces.len())?;
            Some(Self { shape: numbers(node.get("shape")?)?, tiles, replica_crc })
        };
        parse().map(Some).ok_or_else(|| Error::invalid("a shard needs a shape, and an array for each offset"))
    }
}
