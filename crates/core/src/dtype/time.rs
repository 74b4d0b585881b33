//! The units of `datetime64` and `timedelta64`.

use std::fmt::{self, Display};

/// Each unit, with the smaller ones that NumPy tries when a spelling divides it, as in `[s/10]`.
const UNITS: [(&str, &[(u64, &str)]); 13] = [
    ("Y", &[(12, "M"), (52, "W"), (365, "D")]),
    ("M", &[(4, "W"), (30, "D"), (720, "h")]),
    ("W", &[(7, "D"), (168, "h"), (10080, "m")]),
    ("D", &[(24, "h"), (1440, "m"), (86400, "s")]),
    ("h", &[(60, "m"), (3600, "s")]),
    ("m", &[(60, "s"), (60000, "ms")]),
    ("s", &[(1000, "ms"), (1_000_000, "us")]),
    ("ms", &[(1000, "us"), (1_000_000, "ns")]),
    ("us", &[(1000, "ns"), (1_000_000, "ps")]),
    ("ns", &[(1000, "ps"), (1_000_000, "fs")]),
    ("ps", &[(1000, "fs"), (1_000_000, "as")]),
    ("fs", &[(1000, "as")]),
    ("as", &[]),
];

/// Displays as the part in brackets, which the generic unit does not have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Time {
    pub is_delta: bool,
    /// An index into [`UNITS`], or `None` for the generic unit.
    unit: Option<u8>,
    count: u32,
}

impl Time {
    /// Reads a spelling such as `M8[25s]` or `timedelta64`, with no byte order in front.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, brackets) = text.split_at(text.find('[').unwrap_or(text.len()));
        let is_delta = match name {
            "M8" | "datetime64" => false,
            "m8" | "timedelta64" => true,
            "M" | "m" if brackets.is_empty() => name == "m",
            _ => return None,
        };
        let generic = Self { is_delta, unit: None, count: 1 };
        if brackets.is_empty() {
            return Some(generic);
        }
        let inside = brackets.strip_prefix('[')?.strip_suffix(']')?;
        // NumPy reads the count with `strtol`, which takes spaces and a plus before it.
        let (count, unit) = inside.split_at(inside.find(|c: char| !matches!(c, '0'..='9' | ' ' | '+'))?);
        let mut count: u64 =
            if count.is_empty() { 1 } else { count.trim_start().parse::<u32>().ok()?.into() };
        let (unit, divisor) = unit.split_once('/').unwrap_or((unit, "1"));
        let divisor: u64 = divisor.parse().ok().filter(|&divisor| divisor > 0)?;
        if unit == "generic" {
            return (divisor == 1).then_some(generic);
        }
        let index_of = |unit| UNITS.iter().position(|&(name, _)| name == unit);
        let mut index = index_of(if unit == "μs" { "us" } else { unit })?;
        if divisor > 1 {
            let &(factor, smaller) = UNITS[index].1.iter().find(|(factor, _)| factor % divisor == 0)?;
            (count, index) = (count * (factor / divisor), index_of(smaller)?);
        }
        i32::try_from(count).ok()?;
        Some(Self { is_delta, unit: Some(index as u8), count: count as u32 })
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit.map(|unit| UNITS[usize::from(unit)].0) {
            None => Ok(()),
            Some(unit) if self.count == 1 => write!(f, "[{unit}]"),
            Some(unit) => write!(f, "[{}{unit}]", self.count),
        }
    }
}
