//! `inspect`: the tree as a table, or as JSON.

mod html;
mod nodes;
mod outline;
mod table;

use std::fmt::{self, Display};
use std::io::{self, Write};

use indicatif::HumanBytes;
use serde::Serialize;
use treepack::{Array, Placement, Stats, Value};

pub use self::html::html;
use self::outline::Line;
use crate::args::Inspect;
use crate::failure::{BAD_FILE, Failure, Outcome, SUCCESS, unless_closed};
use crate::input::{open, with_bar};

pub fn run(args: &Inspect, out: &mut impl Write) -> Outcome {
    // Opening a step checks all of it, which a look at its structure should not wait for.
    let options = with_bar("reading").checksums(args.stats || !crate::input::is_folder(&args.file));
    let (tree, _) = open(&args.file, &args.reading, options.keep_unreadable(true))?;
    let stats_of = |(_, array): (_, &Array)| if args.stats { array.stats() } else { Ok(None) };
    let stats = tree.arrays().map(stats_of).collect::<treepack::Result<Vec<_>>>()?;
    if args.json {
        let mut stats = stats.iter();
        let rows = tree.walk().map(|(path, node)| Row {
            path,
            node,
            stats: node.as_array().and_then(|_| *stats.next()?),
        });
        print_json(rows, Totals::of(&tree), out)?;
    } else {
        let outline = Line::of(&tree, &stats, !args.all);
        table::print(&outline, args.stats, out)?;
        writeln!(out, "{}, {}", Totals::of(&tree), outline.counted_parameters())?;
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
