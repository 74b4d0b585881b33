//! Naming the files and folders that are known and cannot be read, so that none is called bad JSON or damaged.

use std::path::Path;

use treepack_core::text::Excerpt;
use treepack_store::FolderEntry;

use crate::{Error, ErrorKind};

/// How many first bytes [`name_file`] looks at.
pub(crate) const LOOK_LEN: usize = 512;

const RESAVE: &str = "load it with the program that wrote it, and save its arrays with treepack";
const UNPACK: &str = "unpack it first";

/// A signature's offset and bytes, what has it, and the cure.
const BY_SIGNATURE: [(usize, &[u8], &str, &str); 17] = [
    (0, b"GGUF", "a GGUF model", RESAVE),
    (0, b"lmgg", "a GGML model", RESAVE),
    (0, b"tjgg", "a GGML model", RESAVE),
    (0, b"\x89HDF\r\n", "an HDF5 file, as Keras and h5py write", RESAVE),
    (0, b"MATLAB ", "a MATLAB file", RESAVE),
    (4, b"TFL3", "a TensorFlow Lite model", RESAVE),
    (4, b"ET12", "an ExecuTorch program", RESAVE),
    (0, b"PAR1", "a Parquet table", RESAVE),
    (0, b"ARROW1", "an Arrow table", RESAVE),
    (0, b"ZF0x", "a compressed joblib file", RESAVE),
    (0, b"BZh", "compressed with bzip2, as joblib can do", UNPACK),
    (0, b"\xfd7zXZ", "compressed with xz, as joblib can do", UNPACK),
    (0, b"\x5d\0\0", "compressed with lzma, as joblib can do", UNPACK),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4, as joblib can do", UNPACK),
    (0, b"7z\xbc\xaf", "a 7z archive", UNPACK),
    (
        257,
        b"ustar",
        "a tar archive",
        "unpack it first, or if torch 0.1 wrote it, save it again with today's torch",
    ),
    (
        0,
        b"/annex/objects/",
        "a git-annex pointer, and not the file that it stands for",
        "run `git annex get`",
    ),
];

/// These have no signature.
const BY_EXTENSION: [(&str, &str); 6] = [
    ("onnx", "an ONNX model"),
    ("pb", "a TensorFlow graph"),
    ("index", "a part of a TensorFlow checkpoint"),
    ("mlmodel", "a Core ML model"),
    ("t7", "a Lua Torch file"),
    ("joblib", "a joblib file"),
];

/// By a member's name, after any folder.
#[cfg(any(feature = "npy", feature = "pickle"))]
const BY_MEMBER: [(&str, &str); 4] = [
    ("model.weights.h5", "a Keras model"),
    ("archive_format", "a program of `torch.export`"),
    ("serialized_exported_program.json", "a program of `torch.export`"),
    ("extern_modules", "an archive of `torch.package`"),
];

fn refusal(what: &str, cure: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("this is {what}, which treepack does not read; {cure}"))
}

/// What to report for a file that starts with `head` and has failed to open with this error.
#[cold]
pub(crate) fn name_file(error: Error, head: &[u8], path: Option<&Path>) -> Error {
    if !matches!(error.kind(), ErrorKind::Malformed | ErrorKind::Truncated) {
        return error;
    }
    let has = |offset: usize, signature| head.get(offset..).is_some_and(|rest| rest.starts_with(signature));
    let extension =
        path.and_then(Path::extension).and_then(|extension| extension.to_str()).unwrap_or_default();
    // A file that starts as one of ours does is damaged, whatever its name.
    let is_unknown = super::row_starting(head).is_none() && !head.trim_ascii_start().starts_with(b"{");
    if let Some((.., what, cure)) =
        BY_SIGNATURE.iter().find(|(offset, signature, ..)| has(*offset, signature))
    {
        refusal(what, cure)
    } else if matches!(head, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]) {
        refusal("compressed with zlib, as `joblib.dump` does", RESAVE)
    } else if extension == "distcp" {
        refusal("a shard of a DCP checkpoint", "give its folder")
    } else if head.starts_with(b"{")
        && (extension == "eqx" || head.windows(7).any(|bytes| bytes == b"\n\x93NUMPY"))
    {
        refusal(
            "equinox's arrays after a line of settings",
            "read that line, and give the load the open file",
        )
    } else if extension.starts_with("data-0") {
        refusal("a part of a TensorFlow checkpoint", RESAVE)
    } else {
        let known = BY_EXTENSION.iter().find(|(own, _)| is_unknown && extension.eq_ignore_ascii_case(own));
        known.map_or(error, |(_, what)| refusal(what, RESAVE))
    }
}

/// Fails for a zip archive that is another program's model.
#[cfg(any(feature = "npy", feature = "pickle"))]
pub(super) fn check_archive(archive: &treepack_store::zip::Archive) -> crate::Result<()> {
    let mut names = archive.members().iter().filter_map(|member| member.name.rsplit('/').next());
    names
        .find_map(|name| BY_MEMBER.iter().find(|(own, _)| *own == name))
        .map_or(Ok(()), |(_, what)| Err(refusal(what, RESAVE)))
}

/// What to report for a folder that no format has claimed, if its files say more than `error` does.
#[cold]
pub(crate) fn name_folder(error: Error, entries: &[FolderEntry]) -> Error {
    const WEIGHTS: [&str; 11] =
        [".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".msgpack", ".bpk", ".eqx", ".gguf", ".h5", ".onnx"];
    let first =
        |has: &dyn Fn(&str) -> bool| entries.iter().map(|entry| &*entry.name).filter(|name| has(name)).min();
    let advice = if let Some(name) = first(&super::sniff::is_dcp_metadata) {
        format!("each rank has saved its own DCP checkpoint, so give one's file, such as {}", Excerpt(name))
    } else if first(&|name| name.ends_with(".distcp")).is_some() {
        "it has DCP's shards and lacks their `.metadata`, a hidden file that a copy may miss and that a save writes last"
            .to_owned()
    } else if let Some(name) = first(&super::sniff::is_model_index) {
        format!("give one of its files, such as {}", Excerpt(name))
    } else if first(&|name| name.starts_with("shard-0") && name.ends_with(".safetensors")).is_some() {
        "it has each rank's pieces from DCP's `HuggingFaceStorageWriter`; join them with its `enable_consolidation`".to_owned()
    } else if let Some(name) =
        first(&|name| name.contains("-of-0") && WEIGHTS.iter().any(|end| name.ends_with(end)))
    {
        format!("it has shards such as {}, and lacks their index; download that", Excerpt(name))
    } else if let Some(name) = first(&|name| {
        name.starts_with("checkpoint")
            || name.parse::<u64>().is_ok()
            || WEIGHTS.iter().any(|end| name.ends_with(end))
    }) {
        format!("give one of the checkpoints in it, such as {}", Excerpt(name))
    } else {
        return error;
    };
    error.with_advice(advice)
}
