//! From the ranks' trees to the one tree that they are parts of.

use std::collections::HashMap;

use treepack_codec::format::{KeyId, SHARD_CLASS, join_tiles};

use crate::checkpoint::sharded::shard::Pieces;
use crate::{Dict, Error, Record, Result, Value};

/// Reads no array. It fails unless the trees agree outside their shard nodes, and those fit together.
pub(super) fn merge(trees: impl IntoIterator<Item = Result<Value>>) -> Result<Value> {
    let (mut arrays, mut first) = (HashMap::<Vec<KeyId>, Pieces>::new(), None::<Value>);
    for (rank, tree) in trees.into_iter().enumerate() {
        let mut tree = tree?;
        replace_shards(&mut tree, &mut Vec::new(), &mut |path, node| {
            if let Some(pieces) = Pieces::of(node)? {
                match arrays.get_mut(path) {
                    Some(so_far) => add(so_far, pieces, rank)?,
                    None => _ = arrays.insert(path.to_owned(), pieces),
                }
            }
            // The placeholder has the path, so two of them compare equal only if their pieces were joined.
            let path = Value::list(path.iter().map(|key| format!("{key:?}")));
            Ok(Record::new(SHARD_CLASS, Dict::from_iter([("path", path)])).into())
        })?;
        match &first {
            Some(first) => check_same(first, &tree, rank)?,
            None => first = Some(tree),
        }
    }
    let mut whole = first.unwrap_or_default();
    replace_shards(&mut whole, &mut Vec::new(), &mut |path, _| {
        let (shape, tiles) =
            arrays.remove(path).map(|pieces| (pieces.shape, pieces.tiles)).unwrap_or_default();
        join_tiles(&shape, tiles).map(Value::Array)
    })?;
    Ok(whole)
}

fn replace_shards(
    node: &mut Value,
    path: &mut Vec<KeyId>,
    replace: &mut impl FnMut(&[KeyId], &Value) -> Result<Value>,
) -> Result<()> {
    if matches!(node, Value::Record(record) if record.class() == SHARD_CLASS) {
        let marks = node.marks().clone();
        *node = replace(path, node)?;
        node.set_marks(marks);
        return Ok(());
    }
    // A key such as a tuple is named by its position, which may differ between the ranks.
    let keys = node.as_dict().into_iter().flat_map(|dict| dict.iter().filter_map(|(name, _)| dict.key(name)));
    let keys = Vec::from_iter(keys).into_iter().chain((0usize..).map(Value::from));
    node.children_mut().zip(keys).try_for_each(|((segment, child), key)| {
        path.push(KeyId::of(&key)?);
        replace_shards(child, path, replace).map_err(|error| error.within(segment))?;
        path.pop();
        Ok(())
    })
}

fn add(so_far: &mut Pieces, more: Pieces, rank: usize) -> Result<()> {
    let problem = if so_far.shape != more.shape {
        format!("the shape is {:?} in rank 0 and {:?} in rank {rank}", so_far.shape, more.shape)
    } else if so_far.replica_crc != more.replica_crc {
        format!("the array differs between rank 0 and rank {rank}")
    } else {
        so_far.tiles.extend(more.tiles);
        return Ok(());
    };
    Err(Error::invalid(problem))
}

fn check_same(first: &Value, other: &Value, rank: usize) -> Result<()> {
    match first.compare(other)?.differences() {
        [] => Ok(()),
        [difference, ..] => {
            Err(Error::invalid(format_args!("the trees of rank 0 and rank {rank} differ ({difference})")))
        }
    }
}
