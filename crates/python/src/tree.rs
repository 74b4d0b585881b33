//! Between a `Value` and a plain tree: `None`, bools, numbers, strings, lists, dicts, [`Array`]s and [`Node`]s.

use std::cell::Cell;
use std::sync::OnceLock;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use treepack::{Callable, Dict, Error, ErrorKind, Objects, Record, Result, Tuple, Value};
use treepack_codec::format::{Marks, Tie, key_text};
use treepack_core::path::Segment;

use crate::array::Array;
use crate::call::{OrRaise, released};

/// A record, whose content is a dict; a tuple or an object array, with a list; or a callable, with its state.
/// In a lenient load, a part that cannot be read is one too, with the reason as its name.
#[pyclass(frozen, module = "treepack._engine")]
pub struct Node {
    #[pyo3(get)]
    kind: String,
    #[pyo3(get)]
    content: Py<PyAny>,
    #[pyo3(get)]
    name: Option<String>,
    #[pyo3(get)]
    hint: Option<String>,
    #[pyo3(get)]
    shape: Vec<usize>,
    #[pyo3(get)]
    attributes: Option<Py<PyAny>>,
    tie: OnceLock<Tie>,
}

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (kind, content, name=None, hint=None, shape=Vec::new(), attributes=None))]
    fn new(
        kind: String,
        content: Py<PyAny>,
        name: Option<String>,
        hint: Option<String>,
        shape: Vec<usize>,
        attributes: Option<Py<PyAny>>,
    ) -> Self {
        Self { kind, content, name, hint, shape, attributes, tie: OnceLock::new() }
    }

    #[getter]
    fn tie(&self) -> Option<u64> {
        self.tie.get().map(|tie| tie.id())
    }
}

/// Marks two nodes as copies of one object. A save finds that out only when it meets the second.
#[pyfunction]
pub fn tie(first: &Bound<'_, PyAny>, copy: &Bound<'_, PyAny>) -> PyResult<()> {
    fn cell<'a>(node: &'a Bound<'_, PyAny>) -> PyResult<&'a OnceLock<Tie>> {
        match node.cast_exact::<Array>() {
            Ok(array) => Ok(&array.get().1),
            Err(_) => Ok(&node.cast_exact::<Node>()?.get().tie),
        }
    }
    let tie = *cell(first)?.get_or_init(Tie::unique);
    cell(copy)?.get_or_init(|| tie);
    Ok(())
}

/// Whether two plain trees are the same, bit for bit. It reads their arrays a chunk at a time.
#[pyfunction]
pub fn is_same(one: &Bound<'_, PyAny>, other: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, one, other) = (one.py(), to_value(one)?, to_value(other)?);
    released(py, || Ok(one.compare(&other)?.is_same()))
}

/// `attributes` is a plain dict.
pub fn with_attributes(marks: Marks, attributes: &Bound<'_, PyAny>) -> Result<Marks> {
    marks.with_attributes(dict_of(attributes.cast_exact::<PyDict>().map_err(|_| not_plain())?)?)
}

/// The package has bounded the depth.
pub fn to_value(tree: &Bound<'_, PyAny>) -> PyResult<Value> {
    value_of(tree).or_raise(tree.py())
}

fn value_of(node: &Bound<'_, PyAny>) -> Result<Value> {
    Ok(if let Ok(array) = node.cast_exact::<Array>() {
        let Array(array, tie) = array.get();
        tied(array.clone().into(), tie)
    } else if let Ok(text) = node.cast_exact::<PyString>() {
        text.to_str().map_err(|_| Error::invalid("a string with a lone surrogate is not text"))?.into()
    } else if let Ok(float) = node.cast_exact::<PyFloat>() {
        float.value().into()
    } else if let Ok(boolean) = node.cast_exact::<PyBool>() {
        boolean.is_true().into()
    } else if let Ok(small) = node.extract::<i64>() {
        small.into()
    } else if node.is_instance_of::<PyInt>() {
        let too_long = |_| Error::new(ErrorKind::Limit, "an integer has more than the limit of 4300 digits");
        Value::Int(node.str().map_err(too_long)?.to_string().parse()?)
    } else if node.is_none() {
        Value::Null
    } else if let Ok(dict) = node.cast_exact::<PyDict>() {
        dict_of(dict)?.into()
    } else if let Ok(list) = node.cast_exact::<PyList>() {
        let item = |(index, item)| value_of(&item).map_err(|error| error.within(Segment::Index(index)));
        Value::List(list.iter().enumerate().map(item).collect::<Result<_>>()?)
    } else {
        let tagged = node.cast_exact::<Node>().map_err(|_| not_plain())?.get();
        let mut value = tagged.around(value_of(tagged.content.bind(node.py()))?)?;
        if let Some(attributes) = &tagged.attributes {
            value.set_marks(with_attributes(Marks::default(), attributes.bind(node.py()))?);
        }
        tied(value, &tagged.tie)
    })
}

fn tied(mut value: Value, tie: &OnceLock<Tie>) -> Value {
    if let Some(&tie) = tie.get() {
        let mut marks = value.marks().clone();
        marks.tie = Some(tie);
        value.set_marks(marks);
    }
    value
}

fn not_plain() -> Error {
    Error::invalid("this is not a node of a plain tree")
}

fn dict_of(dict: &Bound<'_, PyDict>) -> Result<Dict> {
    let (mut named, mut keyed) = (Dict::new(), Vec::new());
    let has_only_names =
        dict.iter().all(|(key, _)| key.cast_exact::<PyString>().is_ok_and(|key| key.to_str().is_ok()));
    for (key, child) in dict {
        let value = value_of(&child).map_err(|error| error.within(Segment::Key(&key.to_string())))?;
        match key.extract::<&str>() {
            Ok(name) if has_only_names => _ = named.insert(name, value),
            _ => keyed.push((value_of(&key).map_err(|error| error.about("in a key"))?, value)),
        }
    }
    if has_only_names { Ok(named) } else { Dict::from_entries(keyed) }
}

impl Node {
    fn around(&self, content: Value) -> Result<Value> {
        macro_rules! hinted {
            ($node:expr) => {
                self.hint.iter().fold($node, |node, hint| node.with_hint(hint)).into()
            };
        }
        Ok(match (&*self.kind, self.name.as_deref(), content) {
            ("record", Some(class), Value::Dict(fields)) => hinted!(Record::new(class, fields)),
            ("tuple", class, Value::List(items)) => {
                let is_set = matches!(self.hint.as_deref(), Some("set" | "frozenset"));
                let tuple = Tuple::new(if is_set { sorted(items)? } else { items });
                hinted!(class.into_iter().fold(tuple, Tuple::with_class))
            }
            ("objects", _, Value::List(items)) => hinted!(Objects::new(&self.shape, items)?),
            ("callable", Some(name), state) => hinted!(Callable::new(name, state)),
            _ => return Err(not_plain()),
        })
    }
}

/// So that one set always gives the same bytes.
fn sorted(items: Vec<Value>) -> Result<Vec<Value>> {
    let mut by_text =
        items.into_iter().map(|item| Ok((key_text(&item)?, item))).collect::<Result<Vec<_>>>()?;
    by_text.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(by_text.into_iter().map(|(_, item)| item).collect())
}

/// A plain tree; each of its arrays, those in keys too; and whether it has a tie.
pub type Opened<'py> = (Bound<'py, PyAny>, Bound<'py, PyList>, bool);

/// What is noted while a plain tree is made.
struct Found<'py> {
    arrays: Bound<'py, PyList>,
    has_ties: Cell<bool>,
}

impl<'py> Found<'py> {
    fn new(py: Python<'py>) -> Self {
        Self { arrays: PyList::empty(py), has_ties: Cell::new(false) }
    }
}

pub fn from_value<'py>(
    py: Python<'py>,
    tree: Value,
    file: Option<&std::path::Path>,
) -> PyResult<Opened<'py>> {
    crate::memory::check_objects(&tree).map_err(|error| error.in_file(file)).or_raise(py)?;
    let found = Found::new(py);
    let tree = plain(tree, &found).map_err(|error| error.in_file(file)).or_raise(py)?;
    Ok((tree, found.arrays, found.has_ties.get()))
}

/// As a plain dict.
pub fn attributes_of(py: Python<'_>, marks: &Marks) -> Result<Option<Py<PyAny>>> {
    marks
        .attributes()
        .map(|attributes| Ok(plain_dict(attributes.clone(), &Found::new(py))?.unbind()))
        .transpose()
}

/// Only a lack of memory, or a lowered limit on an integer's digits, makes Python refuse.
fn refused(raised: PyErr) -> Error {
    Error::new(ErrorKind::Limit, raised)
}

fn plain<'py>(value: Value, found: &Found<'py>) -> Result<Bound<'py, PyAny>> {
    let (py, marks) = (found.arrays.py(), value.marks().clone());
    found.has_ties.set(found.has_ties.get() || marks.tie.is_some());
    let node = |kind: &str, name: Option<&str>, hint: Option<&str>, shape: &[usize]| {
        let (name, hint) = (name.map(str::to_owned), hint.map(str::to_owned));
        Node::new(kind.to_owned(), py.None(), name, hint, shape.to_vec(), None)
    };
    let with = |node: Node, content: Value| {
        let (content, attributes) = (plain(content, found)?.unbind(), attributes_of(py, &marks)?);
        let tie = marks.tie.map(OnceLock::from).unwrap_or_default();
        Node { content, attributes, tie, ..node }.into_bound_py_any(py).map_err(refused)
    };
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(boolean) => boolean.into_bound_py_any(py),
        Value::Int(int) => match int.get::<i64>() {
            Some(small) => small.into_bound_py_any(py),
            None => py.get_type::<PyInt>().call1((int.to_string(),)),
        },
        Value::Float(float) => float.into_bound_py_any(py),
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(array) => Array::from(array)
            .into_bound_py_any(py)
            .and_then(|array| found.arrays.append(&array).map(|()| array)),
        Value::List(items) => {
            let item =
                |(index, item)| plain(item, found).map_err(|error| error.within(Segment::Index(index)));
            items.into_iter().enumerate().map(item).collect::<Result<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Dict(dict) => return plain_dict(dict, found),
        Value::Record(record) => {
            return with(
                node("record", Some(record.class()), record.hint(), &[]),
                record.into_fields().into(),
            );
        }
        Value::Tuple(tuple) => {
            return with(node("tuple", tuple.class(), tuple.hint(), &[]), tuple.into_items().into());
        }
        Value::Objects(objects) => {
            return with(node("objects", None, objects.hint(), objects.shape()), objects.into_items().into());
        }
        Value::Callable(callable) => {
            return with(
                node("callable", Some(callable.name()), callable.hint(), &[]),
                callable.state().clone(),
            );
        }
        Value::Unreadable(part) => {
            return with(node("unreadable", Some(part.error().message()), None, &[]), Value::Null);
        }
        other => {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format_args!("Python has no {}", other.summary()),
            ));
        }
    }
    .map_err(refused)
}

fn plain_dict<'py>(dict: Dict, found: &Found<'py>) -> Result<Bound<'py, PyAny>> {
    let (made, len) = (PyDict::new(found.arrays.py()), dict.len());
    for (key, child) in dict.into_entries() {
        let key = plain(key, found)?;
        let child = plain(child, found).map_err(|error| error.within(Segment::Key(&key.to_string())))?;
        made.set_item(key, child)
            .map_err(|_| Error::mismatch("Python cannot have a list or a dict as a key"))?;
    }
    match made.len() == len {
        true => Ok(made.into_any()),
        false => Err(Error::mismatch("Python would merge two of the dict's keys, as it does 1 and 1.0")),
    }
}
