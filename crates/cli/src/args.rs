//! The command line, and its help.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use treepack::{DType, DTypeKind, Format};

/// Inspect, verify, convert and compare checkpoints: trees of arrays in tagged JSON, .npy, .npz,
/// safetensors, pickles or torch.save files. Nothing that a file names is run.
#[derive(Debug, Parser)]
#[command(name = "treepack", version, max_term_width = 100)]
#[command(after_help = "\
Input is told by its content, and may be gzip or zstd. `-` is standard input or output.
The folder of a checkpoint's step stands for its tree.
Exit status: 0 on success, 1 for a bad file or a difference, 2 for bad usage.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    Inspect(Inspect),
    Verify(Verify),
    Convert(Convert),
    Diff(Diff),
    Ls(Ls),
    Completions(Completions),
}

/// Show the tree: paths, dtypes, shapes and sizes
///
/// Long lists and layers that are alike are folded, as in /layers/{0..11}. Without --stats, no array data is
/// read or checked.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  treepack inspect state.json --stats --select '/params/**/kernel'")]
pub struct Inspect {
    /// The file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: PathBuf,

    /// Fold nothing
    #[arg(long)]
    pub all: bool,

    /// Print every node as JSON, for programs
    #[arg(long)]
    pub json: bool,

    /// Read each array, and show its min, max and mean, and how many NaNs and infinities it has
    ///
    /// The min, max and mean are those of the finite elements. Complex numbers count as their magnitudes.
    #[arg(long)]
    pub stats: bool,

    #[command(flatten)]
    pub reading: Reading,
}

/// Read everything and check every checksum
///
/// .npy files, pickles, other programs' safetensors and the files that jaxns wrote have no checksums, so for
/// them it checks only that the data is whole and valid.
#[derive(Debug, Args)]
pub struct Verify {
    /// The files, steps or checkpoint folders, or - for standard input
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub limit: Limit,
}

/// Write a file again, whole or in part, in any format
///
/// A .npy file holds one array, and the other formats any tree. A further .gz or .zst on OUT compresses it.
/// The output replaces any old file only when it is complete, so IN and OUT may be the same.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  treepack convert from_jaxns.json state.json
  treepack convert state.json model.safetensors --root /model
  treepack convert model.pt model.safetensors --rename module.=
  treepack convert run/step-00000100 out --format huggingface --root /model --dtype bfloat16
  treepack convert weights.npz weights.json.zst --void-dtype bfloat16
  treepack convert state.json - --dialect jaxns | less")]
pub struct Convert {
    /// The file to read, or - for standard input
    #[arg(value_name = "IN", value_hint = ValueHint::FilePath)]
    pub input: PathBuf,

    /// The file or the model's folder to write, or - for standard output
    #[arg(value_name = "OUT", value_hint = ValueHint::AnyPath)]
    pub output: PathBuf,

    /// How to spell the JSON
    #[arg(long, value_enum, default_value_t = Dialect::Native)]
    pub dialect: Dialect,

    /// The format to write [default: by the extension of OUT, or json for standard output]
    ///
    /// huggingface replaces the weights in the folder OUT, and leaves its other files alone.
    #[arg(long, value_parser = formats())]
    pub format: Option<Output>,

    /// Give the arrays of floats this dtype, rounding as torch does; an overflow is an error
    #[arg(long, value_parser = float_dtype)]
    pub dtype: Option<DType>,

    /// Change a prefix of the paths; may be repeated
    ///
    /// A prefix ends at a / or a dot, so `module.=` strips that from flat names, and `/encoder=/model/encoder`
    /// moves a subtree. The paths start at --root, and --select takes the old ones.
    #[arg(long = "rename", value_name = "OLD=NEW", value_parser = rename)]
    pub renames: Vec<(String, String)>,

    /// The most data in each file of a Hugging Face model, such as 500MB or 2GiB [default: 5GB]
    #[arg(long, value_name = "SIZE", value_parser = treepack::parse_size)]
    pub max_shard_size: Option<u64>,

    /// Compress the members of an .npz, as np.savez_compressed does
    #[arg(long)]
    pub deflate: bool,

    #[command(flatten)]
    pub reading: Reading,

    /// Do not wait for the disk; a power cut soon after may damage OUT
    #[arg(long)]
    pub no_sync: bool,
}

/// Show how two trees differ: in structure, and by each array's largest error
///
/// With no tolerance, numbers are compared by their bits. With one, floats and array elements are the
/// same when |a - b| <= atol + rtol * |b|, or when both are NaN. The order of keys counts only in ordered
/// dicts.
#[derive(Debug, Args)]
#[command(after_help = "Exit status: 0 if they are the same, 1 if they differ, 2 if one cannot be read.")]
pub struct Diff {
    /// The first file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub a: PathBuf,

    /// The second file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub b: PathBuf,

    /// The tolerance relative to the value in B
    #[arg(long, value_name = "X", value_parser = tolerance, allow_negative_numbers = true)]
    pub rtol: Option<f64>,

    /// The absolute tolerance
    #[arg(long, value_name = "X", value_parser = tolerance, allow_negative_numbers = true)]
    pub atol: Option<f64>,

    /// Leave out the containers' classes and the arrays' frameworks, as between a checkpoint and its export
    #[arg(long)]
    pub values_only: bool,

    #[command(flatten)]
    pub reading: Reading,
}

/// List the steps of a checkpoint folder, with their sizes and metrics
///
/// It reads only the manifests, and works while a run is saving.
#[derive(Debug, Args)]
pub struct Ls {
    /// The folder that the steps are in
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub folder: PathBuf,

    /// Print JSON, for programs
    #[arg(long)]
    pub json: bool,
}

/// Print a completion script for a shell
#[derive(Debug, Args)]
#[command(after_help = "Example, in ~/.bashrc:\n  source <(treepack completions bash)")]
pub struct Completions {
    /// The shell
    pub shell: clap_complete::Shell,
}

#[derive(Clone, Debug, Default, Args)]
pub struct Reading {
    /// Take the node at this path as the whole tree, so that names start below it
    ///
    /// With --root /model, the array at /model/head/weight is written as head.weight, and --select starts
    /// at /model too.
    #[arg(long, value_name = "PATH")]
    pub root: Option<String>,

    /// Keep only this path and what is below it, under their whole names; may be repeated
    ///
    /// `*` matches within one key, and `**` any number of levels. In a key, ~1 is a slash, ~0 a tilde and
    /// ~2 a star. Other items of a list become null, so that the rest keep their places.
    #[arg(long = "select", value_name = "PATH")]
    pub patterns: Vec<String>,

    /// Take NumPy's raw bytes of this dtype's size to be this dtype; may be repeated
    ///
    /// np.save writes bfloat16 as <V2, and most float8 types as <V1.
    #[arg(long = "void-dtype", value_name = "DTYPE", value_parser = known_dtype)]
    pub void_dtypes: Vec<DType>,

    /// Take a sharded step as this rank saved it, with its own value of whatever differs between ranks
    #[arg(long, value_name = "NUMBER")]
    pub rank: Option<usize>,

    /// Read an .npz or safetensors file as its arrays by name, whatever tree was saved in it
    #[arg(long)]
    pub flat: bool,

    #[command(flatten)]
    pub limit: Limit,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Limit {
    /// How large the structure may be, and what shared references or compression may expand to
    #[arg(long, value_name = "BYTES")]
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Dialect {
    /// Exact, strict JSON, with checksums
    Native,
    /// Byte for byte what jaxns 2.6.9 writes; loses tuples, key types, hints and checksums
    Jaxns,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    File(Format),
    HuggingFace,
}

/// The library's formats, by name or by extension.
fn formats() -> impl TypedValueParser<Value = Output> {
    let choices = Format::all().map(|format| PossibleValue::new(format.name()).aliases(format.extensions()));
    let is_named = |format: &Format, name: &str| format.name() == name || format.extensions().contains(&name);
    PossibleValuesParser::new(choices.chain([PossibleValue::new("huggingface")])).map(move |name| {
        Format::all().find(|format| is_named(format, &name)).map_or(Output::HuggingFace, Output::File)
    })
}

fn float_dtype(text: &str) -> Result<DType, &'static str> {
    let dtype = text.parse().ok().filter(|dtype: &DType| dtype.kind() == DTypeKind::Float);
    dtype.ok_or("expected a float dtype, such as bfloat16, float16 or float32")
}

fn rename(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.split_once('=').ok_or("expected OLD=NEW, as in module.= or /encoder=/backbone")?;
    Ok((old.to_owned(), new.to_owned()))
}

fn known_dtype(text: &str) -> Result<DType, String> {
    let dtype: DType = text.parse().map_err(|error: treepack::Error| error.to_string())?;
    dtype.item_size().map(|_| dtype).ok_or_else(|| "expected a dtype such as bfloat16".to_owned())
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&tolerance| tolerance >= 0.0).ok_or("expected a number that is 0 or more")
}
