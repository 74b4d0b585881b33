//! Binary files as documents: one array, a dict of named arrays, or a structure that refers to them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::cursor::Cursor;
use super::stored::Origin;
use super::tree::{NODE_BYTES, Parser};
use super::{Document, Found, ReadSettings};
use crate::array::{Array, ShapeText};
use crate::dtype::{DType, DTypeKind};
use crate::error::{Error, Excerpt, Result};
use crate::limits::Budget;
use crate::path::{Step, Trail};
use crate::value::{Dict, Value};

const FLAT_ADVICE: &str = "a flat load (`LoadOptions::flat` or `--flat`) gives the arrays by name";

/// A file of named arrays.
pub trait Container {
    /// In the file's order, and none twice.
    fn names(&self) -> Vec<&str>;

    /// The array with this number among the names. Its data stays unread.
    fn array(&self, index: usize) -> Result<Found>;

    /// The text that says what tree the arrays belong to, unless they are a plain dict.
    fn structure(&self) -> Result<Option<Vec<u8>>>;

    /// The dtype and shape that the file would show for this array.
    fn carrier(&self, dtype: &DType, shape: &[usize], len: usize) -> Result<(DType, Vec<usize>)>;
}

impl Document {
    /// A file that is one array.
    pub fn of_array(found: Found, file: Option<&Path>, settings: &ReadSettings) -> Result<Self> {
        let origin = Origin::new(Arc::new(Vec::new()), file, settings);
        let tree = plain_array(found, &origin, &Trail::root(), settings).map(Value::Array);
        let tree = tree.and_then(|tree| select(tree, settings)).map_err(|error| origin.attribute(error))?;
        Ok(Self::of_tree(tree, origin, settings.limits.budget(), settings))
    }

    /// A file of named arrays.
    pub fn of_container(
        container: &dyn Container,
        file: Option<&Path>,
        settings: &ReadSettings,
    ) -> Result<Self> {
        let structure = if settings.is_flat { None } else { container.structure()? };
        let (is_plain, mut budget) = (structure.is_none(), settings.limits.budget());
        let origin = Origin::new(Arc::new(structure.unwrap_or_default()), file, settings);
        let tree = match is_plain {
            true => plain_dict(container, &origin, &mut budget, settings),
            false => structured(container, &origin, &mut budget, settings),
        };
        Ok(Self::of_tree(tree.map_err(|error| origin.attribute(error))?, origin, budget, settings))
    }

    fn of_tree(tree: Value, origin: Arc<Origin>, budget: Budget, settings: &ReadSettings) -> Self {
        let (array_bytes, destinations) = (tree.array_bytes(), settings.destinations.clone());
        origin.meter.iter().for_each(|meter| meter.start(0, array_bytes));
        Self { tree, origin, budget, array_bytes, has_lazy_arrays: true, destinations }
    }
}

fn select(tree: Value, settings: &ReadSettings) -> Result<Value> {
    settings.selection.iter().try_fold(tree, Value::select)
}

impl ReadSettings {
    /// `dtype`, or what the caller says that it stands for.
    pub fn real_dtype(&self, dtype: &DType) -> DType {
        let fits = |real: &&DType| dtype.kind() == DTypeKind::Void && real.item_size() == dtype.item_size();
        self.void_dtypes.iter().rfind(fits).unwrap_or(dtype).clone()
    }
}

fn plain_array(
    found: Found,
    origin: &Arc<Origin>,
    trail: &Trail<'_>,
    settings: &ReadSettings,
) -> Result<Array> {
    let (dtype, shape) = (settings.real_dtype(found.stored.dtype()), found.shape());
    settings.limits.check_dimensions(shape.len())?;
    let hint = found.stored.hint().map(str::to_owned);
    Ok(found.placed(dtype, &shape, origin, trail)?.with_suitable_hint(hint.as_deref()))
}

/// Selects first, so that an entry that nobody wants is not looked at.
fn plain_dict(
    container: &dyn Container,
    origin: &Arc<Origin>,
    budget: &mut Budget,
    settings: &ReadSettings,
) -> Result<Value> {
    let (names, root) = (container.names(), Trail::root());
    budget.spend(names.len().saturating_mul(NODE_BYTES))?;
    let mut tree = select(Value::Dict(names.into_iter().zip(0u64..).collect::<Dict>()), settings)?;
    for (name, node) in tree.as_dict_mut().into_iter().flat_map(Dict::iter_mut) {
        let (index, trail) = (node.as_u64().unwrap_or_default() as usize, root.child(Step::Key(name)));
        let array = container.array(index).and_then(|found| plain_array(found, origin, &trail, settings));
        *node = array.map_err(|error| error.blame_file().at(&trail))?.into();
    }
    Ok(tree)
}

fn structured(
    container: &dyn Container,
    origin: &Arc<Origin>,
    budget: &mut Budget,
    settings: &ReadSettings,
) -> Result<Value> {
    let mut parser = Parser::new(Cursor::new(&*origin.input, None, *budget), origin, settings.limits, false);
    let names = container.names();
    let indices = names.iter().copied().zip(0..).collect();
    parser.externals = Some(Externals { container, origin, indices, is_taken: vec![false; names.len()] });
    let tree = parser.document()?;
    *budget = parser.cursor.budget;
    let mut is_taken = parser.externals.iter().flat_map(|externals| &externals.is_taken);
    if let Some(stray) = is_taken.position(|&is_taken| !is_taken) {
        let name = Excerpt(names[stray]);
        return Err(Error::malformed(format_args!("{name} has no place in the saved tree; {FLAT_ADVICE}")));
    }
    select(tree, settings)
}

/// The arrays that a structure may refer to.
pub(super) struct Externals<'a> {
    container: &'a dyn Container,
    origin: &'a Arc<Origin>,
    indices: HashMap<&'a str, usize>,
    is_taken: Vec<bool>,
}

impl Externals<'_> {
    /// Fails if another program has removed or changed the array and left the structure as it was.
    pub fn take(&mut self, name: &str, dtype: DType, shape: &[usize], trail: &Trail<'_>) -> Result<Array> {
        let misfit = |problem: std::fmt::Arguments<'_>| {
            Error::malformed(format_args!(
                "the saved tree refers to {}, {problem}; {FLAT_ADVICE}",
                Excerpt(name)
            ))
        };
        let index = *self.indices.get(name).ok_or_else(|| misfit(format_args!("which the file lacks")))?;
        self.is_taken[index] = true;
        let found = self.container.array(index)?;
        let shown = (found.stored.dtype().clone(), found.shape());
        let is_same = shown.0 == dtype && shown.1 == shape;
        if !is_same && shown != self.container.carrier(&dtype, shape, found.stored.byte_len())? {
            let (saved, now) = (ShapeText(shape), ShapeText(&shown.1));
            return Err(misfit(format_args!("which was {dtype}{saved} and is now {}{now}", shown.0)));
        }
        found.placed(dtype, shape, self.origin, trail)
    }
}
