//! The error of our deserializer, which learns from what serde and the user's types complain of.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};
use treepack_core::Error;
use treepack_core::path::Segment;

use super::handle::current_load;
use super::wide::is_refusal;

pub(super) const ARRAY_ADVICE: &str = "an array needs a `treepack::Array` or `treepack::Value`, \
                            an ndarray with `#[serde(with = \"treepack::ndarray\")]`, \
                            or, if it is 1-d, a `Vec` with `#[serde(with = \"treepack::vec\")]`";

#[derive(Debug)]
pub(crate) struct Failure(pub Error);

pub(super) type Outcome<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn mismatch(message: impl Display) -> Self {
        Self(Error::mismatch(message))
    }

    pub fn within(self, segment: Segment<'_>) -> Self {
        Self(self.0.within(segment))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl de::Error for Failure {
    fn custom<T: Display>(message: T) -> Self {
        let error = <Error as de::Error>::custom(message);
        if is_refusal(error.message()) {
            current_load().inspect(|load| load.has_refused_wide.set(true));
        }
        Self(error)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        match found {
            // The only newtype struct that we give is a handle, or a 0-d array in place of one.
            Unexpected::NewtypeStruct => Self::mismatch(format_args!(
                "expected {expected}, found an array or another tagged node; {ARRAY_ADVICE}"
            )),
            Unexpected::Unit => Self::mismatch(format_args!("expected {expected}, found null")),
            found => Self::mismatch(format_args!("expected {expected}, found {found}")),
        }
    }
}
