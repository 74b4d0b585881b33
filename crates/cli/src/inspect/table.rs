//! An outline as a table of text.

use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};
use treepack::{Stats, Value};

use super::outline::Line;

/// A longer cell pushes the rest of its row along, and leaves the other rows narrow.
const WIDEST_COLUMN: usize = 80;

pub fn print(outline: &Line, with_stats: bool, out: &mut impl Write) -> io::Result<()> {
    let headings = ["PATH", "VALUE", "SIZE", "PARAMS", "MIN", "MAX", "MEAN", "NAN", "INF"];
    let mut rows =
        vec![Vec::from_iter(headings[..if with_stats { 9 } else { 4 }].iter().map(ToString::to_string))];
    add_rows(outline, "", outline.arrays, &mut rows);

    let mut widths = vec![0; rows[0].len()];
    for row in &rows {
        // The text of a scalar has nothing to its right.
        let measured = if row.len() == 2 { 1 } else { row.len() };
        for (width, cell) in widths.iter_mut().zip(&row[..measured]) {
            *width = cell.chars().count().min(WIDEST_COLUMN).max(*width);
        }
    }
    for row in rows {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < 2 { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        writeln!(
            out,
            "{}",
            Vec::from_iter(row.iter().zip(&widths).enumerate().map(pad)).join("  ").trim_end()
        )?;
    }
    Ok(())
}

fn add_rows(line: &Line, above: &str, arrays_above: usize, rows: &mut Vec<Vec<String>>) {
    let path = format!("{above}{}", line.label);
    // A plain container has a row only for a size that no other row has.
    let adds_up =
        !path.is_empty() && line.arrays > line.nodes && (above.is_empty() || line.arrays < arrays_above);
    if !line.is_plain || line.children.is_empty() || adds_up {
        let shown = if path.is_empty() { "(root)" } else { &path };
        let mut row =
            vec![format!("{shown}{}", if line.is_prefix { "*" } else { "" }), line.description.clone()];
        if line.arrays > 0 {
            row.extend([HumanBytes(line.bytes).to_string(), HumanCount(line.parameters).to_string()]);
        }
        if !line.stats.is_empty() {
            row.extend(stats_cells(&line.stats));
        }
        rows.push(row);
    }
    line.children.iter().for_each(|child| add_rows(child, &path, line.arrays, rows));
}

/// Of all the arrays together. Each comes with its count of elements.
fn stats_cells(arrays: &[(Stats, usize)]) -> [String; 5] {
    let stats = || arrays.iter().map(|(stats, _)| stats);
    let key = |number: &Value| {
        (number.as_f64(), number.as_i64().map(i128::from).or(number.as_u64().map(i128::from)))
    };
    let order = |a: &Value, b: &Value| key(a).partial_cmp(&key(b)).unwrap_or(std::cmp::Ordering::Equal);
    let finite =
        |(stats, len): &(Stats, usize)| (*len as u64 - stats.nan_count() - stats.infinity_count()) as f64;
    let total: f64 = arrays.iter().map(finite).sum();
    let shares = arrays.iter().filter_map(|array| Some(array.0.mean()? * (finite(array) / total)));
    [
        short_number(stats().filter_map(Stats::min).min_by(order)),
        short_number(stats().filter_map(Stats::max).max_by(order)),
        short_number(shares.reduce(|sum, share| sum + share).map(Value::Float)),
        stats().map(Stats::nan_count).sum::<u64>().to_string(),
        stats().map(Stats::infinity_count).sum::<u64>().to_string(),
    ]
}

/// Six significant digits; `--json` has them all.
fn short_number(number: Option<Value>) -> String {
    match number {
        Some(Value::Float(float)) => format!("{:?}", format!("{float:.5e}").parse().unwrap_or(float)),
        Some(int) => format!("{int:?}"),
        None => "-".to_owned(),
    }
}
