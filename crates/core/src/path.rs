//! Paths: how a place in the tree is spelled, read and remembered.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt::{self, Display, Write};
use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};

/// From a node to one of its children. Displays with its leading slash.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Segment<'a> {
    /// An entry of a dict or a record, by its name.
    Key(&'a str),
    /// An item of a list or a tuple.
    Index(usize),
}

impl Display for Segment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('/')?;
        match self {
            Segment::Index(index) => index.fmt(f),
            Segment::Key(key) => key.chars().try_for_each(|character| match character {
                '~' => f.write_str("~0"),
                '/' => f.write_str("~1"),
                '*' => f.write_str("~2"),
                other => f.write_char(other),
            }),
        }
    }
}

/// The path of the entry `name` of the dict at `parent`.
pub fn child_path(parent: &str, name: &str) -> String {
    format!("{parent}{}", Segment::Key(name))
}

/// The still escaped segments of a path. The root, `""`, has none.
pub fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.strip_prefix('/').unwrap_or(path).split('/').skip(usize::from(path.is_empty()))
}

/// The key that a segment spells. A tilde that starts no escape stands for itself.
pub fn unescape(segment: &str) -> Cow<'_, str> {
    if segment.contains('~') {
        Cow::Owned(segment.replace("~1", "/").replace("~2", "*").replace("~0", "~"))
    } else {
        Cow::Borrowed(segment)
    }
}

/// The path of the node being visited. It is kept on the stack, and is spelled out only when it is displayed.
pub struct Trail<'a> {
    parent: Option<(&'a Trail<'a>, Segment<'a>)>,
    /// The number of segments.
    pub depth: usize,
    place: OnceCell<Place>,
}

impl<'a> Trail<'a> {
    /// The empty path.
    pub fn root() -> Self {
        Self { parent: None, depth: 0, place: OnceCell::new() }
    }

    /// The path of a child of this node.
    #[inline]
    pub fn child(&'a self, segment: Segment<'a>) -> Self {
        Self { parent: Some((self, segment)), depth: self.depth + 1, place: OnceCell::new() }
    }

    /// The segments, from the root on.
    pub fn segments(&self) -> Vec<Segment<'a>> {
        let mut segments =
            Vec::from_iter(std::iter::successors(self.parent, |(up, _)| up.parent).map(|(_, last)| last));
        segments.reverse();
        segments
    }

    /// This trail in a form that outlives the visit. Siblings share what is above them.
    pub fn place(&self) -> Place {
        let build =
            || Place(self.parent.map(|(up, segment)| Arc::new((up.place(), segment.to_compact_string()))));
        self.place.get_or_init(build).clone()
    }
}

impl Display for Trail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.segments().iter().try_for_each(|segment| segment.fmt(f))
    }
}

/// An owned path, for the errors of an array that is read later.
#[derive(Clone)]
pub struct Place(Option<Arc<(Place, CompactString)>>);

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_deref().map_or(Ok(()), |(parent, segment)| write!(f, "{parent}{segment}"))
    }
}
