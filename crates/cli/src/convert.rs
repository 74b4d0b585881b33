//! `convert`, which says what the new format cannot keep.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use treepack::{ConvertOptions, DType, Format, LeftOut, SaveOptions, Value, npy, safetensors};

use crate::args::{Convert, Dialect, Output};
use crate::failure::{Failure, Outcome, SUCCESS, about_file, warn};
use crate::input::{is_standard_stream, open, with_bar};

pub fn run(args: &Convert, out: &mut impl Write) -> Outcome {
    let output = what_to_write(args)?;
    let mut options = options(args, output);
    let (mut tree, left_out) = open(&args.input, &args.reading, with_bar("converting"))?;
    if matches!(left_out, Some(LeftOut::LaterItems | LeftOut::LaterBytes)) && is_in_place(args) {
        return Err(Failure::Usage(about_file(
            &args.output,
            "converting in place would lose the rest of the file",
        )));
    }
    if let Some(LeftOut::Metadata(metadata)) = left_out {
        options = options.source_metadata(metadata);
    }
    if output == Output::File(Format::Npy) && !args.reading.patterns.is_empty() {
        tree = only_array(tree);
    }

    if is_standard_stream(&args.output) {
        options.to_writer(out, &tree)?;
    } else {
        options.save(&args.output, &tree)?;
    }
    if let Output::File(format) = output {
        args.dtype.iter().try_for_each(|dtype| tree.cast_floats(dtype))?;
        warn_of_raw_bytes(&tree, format, &args.output);
    }
    Ok(SUCCESS)
}

fn options(args: &Convert, output: Output) -> ConvertOptions {
    let mut save = SaveOptions::new().deflate(args.deflate).sync(!args.no_sync);
    if let Output::File(format) = output {
        save = save.format(format);
    }
    if matches!(args.dialect, Dialect::Jaxns) {
        save = save.dialect(treepack::Dialect::Jaxns);
    }
    let file = args.output.clone();
    let options = ConvertOptions::new()
        .save_options(save)
        .huggingface(output == Output::HuggingFace)
        .on_warning(move |message| warn(&file, message));
    let options = args.dtype.iter().cloned().fold(options, ConvertOptions::dtype);
    let options = args.max_shard_size.into_iter().fold(options, ConvertOptions::max_shard_size);
    args.renames.iter().fold(options, |options, (old, new)| options.rename(old, new))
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

fn what_to_write(args: &Convert) -> Result<Output, Failure> {
    let output = match args.format {
        Some(output) => output,
        None if is_standard_stream(&args.output) => Output::File(Format::Json),
        None => Format::from_extension(&args.output).map(Output::File).ok_or_else(|| {
            let known = Vec::from_iter(Format::all().map(|format| format.extensions()[0])).join(", .");
            Failure::Usage(about_file(
                &args.output,
                format_args!("the name gives no format to write; use .{known}, or --format"),
            ))
        })?,
    };
    match output {
        Output::HuggingFace if is_standard_stream(&args.output) => {
            Err(Failure::Usage("--format huggingface writes a folder, so OUT cannot be -".into()))
        }
        Output::File(_) if args.max_shard_size.is_some() => {
            Err(Failure::Usage("--max-shard-size is for --format huggingface".into()))
        }
        _ if args.deflate && output != Output::File(Format::Npz) => Err(Failure::Usage(
            "--deflate is for .npz; to compress another format, add .gz or .zst to its name".into(),
        )),
        _ if matches!(args.dialect, Dialect::Jaxns) && output != Output::File(Format::Json) => {
            Err(Failure::Usage("--dialect jaxns is for JSON".into()))
        }
        output => Ok(output),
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
