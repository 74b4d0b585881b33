//! Python's `repr`, for what a header holds.

use std::fmt::{self, Display, Write};

pub(crate) struct Tuple<'a>(pub &'a [usize]);

impl Display for Tuple<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lens: Vec<_> = self.0.iter().map(usize::to_string).collect();
        write!(f, "({}{})", lens.join(", "), if lens.len() == 1 { "," } else { "" })
    }
}

pub(crate) struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = if self.0.contains('\'') && !self.0.contains('"') { '"' } else { '\'' };
        f.write_char(quote)?;
        for character in self.0.chars() {
            match (character, u32::from(character)) {
                _ if character == quote || character == '\\' => write!(f, "\\{character}"),
                ('\n' | '\r' | '\t', _) => character.escape_default().fmt(f),
                _ if is_printable(character) => f.write_char(character),
                (_, code @ ..=0xff) => write!(f, "\\x{code:02x}"),
                (_, code @ ..=0xffff) => write!(f, "\\u{code:04x}"),
                (_, code) => write!(f, "\\U{code:08x}"),
            }?;
        }
        f.write_char(quote)
    }
}

/// Rust leaves the same characters unescaped as Python does, except for a combining one that comes first.
fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~') || format!(" {character}").escape_debug().nth(1) == Some(character)
}
