//! Checking that Python can hash a dict's keys or a set's items, and will not take two for the same.

use std::collections::HashSet;

use treepack_codec::format::KeyId;
use treepack_codec::{Error, Result, Tuple, Value};

#[derive(Default)]
pub(super) struct Distinct(HashSet<KeyId>);

impl Distinct {
    pub fn add(&mut self, key: &Value) -> Result<()> {
        if key.as_str().is_some() || self.0.insert(KeyId::of(&as_compared(key)?)?) {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "Python takes {} for the same as an earlier key, and would drop one",
            key.summary()
        )))
    }
}

/// In Python, `1`, `1.0` and `True` are one key.
fn as_compared(key: &Value) -> Result<Value> {
    Ok(match key {
        Value::Bool(flag) => u8::from(*flag).into(),
        Value::Float(float) if float.fract() == 0.0 => Value::Int(format!("{float:.0}").parse()?),
        Value::Tuple(tuple) if tuple.class().is_none() && tuple.hint().is_none() => {
            Tuple::new(tuple.items().iter().map(as_compared).collect::<Result<Vec<_>>>()?).into()
        }
        Value::Array(array) if matches!(array.hint(), Some("bytes" | "complex" | "scalar")) => key.clone(),
        Value::List(_) | Value::Dict(_) | Value::Array(_) | Value::Objects(_) => {
            return Err(Error::invalid(format_args!(
                "Python cannot hash {}, so it cannot be a key",
                key.summary()
            )));
        }
        other => other.clone(),
    })
}
