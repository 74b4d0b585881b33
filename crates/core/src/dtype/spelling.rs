//! Dtypes as strings: every spelling that NumPy takes on x86-64 Linux, and the one that we write.

use super::literal::Literal;
use super::scalar::Scalar;
use super::time::Time;
use super::{DType, DTypeKind, Repr};
use crate::error::{Error, ErrorKind, Result};
use crate::text::Excerpt;

/// NumPy keeps an item's size in a C `int`.
pub(super) const MAX_ITEM_SIZE: usize = i32::MAX as usize;

/// Codes that may follow a byte order, then other names. Those of NumPy 1 are included.
const ALIASES: [(Scalar, &[&str], &[&str]); 16] = [
    (Scalar::Bool, &["?", "b1"], &["bool_", "bool8"]),
    (Scalar::Int8, &["b", "i1"], &["byte"]),
    (Scalar::Int16, &["h", "i2"], &["short"]),
    (Scalar::Int32, &["i", "i4"], &["intc"]),
    (Scalar::Int64, &["l", "q", "n", "p", "i8"], &["int", "int_", "intp", "int0", "long", "longlong"]),
    (Scalar::UInt8, &["B", "u1"], &["ubyte"]),
    (Scalar::UInt16, &["H", "u2"], &["ushort"]),
    (Scalar::UInt32, &["I", "u4"], &["uintc"]),
    (Scalar::UInt64, &["L", "Q", "N", "P", "u8"], &["uint", "uintp", "uint0", "ulong", "ulonglong"]),
    (Scalar::Float16, &["e", "f2"], &["half"]),
    (Scalar::Float32, &["f", "f4"], &["single"]),
    (Scalar::Float64, &["d", "f8"], &["double", "float", "float_"]),
    (Scalar::Float128, &["g", "f16"], &["longdouble", "longfloat"]),
    (Scalar::Complex64, &["F", "c8"], &["csingle", "singlecomplex"]),
    (Scalar::Complex128, &["D", "c16"], &["cdouble", "complex", "complex_", "cfloat"]),
    (Scalar::Complex256, &["G", "c32"], &["clongdouble", "clongfloat", "longcomplex"]),
];

pub(super) fn not_a_dtype(text: &str) -> Error {
    Error::invalid(format_args!("{} is not a dtype", Excerpt(text)))
}

/// Whether `text` spells NumPy's `object` or `StringDType`, whose elements are pointers.
fn holds_pointers(text: &str) -> bool {
    let code = split_order(text).1;
    matches!(code, "O" | "O4" | "O8" | "T" | "object" | "object_" | "object0")
        || code.starts_with("StringDType(")
}

fn split_order(text: &str) -> (Option<char>, &str) {
    match text.strip_prefix(['<', '>', '=', '|']) {
        Some(rest) => (text.chars().next(), rest),
        None => (None, text),
    }
}

/// Reads the spelling of one element: no commas and no leading shape.
pub(super) fn parse_simple(text: &str) -> Result<DType> {
    if holds_pointers(text) {
        let message = format!(
            "the elements of dtype {} are memory addresses of Python objects, not data",
            Excerpt(text)
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (order, code) = split_order(text);
    let by_name = || if order.is_none() { from_name(code) } else { None };
    let mut dtype = DType::little(from_code(code).or_else(by_name).ok_or_else(|| not_a_dtype(text))?);
    dtype.big_endian = order == Some('>') && dtype.word_size() > 1;
    Ok(dtype)
}

fn from_code(code: &str) -> Option<Repr> {
    let scalar = |code: &str| ALIASES.iter().find(|row| row.1.contains(&code)).map(|row| Repr::Scalar(row.0));
    if let Some(repr) = scalar(code).or_else(|| Time::parse(code).map(Repr::Time)) {
        return Some(repr);
    }
    let (letter, size) = code.split_at_checked(1)?;
    if size.is_empty() {
        return if letter == "c" { Some(Repr::Bytes(1)) } else { flexible(letter, 0) };
    }
    // NumPy reads the size with `strtol`, which takes `f04` and `f+4`.
    let size: usize = size.trim_start().parse().ok()?;
    flexible(letter, size).or_else(|| scalar(&format!("{letter}{size}")))
}

fn flexible(letter: &str, len: usize) -> Option<Repr> {
    match letter {
        "S" | "a" if len <= MAX_ITEM_SIZE => Some(Repr::Bytes(len as u32)),
        "V" if len <= MAX_ITEM_SIZE => Some(Repr::Void(len as u32)),
        "U" if len <= MAX_ITEM_SIZE / 4 => Some(Repr::Text(len as u32)),
        _ => None,
    }
}

fn from_name(name: &str) -> Option<Repr> {
    let alias = || ALIASES.iter().find(|row| row.2.contains(&name)).map(|row| row.0);
    if let Some(scalar) = Scalar::from_name(name.as_bytes()).or_else(alias) {
        return Some(Repr::Scalar(scalar));
    }
    match name {
        "bytes" | "bytes_" | "bytes0" | "string_" => Some(Repr::Bytes(0)),
        "str" | "str_" | "str0" | "unicode" | "unicode_" => Some(Repr::Text(0)),
        "void" | "void0" => Some(Repr::Void(0)),
        _ => {
            // With a size that is too large, it is a bad code and not a later name.
            let is_code =
                name.strip_prefix(['S', 'U', 'V', 'a']).is_some_and(|size| size.parse::<u128>().is_ok());
            let is_identifier = !is_code
                && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            is_identifier.then(|| Repr::Unknown(name.to_owned().into()))
        }
    }
}

/// Rewrites `"i4, (2,3)f8"` or `"2i4"` as the list or tuple that means the same. `None` for the
/// spelling of a single element.
pub(super) fn expand_shorthand(text: &str) -> Result<Option<Literal>> {
    let starts_with_shape =
        |part: &str| split_order(part).1.starts_with(|c: char| c == '(' || c.is_ascii_digit());
    if !starts_with_shape(text) && !text.contains(',') || holds_pointers(text) {
        return Ok(None);
    }
    let (mut parts, mut rest, mut has_comma) = (Vec::new(), text, false);
    while !rest.is_empty() {
        let (order, unordered) = split_order(rest);
        let shape_len = match unordered.strip_prefix('(') {
            Some(inside) => inside.find(')').ok_or_else(|| not_a_dtype(text))? + 2,
            None => unordered.find(|c| !matches!(c, '0'..='9' | ',' | ' ')).unwrap_or(unordered.len()),
        };
        let (shape, after) = unordered.split_at(shape_len);
        let (element, next) = after.split_once(',').unwrap_or((after, ""));
        has_comma |= element.len() < after.len();
        // Each further shape would copy the rest of the text once more.
        if split_order(element.trim()).1.contains(['(', '<', '>', '=', '|']) {
            return Err(not_a_dtype(text));
        }
        let element = Literal::Text(order.into_iter().chain(element.trim().chars()).collect());
        parts.push(match shape.trim() {
            "" => element,
            shape if shape.starts_with('(') => {
                Literal::Tuple(vec![element, Literal::parse(shape, "a shape", 1)?])
            }
            shape => Literal::Tuple(vec![element, Literal::parse(&format!("({shape})"), "a shape", 1)?]),
        });
        rest = next.trim_start();
    }
    if !has_comma {
        return Ok(parts.pop());
    }
    let unnamed = |part| Literal::Tuple(vec![Literal::Text(String::new()), part]);
    Ok(Some(Literal::List(parts.into_iter().map(unnamed).collect())))
}

impl DType {
    /// Whether `literal` spells NumPy's `object`.
    pub fn is_object(literal: &Literal) -> bool {
        matches!(literal, Literal::Text(text) if holds_pointers(text))
    }

    /// For a string dtype with no length, the same with `len`: NumPy reads `('U', 3)` as `U3`.
    pub(super) fn sized(&self, len: usize) -> Option<DType> {
        let letter = match self.repr {
            Repr::Bytes(0) => "S",
            Repr::Text(0) => "U",
            Repr::Void(0) => "V",
            _ => return None,
        };
        Some(DType { repr: flexible(letter, len)?, big_endian: self.big_endian })
    }

    /// NumPy's `str(dtype)`, unless it is structured or a subarray.
    pub(super) fn simple_spelling(&self) -> Option<String> {
        Some(match (&self.repr, self.big_endian) {
            (Repr::Scalar(scalar), false) => scalar.name().to_owned(),
            (Repr::Scalar(scalar), true) => {
                let letter = match scalar.kind() {
                    DTypeKind::Int => 'i',
                    DTypeKind::UInt => 'u',
                    DTypeKind::Complex => 'c',
                    _ => 'f',
                };
                format!(">{letter}{}", scalar.size())
            }
            (Repr::Time(time), false) if time.is_delta => format!("timedelta64{time}"),
            (Repr::Time(time), false) => format!("datetime64{time}"),
            (Repr::Time(time), true) if time.is_delta => format!(">m8{time}"),
            (Repr::Time(time), true) => format!(">M8{time}"),
            (Repr::Bytes(len), _) => format!("|S{len}"),
            (Repr::Text(len), false) => format!("<U{len}"),
            (Repr::Text(len), true) => format!(">U{len}"),
            (Repr::Void(len), _) => format!("|V{len}"),
            (Repr::Unknown(name), _) => name.to_string(),
            (Repr::Structure(_) | Repr::Subarray(_), _) => return None,
        })
    }
}
