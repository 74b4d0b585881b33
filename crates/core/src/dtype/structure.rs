//! Structured dtypes and subarrays: built from a description, and described again.

use std::collections::HashSet;
use std::sync::Arc;

use super::literal::Literal;
use super::spelling::{MAX_ITEM_SIZE, expand_shorthand, parse_simple};
use super::{DType, Repr};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::text::Excerpt;

/// One field of a structured [`DType`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    name: String,
    title: Option<String>,
    dtype: DType,
    offset: usize,
}

impl Field {
    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// NumPy's optional second name.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// What the field holds.
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// Where in an element the field starts, in bytes.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Structure {
    pub fields: Vec<Field>,
    pub size: usize,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Subarray {
    pub base: DType,
    pub shape: Vec<usize>,
    pub size: Option<usize>,
}

fn bad(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("bad structured dtype: {cause}"))
}

fn too_large() -> Error {
    bad("an element would take 2 GiB or more")
}

impl DType {
    /// The dtype that a description spells, as in a .npy header. Fails if it spells none, or passes the limits.
    pub fn from_literal(literal: &Literal, limits: &Limits) -> Result<Self> {
        // A few more than the limit, for the shorthands at either end.
        let levels_left = limits.depth().saturating_add(4);
        let dtype = Builder { limits, levels_left, aligned: false }.build(literal)?;
        dtype.check_limits(limits, 0)?;
        Ok(dtype)
    }

    /// The description that the format writes.
    pub fn to_literal(&self) -> Literal {
        let entry = |key: &str, value| (key.to_owned(), value);
        match &self.repr {
            Repr::Subarray(subarray) => match (subarray.base.simple_spelling(), &subarray.shape[..]) {
                (Some(base), [len]) => Literal::Text(format!("({len},){base}")),
                (Some(base), shape) => {
                    let lens: Vec<_> = shape.iter().map(usize::to_string).collect();
                    Literal::Text(format!("({}){base}", lens.join(",")))
                }
                (None, shape) => Literal::Dict(vec![
                    entry("base", subarray.base.to_literal()),
                    entry("shape", Literal::List(shape.iter().copied().map(Literal::Int).collect())),
                ]),
            },
            Repr::Structure(structure) => {
                let column =
                    |cell: fn(&Field) -> Literal| Literal::List(structure.fields.iter().map(cell).collect());
                let mut entries = vec![
                    entry("names", column(|field| Literal::Text(field.name.clone()))),
                    entry("formats", column(|field| field.dtype.to_literal())),
                    entry("offsets", column(|field| Literal::Int(field.offset))),
                    entry("itemsize", Literal::Int(structure.size)),
                ];
                if structure.fields.iter().any(|field| field.title.is_some()) {
                    entries.push(entry(
                        "titles",
                        column(|field| field.title.clone().map_or(Literal::None, Literal::Text)),
                    ));
                }
                Literal::Dict(entries)
            }
            _ => Literal::Text(self.simple_spelling().unwrap_or_default()),
        }
    }

    /// What a C compiler would align this to, inside a structure that is itself aligned.
    fn c_alignment(&self) -> usize {
        match &self.repr {
            Repr::Structure(structure) => widest_alignment(&structure.fields),
            Repr::Subarray(subarray) => subarray.base.c_alignment(),
            _ => self.word_size(),
        }
    }
}

fn widest_alignment(fields: &[Field]) -> usize {
    fields.iter().map(|field| field.dtype.c_alignment()).max().unwrap_or(1)
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    limits: &'a Limits,
    levels_left: usize,
    /// NumPy passes `aligned` down to nested lists of fields, and prints them without their padding.
    aligned: bool,
}

impl Builder<'_> {
    fn build(mut self, literal: &Literal) -> Result<DType> {
        self.levels_left = self.levels_left.checked_sub(1).ok_or_else(|| self.limits.too_deep())?;
        match literal {
            Literal::Text(text) => match self.expand(text)? {
                Some(expanded) => self.build(&expanded),
                None => parse_simple(text),
            },
            Literal::List(fields) => self.field_list(fields),
            Literal::Dict(entries) => self.columns(entries),
            Literal::Tuple(pair) => match &pair[..] {
                // `(numpy.record, fields)`, or fields laid over a number: the fields say it all.
                [_, fields @ (Literal::List(_) | Literal::Dict(_))] if shape_of(fields).is_none() => {
                    self.build(fields)
                }
                [base, shape] => subarray(self.build(base)?, shape),
                _ => Err(bad("a tuple must hold a dtype and a shape")),
            },
            _ => Err(bad("a format must be a string, a list or a dict")),
        }
    }

    fn expand(self, text: &str) -> Result<Option<Literal>> {
        let opens_tuple =
            |inside: &str| !inside.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == ')');
        if text.starts_with(['[', '{']) || text.strip_prefix('(').is_some_and(opens_tuple) {
            Literal::parse(text, "a dtype", self.levels_left.saturating_mul(2)).map(Some)
        } else {
            expand_shorthand(text)
        }
    }

    /// `[(name or (title, name), format[, shape]), ...]`
    fn field_list(self, items: &[Literal]) -> Result<DType> {
        let mut fields = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            let (label, dtype) = match item.items() {
                Some([label, format]) => (label, self.build(format)?),
                Some([label, format, shape]) => (label, subarray(self.build(format)?, shape)?),
                _ => return Err(bad("a field must be a name, a format and perhaps a shape")),
            };
            let (title, name) = match label.items() {
                Some([title, name]) => (title_of(title)?, name_of(name)?),
                _ => (None, name_of(label)?),
            };
            let name = if name.is_empty() { format!("f{index}") } else { name };
            fields.push(Field { name, title, dtype, offset: 0 });
        }
        self.pack(&mut fields)?;
        self.structure(fields, None)
    }

    /// `{"names", "formats", "offsets", "itemsize", "titles"}` or `{"base", "shape"}`
    fn columns(mut self, entries: &[(String, Literal)]) -> Result<DType> {
        let get = |key: &str| entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1);
        check_unique("key", entries.iter().map(|entry| entry.0.as_str()))?;
        if let (Some(base), Some(shape)) = (get("base"), get("shape")) {
            return subarray(self.build(base)?, shape);
        }
        self.aligned |= get("aligned") == Some(&Literal::Bool(true));
        let names =
            get("names").and_then(Literal::items).ok_or_else(|| bad("it has no list of \"names\""))?;
        let column = |key: &str| match get(key).map(Literal::items) {
            Some(cells) if cells.is_none_or(|cells| cells.len() != names.len()) => {
                Err(bad(format_args!("\"{key}\" must have one entry for each name")))
            }
            cells => Ok(cells.flatten()),
        };
        let formats = column("formats")?.ok_or_else(|| bad("it has no \"formats\""))?;
        let (offsets, titles) = (column("offsets")?, column("titles")?);

        let mut fields = Vec::with_capacity(names.len());
        for (index, (name, format)) in names.iter().zip(formats).enumerate() {
            let dtype = self.build(format)?;
            let title = titles.map_or(Ok(None), |titles| title_of(&titles[index]))?;
            let offset = offsets.map_or(Ok(0), |offsets| size_of_literal(&offsets[index]))?;
            fields.push(Field { name: name_of(name)?, title, dtype, offset });
        }
        if offsets.is_none() {
            self.pack(&mut fields)?;
        }
        self.structure(fields, get("itemsize").map(size_of_literal).transpose()?)
    }

    /// Gives each field the offset that follows the one before.
    fn pack(self, fields: &mut [Field]) -> Result<()> {
        let mut end = 0usize;
        for field in fields {
            field.offset = if self.aligned { end.next_multiple_of(field.dtype.c_alignment()) } else { end };
            end = end_of(field, false)?;
        }
        Ok(())
    }

    fn structure(self, fields: Vec<Field>, size: Option<usize>) -> Result<DType> {
        check_unique(
            "field name",
            fields.iter().flat_map(|field| field.title().into_iter().chain([field.name()])),
        )?;
        let end = fields
            .iter()
            .try_fold(0, |end, field| Ok::<_, Error>(end_of(field, size.is_some())?.max(end)))?;
        let padded = if self.aligned { end.next_multiple_of(widest_alignment(&fields)) } else { end };
        let size = size.unwrap_or(padded);
        if size < end {
            return Err(bad(format_args!("its fields take {end} bytes, but its itemsize is {size}")));
        }
        if size > MAX_ITEM_SIZE {
            return Err(too_large());
        }
        Ok(DType::little(Repr::Structure(Arc::new(Structure { fields, size }))))
    }
}

/// A field of an unknown dtype is fine as long as no offset or size depends on it.
fn end_of(field: &Field, may_be_unknown: bool) -> Result<usize> {
    let size = field.dtype.item_size().or(may_be_unknown.then_some(0));
    let size = size.ok_or_else(|| bad(format_args!("the size of {} is not known", field.dtype)))?;
    field.offset.checked_add(size).filter(|&end| end <= MAX_ITEM_SIZE).ok_or_else(too_large)
}

fn subarray(base: DType, shape: &Literal) -> Result<DType> {
    if let Literal::Int(len) = shape
        && let Some(sized) = base.sized(*len)
    {
        return Ok(sized);
    }
    let shape = shape_of(shape).ok_or_else(|| bad("a subarray's shape must be a list of lengths"))?;
    if shape.is_empty() {
        return Ok(base);
    }
    // Beside an empty axis or an empty base, the element's size does not bound them.
    if shape.iter().any(|&len| i64::try_from(len).is_err()) {
        return Err(bad("a subarray's length must be under 2^63"));
    }
    let times = |size: usize, &len: &usize| size.checked_mul(len).filter(|&size| size <= MAX_ITEM_SIZE);
    let size =
        base.item_size().map(|size| shape.iter().try_fold(size, times).ok_or_else(too_large)).transpose()?;
    Ok(DType::little(Repr::Subarray(Arc::new(Subarray { base, shape, size }))))
}

fn shape_of(literal: &Literal) -> Option<Vec<usize>> {
    let lens = literal.items().unwrap_or(std::slice::from_ref(literal));
    lens.iter().map(|len| if let Literal::Int(len) = len { Some(*len) } else { None }).collect()
}

fn size_of_literal(literal: &Literal) -> Result<usize> {
    match literal {
        Literal::Int(size) => Ok(*size),
        _ => Err(bad("offsets and the itemsize must be whole numbers")),
    }
}

fn name_of(literal: &Literal) -> Result<String> {
    match literal {
        Literal::Text(name) => Ok(name.clone()),
        _ => Err(bad("names and titles must be strings")),
    }
}

fn title_of(literal: &Literal) -> Result<Option<String>> {
    if *literal == Literal::None { Ok(None) } else { name_of(literal).map(Some) }
}

fn check_unique<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(bad(format_args!("the {what} {} is repeated", Excerpt(name)))),
        None => Ok(()),
    }
}
