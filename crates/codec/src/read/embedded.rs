//! Another program's JSON, whose arrays are strings of base64.

use std::ops::Range;
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::source::{Integrity, Source};
use treepack_core::{DType, Limits, Result};

use super::cursor::Cursor;
use super::payload::Payload;
use crate::tree::{Array, Value};

/// The text with a number in place of each string under one of `keys`, and what each number stands for: an array of
/// unread bytes, or an unreadable node.
pub fn split_base64(input: &Arc<dyn Input>, keys: &[&str], limits: &Limits) -> Result<(Vec<u8>, Vec<Value>)> {
    let keys = Vec::from_iter(keys.iter().map(|key| format!("\"{key}\"")));
    let (mut cursor, mut budget) = (Cursor::new(&**input, None, limits.budget()), limits.budget());
    let (mut text, mut sources) = (Vec::new(), Vec::new());
    while let Some(&byte) = cursor.ensure(1)?.first() {
        let key = || text.trim_ascii_end().strip_suffix(b":").map(<[u8]>::trim_ascii_end);
        if byte == b'"' && key().is_some_and(|key| keys.iter().any(|wanted| key.ends_with(wanted.as_bytes())))
        {
            let payload = Payload::locate(&mut cursor, None)?;
            budget.spend(super::NODE_BYTES + size_of::<Base64>())?;
            text.extend(sources.len().to_string().bytes());
            let array = payload.checked_len().and_then(|len| {
                Array::from_source(DType::UINT8, &[len], Arc::new(Base64 { input: input.clone(), payload }))
            });
            sources.push(array.map(Value::from).or_else(Value::unreadable)?);
        } else {
            budget.spend(2)?;
            text.push(byte);
            cursor.advance(1);
        }
    }
    Ok((text, sources))
}

struct Base64 {
    input: Arc<dyn Input>,
    payload: Payload,
}

impl Source for Base64 {
    fn len(&self) -> usize {
        self.payload.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.payload.read_at(&*self.input, offset, out)
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.payload.text_of(range).into_iter().for_each(|text| self.input.plan(text, plan));
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }
}
