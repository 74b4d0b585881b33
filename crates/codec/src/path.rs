//! Paths: how a place in the tree is spelled, read and remembered.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt::{self, Display, Write};
use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};

/// From a node to one of its children. Displays with its leading slash.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('/')?;
        match self {
            Step::Index(index) => index.fmt(f),
            Step::Key(key) => key.chars().try_for_each(|character| match character {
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
    format!("{parent}{}", Step::Key(name))
}

/// The still escaped segments of a path. The root, `""`, has none.
pub(crate) fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.strip_prefix('/').unwrap_or(path).split('/').skip(usize::from(path.is_empty()))
}

/// The key that a segment spells. A tilde that starts no escape stands for itself.
pub(crate) fn unescape(segment: &str) -> Cow<'_, str> {
    if segment.contains('~') {
        Cow::Owned(segment.replace("~1", "/").replace("~2", "*").replace("~0", "~"))
    } else {
        Cow::Borrowed(segment)
    }
}

/// The way from the root to the node being visited, kept on the stack at no cost.
pub(crate) struct Trail<'a> {
    parent: Option<(&'a Trail<'a>, Step<'a>)>,
    pub depth: usize,
    place: OnceCell<Place>,
}

impl<'a> Trail<'a> {
    pub fn root() -> Self {
        Self { parent: None, depth: 0, place: OnceCell::new() }
    }

    #[inline]
    pub fn child(&'a self, step: Step<'a>) -> Self {
        Self { parent: Some((self, step)), depth: self.depth + 1, place: OnceCell::new() }
    }

    /// This trail in a form that outlives the visit. Siblings share what is above them.
    pub fn place(&self) -> Place {
        let build = || Place(self.parent.map(|(up, step)| Arc::new((up.place(), step.to_compact_string()))));
        self.place.get_or_init(build).clone()
    }
}

impl Display for Trail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut steps = Vec::with_capacity(self.depth);
        let mut trail = self;
        while let Some((parent, step)) = trail.parent {
            steps.push(step);
            trail = parent;
        }
        steps.iter().rev().try_for_each(|step| step.fmt(f))
    }
}

/// An owned path, for the errors of an array that is read later.
#[derive(Clone)]
pub(crate) struct Place(Option<Arc<(Place, CompactString)>>);

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_deref().map_or(Ok(()), |(parent, step)| write!(f, "{parent}{step}"))
    }
}

/// Shows text with its control characters escaped, so that a key cannot drive the terminal.
#[derive(Debug)]
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders_text {
                character.escape_default().fmt(f)
            } else {
                f.write_char(character)
            }
        })
    }
}
