//! Passing over JSON without building it, and finding the tag of an object whose `"type"` comes late.

use std::collections::HashMap;

use treepack_core::limits::Headroom;
use treepack_core::{Limits, Result};

use super::cursor::Cursor;
use super::tokens::Position;
use crate::tree::Tag;

/// Remembers the tags in all that it has passed over, so that nested objects are passed over once.
#[derive(Default)]
pub(super) struct Lookahead {
    /// Where the document's value starts.
    pub root: u64,
    tags: Option<HashMap<u64, Tag>>,
    covers: std::ops::Range<u64>,
}

impl Lookahead {
    /// The tag of the object that opens at `start`. The cursor ends where it began.
    pub fn tag_of(&mut self, cursor: &mut Cursor<'_>, start: u64, limits: &Limits) -> Result<Option<Tag>> {
        if !self.covers.contains(&start) {
            let resume = cursor.offset();
            self.pass_over(cursor, start, limits)?;
            self.covers = start..cursor.offset();
            cursor.seek(resume);
        }
        Ok(self.noted(start))
    }

    /// Each object around a failure asks in turn, so this passes over the whole document, once.
    pub fn tag_after_failure(&mut self, cursor: &mut Cursor<'_>, start: u64, limits: &Limits) -> Option<Tag> {
        if self.covers != (0..u64::MAX) {
            self.covers = 0..u64::MAX;
            // The parser meets bad syntax itself, with the path to it.
            drop(self.pass_over(cursor, self.root, limits));
        }
        self.noted(start)
    }

    fn noted(&self, start: u64) -> Option<Tag> {
        self.tags.as_ref()?.get(&start).copied()
    }

    fn pass_over(&mut self, cursor: &mut Cursor<'_>, start: u64, limits: &Limits) -> Result<()> {
        let tags = self.tags.insert(HashMap::new());
        let headroom = Headroom::new(limits);
        cursor.seek(start);
        skip(cursor, limits, skip_string, &mut |start, tag| {
            tags.entry(start).or_insert(tag);
            headroom.check(3 * (tags.len() * size_of::<(u64, Tag)>()) as u64)
        })
    }
}

/// Passes one value, checking that it is JSON.
pub(super) fn skip_value(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<()> {
    skip(cursor, limits, |cursor| cursor.string().map(drop), &mut |_, _| Ok(()))
}

/// Passes one value whose strings may be an array's data, and are not looked at.
pub(super) fn skim_value(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<()> {
    skip(cursor, limits, skip_string, &mut |_, _| Ok(()))
}

/// It does not recurse, since it may start where the tree has used most of the stack.
fn skip(
    cursor: &mut Cursor<'_>,
    limits: &Limits,
    pass_string: fn(&mut Cursor<'_>) -> Result<()>,
    found: &mut dyn FnMut(u64, Tag) -> Result<()>,
) -> Result<()> {
    // What is passed is not kept, so it costs the load nothing.
    let spent = cursor.budget.spent();
    // The open lists and objects, the latter with their starts.
    let mut open: Vec<(Position, Option<u64>)> = Vec::new();
    loop {
        let (first, start) = (cursor.peek()?, cursor.offset());
        let typed = open.last().and_then(|(position, start)| start.filter(|_| position.key == "type"));
        match (first, typed) {
            _ if open.len() > limits.for_raw_json().depth() => {
                return Err(limits.too_deep().at_offset(start));
            }
            (b'"', Some(object)) => {
                Tag::from_name(&cursor.string()?).into_iter().try_for_each(|tag| found(object, tag))?
            }
            (b'"', None) => pass_string(cursor)?,
            (b'[' | b'{', _) => open.push((cursor.enter(), Some(start).filter(|_| first == b'{'))),
            _ => drop(cursor.scalar()?),
        }
        loop {
            cursor.budget.refund_to(spent);
            let has_next = match open.last_mut() {
                None => return Ok(()),
                Some((position, Some(_))) => cursor.next_key(position)?,
                Some((position, None)) => cursor.next_item(position)?,
            };
            if has_next {
                break;
            }
            open.pop();
        }
    }
}

fn skip_string(cursor: &mut Cursor<'_>) -> Result<()> {
    cursor.advance(1);
    loop {
        match cursor.seek_string_break()? {
            b'\\' => drop(cursor.escape()?),
            found => {
                cursor.advance(1);
                if found == b'"' {
                    return Ok(());
                }
            }
        }
    }
}
