//! JSON's strings and numbers, spelled as Python spells them.

use compact_str::format_compact;

/// Appends a number in decimal.
#[inline]
pub fn push_usize(number: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// For each byte: 1 if JSON must escape it, 2 if only ASCII output does, else 0.
static ESCAPES: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        table[byte] = match byte as u8 {
            ..b' ' | b'"' | b'\\' => 1,
            0x7f.. => 2,
            _ => 0,
        };
        byte += 1;
    }
    table
};

/// Appends a quoted string. With `ascii_only`, everything outside space..`~` is escaped too.
#[inline(always)]
pub fn push_string(text: &str, ascii_only: bool, out: &mut Vec<u8>) {
    let escaped = if ascii_only { 3 } else { 1 };
    out.push(b'"');
    if text.bytes().any(|byte| ESCAPES[usize::from(byte)] & escaped != 0) {
        push_escaped(text, escaped, out);
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
}

fn push_escaped(text: &str, escaped: u8, out: &mut Vec<u8>) {
    for character in text.chars() {
        let mut utf8 = [0; 4];
        let utf8 = character.encode_utf8(&mut utf8).as_bytes();
        if ESCAPES[usize::from(utf8[0])] & escaped == 0 {
            out.extend_from_slice(utf8)
        } else {
            push_escape(character, out)
        }
    }
}

fn push_escape(character: char, out: &mut Vec<u8>) {
    let letter = match character {
        '"' => b'"',
        '\\' => b'\\',
        '\u{8}' => b'b',
        '\u{c}' => b'f',
        '\n' => b'n',
        '\r' => b'r',
        '\t' => b't',
        _ => {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.extend_from_slice(format_compact!("\\u{unit:04x}").as_bytes());
            }
            return;
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

/// Appends Python's `repr` of a float, or its `json` module's word for what is not finite.
pub fn push_float(float: f64, out: &mut Vec<u8>) {
    if !float.is_finite() {
        let word = if float.is_nan() {
            "NaN"
        } else if float > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        return out.extend_from_slice(word.as_bytes());
    }
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format_finite(float);
    // zmij writes the same digits, and writes this range in the same way.
    if float == 0.0 || (1e-4..1e16).contains(&float.abs()) {
        return out.extend_from_slice(shortest.as_bytes());
    }
    let (mantissa, exponent) =
        shortest.trim_start_matches('-').split_once('e').unwrap_or((shortest.trim_start_matches('-'), "0"));
    let leading_zeros =
        mantissa.bytes().filter(u8::is_ascii_digit).take_while(|&digit| digit == b'0').count();
    let exponent = exponent.parse::<i32>().unwrap_or_default() - leading_zeros as i32;

    if float < 0.0 {
        out.push(b'-');
    }
    for (index, digit) in mantissa.bytes().filter(u8::is_ascii_digit).skip(leading_zeros).enumerate() {
        if index == 1 {
            out.push(b'.');
        }
        out.push(digit);
    }
    out.extend_from_slice(if exponent < 0 { b"e-" } else { b"e+" });
    if exponent.abs() < 10 {
        out.push(b'0');
    }
    push_usize(exponent.unsigned_abs() as usize, out);
}

/// Writes `items` between `brackets`, on one line.
#[inline]
pub fn push_inline<T>(brackets: &[u8; 2], items: &[T], out: &mut Vec<u8>, push: impl Fn(&T, &mut Vec<u8>)) {
    out.push(brackets[0]);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        push(item, out);
    }
    out.push(brackets[1]);
}
