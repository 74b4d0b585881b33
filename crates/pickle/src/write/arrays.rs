//! Arrays, in the forms that NumPy 1.26, NumPy 2 and JAX all load.

use treepack_codec::{Array, DType, DTypeKind, Field, Objects, Placement, Result};

use super::Pickler;
use crate::graph::SHORT_TEXT;
use crate::opcodes::*;
use crate::{BYTEARRAY, CLASS_ATTRIBUTE, unsupported};

pub(super) const NDARRAY: &str = "numpy.ndarray";

impl Pickler {
    pub(super) fn array(&mut self, array: &Array) -> Result<()> {
        self.limits.check_array(array.dtype(), array.shape())?;
        let hint = array.hint().unwrap_or_default();
        match (hint, hint.strip_prefix("prng:"), array.placement()) {
            ("bytes", ..) if is_bytearray(array) => {
                self.global(BYTEARRAY)?;
                self.data(array);
                self.emit(&[TUPLE1, REDUCE]);
            }
            ("bytes" | "pickle", ..) => self.data(array),
            ("complex", ..) => {
                self.global("builtins.complex")?;
                array.bytes()?.as_chunks().0.iter().for_each(|&part| self.float(f64::from_le_bytes(part)));
                self.emit(&[TUPLE2, REDUCE]);
            }
            (_, Some(generator), _) => {
                self.with_keywords("jax.random.wrap_key_data", |pickler| {
                    pickler.one_entry("impl", |pickler| pickler.text(generator))
                })?;
                self.jax_array(array)?;
                self.emit(&[TUPLE1, REDUCE]);
            }
            (_, _, Placement::Device) => self.jax_array(array)?,
            ("scalar", ..) => {
                self.global("numpy.core.multiarray.scalar")?;
                self.dtype(array.dtype())?;
                self.data(array);
                self.emit(&[TUPLE2, REDUCE]);
            }
            _ => self.numpy_array(NDARRAY, array)?,
        }
        Ok(())
    }

    pub(super) fn numpy_array(&mut self, class: &str, array: &Array) -> Result<()> {
        self.empty_array(class)?;
        self.emit(&[REDUCE]);
        self.array_state(array).map(|()| self.emit(&[BUILD]))
    }

    pub(super) fn objects(&mut self, class: &str, objects: &Objects) -> Result<()> {
        self.limits.check_dimensions(objects.shape().len())?;
        self.empty_array(class)?;
        self.emit(&[REDUCE, MARK, BININT1, 1]);
        self.sizes(objects.shape().iter().copied())?;
        self.global("numpy.dtype")?;
        self.text("O");
        self.emit(&[TUPLE1, REDUCE, NEWFALSE]);
        self.list(objects.items())?;
        self.emit(&[TUPLE, BUILD]);
        Ok(())
    }

    fn jax_array(&mut self, array: &Array) -> Result<()> {
        self.global("jax._src.array._reconstruct_array")?;
        self.emit(&[MARK]);
        self.empty_array(NDARRAY)?;
        self.array_state(array)?;
        self.one_entry("weak_type", |pickler| pickler.flag(array.hint() == Some("weak")))?;
        self.emit(&[TUPLE, REDUCE]);
        Ok(())
    }

    fn one_entry(&mut self, key: &str, value: impl FnOnce(&mut Self)) -> Result<()> {
        self.emit(&[EMPTY_DICT]);
        self.text(key);
        value(self);
        self.emit(&[SETITEM]);
        Ok(())
    }

    /// The function that makes an array to set a state on, and its arguments.
    fn empty_array(&mut self, class: &str) -> Result<()> {
        self.global("numpy.core.multiarray._reconstruct")?;
        self.global(class)?;
        self.emit(&[BININT1, 0, TUPLE1]);
        match self.is_for_torch() {
            true => self.bytes_as_text(|pickler| pickler.text("b")),
            false => self.emit(&[SHORT_BINBYTES, 1, b'b']),
        }
        self.emit(&[TUPLE3]);
        Ok(())
    }

    fn array_state(&mut self, array: &Array) -> Result<()> {
        self.emit(&[MARK, BININT1, 1]);
        self.sizes(array.shape().iter().copied())?;
        self.dtype(array.dtype())?;
        self.emit(&[NEWFALSE]);
        self.data(array);
        self.emit(&[TUPLE]);
        Ok(())
    }

    fn dtype(&mut self, dtype: &DType) -> Result<()> {
        if let Some(&memo) = self.dtypes.get(dtype) {
            self.recall(memo);
            return Ok(());
        }
        self.global("numpy.dtype")?;
        match (dtype.fields(), dtype.subarray(), dtype.kind()) {
            (Some(fields), ..) => self.structure(fields, dtype.item_size().unwrap_or_default())?,
            (_, Some((base, shape)), _) => {
                self.dtype(base)?;
                self.sizes(shape.iter().copied())?;
                self.emit(&[TUPLE2]);
            }
            (.., DTypeKind::Unknown) => {
                return Err(unsupported(format_args!("a pickle cannot hold the unknown dtype {dtype}")));
            }
            _ if is_of_ml_dtypes(dtype) => self.global(&format!("ml_dtypes.{dtype}"))?,
            _ => self.text(&dtype.to_string()),
        }
        self.emit(&[TUPLE1, REDUCE]);
        let memo = self.remember();
        self.dtypes.insert(dtype.clone(), memo);
        Ok(())
    }

    fn structure(&mut self, fields: &[Field], size: usize) -> Result<()> {
        let mut names = fields.iter().flat_map(|field| [Some(field.name()), field.title()]).flatten();
        if names.any(|name| name.len() > SHORT_TEXT) {
            return Err(unsupported(format_args!(
                "in a pickle, a field's name may have only {SHORT_TEXT} bytes"
            )));
        }
        self.emit(&[EMPTY_DICT, MARK]);
        for column in ["names", "formats", "offsets", "titles"] {
            self.text(column);
            self.emit(&[MARK]);
            for field in fields {
                match column {
                    "names" => self.node(&field.name().into()),
                    "formats" => self.dtype(field.dtype()),
                    "offsets" => self.node(&field.offset().into()),
                    _ => self.node(&field.title().into()),
                }?;
            }
            self.emit(&[LIST]);
        }
        self.text("itemsize");
        self.int(&size.into())?;
        self.emit(&[SETITEMS]);
        Ok(())
    }
}

fn is_bytearray(array: &Array) -> bool {
    array.marks().attributes().and_then(|attributes| attributes.get(CLASS_ATTRIBUTE)?.as_str())
        == Some(BYTEARRAY)
}

/// NumPy's own numbers are named by their family and their bits, and it has no complex of 32.
fn is_of_ml_dtypes(dtype: &DType) -> bool {
    let (name, bits) = (dtype.to_string(), 8 * dtype.item_size().unwrap_or_default());
    let is_number =
        matches!(dtype.kind(), DTypeKind::Int | DTypeKind::UInt | DTypeKind::Float | DTypeKind::Complex);
    let is_numpys =
        ["int", "uint", "float", "complex"].iter().any(|family| name == format!("{family}{bits}"));
    is_number && !dtype.is_big_endian() && (!is_numpys || name == "complex32")
}
