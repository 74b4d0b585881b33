//! The bodies of OCDBT's manifest and nodes. Each stores its rows one column after another.

use std::ops::Range;
use std::sync::Arc;

use treepack_core::Result;

use super::decode::Cursor;
use crate::files::unsupported;

/// A range of a data file.
pub struct Reference {
    /// From the database's folder.
    pub file: Arc<str>,
    /// How much of that path the paths in the node here start with.
    base_len: usize,
    pub range: Range<u64>,
}

/// A node, as its parent knows it.
pub struct Child {
    pub node: Reference,
    height: u8,
    /// What its keys start with, and leave out.
    prefix: Vec<u8>,
}

pub enum Content {
    /// A range of the node's body.
    Inline(Range<usize>),
    Indirect(Reference),
}

type Entries = Vec<(String, Content)>;
type FileTable = Vec<(Arc<str>, usize)>;

/// The root of the newest version, unless that is empty.
pub fn parse_manifest(cursor: &mut Cursor<'_>) -> Result<Option<Child>> {
    let _uuid = cursor.skip(16)?;
    if cursor.varint()? != 0 {
        return Err(unsupported("the database has numbered manifests"));
    }
    let (_size_limits, _arity) = (cursor.column(2)?, cursor.byte()?);
    if cursor.varint()? != 0 {
        let _zstd_level = cursor.skip(4)?;
    }
    let (files, versions) = (file_table(cursor, b"")?, cursor.count()?);
    let _generations = cursor.column(versions)?;
    let heights = (0..versions).map(|_| cursor.byte()).collect::<Result<Vec<_>>>()?;
    let (ids, offsets, lens) = (cursor.column(versions)?, cursor.column(versions)?, cursor.column(versions)?);
    let newest = versions.checked_sub(1).ok_or_else(|| cursor.flaw("there is no version"))?;
    if offsets[newest] == u64::MAX {
        return Ok(None);
    }
    let node = reference(cursor, &files, ids[newest], offsets[newest], lens[newest])?;
    Ok(Some(Child { node, height: heights[newest], prefix: Vec::new() }))
}

/// An interior node has only children, and a leaf only entries.
pub fn parse_node(cursor: &mut Cursor<'_>, own: &Child) -> Result<(Vec<Child>, Entries)> {
    if cursor.byte()? != own.height {
        return Err(cursor.flaw("a node is not at the height that its parent gives"));
    }
    let (files, rows) =
        (file_table(cursor, &own.node.file.as_bytes()[..own.node.base_len])?, cursor.count()?);
    let parsed = match own.height {
        0 => (Vec::new(), entries(cursor, &files, rows, &own.prefix)?),
        _ => (children(cursor, &files, rows, own)?, Vec::new()),
    };
    cursor.finish().map(|()| parsed)
}

fn children(cursor: &mut Cursor<'_>, files: &FileTable, rows: usize, parent: &Child) -> Result<Vec<Child>> {
    let (key_lens, common_lens) = (cursor.string_lengths(rows)?, cursor.column(rows)?);
    let keys = cursor.strings(&parent.prefix, key_lens)?;
    let (ids, offsets, lens) = (cursor.column(rows)?, cursor.column(rows)?, cursor.column(rows)?);
    let _statistics = cursor.column(3 * rows)?;
    let child = |(row, mut prefix): (usize, Vec<u8>)| {
        prefix.truncate(cursor.extend_prefix(&parent.prefix, common_lens[row], &prefix)?);
        let node = reference(cursor, files, ids[row], offsets[row], lens[row])?;
        Ok(Child { node, height: parent.height - 1, prefix })
    };
    keys.into_iter().enumerate().map(child).collect()
}

fn entries(cursor: &mut Cursor<'_>, files: &FileTable, rows: usize, prefix: &[u8]) -> Result<Entries> {
    let key_lens = cursor.string_lengths(rows)?;
    let (keys, lens, kinds) = (cursor.strings(prefix, key_lens)?, cursor.column(rows)?, cursor.column(rows)?);
    let indirect = kinds.iter().filter(|&&kind| kind == 1).count();
    let mut places = cursor.column(indirect)?.into_iter().zip(cursor.column(indirect)?);
    let entry = |((key, len), kind)| {
        let content = match (kind, (kind == 1).then(|| places.next()).flatten()) {
            (0, _) => Content::Inline(cursor.skip(len)?),
            (_, Some((id, offset))) => Content::Indirect(reference(cursor, files, id, offset, len)?),
            _ => return Err(cursor.flaw("a value is of no known kind")),
        };
        Ok((text(cursor, key)?, content))
    };
    keys.into_iter().zip(lens).zip(kinds).map(entry).collect()
}

fn file_table(cursor: &mut Cursor<'_>, base: &[u8]) -> Result<FileTable> {
    let rows = cursor.count()?;
    let (path_lens, base_lens) = (cursor.string_lengths(rows)?, cursor.column(rows)?);
    let paths = cursor.strings(base, path_lens)?;
    let file = |(path, more): (Vec<u8>, u64)| {
        let base_len = cursor.extend_prefix(base, more, &path)?;
        Ok((text(cursor, path)?.into(), base_len))
    };
    paths.into_iter().zip(base_lens).map(file).collect()
}

fn reference(cursor: &Cursor<'_>, files: &FileTable, id: u64, offset: u64, len: u64) -> Result<Reference> {
    let file = usize::try_from(id).ok().and_then(|id| files.get(id)).cloned();
    let ((file, base_len), end) =
        file.zip(offset.checked_add(len)).ok_or_else(|| cursor.flaw("a reference leads nowhere"))?;
    Ok(Reference { file, base_len, range: offset..end })
}

fn text(cursor: &Cursor<'_>, bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| cursor.flaw("a name is not UTF-8"))
}
