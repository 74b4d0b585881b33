//! The JSON of jaxns 3: a pickle of JAX's description of the tree, and a list of its arrays, all in base64.

use treepack_codec::format::{Document, Entry, split_base64};
use treepack_pickle::{Expansion, read_pickle};
use treepack_store::Region;

use super::json::Json;
use super::{File, FileFormat};
use crate::{Array, Dict, Error, Limits, LoadOptions, Record, Result, Tuple, Value};

/// jaxns's dict of variables.
const SCOPED_DICT: &str = "jaxctx.context.ScopedDict";

pub(super) struct JaxnsJson;

impl FileFormat for JaxnsJson {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let limits = &options.settings.limits;
        // Whatever else it may be, the reader of JSON says where it is damaged.
        let parts = (!options.settings.is_flat).then(|| split(&file, limits).ok().flatten()).flatten();
        let Some((treedef, leaves)) = parts else { return Json.read(file, options) };
        let treedef = Region::of_source(
            treedef.into_array().map_err(|error| error.about("jaxns's `treedef`"))?.shared_source(),
        );
        let (treedef, _) = read_pickle(&treedef, &Expansion::new(limits))?;
        let tree = unflatten(&treedef, leaves, limits).map_err(Error::blame_file)?;
        Document::of_entry(Entry::Tree(tree), file.path, &options.settings)
    }
}

/// The pickle and the arrays. `None` unless the file has just the fields that jaxns writes.
fn split(file: &File<'_>, limits: &Limits) -> Result<Option<(Value, Vec<Value>)>> {
    let (text, sources) = split_base64(&file.input, &["treedef", "bytes"], limits)?;
    let outline: Value = LoadOptions::new().limits(*limits).flat(true).from_slice(&text)?;
    let size = |node: &Value| usize::try_from(node.as_u64()?).ok();
    let source = |node: Option<&Value>| sources.get(size(node?)?).cloned();
    let leaf = |leaf: &Value| {
        let leaf = leaf
            .as_dict()
            .filter(|leaf| leaf.len() == 4 && leaf.get("type") == Some(&"numpy.ndarray".into()))?;
        let shape: Vec<_> = leaf.get("shape")?.as_items()?.iter().map(size).collect::<Option<_>>()?;
        let (dtype, bytes) = (leaf.get("dtype")?.as_str()?, source(leaf.get("bytes"))?);
        let array = limits
            .check_dimensions(shape.len())
            .and_then(|()| Array::from_source(dtype.parse()?, &shape, bytes.into_array()?.shared_source()));
        array.map(Value::from).or_else(Value::unreadable).ok()
    };
    let parts = || {
        let top = outline.as_dict().filter(|top| top.len() == 3 && top.get("version") == Some(&1.into()))?;
        source(top.get("treedef")).zip(top.get("leaves")?.as_items()?.iter().map(leaf).collect())
    };
    Ok(parts())
}

fn misshapen() -> Error {
    Error::malformed("jaxns's `treedef` does not describe a tree of its `leaves`")
}

/// A `PyTreeDef` lists each node after its children, as its kind, their count, its data and its class.
fn unflatten(treedef: &Value, leaves: Vec<Value>, limits: &Limits) -> Result<Value> {
    let (mut leaves, mut stack) = (leaves.into_iter(), Vec::<(Value, usize)>::new());
    for node in treedef.get("/__state__/1").and_then(Value::as_items).ok_or_else(misshapen)? {
        let Some([kind, count, data, class, ..]) = node.as_items() else { return Err(misshapen()) };
        let first = count.as_u64().and_then(|count| stack.len().checked_sub(count.try_into().ok()?));
        let (children, heights): (Vec<_>, Vec<_>) = stack.drain(first.ok_or_else(misshapen)?..).unzip();
        let height = heights.into_iter().max().unwrap_or(0);
        limits.check_depth(height)?;
        let made = match (kind.as_u64(), data, class) {
            (Some(0), ..) if children.is_empty() => leaves.next().ok_or_else(misshapen)?,
            (Some(1), ..) if children.is_empty() => Value::Null,
            (Some(2), ..) => Tuple::new(children).into(),
            (Some(3), Value::Callable(class), _) => Tuple::new(children).with_class(class.name()).into(),
            (Some(4), ..) => children.into(),
            (Some(5), Value::List(keys), _) if keys.len() == children.len() => {
                Dict::from_entries(keys.iter().cloned().zip(children))?.into()
            }
            (Some(6 | 7), _, Value::Callable(class)) => object(class.name(), data, children)?.into(),
            _ => return Err(misshapen()),
        };
        stack.push((made, height + 1));
    }
    match (stack.pop(), stack.len() + leaves.len()) {
        (Some((tree, _)), 0) => Ok(tree),
        _ => Err(misshapen()),
    }
}

/// In the form that its pickle gives, if it is of one of jaxns's kinds.
fn object(class: &str, data: &Value, mut children: Vec<Value>) -> Result<Record> {
    Ok(match (data.as_items(), &mut children[..]) {
        (Some([Value::Dict(statics)]), [Value::Dict(fields)]) => {
            fields.extend(statics.iter().map(|(name, value)| (name, value.clone())));
            Record::new(class, std::mem::take(fields))
        }
        (Some([structure, scopes]), _) if class == SCOPED_DICT => {
            let mut children = children.into_iter();
            let dict =
                variables(structure, &mut children).filter(|_| children.len() == 0).ok_or_else(misshapen)?;
            let scopes = Value::list(scopes.as_items().ok_or_else(misshapen)?.iter().cloned());
            Record::new(class, Dict::from_iter([("_scopes", scopes), ("_dict", dict)])).with_hint("object")
        }
        _ => {
            let fields = (0u64..).map(Value::from).zip(children).chain([("__static__".into(), data.clone())]);
            Record::new(class, Dict::from_entries(fields)?).with_hint("pytree")
        }
    })
}

/// `structure` pairs each name with null for a variable, or with the structure of an inner scope.
fn variables(structure: &Value, children: &mut dyn Iterator<Item = Value>) -> Option<Value> {
    let entry = |pair: &Value| match pair.as_items()? {
        [Value::String(name), Value::Null] => Some((name.clone(), children.next()?)),
        [Value::String(name), inner] => Some((name.clone(), variables(inner, children)?)),
        _ => None,
    };
    structure.as_items()?.iter().map(entry).collect::<Option<Dict>>().map(Value::Dict)
}
