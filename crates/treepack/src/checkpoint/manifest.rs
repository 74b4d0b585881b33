//! A step's manifest: its metrics, and the size and checksum of each of its files and of itself.

use std::collections::BTreeMap;

use treepack_codec::internal::{Document, ReadSettings, check_crc, lease};

use crate::{Error, ErrorKind, Result, Value};

const VERSION: u64 = 1;
/// What comes before the checksum of all the bytes before it. Every later version must end in the same way.
const BEFORE_CRC: &[u8] = b"\n  \"crc32\": \"";
const AFTER_CRC: &[u8] = b"\"\n}\n";

#[derive(Clone, Debug)]
pub(super) struct Manifest {
    pub step: u64,
    /// In seconds since 1970.
    pub saved_at: u64,
    pub metrics: BTreeMap<String, f64>,
    pub tree: FileEntry,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct FileEntry {
    pub name: String,
    pub bytes: u64,
    pub crc: u32,
}

impl Manifest {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let FileEntry { name, bytes, crc } = &self.tree;
        let tree = [
            ("file", Value::from(&**name)),
            ("bytes", (*bytes).into()),
            ("crc32", format!("{crc:08x}").into()),
        ];
        let metrics = Value::dict(self.metrics.iter().map(|(name, &metric)| (name, metric)));
        let mut text = crate::to_vec(&Value::dict([
            ("treepack_checkpoint", VERSION.into()),
            ("step", self.step.into()),
            ("saved_at", self.saved_at.into()),
            ("metrics", metrics),
            ("tree", Value::dict(tree)),
            ("crc32", "".into()),
        ]))?;
        text.truncate(text.len() - AFTER_CRC.len());
        let crc = format!("{:08x}", crc32fast::hash(&text));
        Ok([&text, crc.as_bytes(), AFTER_CRC].concat())
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let parts = text.strip_suffix(AFTER_CRC).and_then(|text| text.split_last_chunk::<8>());
        let parts = parts.filter(|(covered, _)| covered.ends_with(BEFORE_CRC));
        let parts = parts.and_then(|(covered, crc)| Some((covered, parse_crc(str::from_utf8(crc).ok()?)?)));
        let (covered, crc) = parts.ok_or_else(|| {
            Error::malformed("the manifest is cut off or damaged: it does not end in its checksum")
        })?;
        check_crc(crc32fast::hash(covered), crc)?;

        let tree: Value = lease(text, |input| {
            Document::parse(input, Some(text), None, &ReadSettings::default(), true)?.deserialize()
        })?;
        if let Some(later) =
            tree.get("treepack_checkpoint").and_then(Value::as_u64).filter(|&version| version > VERSION)
        {
            let message = format!("the step is of version {later}, and this treepack knows only {VERSION}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Self::of_tree(&tree).ok_or_else(|| Error::malformed("this is not the manifest of a step"))
    }

    fn of_tree(tree: &Value) -> Option<Self> {
        let (number, text) = (|path| tree.get(path)?.as_u64(), |path| tree.get(path)?.as_str());
        let metrics = tree
            .get("metrics")?
            .as_dict()?
            .iter()
            .map(|(name, metric)| Some((name.to_owned(), metric.as_f64()?)));
        number("treepack_checkpoint")?;
        // The name is used to remove the file, so it must not lead anywhere else.
        let name = text("tree/file").filter(|name| is_tree_file(name))?.to_owned();
        Some(Self {
            step: number("step")?,
            saved_at: number("saved_at")?,
            metrics: metrics.collect::<Option<_>>()?,
            tree: FileEntry { name, bytes: number("tree/bytes")?, crc: parse_crc(text("tree/crc32")?)? },
        })
    }
}

pub(super) fn is_tree_file(name: &str) -> bool {
    name.strip_prefix("tree.")
        .is_some_and(|extension| extension.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Only the one spelling, so that a change of a digit's case is noticed too.
fn parse_crc(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok().filter(|crc| format!("{crc:08x}") == text)
}
