//! zarr 2 and 3: finding each chunk of an array, and joining them.

mod chunk;
mod metadata;
mod streamed;

use std::sync::Arc;

use treepack_codec::Array;
use treepack_codec::format::ReadSettings;
use treepack_core::Result;
use treepack_core::limits::Budget;
use treepack_core::parallel::check_interrupt;
use treepack_core::source::Source;
use treepack_core::text::Excerpt;
use treepack_store::map_requests;

use self::chunk::{Chunk, Streams, Zeros};
use self::metadata::{Fill, Index, Metadata};
use self::streamed::{Streamed, Tile, tiled};
use crate::files::{Readable, check_crc32c, confine, damaged, unsupported};
use crate::store::{Blob, Store};

/// About what a tile takes in memory, and what each of its axes adds.
const TILE_BYTES: usize = 384;
const AXIS_BYTES: usize = 32;
/// A smaller chunk takes less memory than a stream of it would.
const MIN_STREAMED: usize = 4 << 20;
/// Chunks that lie side by side are held whole up to this size in all, since the threads can then share them.
const MAX_HELD: usize = 16 << 20;

/// The arrays of one store.
pub struct Arrays<'a> {
    pub store: &'a Store,
    pub settings: &'a ReadSettings,
    pub is_version_3: bool,
    /// Whether the checkpoint says that even the chunks that equal the fill value are stored.
    pub has_all_chunks: bool,
}

struct Grid {
    prefix: String,
    metadata: Metadata,
    /// How many shards there are along each axis, and how many chunks a shard has.
    shards: Vec<usize>,
    chunks: Vec<usize>,
    may_omit: bool,
}

impl Arrays<'_> {
    /// Finds every chunk, and reads none. Each stage is done for all the arrays at once, for a bucket's sake.
    pub fn open(&self, names: &[&str], budget: &mut Budget) -> Result<Vec<Readable<Array>>> {
        let (folder, streams) = (&self.store.folder, Arc::default());
        let grids = map_requests(folder, names, |name| confine(folder, self.grid(name)))?;
        let mut shards = Vec::new();
        for (array, grid) in grids.iter().enumerate() {
            let Ok(grid) = grid else { continue };
            // One more than there are keys is enough to find one that is missing.
            let count =
                product(&grid.shards).min(if grid.may_omit { usize::MAX } else { self.store.len() + 1 });
            let tile_bytes = TILE_BYTES + AXIS_BYTES * grid.shards.len();
            budget.spend(count.saturating_mul(product(&grid.chunks)).saturating_mul(tile_bytes))?;
            shards.extend((0..count).map(|number| (array, grid, number)));
        }
        let found = map_requests(folder, &shards, |&(_, grid, number)| {
            check_interrupt()?;
            confine(folder, self.tiles(grid, &unravel(number, &grid.shards), &streams))
        })?;

        let mut found = shards.iter().map(|shard| shard.0).zip(found).peekable();
        let join = |(array, grid): (usize, &Readable<Grid>)| {
            let own = Vec::from_iter(std::iter::from_fn(|| Some(found.next_if(|shard| shard.0 == array)?.1)));
            match (grid, own.into_iter().collect::<Readable<Vec<_>>>()) {
                (Ok(grid), Ok(tiles)) => confine(folder, join(&grid.metadata, tiles.concat(), &streams)),
                (Err(unreadable), _) => Ok(Err(unreadable.clone())),
                (_, Err(unreadable)) => Ok(Err(unreadable)),
            }
        };
        grids.iter().enumerate().map(join).collect()
    }

    fn grid(&self, name: &str) -> Result<Grid> {
        let (prefix, limits) = (self.store.prefix(name), &self.settings.limits);
        let blob = self
            .store
            .get(&format!("{prefix}{}", if self.is_version_3 { "zarr.json" } else { ".zarray" }))?;
        let metadata = Metadata::read(&blob, self.is_version_3, limits)?;
        let Metadata { shape, shard_shape, chunk_shape, item_size, fill, .. } = &metadata;
        // A chunk that reaches past the array is read whole, and a load counts only the array.
        if product(chunk_shape) > product(shape) {
            limits.check_bytes(product(chunk_shape) * item_size)?;
        }
        let counts =
            |outer: &[usize], inner: &[usize]| outer.iter().zip(inner).map(|(a, b)| a.div_ceil(*b)).collect();
        let (shards, chunks) = (counts(shape, shard_shape), counts(shard_shape, chunk_shape));
        Ok(Grid { prefix, shards, chunks, may_omit: !self.has_all_chunks && *fill != Fill::None, metadata })
    }

    /// The chunks of the shard at `position` that have a part of the array.
    fn tiles(&self, grid: &Grid, position: &[usize], streams: &Arc<Streams>) -> Result<Vec<Tile>> {
        let Metadata { shape, shard_shape, chunk_shape, item_size, .. } = &grid.metadata;
        let (key, count) = (grid.prefix.clone() + &grid.metadata.key(position), product(&grid.chunks));
        let stored = match grid.metadata.index {
            _ if grid.may_omit && !self.store.has(&key) => vec![None; count],
            None => vec![Some(self.store.get(&key)?)],
            Some(index) => {
                let shard = self.store.get(&key)?;
                shard.blame(split_shard(&shard, index, count, !self.settings.skip_checksums))?
            }
        };
        let mut tiles = Vec::new();
        for (number, blob) in stored.into_iter().enumerate() {
            let extent = |(axis, within): (usize, usize)| {
                let start = position[axis] * shard_shape[axis] + within * chunk_shape[axis];
                start..start + chunk_shape[axis]
            };
            let window = Vec::from_iter(unravel(number, &grid.chunks).into_iter().enumerate().map(extent));
            if window.iter().zip(shape).any(|(range, &len)| range.start >= len) {
                continue;
            }
            let (len, stored) =
                (product(chunk_shape) * item_size, blob.as_ref().map(|blob| blob.region.clone()));
            let source: Arc<dyn Source> = match blob {
                Some(blob) => {
                    Arc::new(Chunk::new(blob, len, grid.metadata.is_compressed.then_some(streams))?)
                }
                None if !grid.may_omit => {
                    return Err(damaged(format_args!(
                        "the shard {} lacks the chunk {window:?}",
                        Excerpt(&key)
                    )));
                }
                None if grid.metadata.fill == Fill::Zero => Arc::new(Zeros(len)),
                None => return Err(unsupported("a chunk stands for a fill value that is not zero")),
            };
            tiles.push(Tile { window, source, stored });
        }
        Ok(tiles)
    }
}

/// A shard's `count` chunks in C order, by its index of offsets and lengths. `None` for one that is left out.
fn split_shard(shard: &Blob, index: Index, count: usize, checks: bool) -> Result<Vec<Option<Blob>>> {
    let (size, index_len) = (shard.region.len, 16 * count + 4 * usize::from(index.has_crc));
    let data_len = size.checked_sub(index_len).ok_or_else(|| damaged("a shard is shorter than its index"))?;
    let start = if index.is_at_start { 0 } else { data_len };
    let bytes = shard.slice(start..start + index_len).read()?;
    let (table, crc) = bytes.split_at(16 * count);
    if let (true, Ok(crc)) = (checks, crc.try_into()) {
        check_crc32c("a shard's index", table, crc)?;
    }
    let chunk = |pair: &[[u8; 8]]| match (u64::from_le_bytes(pair[0]), u64::from_le_bytes(pair[1])) {
        (u64::MAX, u64::MAX) => Ok(None),
        (offset, len) if offset.checked_add(len).is_some_and(|end| end <= size as u64) => {
            Ok(Some(shard.slice(offset as usize..(offset + len) as usize)))
        }
        _ => Err(damaged("a shard's index leads past its end")),
    };
    table.as_chunks().0.chunks(2).map(chunk).collect()
}

fn join(metadata: &Metadata, tiles: Vec<Tile>, streams: &Streams) -> Result<Array> {
    let Metadata { dtype, shape, chunk_shape, item_size, .. } = metadata;
    let (whole, chunk_len) = (shape.iter().map(|&len| 0..len).collect(), product(chunk_shape) * item_size);
    let inner_axes = shape.iter().zip(chunk_shape).skip_while(|&(_, &chunk)| chunk == 1).skip(1);
    let side_by_side = product(&Vec::from_iter(inner_axes.map(|(len, &chunk)| len.div_ceil(chunk))));
    let source = match &tiles[..] {
        [] => return Array::from_bytes(dtype.clone(), shape, Vec::new()),
        [only] if chunk_shape == shape => only.source.clone(),
        _ if chunk_len >= MIN_STREAMED && chunk_len.saturating_mul(side_by_side) > MAX_HELD => {
            streams.allow_side_by_side(side_by_side);
            Arc::new(Streamed::new(tiles, whole, *item_size))
        }
        _ => tiled(tiles, whole, *item_size),
    };
    Array::from_source(dtype.clone(), shape, source)
}

fn product(lens: &[usize]) -> usize {
    lens.iter().fold(1, |product, &len| product.saturating_mul(len))
}

/// The position in a grid of the cell with this number in C order.
fn unravel(mut number: usize, lens: &[usize]) -> Vec<usize> {
    let mut position = vec![0; lens.len()];
    for (index, len) in position.iter_mut().zip(lens).rev() {
        (*index, number) = (number % len, number / len);
    }
    position
}
