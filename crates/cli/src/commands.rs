//! `verify`, `diff` and `completions`.

use std::io::Write;
use std::path::Path;

use clap::CommandFactory;
use indicatif::HumanBytes;
use treepack::checkpoint::{is_no_step, verify_step};
use treepack::{LeftOut, LoadOptions, Value};
use treepack_codec::format::nothing_matches;
use treepack_core::text::Printable;

use crate::args::{Cli, Completions, Diff, Limit, Reading, Verify};
use crate::failure::{BAD_FILE, Failure, Outcome, SUCCESS, about_file, unless_closed};
use crate::input::{is_folder, is_standard_stream, named_step, open, options_for, with_bar};
use crate::inspect::{Totals, counted};
use crate::steps;

pub fn verify(args: &Verify, out: &mut impl Write) -> Outcome {
    let mut status = SUCCESS;
    for file in &args.files {
        let of_steps = if is_folder(file) { steps::verify(file, out) } else { Ok(None) };
        if let Some(of_steps) = of_steps.unwrap_or_else(|failure| Some(failure.report(BAD_FILE))) {
            status = status.max(of_steps);
            continue;
        }
        match verify_file(file, args.limit) {
            Ok(verdict) => {
                let line = writeln!(out, "{}: ok, {verdict}", Printable(&file.to_string_lossy()));
                unless_closed(line.and_then(|()| out.flush()))?;
            }
            Err(error) => status = Failure::from(error).report(BAD_FILE),
        }
    }
    Ok(status)
}

fn verify_file(file: &Path, limit: Limit) -> treepack::Result<String> {
    let (file, reading) = (&named_step(file)?, Reading { limit, ..Reading::default() });
    // Any other folder may be another tool's.
    let verified = is_folder(file).then(|| verify_step(file));
    if let Some(verified) = verified.filter(|verified| !verified.as_ref().is_err_and(is_no_step)) {
        verified?;
        return Ok(Totals::of(&options_for(&reading, LoadOptions::new().keep_unreadable(true)).open(file)?)
            .to_string());
    }
    let (tree, left_out) = open(file, &reading, with_bar("verifying"))?;
    tree.verify()?;
    let (mut count, mut bytes) = (0, 0u64);
    for (_, array) in tree.arrays().filter(|(_, array)| !array.has_checksum() && !array.is_empty()) {
        (count, bytes) = (count + 1, bytes.saturating_add(array.byte_len() as u64));
    }
    let mut verdict = Totals::of(&tree).to_string();
    if count > 0 {
        verdict +=
            &format!("; no checksum to check for {} of {}", counted(count, "array"), HumanBytes(bytes));
    }
    let has_later_items = matches!(left_out, Some(LeftOut::LaterItems));
    Ok(verdict + if has_later_items { "; the rest of the file was not checked" } else { "" })
}

/// A verdict on the first of a file's arrays would pass for one on the file.
fn open_whole(file: &Path, reading: &Reading, options: LoadOptions) -> Result<Value, Failure> {
    match open(file, reading, options)? {
        (_, Some(LeftOut::LaterItems)) => {
            Err(Failure::Usage(about_file(file, "only a file of one tree can be compared")))
        }
        (tree, _) => Ok(tree),
    }
}

pub fn diff(args: &Diff, out: &mut impl Write) -> Outcome {
    if is_standard_stream(&args.a) && is_standard_stream(&args.b) {
        return Err(Failure::Usage("only one of the two files can be standard input".into()));
    }
    let comparison = {
        let whole = Reading { patterns: Vec::new(), ..args.reading.clone() };
        let mut a = open_whole(&args.a, &whole, with_bar("comparing"))?;
        let mut b = open_whole(&args.b, &whole, LoadOptions::new())?;
        select_in_both(&mut a, &mut b, &args.reading.patterns)?;
        match (args.rtol, args.atol) {
            (None, None) => a.compare(&b),
            (rtol, atol) => a.compare_within(&b, rtol.unwrap_or(0.0), atol.unwrap_or(0.0)),
        }?
    };
    let of_values = comparison.clone().values_only();
    let (comparison, compared) =
        if args.values_only { (&of_values, "values") } else { (&comparison, "trees") };
    let mut print = || {
        comparison.differences().iter().try_for_each(|difference| writeln!(out, "{difference}"))?;
        comparison
            .tolerated()
            .iter()
            .try_for_each(|close| writeln!(out, "{close} (within the tolerance)"))?;
        match (comparison.differences().len(), comparison.tolerated().len()) {
            (0, 0) => writeln!(out, "the {compared} are the same"),
            (0, _) => writeln!(out, "the {compared} are the same within the tolerance"),
            (differences, _) if of_values.is_same() => {
                writeln!(
                    out,
                    "{}, in types alone; --values-only leaves those out",
                    counted(differences, "difference")
                )
            }
            (differences, _) => writeln!(out, "{}", counted(differences, "difference")),
        }
    };
    unless_closed(print())?;
    Ok(if comparison.is_same() { SUCCESS } else { BAD_FILE })
}

/// A pattern that matches in only one of the trees has found a difference.
fn select_in_both(a: &mut Value, b: &mut Value, patterns: &[String]) -> treepack::Result<()> {
    if patterns.is_empty() {
        return Ok(());
    }
    let (mut unmatched, unmatched_in_b) = (a.keep_matches(patterns), b.keep_matches(patterns));
    unmatched.retain(|pattern| unmatched_in_b.contains(pattern));
    if unmatched.is_empty() { Ok(()) } else { Err(nothing_matches(&unmatched)) }
}

pub fn completions(args: &Completions, out: &mut impl Write) -> Outcome {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "treepack", &mut script);
    out.write_all(&script)?;
    Ok(SUCCESS)
}
