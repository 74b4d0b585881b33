//! `convert`, which says what the new format cannot keep.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use treepack::{DType, Format, LeftOut, SaveOptions, Value, npy, safetensors};

use crate::args::{Convert, Dialect};
use crate::failure::{Failure, Outcome, SUCCESS, about_file, warn};
use crate::input::{is_standard_stream, open, with_bar};

pub fn run(args: &Convert, out: &mut impl Write) -> Outcome {
    let format = format_to_write(args)?;
    let mut options = SaveOptions::new().format(format).deflate(args.deflate).sync(!args.no_sync);
    if matches!(args.dialect, Dialect::Jaxns) {
        options = options.dialect(treepack::Dialect::Jaxns);
    }

    let (mut tree, left_out) = open(&args.input, &args.reading, with_bar("converting"))?;
    if matches!(left_out, Some(LeftOut::LaterItems | LeftOut::LaterBytes)) && is_in_place(args) {
        return Err(Failure::Usage(about_file(
            &args.output,
            "converting in place would lose the rest of the file",
        )));
    }
    let metadata = if let Some(LeftOut::Metadata(metadata)) = left_out { metadata } else { BTreeMap::new() };
    if format == Format::Safetensors {
        options = options.metadata(metadata);
    } else if metadata.iter().any(|(key, text)| (&**key, &**text) != ("format", "pt")) {
        let keys: Vec<_> = metadata.keys().collect();
        warn(
            &args.input,
            format_args!("the metadata {keys:?} is left out, since only safetensors has a place for it"),
        );
    }
    if format == Format::Npy && !args.reading.patterns.is_empty() {
        tree = only_array(tree);
    }

    if is_standard_stream(&args.output) {
        options.to_writer(out, &tree)?;
    } else {
        options.save(&args.output, &tree)?;
    }
    warn_of_raw_bytes(&tree, format, &args.output);
    Ok(SUCCESS)
}

fn warn_of_raw_bytes(tree: &Value, format: Format, output: &Path) {
    let mut dtypes = HashSet::new();
    tree.for_each_array(&mut |array| dtypes.extend([array.dtype()]));
    let is_lacking = |dtype: &&DType| match format {
        Format::Npy => {
            tree.as_array().is_some() && npy::dtype_read_back(dtype).is_ok_and(|seen| seen != **dtype)
        }
        Format::Safetensors => !safetensors::has_dtype(dtype),
        _ => false,
    };
    let lacking: BTreeSet<_> = dtypes.into_iter().filter(is_lacking).map(DType::to_string).collect();
    for dtype in lacking {
        match format {
            Format::Npy => warn(
                output,
                format_args!("a .npy file has only raw bytes for {dtype}; an .npz would keep the dtype"),
            ),
            _ => warn(
                output,
                format_args!("{dtype} is written as bytes, which only treepack reads back as {dtype}"),
            ),
        }
    }
}

fn format_to_write(args: &Convert) -> Result<Format, Failure> {
    let format = match args.format {
        Some(format) => format,
        None if is_standard_stream(&args.output) => Format::Json,
        None => Format::from_extension(&args.output).ok_or_else(|| {
            let known = Vec::from_iter(Format::all().map(|format| format.extensions()[0])).join(", .");
            Failure::Usage(about_file(
                &args.output,
                format_args!("the name gives no format to write; use .{known}, or --format"),
            ))
        })?,
    };
    match format {
        _ if args.deflate && format != Format::Npz => Err(Failure::Usage(
            "--deflate is for .npz; to compress another format, add .gz or .zst to its name".into(),
        )),
        _ if matches!(args.dialect, Dialect::Jaxns) && format != Format::Json => {
            Err(Failure::Usage("--dialect jaxns is for JSON".into()))
        }
        format => Ok(format),
    }
}

fn is_in_place(args: &Convert) -> bool {
    let [input, output] =
        [&args.input, &args.output].map(|path| match treepack_store::Location::parse(path) {
            Ok(location) if location.is_remote() => Some(location.path().to_owned()),
            _ => fs::canonicalize(path).ok(),
        });
    input.is_some() && input == output
}

/// The one array that a selection has left, without the containers and the nulls on the way to it.
fn only_array(tree: Value) -> Value {
    let is_leaf =
        |node: &Value| node.as_items().is_none() && node.as_dict().is_none() && *node != Value::Null;
    let leaves: Vec<_> = tree.walk().map(|(_, node)| node).filter(|node| is_leaf(node)).take(2).collect();
    match leaves[..] {
        [only @ Value::Array(_)] => only.clone(),
        _ => tree,
    }
}
