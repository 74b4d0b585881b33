//! The keys of a tagged node: which are known, which are ignored, and which refuse the node.

use std::collections::HashSet;

use compact_str::CompactString;
use treepack_core::shape::{Shape, byte_len};
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Limits, Result};

use super::cursor::Cursor;
use super::lookahead::{skim_value, skip_value};
use super::tokens::Position;
use crate::syntax::first_need;
use crate::tree::{EXTERNAL, Marks, SHARD, Summary, Tag, Value, differ_in_one_byte, repeated_key};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Member {
    Type,
    DType,
    Shape,
    Data,
    Crc,
    Hint,
    Class,
    Name,
    Keys,
    Needs,
    Tie,
    Attributes,
    File,
    Hash,
}

impl Member {
    #[inline(always)]
    pub fn from_key(key: &str) -> Option<Self> {
        Some(match key {
            "type" => Self::Type,
            "__dtype__" => Self::DType,
            "__shape__" => Self::Shape,
            "__data__" => Self::Data,
            "__crc32__" => Self::Crc,
            "__as__" => Self::Hint,
            "__class__" => Self::Class,
            "__name__" => Self::Name,
            "__keys__" => Self::Keys,
            "__needs__" => Self::Needs,
            "__tie__" => Self::Tie,
            "__attrs__" => Self::Attributes,
            "__file__" => Self::File,
            "__xxh3__" => Self::Hash,
            _ => return None,
        })
    }
}

/// Steps through a tagged node. It deals with `type`, `__needs__`, and unknown or repeated keys itself.
pub(super) struct Members {
    pub tag: Tag,
    /// Where the node opens.
    pub start: u64,
    /// Whether the node may need [`EXTERNAL`], and whether it does.
    pub may_be_external: bool,
    pub is_external: bool,
    pub marks: Marks,
    position: Position,
    seen: u16,
    unknown: Option<HashSet<CompactString>>,
}

impl Members {
    #[inline]
    fn new(tag: Tag, start: u64, position: Position) -> Self {
        Self {
            tag,
            start,
            may_be_external: false,
            is_external: false,
            marks: Marks::default(),
            position,
            seen: 0,
            unknown: None,
        }
    }

    /// For a cursor that has just read the node's first member, its `type`.
    #[inline]
    pub fn after_type(tag: Tag, start: u64, position: Position) -> Self {
        Self { seen: 1 << Member::Type as u16, ..Self::new(tag, start, position) }
    }

    /// Goes back to the start of the node.
    pub fn from_start(tag: Tag, start: u64, cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.seek(start);
        cursor.expect(b'{', "an object")?;
        Ok(Self::new(tag, start, cursor.enter()))
    }

    /// Moves to the value of the next key that the caller has to read or skip.
    #[inline]
    pub fn next(&mut self, cursor: &mut Cursor<'_>, limits: &Limits) -> Result<Option<Member>> {
        while cursor.next_key(&mut self.position)? {
            let key = &self.position.key;
            let member = Member::from_key(key);
            let is_new = match member.map(|member| 1 << member as u16) {
                Some(bit) => {
                    let before = self.seen;
                    self.seen |= bit;
                    self.seen != before
                }
                None => {
                    check_unknown(key).map_err(|error| error.at_offset(self.position.key_offset))?;
                    self.unknown.get_or_insert_default().insert(key.clone())
                }
            };
            match member {
                _ if !is_new => return Err(repeated_key(key).at_offset(self.position.key_offset)),
                None | Some(Member::Type) => skip_value(cursor, limits)?,
                Some(Member::Needs) => self.read_needs(cursor)?,
                Some(member) => return Ok(Some(member)),
            }
        }
        Ok(None)
    }

    fn read_needs(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        if cursor.peek()? != b'[' {
            return first_need(Some(&cursor.scalar()?)).map_or(Ok(()), |need| Err(unknown_need(need)));
        }
        let mut position = cursor.enter();
        while cursor.next_item(&mut position)? {
            match cursor.scalar()? {
                need if self.may_be_external && need.as_str() == Some(EXTERNAL) => self.is_external = true,
                need if self.tag == Tag::Record && need.as_str() == Some(SHARD) => {}
                need => return Err(unknown_need(&need)),
            }
        }
        Ok(())
    }

    #[cold]
    pub fn missing(&self, key: &str) -> Error {
        Error::malformed(format_args!("the {} node has no \"{key}\"", self.tag.name()))
    }

    /// A node that needs something unknown may look broken in any way, and the need is the real cause.
    #[cold]
    pub fn explain(&self, error: Error, cursor: &mut Cursor<'_>, limits: &Limits) -> Error {
        let mut find_need = || {
            let mut members = Self::from_start(self.tag, self.start, cursor)?;
            members.may_be_external = self.may_be_external;
            while members.next(cursor, limits)?.is_some() {
                skim_value(cursor, limits)?;
            }
            Ok::<_, Error>(())
        };
        let from_a_child = error.path().is_some();
        let need = if from_a_child { None } else { find_need().err() };
        need.filter(|need| need.kind() == ErrorKind::Unsupported).unwrap_or(error)
    }
}

/// A node that lost one of its optional keys would load as something else.
#[cold]
fn check_unknown(key: &str) -> Result<()> {
    const OPTIONAL: [&str; 8] =
        ["__as__", "__attrs__", "__class__", "__crc32__", "__keys__", "__needs__", "__shape__", "__tie__"];
    match OPTIONAL.iter().find(|known| differ_in_one_byte(key, known)) {
        Some(known) => Err(Error::malformed(format_args!(
            "the key {} is damaged: it should be \"{known}\"",
            Excerpt(key)
        ))),
        None => Ok(()),
    }
}

#[cold]
pub(super) fn unknown_need(need: &Value) -> Error {
    let message = match need.as_str() {
        Some(EXTERNAL) => {
            "the array is not in this text; load the step's folder, or the .npz or safetensors file, that it belongs to"
                .to_owned()
        }
        _ => format!("the node needs {}, which this version of treepack does not have", Summary(need)),
    };
    Error::new(ErrorKind::Unsupported, message)
}

pub(super) fn read_text(cursor: &mut Cursor<'_>, what: &str) -> Result<CompactString> {
    cursor.expect(b'"', what)?;
    Ok(cursor.string()?.into())
}

/// A shape as a file gives it, in which one length may be left open.
pub(super) struct OpenShape {
    /// With 1 for the open length.
    pub lens: Shape,
    pub open: Option<usize>,
}

impl OpenShape {
    #[inline]
    pub fn read(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<Self> {
        let mut shape = Self { lens: Shape::new(), open: None };
        if cursor.peek()? != b'[' {
            return shape.read_length(cursor, limits).map(|()| shape);
        }
        let mut position = cursor.enter();
        while cursor.next_item(&mut position)? {
            shape.read_length(cursor, limits)?;
        }
        Ok(shape)
    }

    #[inline]
    fn read_length(&mut self, cursor: &mut Cursor<'_>, limits: &Limits) -> Result<()> {
        limits.check_dimensions(self.lens.len() + 1)?;
        if matches!(cursor.peek()?, b'[' | b'{') {
            return Err(cursor.unexpected("a length in the shape"));
        }
        let (offset, value) = (cursor.offset(), cursor.scalar()?);
        let whole = whole_number(&value);
        if whole == Some(-1) && self.open.is_none() {
            self.open = Some(self.lens.len());
            self.lens.push(1);
            return Ok(());
        }
        let refuse =
            || Error::malformed(format_args!("the shape cannot have {} as a length", Summary(&value)));
        self.lens.push(whole.and_then(|len| len.try_into().ok()).ok_or_else(|| refuse().at_offset(offset))?);
        Ok(())
    }

    /// Fills in the open length so that `total` units, at `unit` an element, fit if they can.
    #[inline]
    pub fn close(mut self, unit: usize, total: usize) -> Result<Shape> {
        if let Some(open) = self.open {
            let others = byte_len(&self.lens, unit)?;
            let ambiguous =
                || Error::malformed("the shape's -1 could be any length, since the rest of it is empty");
            self.lens[open] = total.checked_div(others).ok_or_else(ambiguous)?;
        }
        Ok(self.lens)
    }
}

/// An integer, or a float such as `2.0`, which is what JavaScript's tools make of one.
#[inline]
pub(super) fn whole_number(value: &Value) -> Option<i64> {
    match value {
        Value::Float(float) if float.fract() == 0.0 && float.abs() <= (1u64 << 53) as f64 => {
            Some(*float as i64)
        }
        other => other.as_i64(),
    }
}
