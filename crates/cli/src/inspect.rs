//! `inspect`: the tree as a table, or as JSON.

use std::fmt::{self, Display};
use std::io::{self, Write};

use indicatif::HumanBytes;
use serde::Serialize;
use treepack::{Array, Placement, Stats, Value};
use treepack_core::text::Printable;

use crate::args::Inspect;
use crate::failure::{BAD_FILE, Failure, Outcome, SUCCESS, unless_closed};
use crate::input::{open, with_bar};

/// A longer cell pushes the rest of its row along, and leaves the other rows narrow.
const WIDEST_COLUMN: usize = 64;

pub fn run(args: &Inspect, out: &mut impl Write) -> Outcome {
    // Opening a step checks all of it, which a look at its structure should not wait for.
    let options = with_bar("reading").checksums(args.stats || !crate::input::is_folder(&args.file));
    let (tree, _) = open(&args.file, &args.reading, options.keep_unreadable(true))?;
    let stats_of = |(_, array): (_, &Array)| if args.stats { array.stats() } else { Ok(None) };
    let stats = tree.arrays().map(stats_of).collect::<treepack::Result<Vec<_>>>()?;
    let rows = || {
        let mut stats = stats.iter();
        tree.walk().map(move |(path, node)| Row {
            path,
            node,
            stats: node.as_array().and_then(|_| *stats.next()?),
        })
    };
    if args.json {
        print_json(rows(), Totals::of(&tree), out)?;
    } else {
        print_table(|| rows().filter(Row::is_worth_a_line).map(|row| row.cells()), args.stats, out)?;
        writeln!(out, "{}", Totals::of(&tree))?;
    }
    unless_closed(out.flush())?;
    // The rest has been shown, so that the user can see what to select.
    let unreadable = tree.walk().filter_map(|(path, node)| Some(node.check_readable().err()?.at(path)));
    Ok(unreadable.fold(SUCCESS, |_, error| Failure::from(error.in_file(Some(&args.file))).report(BAD_FILE)))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    arrays: usize,
    bytes: u64,
    pub without_checksum: usize,
}

impl Totals {
    pub fn of(tree: &Value) -> Self {
        let mut totals = Self::default();
        tree.for_each_array(&mut |array| {
            totals.arrays += 1;
            totals.bytes = totals.bytes.saturating_add(array.byte_len() as u64);
            totals.without_checksum += usize::from(!array.has_checksum());
        });
        totals
    }
}

impl Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", counted(self.arrays, "array"), HumanBytes(self.bytes))
    }
}

struct Row<'a> {
    path: String,
    node: &'a Value,
    stats: Option<Stats>,
}

impl Row<'_> {
    /// The paths of their children already show plain lists and dicts.
    fn is_worth_a_line(&self) -> bool {
        match self.node {
            Value::List(items) => items.is_empty(),
            Value::Dict(dict) => dict.is_empty(),
            _ => true,
        }
    }

    fn cells(&self) -> Vec<String> {
        let path = if self.path.is_empty() { "(root)".to_owned() } else { Printable(&self.path).to_string() };
        let Value::Array(array) = self.node else { return vec![path, self.node.summary().to_string()] };
        let description = Printable(&format!("{array:?}")).to_string();
        let mut cells = vec![path, description, HumanBytes(array.byte_len() as u64).to_string()];
        if let Some(stats) = self.stats {
            cells.extend([stats.min(), stats.max(), stats.mean().map(Value::Float)].map(short_number));
            cells.extend([stats.nan_count(), stats.infinity_count()].map(|count| count.to_string()));
        }
        cells
    }
}

/// Six significant digits; `--json` has them all.
fn short_number(number: Option<Value>) -> String {
    match number {
        Some(Value::Float(float)) => format!("{:?}", format!("{float:.5e}").parse().unwrap_or(float)),
        Some(int) => format!("{int:?}"),
        None => "-".to_owned(),
    }
}

/// Makes the rows twice, once to measure them, so that it never holds them all.
fn print_table<I: Iterator<Item = Vec<String>>>(
    rows: impl Fn() -> I,
    with_stats: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let headings = ["PATH", "VALUE", "SIZE", "MIN", "MAX", "MEAN", "NAN", "INF"];
    let headings: Vec<_> =
        headings[..if with_stats { 8 } else { 3 }].iter().map(ToString::to_string).collect();
    let table = || std::iter::once(headings.clone()).chain(rows());

    let mut widths = vec![0; headings.len()];
    for row in table() {
        // The text of a scalar has nothing to its right.
        let measured = if row.len() == 2 { 1 } else { row.len() };
        for (width, cell) in widths.iter_mut().zip(&row[..measured]) {
            *width = cell.chars().count().min(WIDEST_COLUMN).max(*width);
        }
    }
    for row in table() {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < 2 { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        writeln!(
            out,
            "{}",
            row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end()
        )?;
    }
    Ok(())
}

/// One node of `--json`. Keys that do not apply are left out.
#[derive(Default, Serialize)]
struct JsonRow<'a> {
    path: &'a str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    len: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dtype: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<&'a [usize]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    placement: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stats: Option<JsonStats>,
}

#[derive(Serialize)]
struct JsonStats {
    min: Option<Value>,
    max: Option<Value>,
    mean: Option<f64>,
    nan: u64,
    inf: u64,
}

impl<'a> JsonRow<'a> {
    fn of(row: &'a Row<'_>) -> Self {
        let node = row.node;
        let len = node.as_items().map(<[_]>::len).or(node.as_dict().map(treepack::Dict::len));
        let bare = |kind| Self { path: &row.path, kind, len, ..Self::default() };
        // What strict JSON has no number for is given as a string.
        let scalar = |kind, exact: Option<serde_json::Value>| Self {
            value: Some(exact.unwrap_or_else(|| format!("{node:?}").into())),
            ..bare(kind)
        };
        match node {
            Value::Null => bare("null"),
            Value::Bool(boolean) => scalar("bool", Some((*boolean).into())),
            Value::Int(_) => scalar("int", serde_json::to_value(node).ok()),
            Value::Float(float) => scalar("float", float.is_finite().then(|| (*float).into())),
            Value::String(text) => scalar("string", Some(text.as_str().into())),
            Value::List(_) => bare("list"),
            Value::Dict(_) => bare("dict"),
            Value::Tuple(tuple) => Self { class: tuple.class(), hint: tuple.hint(), ..bare("tuple") },
            Value::Record(record) => {
                Self { class: Some(record.class()), hint: record.hint(), ..bare("record") }
            }
            Value::Objects(objects) => {
                Self { shape: Some(objects.shape()), hint: objects.hint(), ..bare("objects") }
            }
            Value::Unreadable(_) => bare("unreadable"),
            Value::Callable(callable) => {
                Self { name: Some(callable.name()), hint: callable.hint(), ..bare("callable") }
            }
            Value::Array(array) => Self {
                dtype: Some(array.dtype().to_string()),
                shape: Some(array.shape()),
                bytes: Some(array.byte_len()),
                placement: Some(if array.placement() == Placement::Host { "host" } else { "device" }),
                hint: array.hint(),
                stats: row.stats.map(|stats| JsonStats {
                    min: stats.min(),
                    max: stats.max(),
                    mean: stats.mean(),
                    nan: stats.nan_count(),
                    inf: stats.infinity_count(),
                }),
                ..bare("array")
            },
            _ => bare("other"),
        }
    }
}

fn print_json<'a>(
    rows: impl Iterator<Item = Row<'a>>,
    totals: Totals,
    out: &mut impl Write,
) -> io::Result<()> {
    write!(out, "{{\"arrays\": {}, \"bytes\": {}, \"nodes\": [", totals.arrays, totals.bytes)?;
    for (index, row) in rows.enumerate() {
        out.write_all(if index == 0 { b"\n  " } else { b",\n  " })?;
        serde_json::to_writer(&mut *out, &JsonRow::of(&row))?;
    }
    out.write_all(b"\n]}\n")
}
