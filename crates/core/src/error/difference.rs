//! One place in which two trees differ, as a comparison or a failed restore lists it.

use std::fmt::{self, Display};

use crate::text::Printable;

/// How two trees differ at one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DifferenceKind {
    /// Only the first tree has this node. In a restore, the first tree is the caller's buffers.
    Missing,
    /// Only the second tree has this node.
    Unexpected,
    /// The nodes are of different kinds, or differ in class, hint or placement.
    Node,
    /// The arrays' dtypes differ.
    DType,
    /// The arrays' shapes differ.
    Shape,
    /// Two ordered dicts have their keys in different orders.
    Order,
    /// The nodes are alike but for their numbers, text or bytes.
    Data,
}

/// One difference between two trees. It displays as its path and a description.
#[derive(Clone, Debug)]
pub struct Difference {
    path: String,
    kind: DifferenceKind,
    description: String,
    largest_error: Option<f64>,
}

impl Difference {
    /// A difference of this kind at `path`.
    pub fn new(path: impl Display, kind: DifferenceKind, description: impl Display) -> Self {
        Self { path: path.to_string(), kind, description: description.to_string(), largest_error: None }
    }

    /// Sets the [`largest_error`](Self::largest_error).
    #[must_use]
    pub fn with_largest_error(self, largest_error: Option<f64>) -> Self {
        Self { largest_error, ..self }
    }

    /// Where the trees differ.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What differs there.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// How they differ.
    pub fn kind(&self) -> DifferenceKind {
        self.kind
    }

    /// For numbers and numeric arrays, the largest `|a - b|`. It is NaN if only one side has a NaN.
    pub fn largest_error(&self) -> Option<f64> {
        self.largest_error
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.path.is_empty() { "(root)" } else { &self.path };
        write!(f, "{}: {}", Printable(path), Printable(&self.description))
    }
}
