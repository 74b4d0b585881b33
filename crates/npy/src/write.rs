//! Writing one array as `np.save` does.

use std::io::Write;

use serde::{Serialize, Serializer};
use treepack_codec::format::{Feed, WriteSettings, with_feed};
use treepack_codec::{Array, Error, Limits, Result, Value};
use treepack_core::io::{Sink, WriterSink, Written};

use crate::array::NpyArray;
use crate::header::{Header, encode};
use crate::objects::write_pickle;

/// An array that a .npy file can take with no copy: an [`Array`], an [`NpyArray`], or an ndarray of any
/// layout. The trait is sealed.
pub trait ToNpy: sealed::Ordered {}
impl<A: sealed::Ordered + ?Sized> ToNpy for A {}

mod sealed {
    pub trait Ordered {
        /// Whether the data is contiguous in Fortran order.
        fn is_fortran(&self) -> bool;

        /// Serializes the array, or with `is_reversed` the array with its axes reversed.
        fn lend<S: serde::Serializer>(&self, is_reversed: bool, serializer: S) -> Result<S::Ok, S::Error>;
    }
}

impl sealed::Ordered for Array {
    fn is_fortran(&self) -> bool {
        false
    }

    fn lend<S: Serializer>(&self, _: bool, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize(serializer)
    }
}

impl sealed::Ordered for NpyArray {
    fn is_fortran(&self) -> bool {
        // NumPy calls an array that is in both orders C.
        let shape = self.header().shape();
        self.header().is_fortran && !shape.contains(&0) && shape.iter().filter(|&&len| len > 1).count() > 1
    }

    fn lend<S: Serializer>(&self, is_reversed: bool, serializer: S) -> Result<S::Ok, S::Error> {
        match is_reversed {
            true => self.stored().serialize(serializer),
            false => self.in_c_order().map_err(Error::into_serde)?.serialize(serializer),
        }
    }
}

#[cfg(feature = "ndarray")]
impl<T: treepack_codec::Element, R: ndarray::Data<Elem = T>, D: ndarray::Dimension> sealed::Ordered
    for ndarray::ArrayBase<R, D>
{
    fn is_fortran(&self) -> bool {
        !self.is_standard_layout() && self.t().is_standard_layout()
    }

    fn lend<S: Serializer>(&self, is_reversed: bool, serializer: S) -> Result<S::Ok, S::Error> {
        treepack_codec::ndarray::serialize(&if is_reversed { self.t() } else { self.view() }, serializer)
    }
}

/// Calls `write` with the array, whose data only the feed can give.
pub(crate) fn with_array<A: ToNpy + ?Sized, R>(
    array: &A,
    is_reversed: bool,
    settings: &WriteSettings,
    mut write: impl FnMut(&Array, Feed<'_>) -> Result<R>,
) -> Result<R> {
    struct Lent<'a, A: ?Sized>(&'a A, bool);
    impl<A: ToNpy + ?Sized> Serialize for Lent<'_, A> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.lend(self.1, serializer)
        }
    }
    with_feed(&Lent(array, is_reversed), settings, |tree, feed| write(only_array(tree, feed.limits)?, feed))
}

fn only_array<'a>(tree: &'a Value, limits: &Limits) -> Result<&'a Array> {
    let advice = match tree {
        Value::Array(array) => {
            return limits.check_array(array.dtype(), array.shape()).map(|()| array);
        }
        // What ndarray's own serde writes.
        _ if tree.get("dim").and(tree.get("data")).is_some() => "save an ndarray with `treepack::npy::save`",
        _ => "an .npz holds any tree",
    };
    Err(Error::invalid(format_args!("a .npy file holds one array, not {}; {advice}", tree.summary())))
}

/// Writes an array byte for byte as `np.save` does, and flushes.
pub fn write<A: ToNpy + ?Sized>(mut writer: impl Write, array: &A) -> Result<()> {
    write_npy_in_its_order(array, &WriteSettings::default(), &mut WriterSink(&mut writer))?;
    writer.flush().map_err(|cause| Error::io("cannot write", cause))
}

/// Writes a tree that is one array, in C order.
pub fn write_npy(tree: &Value, feed: Feed<'_>, sink: &mut dyn Sink) -> Result<Written> {
    match tree {
        Value::Objects(objects) => write_pickle(tree, feed, encode("'|O'", objects.shape(), false)?, sink),
        _ => write_stored(only_array(tree, feed.limits)?, false, &feed, sink),
    }
}

/// Writes an array in Fortran order if it is in that order already.
pub fn write_npy_in_its_order<A: ToNpy + ?Sized>(
    array: &A,
    settings: &WriteSettings,
    sink: &mut dyn Sink,
) -> Result<Written> {
    let is_fortran = array.is_fortran();
    with_array(array, is_fortran, settings, |stored, feed| write_stored(stored, is_fortran, &feed, sink))
}

fn write_stored(stored: &Array, is_fortran: bool, feed: &Feed<'_>, sink: &mut dyn Sink) -> Result<Written> {
    let mut header = Header::new(stored.dtype().clone(), stored.shape().to_vec(), is_fortran);
    header.shape = header.stored_shape();
    let header = header.to_bytes()?;
    let bytes = header.len() as u64 + stored.byte_len() as u64;
    sink.reserve(bytes)?;
    sink.write(&header)?;
    Ok(Written { bytes, array_bytes: feed.send(&[stored], &mut (), sink)? })
}
