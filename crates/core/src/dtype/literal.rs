//! The Python literals that describe structured dtypes. Nothing in them is evaluated.

use serde::{Serialize, Serializer};

use crate::error::{Error, ErrorKind, Result};
use crate::spelling::{push_inline, push_string, push_usize};
use crate::text::Excerpt;

/// A dtype's description, from Python text or from JSON.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Literal {
    None,
    Bool(bool),
    Int(usize),
    /// A string, or a bare name such as `bfloat16` or `numpy.record` less its module.
    Text(String),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(String, Literal)>),
}

impl Literal {
    /// Reads `text`, whose brackets may nest `max_depth` deep. An error says that it is not `what`.
    pub fn parse(text: &str, what: &str, max_depth: usize) -> Result<Self> {
        let mut parser = Parser { text, what, rest: text };
        let literal = parser.literal(max_depth)?;
        parser.skip_space();
        if parser.rest.is_empty() { Ok(literal) } else { Err(parser.expected("the end")) }
    }

    /// The items of a tuple or a list.
    pub fn items(&self) -> Option<&[Literal]> {
        match self {
            Self::Tuple(items) | Self::List(items) => Some(items),
            _ => None,
        }
    }

    /// Appends it as JSON, on one line.
    pub fn push_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::None => out.extend_from_slice(b"null"),
            Self::Bool(boolean) => out.extend_from_slice(if *boolean { b"true" } else { b"false" }),
            Self::Int(number) => push_usize(*number, out),
            Self::Text(text) => push_string(text, false, out),
            Self::Tuple(items) | Self::List(items) => push_inline(b"[]", items, out, Self::push_json),
            Self::Dict(entries) => push_inline(b"{}", entries, out, |(key, value), out| {
                push_string(key, false, out);
                out.extend_from_slice(b": ");
                value.push_json(out);
            }),
        }
    }
}

impl Serialize for Literal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => serializer.serialize_unit(),
            Self::Bool(boolean) => boolean.serialize(serializer),
            Self::Int(number) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Tuple(items) | Self::List(items) => items.serialize(serializer),
            Self::Dict(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key, value))),
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    what: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let (text, rest) = (Excerpt(self.text), Excerpt(self.rest));
        Error::invalid(format_args!("{text} is not {}: expected {what} at {rest}", self.what))
    }

    /// Comments too.
    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, next_line)| next_line.trim_start());
        }
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.skip_space();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        Some(taken)
    }

    fn next_char(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.take(character.len_utf8()).and(Some(character))
    }

    fn literal(&mut self, levels_left: usize) -> Result<Literal> {
        let Some(close) =
            [('(', ')'), ('[', ']'), ('{', '}')].iter().find(|pair| self.eat(pair.0)).map(|pair| pair.1)
        else {
            return self.atom();
        };
        let levels_left = levels_left
            .checked_sub(1)
            .ok_or_else(|| Error::new(ErrorKind::Limit, "the dtype is nested deeper than the limit"))?;
        let (mut keys, mut items, mut comma) = (Vec::new(), Vec::new(), true);
        while !self.eat(close) {
            if !comma {
                return Err(self.expected("a comma"));
            }
            if close == '}' {
                keys.push(self.key()?);
            }
            items.push(self.literal(levels_left)?);
            comma = self.eat(',');
        }
        Ok(match close {
            '}' => Literal::Dict(keys.into_iter().zip(items).collect()),
            ']' => Literal::List(items),
            _ if items.len() == 1 && !comma => items.remove(0),
            _ => Literal::Tuple(items),
        })
    }

    fn key(&mut self) -> Result<String> {
        match self.atom()? {
            Literal::Text(key) if self.eat(':') => Ok(key),
            _ => Err(self.expected("a string and a colon")),
        }
    }

    fn atom(&mut self) -> Result<Literal> {
        let len = self.rest.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '.'));
        let word = self.take(len.unwrap_or(self.rest.len())).unwrap_or_default();
        Ok(match word {
            "" | "u" if self.rest.starts_with(['\'', '"']) => {
                Literal::Text(self.string().ok_or_else(|| self.expected("a whole, valid string"))?)
            }
            "" => return Err(self.expected("a value")),
            "None" | "null" => Literal::None,
            "True" | "False" => Literal::Bool(word == "True"),
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => {
                Literal::Int(word.trim_end_matches('L').parse().map_err(|_| self.expected("a length"))?)
            }
            _ => Literal::Text(word.rsplit('.').next().unwrap_or(word).to_owned()),
        })
    }

    fn string(&mut self) -> Option<String> {
        let quote = self.next_char()?;
        let mut string = String::new();
        loop {
            match self.next_char()? {
                '\\' => string.push(self.escape()?),
                character if character == quote => return Some(string),
                character => string.push(character),
            }
        }
    }

    /// The escapes that Python's `repr` writes, and those of JSON, in which a dtype displays.
    fn escape(&mut self) -> Option<char> {
        let digits = match self.next_char()? {
            'b' => return Some('\u{8}'),
            'f' => return Some('\u{c}'),
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            literal @ ('\\' | '\'' | '"') => return Some(literal),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return None,
        };
        char::from_u32(u32::from_str_radix(self.take(digits)?, 16).ok()?)
    }
}
