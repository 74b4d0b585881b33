//! Telling a file's format by its content.

use std::path::Path;

use treepack_core::io::Input;
use treepack_store::{Encoding, HEAD_LEN, Location};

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

/// The file that stands for a folder of another tool.
pub(crate) fn file_for_folder(folder: &Location) -> Result<Option<Location>> {
    let entries = folder.list()?;
    let mut known =
        TABLE.iter().flat_map(|row| if let Signature::Index(_, names) = row.signature { names } else { &[] });
    Ok(known.find(|name| entries.iter().any(|entry| entry.name == **name)).map(|name| folder.join(name)))
}

/// The row whose signature `head` has, or may have.
#[inline]
pub(crate) fn row_starting(head: &[u8]) -> Option<&'static Row> {
    TABLE.iter().find(
        |row| matches!(row.signature, Signature::Sure(starts) | Signature::Likely(starts, _) if starts(head)),
    )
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
    let head = file.in_memory.map_or_else(|| file.input.head(&mut buffer), Ok)?;
    Ok(match row_starting(head) {
        Some(Row { signature: Signature::Likely(_, confirms), .. })
            if !confirms(&*file.input, head, file.path)? =>
        {
            None
        }
        row => row,
    }
    .unwrap_or(Format::Json.row()))
}

/// The compression or the text encoding around a file. A binary format's own first bytes may look like either.
#[inline]
pub(crate) fn detect_encoding(head: &[u8]) -> Option<Encoding> {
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
    row.unwrap_or(Format::Json.row()).code()?.validate_start(head, path, will_load, options)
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
