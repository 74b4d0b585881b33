//! Arrays of Python objects, whose data is a pickle.

#[cfg(not(feature = "pickle"))]
pub(crate) use self::refusing::*;
#[cfg(feature = "pickle")]
pub(crate) use self::working::*;

#[cfg(feature = "pickle")]
mod working {
    use treepack_codec::format::Feed;
    use treepack_codec::{Objects, Result, Value};
    use treepack_core::io::{Sink, Written};
    pub use treepack_pickle::{Expansion, read_pickle};

    pub fn write_objects(
        tree: &Value,
        objects: &Objects,
        feed: Feed<'_>,
        sink: &mut dyn Sink,
    ) -> Result<Written> {
        treepack_pickle::write_pickle(
            tree,
            feed,
            crate::header::encode("'|O'", objects.shape(), false)?,
            sink,
        )
    }
}

#[cfg(not(feature = "pickle"))]
mod refusing {
    use treepack_codec::format::Feed;
    use treepack_codec::{Error, ErrorKind, Limits, Objects, Result, Value};
    use treepack_core::io::{Sink, Written};
    use treepack_store::Region;

    pub struct Expansion;

    impl Expansion {
        pub fn new(_: &Limits) -> Self {
            Self
        }
    }

    fn needs_feature<T>() -> Result<T> {
        let message =
            "the data of an array of Python objects is a pickle, which needs treepack's `pickle` feature";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn read_pickle(_: &Region, _: &Expansion) -> Result<(Value, usize)> {
        needs_feature()
    }

    pub fn write_objects(_: &Value, _: &Objects, _: Feed<'_>, _: &mut dyn Sink) -> Result<Written> {
        needs_feature()
    }
}
