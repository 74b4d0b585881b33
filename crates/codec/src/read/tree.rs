//! From JSON to the tree: plain values, and the tagged nodes that hold other nodes.

use std::sync::Arc;

use compact_str::CompactString;

use super::cursor::Cursor;
use super::lookahead::{Lookahead, skip_value};
use super::members::{Member, Members, OpenShape, first_need, read_text, repeated_key, unknown_need};
use super::sniff;
use super::stored::Origin;
use super::tokens::Position;
use crate::error::{Error, Excerpt, Result};
use crate::limits::Limits;
use crate::path::{Step, Trail};
use crate::value::{CALLABLE_STATE, Callable, Dict, Key, Objects, Record, Tag, Tuple, Value};

/// What a node costs the load's budget, besides its text and data.
pub(super) const NODE_BYTES: usize = 64;

/// Room for this many spares most dicts their growing.
const USUAL_ENTRIES: usize = 8;

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub origin: &'a Arc<Origin>,
    pub limits: Limits,
    /// Whether small arrays are decoded as they are met.
    pub eager: bool,
    pub array_bytes: u64,
    pub decoded_bytes: u64,
    lookahead: Lookahead,
}

/// What an object turned out to be.
enum Object {
    Plain(Dict),
    Tagged(Members),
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
            array_bytes: 0,
            decoded_bytes: 0,
            lookahead: Lookahead::default(),
        }
    }

    pub fn document(&mut self) -> Result<Value> {
        sniff::start_of_document(&mut self.cursor)?;
        let tree = self.value(&Trail::root())?;
        match self.cursor.peek_or_end()? {
            None => Ok(tree),
            Some(_) => Err(self.cursor.malformed("there is more text after the end of the document")),
        }
    }

    fn value(&mut self, trail: &Trail<'_>) -> Result<Value> {
        let first = self.cursor.peek().map_err(|error| error.at(trail))?;
        let start = self.cursor.offset();
        match first {
            // An object may turn out to be an array, so its own depth is checked when it ends.
            _ if trail.depth > self.limits.depth => Err(self.limits.too_deep()),
            b'{' => self.native_array(start, trail).unwrap_or_else(|| self.object(start, trail)),
            b'[' => self.list(trail).map(Value::List),
            _ => self.cursor.scalar(),
        }
        .and_then(|value| self.cursor.budget.spend(NODE_BYTES).map(|()| value))
        .map_err(|error| error.blame_file().at_offset(start).at(trail))
    }

    fn list(&mut self, trail: &Trail<'_>) -> Result<Vec<Value>> {
        self.limits.check_depth(trail.depth)?;
        let (mut items, mut position) = (Vec::new(), self.cursor.enter());
        while self.cursor.next_item(&mut position)? {
            items.push(self.value(&trail.child(Step::Index(items.len())))?);
        }
        Ok(items)
    }

    fn object(&mut self, start: u64, trail: &Trail<'_>) -> Result<Value> {
        let mut members = match self.classify(start, trail)? {
            Object::Tagged(members) => members,
            Object::Plain(dict) => {
                self.limits.check_depth(trail.depth)?;
                let need =
                    dict.tag_like_type().and_then(|_| first_need(dict.get("__needs__"))).map(unknown_need);
                return need.map_or(Ok(Value::Dict(dict)), Err);
            }
        };
        match members.tag {
            Tag::Array(placement) => self.array(&mut members, placement, trail),
            _ => self.container(&mut members, trail),
        }
        .map_err(|error| members.explain(error, &mut self.cursor, &self.limits))
    }

    /// Reads the object as a dict until it proves to be tagged, if it ever does.
    fn classify(&mut self, start: u64, trail: &Trail<'_>) -> Result<Object> {
        let (mut dict, mut position, mut may_be_tagged) = (Dict::new(), self.cursor.enter(), true);
        while let Some(key) = self.cursor.next_key(&mut position)? {
            let tag = match Member::from_key(&key).filter(|_| may_be_tagged) {
                Some(Member::Type) => match self.take_tag()? {
                    Some(tag) if dict.is_empty() => {
                        return Ok(Object::Tagged(Members::after_type(tag, start, position)));
                    }
                    tag => Some(tag),
                },
                // How these are read depends on the tag, wherever it is.
                Some(Member::Data | Member::DType | Member::Shape | Member::Keys) => {
                    Some(self.lookahead.tag_of(&mut self.cursor, start, &self.limits)?)
                }
                _ => None,
            };
            if let Some(Some(tag)) = tag {
                return Members::from_start(tag, start, &mut self.cursor).map(Object::Tagged);
            }
            may_be_tagged &= tag.is_none();
            if dict.is_empty() {
                dict = Dict::with_capacity(USUAL_ENTRIES);
            }
            self.entry(&mut dict, key, &position, trail)?;
        }
        Ok(Object::Plain(dict))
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

    #[inline]
    fn entry(
        &mut self,
        dict: &mut Dict,
        key: CompactString,
        position: &Position,
        trail: &Trail<'_>,
    ) -> Result<()> {
        let value = self.value(&trail.child(Step::Key(&key)))?;
        dict.push(key, value).map_err(|key| repeated_key(&key).at_offset(position.key_offset))
    }

    /// An object that is never a tagged node: a record's `__data__` or `__keys__`.
    fn fields(&mut self, trail: &Trail<'_>) -> Result<Dict> {
        self.cursor.expect(b'{', "an object of fields")?;
        let (mut dict, mut position) = (Dict::new(), self.cursor.enter());
        while let Some(key) = self.cursor.next_key(&mut position)? {
            self.entry(&mut dict, key, &position, trail)?;
        }
        Ok(dict)
    }

    fn container(&mut self, members: &mut Members, trail: &Trail<'_>) -> Result<Value> {
        self.limits.check_depth(trail.depth)?;
        let mut parts = Parts::default();
        while let Some(member) = members.next(&mut self.cursor, &self.limits)? {
            match (member, members.tag) {
                (Member::Data, tag) => parts.data = Some(self.content(tag, trail)?),
                (Member::Keys, Tag::Record) => parts.keys = Some(self.fields(trail)?),
                (member, tag) => parts.read_label(member, tag, &mut self.cursor, &self.limits)?,
            }
        }
        parts.into_node(members)
    }

    fn content(&mut self, tag: Tag, trail: &Trail<'_>) -> Result<Value> {
        match tag {
            Tag::Record => self.fields(trail).map(Value::Dict),
            Tag::Callable => self.value(&trail.child(Step::Key(CALLABLE_STATE))),
            _ => self.cursor.expect(b'[', "a list of items").and_then(|()| self.list(trail)).map(Value::List),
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

/// Replaces the names that `__keys__` lists by the keys that they stand for.
fn with_real_keys(fields: Dict, keys: Option<Dict>) -> Result<Dict> {
    let Some(mut keys) = keys else { return Ok(fields) };
    if let Some((name, _)) = keys.iter().find(|(name, _)| fields.get(name).is_none()) {
        return Err(Error::malformed(format_args!(
            "\"__keys__\" has {}, which is not in \"__data__\"",
            Excerpt(name)
        )));
    }
    let mut real_key =
        |name: CompactString| keys.get_mut(&name).map_or(Key::Text(name), |key| std::mem::take(key).into());
    Dict::from_keyed(fields.into_parts().0.map(|(name, value)| (real_key(name), value)).collect())
}
