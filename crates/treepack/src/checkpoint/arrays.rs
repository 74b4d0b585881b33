//! Writing one process's step as a tree and files of arrays. One thread hashes the arrays, as they are packed.

use std::collections::HashMap;
use std::sync::Arc;

use treepack_codec::format::{Feed, Reference, flat_name, write_with_references};
use treepack_core::parallel::lock;
use treepack_step::{Digest, Entry, RESERVED_NAME, Reader};

use super::files::write_checksummed;
use super::health::Health;
use super::manifest::Manifest;
use super::packing::Packing;
use super::step::Step;
use super::writer::Writer;
use crate::{Array, Error, Result, Value};

/// Smaller arrays stay in the tree's text.
const MIN_STORED: usize = 4 << 10;

/// An array of the tree.
struct Leaf<'a> {
    array: &'a Array,
    /// `None` if it stays in the text.
    name: Option<String>,
    /// Equal for arrays that may be one object: all that are tied or inside a tied node, and a `Value`'s clones.
    family: usize,
}

fn leaves_of<'a>(tree: &'a Value, feed: Feed<'_>) -> Result<Vec<Leaf<'a>>> {
    let (mut leaves, mut tied_depth) = (Vec::new(), None);
    let mut uses = HashMap::from([(RESERVED_NAME.to_owned(), 1)]);
    tree.visit(|trail, node| {
        node.children().next().map_or(Ok(()), |_| feed.limits.check_depth(trail.depth))?;
        tied_depth =
            tied_depth.filter(|&depth| depth < trail.depth).or(node.marks().tie.map(|_| trail.depth));
        let Value::Array(array) = node else { return Ok(()) };
        let name = (array.byte_len() >= MIN_STORED).then(|| unique(flat_name(trail, '.'), &mut uses));
        let family = if tied_depth.is_some() { 0 } else { std::ptr::from_ref(array.source()).addr() };
        leaves.push(Leaf { array, name, family });
        feed.limits.check_array(array.dtype(), array.shape())
    })?;
    Ok(leaves)
}

/// Two paths can give one name, as `a.b` and `a` with `b` do.
pub(super) fn unique(mut name: String, uses: &mut HashMap<String, usize>) -> String {
    while let Some(count) = uses.get_mut(&name) {
        *count += 1;
        name = format!("{name}#{count}");
    }
    uses.insert(name.clone(), 1);
    name
}

/// Writes every file but the manifest, and adds them to it. `previous` is what the step's health is judged by.
pub(super) fn write_tree(
    writer: &Writer,
    packing: Packing<'_>,
    (tree, feed): (&Value, Feed<'_>),
    previous: Option<&Step>,
    mut manifest: Manifest,
) -> Result<Manifest> {
    let (leaves, cleanup) = (leaves_of(tree, feed)?, &writer.cleanup);
    let total = leaves.iter().fold(0usize, |total, leaf| total.saturating_add(leaf.array.byte_len()));
    let (reader, steps, staging) = (packing.reader, packing.steps, packing.destination.staging);
    let (text, packed) = packing.run(total, &mut lock(&writer.sharing), |packer| {
        let (mut digests, mut firsts, mut stored) = (Vec::new(), HashMap::new(), Vec::new());
        for (Leaf { array, name, family }, digest) in leaves.iter().zip(digests_of(&leaves, reader)?) {
            let digest = Arc::new(digest?);
            digests.push(digest.clone());
            let Some(name) = name.as_deref() else { continue };
            let first = *firsts.entry((family, digest.hash, array.dtype(), array.shape())).or_insert(name);
            stored.push((*array, first, digest.hash));
            (first == name).then(|| packer.add(Entry { name, array, digest })).transpose()?;
        }
        manifest.health =
            Some(Health::judge(manifest.step, tree, digests.iter().map(|digest| &**digest), previous));
        let fallback = cleanup.fallback(steps, &manifest);
        packer.finish(fallback, || fallback.is_none_or(|step| cleanup.is_still_there(step)));

        let reference = |&(array, name, hash)| {
            let file =
                packer.file_of(name).ok_or_else(|| Error::invalid("an array was left out of the step"))?;
            Ok((array, Reference { name, file: Some((file, hash)) }))
        };
        let references = stored.iter().map(reference).collect::<Result<Vec<_>>>()?;
        write_checksummed(&staging.folder, format!("tree{}.json", staging.suffix), |sink| {
            write_with_references(tree, feed.quiet(), &references, sink).map(drop)
        })
    })?;
    packed.damage.into_iter().for_each(|(step, cause)| cleanup.note_damage(&step, cause));
    Ok(manifest.with_arrays(text, packed.files))
}

/// A snapshot's arrays are hashed one at a time, as they are asked for. Others take one run of `Serialize`.
fn digests_of<'l>(
    leaves: &'l [Leaf<'_>],
    reader: Reader<'_>,
) -> Result<Box<dyn Iterator<Item = Result<Digest>> + 'l>> {
    if let Reader::Live(_) = reader {
        let arrays = Vec::from_iter(leaves.iter().map(|leaf| leaf.array));
        return Ok(Box::new(reader.digests(&arrays)?.into_iter().map(Ok)));
    }
    Ok(Box::new(leaves.iter().map(|leaf| Ok(Reader::Fixed.digests(&[leaf.array])?.remove(0)))))
}
