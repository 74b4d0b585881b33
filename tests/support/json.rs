//! Comparing a tree with what serde_json made of the same text.

use serde_json::Value as Json;
use treepack::Value;

/// serde_json's floats may be one step off unless a feature that we leave alone is on.
pub fn agrees(ours: &Value, theirs: &Json) -> bool {
    let close = |a: f64, b: f64| (a - b).abs() <= 1e-15 * a.abs() + 1e-320;
    match (ours, theirs) {
        (Value::Null, Json::Null) => true,
        (Value::Bool(a), Json::Bool(b)) => a == b,
        (Value::Int(a), Json::Number(b)) if b.is_f64() => {
            close(a.to_string().parse().unwrap(), b.as_f64().unwrap())
        }
        (Value::Int(a), Json::Number(b)) => a.to_string() == b.to_string(),
        (Value::Float(a), Json::Number(b)) => b.is_f64() && close(*a, b.as_f64().unwrap()),
        (Value::String(a), Json::String(b)) => a == b,
        (Value::List(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b)),
        (Value::Dict(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| agrees(a, b)))
        }
        _ => false,
    }
}
