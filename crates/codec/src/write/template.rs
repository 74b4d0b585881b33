//! A tree as the text of its document, with holes where the data of large arrays goes.

use std::collections::HashMap;

use treepack_core::path::Segment;
use treepack_core::spelling::{push_float, push_inline, push_string, push_usize};
use treepack_core::{Limits, Result};

use crate::base64;
use crate::read::Reference;
use crate::syntax::{BEFORE_CRC, crc_text};
use crate::tree::{Array, CALLABLE_STATE, Content, Dict, EXTERNAL, Marks, Tag, Tagged, Tie, Value, hint};

/// Arrays up to this size are encoded at once, which is quicker than coming back for them.
const INLINE_ARRAY: usize = 4 << 10;
/// But only while the text is shorter than this, which bounds its memory.
const INLINE_TEXT: usize = 1 << 20;

const BEFORE_DATA: &[u8] = b", \"__data__\": \"";
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Native,
    Jaxns,
    /// Native, but a dict that looks like a tagged node is one.
    Raw,
}

pub(super) struct Hole<'a> {
    /// Where in the text the base64 goes. In a binary file, the array's number.
    pub at: usize,
    pub array: &'a Array,
}

/// The arrays that are stored beside the text, by their addresses in the tree.
pub(super) type References<'a> = HashMap<*const Array, Reference<'a>>;

pub(super) struct Template<'a> {
    pub text: Vec<u8>,
    pub holes: Vec<Hole<'a>>,
    pub style: Style,
    pub array_bytes: u64,
    limits: Limits,
    externals: Option<&'a References<'a>>,
    /// Numbered as they are met, so that one tree always gives the same bytes.
    ties: Option<HashMap<Tie, usize>>,
    /// Containers of the tree around the current node.
    depth: usize,
    /// Brackets of the text around it.
    indent: usize,
    /// Nothing has been written since the last opening bracket.
    is_first: bool,
}

impl<'a> Template<'a> {
    pub fn of(tree: &'a Value, style: Style, limits: &Limits) -> Result<Self> {
        Self::with_externals(tree, style, limits, None)
    }

    #[inline]
    pub fn with_externals(
        tree: &'a Value,
        style: Style,
        limits: &Limits,
        externals: Option<&'a References<'a>>,
    ) -> Result<Self> {
        let capacity = if tree.child(0).is_some() { 1024 } else { 64 };
        let (text, holes) = (Vec::with_capacity(capacity), Vec::new());
        let mut template = Self {
            text,
            holes,
            style,
            array_bytes: 0,
            limits: *limits,
            externals,
            ties: None,
            depth: 0,
            indent: 0,
            is_first: true,
        };
        template.value(tree)?;
        if style != Style::Jaxns {
            template.text.push(b'\n');
        }
        Ok(template)
    }

    pub fn document_len(&self) -> u64 {
        let data = self.holes.iter().map(|hole| base64::encoded_len(hole.array.byte_len()) as u64);
        data.fold(self.text.len() as u64, u64::saturating_add)
    }

    fn value(&mut self, value: &'a Value) -> Result<()> {
        match value {
            Value::Null => self.push(b"null"),
            Value::Bool(boolean) => self.push(if *boolean { b"true" } else { b"false" }),
            Value::Int(int) => int.with_text(|text| self.push(text.as_bytes())),
            Value::Float(float) if float.is_finite() || self.style == Style::Jaxns => {
                push_float(*float, &mut self.text)
            }
            Value::Float(float) => self.non_finite(*float),
            Value::String(text) => self.string(text),
            Value::Array(array) => return self.array(array),
            Value::Unreadable(node) => return Err(node.error()),
            container => {
                self.limits.check_depth(self.depth)?;
                self.depth += 1;
                self.container(container)?;
                self.depth -= 1;
            }
        }
        Ok(())
    }

    fn container(&mut self, value: &'a Value) -> Result<()> {
        let tagged = match (self.style, value) {
            (Style::Jaxns, _) => super::jaxns::as_tagged(value)?,
            (Style::Raw, Value::Dict(dict)) if !dict.has_other_keys() => None,
            _ => Tagged::of(value),
        };
        match (tagged, value.as_dict()) {
            (Some(node), _) => self.tagged(&node),
            (None, Some(dict)) => self.fields(dict),
            (None, None) => self.items(value.as_items().unwrap_or_default()),
        }
    }

    fn tagged(&mut self, node: &Tagged<'a>) -> Result<()> {
        self.open(b'{');
        self.string_member("type", Some(node.tag.name()));
        self.string_member("__class__", node.class);
        self.string_member("__name__", node.name);
        if let Some(shape) = node.shape {
            self.limits.check_dimensions(shape.len())?;
            self.shape_member(shape);
        }
        self.string_member("__as__", node.hint);
        if !node.marks.is_empty() && self.style != Style::Jaxns {
            self.marks(node.marks, Self::key)?;
        }
        if let Some(need) = node.need() {
            self.key("__needs__");
            self.push(format!("[\"{need}\"]").as_bytes());
        }
        if let Content::Fields(dict) = node.content
            && dict.has_other_keys()
            && self.style != Style::Jaxns
        {
            self.key("__keys__");
            self.renamed_members(dict, |position| dict.other_key(position))?;
        }
        self.key("__data__");
        match node.content {
            Content::Fields(dict) => self.fields(dict),
            Content::Items(items) => self.items(items),
            Content::State(state) => {
                self.value(state).map_err(|error| error.within(Segment::Key(CALLABLE_STATE)))
            }
        }?;
        self.close(b'}');
        Ok(())
    }

    /// `key` starts a member.
    #[cold]
    fn marks(&mut self, marks: &'a Marks, key: fn(&mut Self, &str)) -> Result<()> {
        if let Some(tie) = marks.tie {
            let ties = self.ties.get_or_insert_default();
            let next = ties.len();
            let number = *ties.entry(tie).or_insert(next);
            key(self, "__tie__");
            push_usize(number, &mut self.text);
        }
        let Some(attributes) = marks.attributes() else { return Ok(()) };
        key(self, "__attrs__");
        let start = self.text.len();
        self.members(attributes.iter())?;
        // On one line, which keeps them out of a reader's way.
        for line in self.text.split_off(start).split(|&byte| byte == b'\n') {
            self.push(line.trim_ascii_start());
            self.text.extend(line.ends_with(b",").then_some(b' '));
        }
        Ok(())
    }

    fn fields(&mut self, dict: &'a Dict) -> Result<()> {
        if dict.has_other_keys() {
            return self.renamed_members(dict, |position| Some(dict.entry_at(position).1));
        }
        self.members(dict.iter())
    }

    /// Under the format's own names, so that the same keys always give the same bytes.
    fn renamed_members(&mut self, dict: &Dict, member: impl Fn(usize) -> Option<&'a Value>) -> Result<()> {
        let names = dict.written_names();
        self.members(
            (0..).zip(&names).filter_map(|(position, name)| Some((name.as_str(), member(position)?))),
        )
    }

    fn members<'n>(&mut self, members: impl Iterator<Item = (&'n str, &'a Value)>) -> Result<()> {
        self.open(b'{');
        for (name, value) in members {
            self.key(name);
            self.value(value).map_err(|error| error.within(Segment::Key(name)))?;
        }
        self.close(b'}');
        Ok(())
    }

    fn items(&mut self, items: &'a [Value]) -> Result<()> {
        self.open(b'[');
        for (index, item) in items.iter().enumerate() {
            self.next_line();
            self.value(item).map_err(|error| error.within(Segment::Index(index)))?;
        }
        self.close(b']');
        Ok(())
    }

    fn array(&mut self, array: &'a Array) -> Result<()> {
        self.limits.check_array(array.dtype(), array.shape())?;
        self.array_bytes = self.array_bytes.saturating_add(array.byte_len() as u64);
        if self.style == Style::Jaxns {
            return self.jaxns_array(array);
        }
        self.native_head(array);
        if !array.marks().is_empty() {
            self.array_marks(array.marks())?;
        }
        if let Some(reference) = self.externals.and_then(|all| all.get(&std::ptr::from_ref(array))) {
            self.push(format!(", \"__needs__\": [\"{EXTERNAL}\"], \"__name__\": ").as_bytes());
            self.string(reference.name);
            if let Some((file, hash)) = reference.file {
                self.push(b", \"__file__\": ");
                self.string(file);
                self.push(format!(", \"__xxh3__\": \"{hash:032x}\"").as_bytes());
            }
            self.text.push(b'}');
            return Ok(());
        }
        self.push(BEFORE_DATA);
        let crc = self.data(array).map_or(0, crc32fast::hash);
        self.native_tail(crc);
        Ok(())
    }

    fn array_marks(&mut self, marks: &'a Marks) -> Result<()> {
        marks.attributes().map_or(Ok(()), |_| self.limits.check_depth(self.depth))?;
        self.depth += 1;
        self.marks(marks, |template, key| template.push(format!(", \"{key}\": ").as_bytes()))?;
        self.depth -= 1;
        Ok(())
    }

    #[cold]
    fn non_finite(&mut self, float: f64) {
        self.native_head(&Array::from_scalar(float).with_suitable_hint(Some(hint::FLOAT)));
        self.push(BEFORE_DATA);
        base64::append(&float.to_le_bytes(), &mut self.text);
        self.native_tail(crc32fast::hash(&float.to_le_bytes()));
    }

    #[inline]
    fn native_head(&mut self, array: &Array) {
        self.push(b"{\"type\": \"");
        self.push(Tag::Array(array.placement()).name().as_bytes());
        self.push(b"\", \"__dtype__\": ");
        match array.dtype().plain_name() {
            Some(name) => {
                self.text.push(b'"');
                self.push(name.as_bytes());
                self.text.push(b'"');
            }
            None => array.dtype().to_literal().push_json(&mut self.text),
        }
        self.push(b", \"__shape__\": ");
        push_inline(b"[]", array.shape(), &mut self.text, |len, out| push_usize(*len, out));
        if let Some(hint) = array.hint() {
            self.push(b", \"__as__\": ");
            self.string(hint);
        }
    }

    #[inline]
    fn native_tail(&mut self, crc: u32) {
        self.push(BEFORE_CRC);
        self.push(&crc_text(crc));
        self.push(b"\"}");
    }

    fn jaxns_array(&mut self, array: &'a Array) -> Result<()> {
        if let Some(float) = super::jaxns::as_plain_float(array)? {
            push_float(float, &mut self.text);
            return Ok(());
        }
        self.open(b'{');
        self.string_member("type", Some(Tag::Array(array.placement()).name()));
        self.string_member("__dtype__", Some(&array.dtype().to_string()));
        self.key("__data__");
        self.push(b"\"");
        self.data(array);
        self.push(b"\"");
        self.shape_member(array.shape());
        self.close(b'}');
        Ok(())
    }

    /// Encodes a small array and returns its bytes, or leaves a hole.
    #[inline]
    fn data(&mut self, array: &'a Array) -> Option<&'a [u8]> {
        let bytes =
            array.in_memory().filter(|bytes| bytes.len() <= INLINE_ARRAY && self.text.len() < INLINE_TEXT);
        match bytes {
            Some(bytes) => base64::append(bytes, &mut self.text),
            None => self.holes.push(Hole { at: self.text.len(), array }),
        }
        bytes
    }

    fn shape_member(&mut self, shape: &[usize]) {
        self.key("__shape__");
        self.open(b'[');
        for len in shape {
            self.next_line();
            push_usize(*len, &mut self.text);
        }
        self.close(b']');
    }

    fn string_member(&mut self, key: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.key(key);
            self.string(value);
        }
    }

    #[inline(always)]
    fn key(&mut self, key: &str) {
        self.next_line();
        self.string(key);
        self.push(b": ");
    }

    #[inline]
    fn string(&mut self, text: &str) {
        push_string(text, self.style == Style::Jaxns, &mut self.text);
    }

    #[inline]
    fn open(&mut self, bracket: u8) {
        self.text.push(bracket);
        self.indent += 1;
        self.is_first = true;
    }

    #[inline]
    fn close(&mut self, bracket: u8) {
        self.indent -= 1;
        if !std::mem::take(&mut self.is_first) {
            self.break_line();
        }
        self.text.push(bracket);
    }

    #[inline]
    fn next_line(&mut self) {
        if !std::mem::take(&mut self.is_first) {
            self.text.push(b',');
        }
        self.break_line();
    }

    #[inline]
    fn break_line(&mut self) {
        const START: &[u8; 16] = b"\n               ";
        // A copy of fixed length, then a cut, is quicker than filling a few bytes.
        let end = self.text.len() + 1 + 2 * self.indent;
        self.push(START);
        self.text.resize(end, b' ');
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.text.extend_from_slice(bytes);
    }
}
