//! A header's `descr`: NumPy's description of a dtype, in which gaps between fields are unnamed fields.

use treepack_codec::{DType, DTypeKind, Error, ErrorKind, Limits, Result};
use treepack_core::dtype::Literal;
use treepack_core::text::Excerpt;

use crate::repr::{Text, Tuple};

/// Codes that NumPy writes for two of ml_dtypes' types, and then refuses to read.
const UNREADABLE: [(&str, &str); 2] = [("<f1", "float8_e5m2"), ("<c4", "complex32")];

/// The dtype that `descr` describes, whose size is known. One with objects in it is `Unsupported`.
pub(crate) fn parse(descr: &Literal, limits: &Limits) -> Result<DType> {
    build(&without_gaps(descr, limits)?.0, limits)
}

fn build(literal: &Literal, limits: &Limits) -> Result<DType> {
    let dtype = DType::from_literal(literal, limits)?;
    check_known(&dtype).map(|()| dtype)
}

fn check_known(dtype: &DType) -> Result<()> {
    if dtype.kind() == DTypeKind::Unknown {
        return Err(Error::invalid(format_args!("{} is not a dtype", Excerpt(&dtype.to_string()))));
    }
    dtype.subarray().map_or(Ok(()), |(base, _)| check_known(base))?;
    dtype.fields().unwrap_or_default().iter().try_for_each(|field| check_known(field.dtype()))
}

/// The same as a literal with offsets, and its size.
fn without_gaps(descr: &Literal, limits: &Limits) -> Result<(Literal, usize)> {
    let literal = match descr {
        Literal::List(fields) => return structure(fields, limits),
        Literal::Tuple(pair) if pair.len() == 2 => return subarray(&pair[0], &pair[1], limits),
        Literal::Text(code) => {
            let name = UNREADABLE.iter().find(|row| row.0[1..] == *code.trim_start_matches(['<', '|', '=']));
            Literal::Text(name.map_or(code.as_str(), |row| row.1).to_owned())
        }
        _ => {
            return Err(Error::invalid("a dtype must be a string, a list of fields, or a dtype and a shape"));
        }
    };
    let size = build(&literal, limits)?.item_size().unwrap_or_default();
    Ok((literal, size))
}

fn subarray(base: &Literal, shape: &Literal, limits: &Limits) -> Result<(Literal, usize)> {
    let (base, base_size) = without_gaps(base, limits)?;
    // Sized by a stand-in, since building each level of a nested dtype anew would take quadratic time.
    let stand_in =
        if let Literal::Text(_) = base { base.clone() } else { Literal::Text(format!("V{base_size}")) };
    let size = build(&Literal::Tuple(vec![stand_in, shape.clone()]), limits)?.item_size().unwrap_or_default();
    Ok((Literal::Tuple(vec![base, shape.clone()]), size))
}

fn structure(fields: &[Literal], limits: &Limits) -> Result<(Literal, usize)> {
    let (mut columns, mut end) = (<[Vec<Literal>; 4]>::default(), 0usize);
    for field in fields {
        let (label, (format, size)) = match field.items() {
            Some([label, format]) => (label, without_gaps(format, limits)?),
            Some([label, format, shape]) => (label, subarray(format, shape, limits)?),
            _ => return Err(Error::invalid("a field must be a name, a format and perhaps a shape")),
        };
        let is_gap = match &format {
            _ if *label != Literal::Text(String::new()) => false,
            Literal::Dict(_) => false,
            other => matches!(build(other, limits)?.kind(), DTypeKind::Void | DTypeKind::Subarray),
        };
        if !is_gap {
            let (title, name) =
                if let Some([title, name]) = label.items() { (title, name) } else { (&Literal::None, label) };
            let cells = [name.clone(), format, Literal::Int(end), title.clone()];
            columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
        }
        end = end.saturating_add(size);
    }
    let columns = ["names", "formats", "offsets", "titles"].into_iter().zip(columns.map(Literal::List));
    let entries =
        columns.chain([("itemsize", Literal::Int(end))]).map(|(key, value)| (key.to_owned(), value));
    Ok((Literal::Dict(entries.collect()), end))
}

/// What `np.save` writes for `dtype`. With `is_for_numpy`, raw bytes replace what `np.load` would refuse.
pub(crate) fn text(dtype: &DType, is_for_numpy: bool) -> Result<String> {
    let cannot = |what| {
        Error::new(ErrorKind::Unsupported, format_args!("a .npy file cannot hold {what}; an .npz can"))
    };
    let size = dtype.item_size().ok_or_else(|| cannot(format!("the unknown dtype {dtype}")))?;
    if let Some((base, shape)) = dtype.subarray() {
        return Ok(format!("({}, {})", text(base, is_for_numpy)?, Tuple(shape)));
    }
    let Some(fields) = dtype.fields() else { return Ok(format!("'{}'", code(dtype, size, is_for_numpy))) };

    let gap = |len: usize| (len > 0).then(|| format!("('', '|V{len}')"));
    let (mut items, mut end) = (Vec::new(), 0);
    for field in fields {
        let before = field.offset().checked_sub(end);
        items
            .extend(gap(before.ok_or_else(|| cannot("fields that overlap or are out of order".to_owned()))?));
        let label = match field.title() {
            Some(title) => format!("({}, {})", Text(title), Text(field.name())),
            None => Text(field.name()).to_string(),
        };
        items.push(match field.dtype().subarray() {
            Some((base, shape)) => format!("({label}, {}, {})", text(base, is_for_numpy)?, Tuple(shape)),
            None => format!("({label}, {})", text(field.dtype(), is_for_numpy)?),
        });
        end = field.offset() + field.dtype().item_size().unwrap_or_default();
    }
    items.extend(gap(size - end));
    Ok(format!("[{}]", items.join(", ")))
}

/// NumPy's `dtype.str`.
fn code(dtype: &DType, size: usize, is_for_numpy: bool) -> String {
    let name = dtype.to_string();
    let order = if size == 1 { '|' } else { '<' };
    let letter = match dtype.kind() {
        // These display as their code.
        _ if name.starts_with(['<', '>', '|']) => return name,
        DTypeKind::DateTime => return name.replace("datetime64", "<M8"),
        DTypeKind::TimeDelta => return name.replace("timedelta64", "<m8"),
        DTypeKind::Bool => 'b',
        DTypeKind::Int => 'i',
        DTypeKind::UInt => 'u',
        DTypeKind::Complex => 'c',
        _ => 'f',
    };
    let own = format!("{order}{letter}{size}");
    match UNREADABLE.iter().find(|row| row.1 == name && !is_for_numpy) {
        Some(row) => row.0.to_owned(),
        None if own.parse::<DType>().is_ok_and(|parsed| parsed == *dtype) => own,
        None => format!("<V{size}"),
    }
}

/// The dtype that a reader makes of `text`.
pub(crate) fn read_back(text: &str) -> Result<DType> {
    let limits = Limits::new().max_dimensions(usize::MAX);
    parse(&Literal::parse(text, "a dtype", crate::header::MAX_BRACKETS)?, &limits)
}

/// The dtype that a .npy file of `dtype` loads as.
pub fn dtype_read_back(dtype: &DType) -> Result<DType> {
    read_back(&text(dtype, false)?)
}
