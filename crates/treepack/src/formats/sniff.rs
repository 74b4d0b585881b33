//! Telling a file's format by its content.

use std::path::Path;

use treepack_core::io::Input;
use treepack_store::{Encoding, FolderEntry, HEAD_LEN};

use super::unsupported::{LOOK_LEN, name_file};
use super::{File, Row, Signature, TABLE};
use crate::{Format, LoadOptions, Result};

/// In the order in which transformers, peft and diffusers prefer them.
pub(super) const MODEL_FILES: [&str; 12] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.bin",
    "diffusion_pytorch_model.bin.index.json",
    "flax_model.msgpack",
    "flax_model.msgpack.index.json",
];
pub(super) const ORBAX_FILES: [&str; 2] = ["_METADATA", "_CHECKPOINT_METADATA"];

/// As `model.safetensors.index.json` is, or with a variant such as `fp16` before `.json`.
pub(super) fn is_model_index(name: &str) -> bool {
    name.ends_with(".json")
        && [".safetensors.index.", ".bin.index.", ".msgpack.index."].iter().any(|part| name.contains(part))
}

/// `.metadata`, or `__3.metadata` if each rank has saved its own.
pub(super) fn is_dcp_metadata(name: &str) -> bool {
    let rank = |prefix: &str| prefix.strip_prefix("__").is_some_and(|rank| rank.parse::<u32>().is_ok());
    name.strip_suffix(".metadata").is_some_and(|prefix| prefix.is_empty() || rank(prefix))
}

/// The name of the file that stands for a folder of another tool.
pub(crate) fn file_for_folder(entries: &[FolderEntry]) -> Option<&'static str> {
    let mut known =
        TABLE.iter().flat_map(|row| if let Signature::Index(_, names) = row.signature { names } else { &[] });
    known.find(|name| entries.iter().any(|entry| entry.name == **name && !entry.is_folder)).copied()
}

/// The row whose signature `head` has, or may have.
#[inline]
pub(crate) fn row_starting(head: &[u8]) -> Option<&'static Row> {
    TABLE.iter().find(
        |row| matches!(row.signature, Signature::Sure(starts) | Signature::Likely(starts, _) if starts(head)),
    )
}

/// No more than is seen of a file or a stream, so that the same bytes have the same format wherever they are.
#[inline]
fn head_of(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(HEAD_LEN)]
}

#[inline]
pub(crate) fn identify(file: &File<'_>) -> Result<&'static Row> {
    if let Some(name) = file.location.and_then(|file| file.path().file_name()?.to_str())
        && let Some(row) =
            TABLE.iter().find(|row| matches!(row.signature, Signature::Index(is_index, _) if is_index(name)))
    {
        return Ok(row);
    }
    let mut buffer = [0; HEAD_LEN];
    let head = file.in_memory.map(head_of).map_or_else(|| file.input.head(&mut buffer), Ok)?;
    if is_pickle_that_starts_as_safetensors(&*file.input, head)? {
        return Ok(Format::Pickle.row());
    }
    match row_starting(head) {
        Some(Row { signature: Signature::Likely(_, confirms), .. })
            if !confirms(&*file.input, head, file.path)? => {}
        Some(row) => return Ok(row),
        None => {}
    }
    for row in TABLE.iter().filter(|row| row.code.is_some()) {
        if matches!(row.signature, Signature::Json(is_own) if is_own(&*file.input, head)?) {
            return Ok(row);
        }
    }
    Ok(Format::Json.row())
}

/// The compression or the text encoding around a file. A binary format's own first bytes may look like either.
#[inline]
pub(crate) fn detect_encoding(head: &[u8]) -> Option<Encoding> {
    let head = head_of(head);
    let encoding = Encoding::detect(head)?;
    match row_starting(head).map(|row| &row.signature) {
        Some(Signature::Sure(_)) => None,
        Some(_) if matches!(encoding, Encoding::Utf16 { .. }) => None,
        _ => Some(encoding),
    }
}

/// For a long stream that starts with `head`: how much of it to keep, or why none is worth keeping.
pub(crate) fn validate_start(
    head: &[u8],
    path: Option<&Path>,
    will_load: bool,
    options: &LoadOptions,
) -> Result<u64> {
    let row =
        row_starting(head).filter(|row| row.code.is_some() || matches!(row.signature, Signature::Sure(_)));
    let kept = row.unwrap_or(Format::Json.row()).code()?.validate_start(head, path, will_load, options);
    kept.map_err(|error| name_file(error, &head[..head.len().min(LOOK_LEN)], path))
}

/// A pickle whose first value has four zero bytes, such as 10 << 32, starts like the length of a header.
#[inline]
fn is_pickle_that_starts_as_safetensors(input: &dyn Input, head: &[u8]) -> Result<bool> {
    let &[0x80, protocol @ 2..=5, opcode @ b'('..=0xff, next @ 0..=7, 0, 0, 0, 0, ..] = head else {
        return Ok(false);
    };
    let (header_end, last) = (8 + u64::from(u32::from_le_bytes([0x80, protocol, opcode, next])), &mut [0]);
    if header_end <= input.size() {
        input.read_at(header_end - 1, last)?;
    }
    Ok(last != b"}" && !last[0].is_ascii_whitespace() && ends_as_pickle(input)?)
}

/// A map with a string or a small number as its first key, a list of maps or arrays, or an array. No text starts so.
pub(super) fn starts_as_msgpack(head: &[u8]) -> bool {
    match head {
        [0x81..=0x8f, next, ..] | [0xde, _, _, next, ..] | [0xdf, _, _, _, _, next, ..] => {
            matches!(next, 0..=0x3f | 0xa0..=0xbf | 0xcc | 0xcd | 0xd9 | 0xda)
                && str::from_utf8(&head[..2]).is_err()
                // Each ASCII byte is a number in msgpack, so JSON with a damaged first byte could pass for a map.
                && !head[1..].is_ascii()
        }
        [0x91..=0x9f, next, ..] | [0xdc, 0, _, next, ..] => {
            matches!(next, 0x80..=0x9f | 0xc7..=0xc9 | 0xd8 | 0xde)
        }
        [0xc7, _, 1 | 3, 0x93, ..] | [0xc8, _, _, 1, 0x93, ..] | [0xc9, _, _, _, _, 1, 0x93, ..] => true,
        _ => matches!(head, [0xd8, 1 | 3, 0x93, ..]),
    }
}

/// With its keys in jaxns's order or sorted. If treepack has saved such a dict, it has to come back as it was, and only
/// treepack both indents by two and ends with a newline.
pub(super) fn is_jaxns_json(input: &dyn Input, head: &[u8]) -> Result<bool> {
    let first_key = head.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    if !matches!(first_key, Some([b'"', b'v' | b'l', ..])) {
        return Ok(false);
    }
    let (buffer, last) = (&mut [0; 128], &mut [0]);
    let start =
        Vec::from_iter(input.head(buffer)?.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
    if !start.starts_with(br#"{"version":1,"treedef":"gA"#) && !start.starts_with(br#"{"leaves":[{"bytes":""#)
    {
        return Ok(false);
    }
    input.read_at(input.size() - 1, last)?;
    Ok(!head.starts_with(b"{\n  \"") || last != b"\n")
}

/// Protocols 0 and 1 have no signature. These first bytes fit them, and never start JSON.
pub(super) fn starts_as_old_pickle(head: &[u8]) -> bool {
    matches!(
        head,
        [b'(' | b')' | b']' | b'}' | b'c' | b'F' | b'G' | b'J'..=b'M' | b'S'..=b'V' | b'X', ..]
            | [b'I', b'-' | b'0'..=b'9', ..]
            | [b'N', b'.', ..]
    )
}

/// Text such as "Forbidden" starts like an old pickle too, but does not end like one.
pub(super) fn is_old_pickle(input: &dyn Input, head: &[u8], path: Option<&Path>) -> Result<bool> {
    Ok(ends_as_pickle(input)? || matches!(head, [b'(' | b']' | b'}', ..]) || is_named_pickle(path))
}

pub(super) fn ends_as_pickle(input: &dyn Input) -> Result<bool> {
    let tail = &mut [0; 3][..input.size().min(3) as usize];
    input.read_at(input.size() - tail.len() as u64, tail)?;
    Ok(tail.trim_ascii_end().ends_with(b"."))
}

pub(super) fn is_named_pickle(path: Option<&Path>) -> bool {
    path.and_then(Format::from_extension) == Some(Format::Pickle)
}
