//! From JSON to the tree: plain values, and the tagged nodes that hold other nodes.

use std::collections::HashMap;
use std::sync::Arc;

use compact_str::CompactString;
use treepack_core::path::{Segment, Trail};
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Limits, Result};

use super::container::Externals;
use super::cursor::Cursor;
use super::lookahead::{Lookahead, skip_value};
use super::members::{Member, Members, OpenShape, read_text, unknown_need};
use super::sniff::start_of_document;
use super::stored::Origin;
use super::tokens::Position;
use crate::syntax::first_need;
use crate::tree::{CALLABLE_STATE, Callable, Dict, Key, Marks, Objects, Record, Tag, Tie, Tuple, Value};

/// What a node costs the load's budget, besides its text and data.
pub(crate) const NODE_BYTES: usize = 64;

/// Room for this many spares most dicts their growing.
const USUAL_ENTRIES: usize = 8;

pub(crate) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub origin: &'a Arc<Origin>,
    pub limits: Limits,
    /// Whether small arrays are decoded as they are met.
    pub eager: bool,
    pub lazy_bytes: u64,
    pub decoded_bytes: u64,
    /// The arrays beside a document that is only a structure.
    pub externals: Option<&'a mut dyn Externals>,
    lookahead: Lookahead,
    /// By their numbers in the file.
    ties: HashMap<u64, Tie>,
}

#[derive(PartialEq)]
enum Verdict {
    Open,
    Plain,
    Tagged(Tag),
}

/// The members of a tagged container.
#[derive(Default)]
struct Parts {
    /// `__class__` or `__name__`.
    label: Option<CompactString>,
    hint: Option<CompactString>,
    shape: Option<OpenShape>,
    keys: Option<Dict>,
    data: Option<Value>,
}

impl<'a> Parser<'a> {
    pub fn new(cursor: Cursor<'a>, origin: &'a Arc<Origin>, limits: Limits, eager: bool) -> Self {
        Self {
            cursor,
            origin,
            limits,
            eager,
            lazy_bytes: 0,
            decoded_bytes: 0,
            externals: None,
            lookahead: Lookahead::default(),
            ties: HashMap::new(),
        }
    }

    pub fn document(&mut self) -> Result<Value> {
        start_of_document(&mut self.cursor)?;
        self.lookahead.root = self.cursor.offset();
        let mut tree = Value::Null;
        self.value(&Trail::root(), &mut tree)?;
        match self.cursor.peek_or_end()? {
            None => Ok(tree),
            Some(_) => Err(self.cursor.malformed("there is more text after the end of the document")),
        }
    }

    fn value(&mut self, trail: &Trail<'_>, out: &mut Value) -> Result<()> {
        let first = self.cursor.peek().map_err(|error| error.at(trail))?;
        let start = self.cursor.offset();
        self.cursor
            .budget
            .spend(NODE_BYTES)
            .and_then(|()| match first {
                // An object may turn out to be an array, so its own depth is checked when it ends.
                _ if trail.depth > self.limits.depth() => Err(self.limits.too_deep()),
                b'{' => {
                    self.native_array(start, trail, out).map_or_else(|| self.object(start, trail, out), Ok)
                }
                b'[' => self.list(trail, out),
                _ => self.cursor.scalar().map(|scalar| out.fill(scalar)),
            })
            .map_err(|error| error.blame_file().at_offset(start).at(trail))
    }

    fn list(&mut self, trail: &Trail<'_>, out: &mut Value) -> Result<()> {
        self.limits.check_depth(trail.depth)?;
        let (mut items, mut position) = (Vec::new(), self.cursor.enter());
        while self.cursor.next_item(&mut position)? {
            let index = items.len();
            self.cursor.budget.reserve(&mut items, 1)?;
            items.push(Value::Null);
            self.value(&trail.child(Segment::Index(index)), &mut items[index])?;
        }
        out.fill(items);
        Ok(())
    }

    /// Reads the object as a dict until it proves to be tagged, if it ever does.
    fn object(&mut self, start: u64, trail: &Trail<'_>, out: &mut Value) -> Result<()> {
        let (mut dict, mut position, mut may_be_tagged) = (Dict::new(), self.cursor.enter(), true);
        while self.cursor.next_key(&mut position)? {
            if may_be_tagged && let Some(member) = Member::from_key(&position.key) {
                match self.find_tag(member, start)? {
                    Verdict::Tagged(tag) => {
                        let after_type = Some(position).filter(|_| member == Member::Type && dict.is_empty());
                        return self.tagged(tag, start, after_type, trail, out);
                    }
                    verdict => may_be_tagged = verdict == Verdict::Open,
                }
            }
            if let Err(error) = self.entry(&mut dict, &mut position, trail) {
                check_needs(&dict)?;
                let tag = self.tag_despite(error, Some(start).filter(|_| may_be_tagged))?;
                return self.tagged(tag, start, None, trail, out);
            }
        }
        self.limits.check_depth(trail.depth)?;
        check_needs(&dict)?;
        if !may_be_tagged {
            self.check_is_plain(&dict, start)?;
        }
        out.fill(dict);
        Ok(())
    }

    /// Refuses a dict that is a tagged node whose tag has been damaged.
    fn check_is_plain(&self, dict: &Dict, start: u64) -> Result<()> {
        const CURE: &str = "correct it in the file, or use another copy";
        if let Some((key, name)) = dict.damaged_tag() {
            let (key, name) = (Excerpt(key), Excerpt(name));
            return Err(Error::malformed(format_args!("the node's tag {key}: {name} is damaged; {CURE}")));
        }
        if dict.has_keys_of_an_array() && dict.tag_like_type().is_none() {
            // The writer starts an array on the line of its brace, and a dict on the next.
            let mut opening = [0; 2];
            self.origin.input.read_at(start, &mut opening)?;
            if &opening == b"{\"" {
                return Err(Error::malformed(format_args!("the array's tag is damaged or missing; {CURE}")));
            }
        }
        Ok(())
    }

    /// A bad node is no fault if it is under an unknown key of a node whose tag is yet to come.
    #[cold]
    fn tag_despite(&mut self, error: Error, start: Option<u64>) -> Result<Tag> {
        let start = start.filter(|_| matches!(error.kind(), ErrorKind::Malformed | ErrorKind::Unsupported));
        start
            .and_then(|start| self.lookahead.tag_after_failure(&mut self.cursor, start, &self.limits))
            .ok_or(error)
    }

    /// What the key just read tells of the object that opens at `start`.
    fn find_tag(&mut self, member: Member, start: u64) -> Result<Verdict> {
        let tag = match member {
            Member::Type => self.take_tag()?,
            // How these are read depends on the tag, wherever it is.
            Member::Data | Member::DType | Member::Shape | Member::Keys => {
                self.lookahead.tag_of(&mut self.cursor, start, &self.limits)?
            }
            _ => return Ok(Verdict::Open),
        };
        Ok(tag.map_or(Verdict::Plain, Verdict::Tagged))
    }

    /// Goes on from `after_type` if the tag came first, and else starts the node again.
    fn tagged(
        &mut self,
        tag: Tag,
        start: u64,
        after_type: Option<Position>,
        trail: &Trail<'_>,
        out: &mut Value,
    ) -> Result<()> {
        let mut members = match after_type {
            Some(position) => Members::after_type(tag, start, position),
            None => Members::from_start(tag, start, &mut self.cursor)?,
        };
        *out = match tag {
            Tag::Array(placement) => self.array(&mut members, placement, trail),
            _ => self.container(&mut members, trail),
        }
        .map_err(|error| members.explain(error, &mut self.cursor, &self.limits))?;
        if !members.marks.is_empty() {
            out.set_marks(members.marks);
        }
        Ok(())
    }

    /// Moves to the next member that is not one of the marks, which any tagged node may have.
    #[inline]
    pub(super) fn next_member(&mut self, members: &mut Members, trail: &Trail<'_>) -> Result<Option<Member>> {
        loop {
            match members.next(&mut self.cursor, &self.limits)? {
                Some(Member::Tie) => members.marks.tie = Some(self.tie()?),
                Some(Member::Attributes) => {
                    let attributes = self.fields(trail)?;
                    members.marks = Marks::with_attributes(members.marks.clone(), attributes)?;
                }
                other => return Ok(other),
            }
        }
    }

    fn tie(&mut self) -> Result<Tie> {
        self.cursor.budget.spend(NODE_BYTES)?;
        let number = if self.cursor.peek()?.is_ascii_digit() { self.cursor.scalar()?.as_u64() } else { None };
        let number =
            number.ok_or_else(|| Error::malformed("\"__tie__\" must be a whole number, 0 or more"))?;
        Ok(*self.ties.entry(number).or_insert_with(Tie::unique))
    }

    /// Passes the next value if it is a tag.
    #[inline]
    fn take_tag(&mut self) -> Result<Option<Tag>> {
        if self.cursor.peek()? != b'"' {
            return Ok(None);
        }
        let start = self.cursor.offset();
        let tag = Tag::from_name(&self.cursor.string()?);
        if tag.is_none() {
            self.cursor.seek(start);
        }
        Ok(tag)
    }

    #[inline(always)]
    fn entry(&mut self, dict: &mut Dict, position: &mut Position, trail: &Trail<'_>) -> Result<()> {
        if dict.is_empty() {
            self.cursor.budget.spend((USUAL_ENTRIES - 1) * NODE_BYTES)?;
            *dict = Dict::with_capacity(USUAL_ENTRIES);
        }
        self.cursor.budget.check_table(dict.len(), NODE_BYTES)?;
        let pushed = dict.push(std::mem::take(&mut position.key));
        let (name, value) = pushed.map_err(|error| error.at_offset(position.key_offset))?;
        self.value(&trail.child(Segment::Key(name)), value)
    }

    /// An object that is never a tagged node: a record's `__data__` or `__keys__`.
    fn fields(&mut self, trail: &Trail<'_>) -> Result<Dict> {
        self.cursor.expect(b'{', "an object of fields")?;
        let (mut dict, mut position) = (Dict::new(), self.cursor.enter());
        while self.cursor.next_key(&mut position)? {
            self.entry(&mut dict, &mut position, trail)?;
        }
        Ok(dict)
    }

    /// A key's arrays are needed at once, to tell it from the other keys.
    fn keys(&mut self, trail: &Trail<'_>, out: &mut Option<Dict>) -> Result<()> {
        let keys = out.insert(self.fields(trail)?);
        keys.iter_mut().try_for_each(|(_, key)| key.load_within(&mut self.cursor.budget))
    }

    fn container(&mut self, members: &mut Members, trail: &Trail<'_>) -> Result<Value> {
        self.limits.check_depth(trail.depth)?;
        let mut parts = Parts::default();
        while let Some(member) = self.next_member(members, trail)? {
            match (member, members.tag) {
                (Member::Data, tag) => self.content(tag, trail, parts.data.insert(Value::Null))?,
                (Member::Keys, Tag::Record) => self.keys(trail, &mut parts.keys)?,
                (member, tag) => parts.read_label(member, tag, &mut self.cursor, &self.limits)?,
            }
        }
        if let (Some(_), Some(Value::Dict(fields))) = (&parts.keys, &parts.data) {
            // The dict is built again with its real keys.
            self.cursor.budget.check_memory(fields.len() * 5 * NODE_BYTES)?;
        }
        parts.into_node(members)
    }

    fn content(&mut self, tag: Tag, trail: &Trail<'_>, out: &mut Value) -> Result<()> {
        match tag {
            Tag::Record => self.fields(trail).map(|fields| *out = Value::Dict(fields)),
            Tag::Callable => self.value(&trail.child(Segment::Key(CALLABLE_STATE)), out),
            _ => self.cursor.expect(b'[', "a list of items").and_then(|()| self.list(trail, out)),
        }
    }
}

impl Parts {
    fn read_label(
        &mut self,
        member: Member,
        tag: Tag,
        cursor: &mut Cursor<'_>,
        limits: &Limits,
    ) -> Result<()> {
        match (member, tag) {
            (Member::Class, Tag::Record | Tag::Tuple) | (Member::Name, Tag::Callable) => {
                self.label = Some(read_text(cursor, "a name in a string")?);
            }
            (Member::Hint, _) => self.hint = Some(read_text(cursor, "a hint in a string")?),
            (Member::Shape, Tag::Objects) => self.shape = Some(OpenShape::read(cursor, limits)?),
            _ => skip_value(cursor, limits)?,
        }
        Ok(())
    }

    fn into_node(self, members: &Members) -> Result<Value> {
        macro_rules! hinted {
            ($node:expr) => {{
                let node = $node;
                Ok(Value::from(match &self.hint {
                    Some(hint) => node.with_hint(hint),
                    None => node,
                }))
            }};
        }
        let label = |key| self.label.as_deref().ok_or_else(|| members.missing(key));
        match (members.tag, self.data.ok_or_else(|| members.missing("__data__"))?) {
            (Tag::Record, Value::Dict(fields)) => {
                hinted!(Record::new(label("__class__")?, with_real_keys(fields, self.keys)?))
            }
            (Tag::Tuple, Value::List(items)) => hinted!(match &self.label {
                Some(class) => Tuple::new(items).with_class(class),
                None => Tuple::new(items),
            }),
            (Tag::Objects, Value::List(items)) => {
                let shape = self.shape.ok_or_else(|| members.missing("__shape__"))?.close(1, items.len())?;
                hinted!(Objects::new(&shape, items)?)
            }
            (_, state) => hinted!(Callable::new(label("__name__")?, state)),
        }
    }
}

/// A dict with a tag of a later version may need what this one lacks.
#[inline]
fn check_needs(dict: &Dict) -> Result<()> {
    let need = dict.tag_like_type().and_then(|_| first_need(dict.get("__needs__")));
    need.map_or(Ok(()), |need| Err(unknown_need(need)))
}

/// Replaces the names that `__keys__` lists by the keys that they stand for.
fn with_real_keys(mut fields: Dict, keys: Option<Dict>) -> Result<Dict> {
    let Some(mut keys) = keys else { return Ok(fields) };
    if let Some((name, _)) = keys.iter().find(|(name, _)| fields.get(name).is_none()) {
        return Err(Error::malformed(format_args!(
            "\"__keys__\" has {}, which is not in \"__data__\"",
            Excerpt(name)
        )));
    }
    let keys: Vec<_> = fields.iter().map(|(name, _)| keys.get_mut(name).map(std::mem::take)).collect();
    if !keys.iter().flatten().any(|key| key.as_str().is_some()) {
        return fields.with_other_keys(keys);
    }
    // A string is its own name, so the names have to be given anew.
    let with_real_key = |((name, value), key): (_, Option<Value>)| (key.map_or(name, Key::from), value);
    Dict::from_keyed(fields.take_keyed().zip(keys).map(with_real_key).collect())
}
