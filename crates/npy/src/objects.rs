//! Arrays of Python objects, whose data is a pickle.

#[cfg(feature = "pickle")]
pub(crate) use treepack_pickle::{Expansion, read_pickle, write_pickle};

#[cfg(not(feature = "pickle"))]
pub(crate) use self::refusing::*;

/// The same names without the feature, each of which fails.
#[cfg(not(feature = "pickle"))]
mod refusing {
    use treepack_codec::format::Feed;
    use treepack_codec::{Error, ErrorKind, Limits, Result, Value};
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

    pub fn write_pickle(_: &Value, _: Feed<'_>, _: Vec<u8>, _: &mut dyn Sink) -> Result<Written> {
        needs_feature()
    }
}
