//! Passing over JSON without building it, and finding the tag of an object whose `"type"` comes late.

use std::collections::HashMap;

use super::cursor::Cursor;
use crate::error::Result;
use crate::limits::Limits;
use crate::value::Tag;

/// Remembers the tags in all that it has passed over, so that nested objects are passed over once.
#[derive(Default)]
pub(super) struct Lookahead {
    tags: Option<HashMap<u64, Tag>>,
    covers: std::ops::Range<u64>,
}

impl Lookahead {
    /// The tag of the object that opens at `start`. The cursor ends where it began.
    pub fn tag_of(&mut self, cursor: &mut Cursor<'_>, start: u64, limits: &Limits) -> Result<Option<Tag>> {
        let tags = self.tags.get_or_insert_default();
        if !self.covers.contains(&start) {
            let resume = cursor.offset();
            *tags = HashMap::new();
            cursor.seek(start);
            skip(cursor, limits, 0, &mut |start, tag| {
                tags.entry(start).or_insert(tag);
            })?;
            self.covers = start..cursor.offset();
            cursor.seek(resume);
        }
        Ok(tags.get(&start).copied())
    }
}

/// Passes one value, checking only its syntax.
pub(super) fn skip_value(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<()> {
    skip(cursor, limits, 0, &mut |_, _| ())
}

fn skip(
    cursor: &mut Cursor<'_>,
    limits: &Limits,
    depth: usize,
    found: &mut dyn FnMut(u64, Tag),
) -> Result<()> {
    let first = cursor.peek()?;
    let start = cursor.offset();
    if depth > limits.for_raw_json().depth {
        return Err(limits.too_deep().at_offset(start));
    }
    match first {
        b'"' => skip_string(cursor)?,
        b'[' => {
            let mut position = cursor.enter();
            while cursor.next_item(&mut position)? {
                skip(cursor, limits, depth + 1, found)?;
            }
        }
        b'{' => {
            let mut position = cursor.enter();
            while let Some(is_type) = next_is_type(cursor, &mut position)? {
                if !is_type {
                    skip(cursor, limits, depth + 1, found)?;
                } else if let Some(tag) = Tag::from_name(&cursor.string()?) {
                    found(start, tag);
                }
            }
        }
        _ => drop(cursor.scalar()?),
    }
    Ok(())
}

/// Moves to the next member's value, and says whether it is a string under the key `type`.
fn next_is_type(cursor: &mut Cursor<'_>, position: &mut super::tokens::Position) -> Result<Option<bool>> {
    // The key is not kept, so it costs the load nothing.
    let budget = cursor.budget;
    let has_key = cursor.next_key(position)?;
    cursor.budget = budget;
    has_key.then(|| Ok(position.key == "type" && cursor.peek()? == b'"')).transpose()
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
