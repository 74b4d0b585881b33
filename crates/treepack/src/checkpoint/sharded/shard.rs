//! The node that holds one process's pieces of an array.

use serde::ser::{Serialize, SerializeStruct, Serializer};
use treepack_codec::format::{Marks, SHARD_CLASS, Tile};
use treepack_core::source::crc_of;

use crate::checkpoint::seal::{format_crc, parse_crc};
use crate::{Array, Dict, Error, Record, Result, Value};

/// The pieces that one [`Rank`](super::Rank) has of an array, to be saved in the array's place.
///
/// Together, the ranks must give each element once: of several that have the same piece, only one gives it. A
/// restore has the whole array there, of which [`Array::slice`] reads any part.
///
/// A piece is anything that saves as an array, such as an [`Array`], a `DeviceArray`, or a reference to one.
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
        let tiles = offsets.into_iter().zip(pieces).map(|(offset, array)| Tile { offset, array }).collect();
        Pieces { shape, tiles, replica_crc: None }.into()
    }
}

/// A shard node, taken apart.
pub(super) struct Pieces {
    pub shape: Vec<usize>,
    pub tiles: Vec<Tile>,
    /// For an array that every rank has whole: the checksum of this rank's data and dtype.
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

impl From<Pieces> for Value {
    fn from(Pieces { shape, tiles, replica_crc }: Pieces) -> Self {
        let numbers = |numbers: &[usize]| Value::list(numbers.iter().map(|&number| number as u64));
        let fields = [
            ("shape", numbers(&shape)),
            ("offsets", Value::list(tiles.iter().map(|tile| numbers(&tile.offset)))),
            ("pieces", Value::list(tiles.into_iter().map(|tile| tile.array))),
        ];
        let crc = replica_crc.map(|crc| ("crc32", format_crc(crc).into()));
        Record::new(SHARD_CLASS, fields.into_iter().chain(crc).collect::<Dict>()).into()
    }
}

/// Turns every array of a snapshot into a shard node of small tiles. Only rank 0 keeps the data of a plain array.
pub(super) fn split_into_tiles(node: &mut Value, is_leader: bool) -> Result<()> {
    let mut pieces = match (Pieces::of(node)?, node.as_array()) {
        (Some(pieces), _) => pieces,
        (None, Some(array)) => {
            let whole =
                is_leader.then(|| Tile { offset: vec![0; array.shape().len()], array: array.clone() });
            let mut crc = crc32fast::Hasher::new_with_initial(crc_of(array.source())?);
            crc.update(array.dtype().to_string().as_bytes());
            let replica_crc = Some(crc.finalize());
            Pieces { shape: array.shape().to_vec(), tiles: Vec::from_iter(whole), replica_crc }
        }
        (None, None) => {
            let mut children = node.children_mut();
            return children.try_for_each(|(segment, child)| {
                split_into_tiles(child, is_leader).map_err(|error| error.within(segment))
            });
        }
    };
    for tile in std::mem::take(&mut pieces.tiles) {
        pieces.tiles.extend(tile.split(&pieces.shape)?);
    }
    // The marks are those of the whole array.
    pieces.tiles.iter_mut().for_each(|tile| tile.array.set_marks(Marks::default()));
    let marks = node.marks().clone();
    *node = pieces.into();
    node.set_marks(marks);
    Ok(())
}
