//! The tree that one reader gets of a sharded step: a rank's own, or that of them all.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use treepack_codec::format::{Document, Entry, is_selected};
use treepack_core::path::{Trail, segments};
use treepack_step::{RankFiles, check_size, hash};

use super::index::{BY_RANK_CLASS, ESCAPE, Index, MARKED_CLASS, MAX_SMALL, Reference, TEXT, child_name};
use super::layout::Layout;
use super::stored::{Reads, Stored, StoredBox};
use super::table::Table;
use crate::checkpoint::step::Step;
use crate::load::Purpose;
use crate::{Array, Error, ErrorKind, LeftOut, LoadOptions, Placement, Result, Value};

/// Up to this many ranks, a reader asks a bucket for all the headers that it may need at once.
const MAX_OPENED_AHEAD: usize = 128;

/// The paths of the keys that only some ranks have. A reader that is one of the ranks learns which are its own.
type PartialKeys = Vec<(String, Option<bool>)>;

/// Whose values a load takes.
#[derive(Clone, Default)]
pub(crate) struct RankChoice {
    pub named: Option<usize>,
    /// The rank of the manager that reads, and how many its job has.
    pub job: Option<(usize, usize)>,
    /// With it, a rank gets the others' keys too.
    pub united: Option<Arc<dyn Fn(PartialKeys) + Send + Sync>>,
}

impl fmt::Debug for RankChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RankChoice")
            .field("named", &self.named)
            .field("job", &self.job)
            .finish_non_exhaustive()
    }
}

/// A step's files, which are all there with their sizes as far as that shows at no cost, and its index.
pub(crate) struct Opened {
    step: Step,
    files: Arc<RankFiles>,
    text: Vec<u8>,
}

/// `text` is the index, checked. A job's ranks agree on what they meet as they read, so they open no file ahead.
pub(crate) fn open_index(step: &Step, text: Vec<u8>, options: &LoadOptions) -> Result<Opened> {
    let (entries, checks) = (step.manifest.array_files(), !options.settings.skip_checksums);
    let by_rank = entries.iter().map(|file| (file.rank.unwrap_or(0), &*file.name, file.summary()));
    let listed: HashMap<_, _> =
        step.folder.list()?.into_iter().map(|entry| (entry.name, entry.bytes)).collect();
    for file in entries.iter().filter(|_| checks) {
        let found =
            listed.get(&file.name).ok_or_else(|| Error::io("cannot open", io::ErrorKind::NotFound.into()));
        let checked = found.and_then(|bytes| check_size(bytes.unwrap_or(file.bytes), file.bytes));
        checked.map_err(|error| error.in_file(Some(step.folder.join(&file.name).path())))?;
    }
    Ok(Opened { step: step.clone(), files: RankFiles::new(&step.folder, by_rank, checks), text })
}

impl Opened {
    /// On a disk, checks each file's size and keeps it open, unless the caller reads only its own pieces, and at once.
    pub fn hold(&self, options: &LoadOptions, purpose: Purpose) -> Result<()> {
        let is_brief = options.ranks.job.is_some() && purpose != Purpose::Open;
        if is_brief || self.step.folder.is_remote() || options.settings.skip_checksums {
            Ok(())
        } else {
            self.files.hold()
        }
    }

    pub fn into_document(self, options: &LoadOptions) -> Result<(Document, Arc<Reads>)> {
        let Self { step, files, text } = self;
        let (settings, RankChoice { named, job, united }) = (&options.settings, &options.ranks);
        let (count, in_step) =
            (step.manifest.ranks.unwrap_or(1), |error: Error| error.in_file(Some(step.path())));
        if let Some(rank) = named.filter(|&rank| rank >= count) {
            let message = format!("the step has no rank {rank}: it was saved by {count}, which count from 0");
            return Err(in_step(Error::mismatch(message)));
        }
        let rank = named.or(job.filter(|job| job.1 == count).map(|job| job.0));
        let is_partial = (named.is_some() || job.is_some() || settings.selects()).into();
        let reads = Arc::new(Reads { files, checks: !settings.skip_checksums, is_partial });
        let (mut view, tree) = View::new(&step, text, options, rank, reads.clone()).map_err(in_step)?;
        let tree = view.node(tree, "", &Trail::root()).map_err(in_step)?.unwrap_or_default();
        let document = Document::of_entry(Entry::Tree(tree), Some(step.path()), settings)?;

        let mut differing = view.differing;
        if let Some(patterns) = settings.selection() {
            let mut is_wanted = is_selected(&patterns, &differing).into_iter();
            // A pattern may also lead inside a value that differs.
            let leads_inside = |path: &str| {
                patterns.iter().any(|pattern| segments(path).zip(segments(pattern)).all(|(a, b)| a == b))
            };
            differing.retain(|path| is_wanted.next() == Some(true) || leads_inside(path));
        }
        options.leave_out((!differing.is_empty()).then_some(LeftOut::OtherRanks(differing)))?;
        if let Some(report) = united.as_ref().filter(|_| named.is_some() || job.is_some()) {
            let root = String::from_iter(segments(&settings.root).flat_map(|segment| ["/", segment]));
            let below_root =
                |(path, is_own): (String, _)| Some((path.strip_prefix(&root)?.to_owned(), is_own));
            report(view.partial.into_iter().filter_map(below_root).collect());
        }
        if step.folder.is_remote() {
            reads.files.open(likely_writers(&view.arrays, rank).into_iter());
        }
        Ok((document, reads))
    }
}

/// Those of the arrays that the selection has left. In a large job, a rank most likely wants only its own cells.
fn likely_writers(arrays: &[Weak<Stored>], rank: Option<usize>) -> HashSet<usize> {
    let arrays = Vec::from_iter(arrays.iter().filter_map(Weak::upgrade));
    let (mut all, mut seen) = (HashSet::new(), HashSet::new());
    for stored in arrays.iter().filter(|stored| seen.insert(Arc::as_ptr(&stored.writers))) {
        all.extend(stored.writers.iter());
        if all.len() > MAX_OPENED_AHEAD {
            let whole = arrays.iter().filter(|stored| stored.layout.count == 1);
            return whole.flat_map(|stored| stored.writers.iter()).chain(rank).collect();
        }
    }
    all.into_iter().chain(rank).collect()
}

fn misfit() -> Error {
    Error::malformed("the index does not describe a tree")
}

struct View<'a> {
    options: &'a LoadOptions,
    rank: Option<usize>,
    reads: Arc<Reads>,
    tables: Vec<Arc<Table>>,
    layouts: Vec<Arc<Layout>>,
    /// Of all the step's data.
    hash: u128,
    arrays: Vec<Weak<Stored>>,
    /// The paths at which the first rank's value stands for different ones.
    differing: Vec<String>,
    partial: PartialKeys,
}

impl<'a> View<'a> {
    fn new(
        step: &Step,
        text: Vec<u8>,
        options: &'a LoadOptions,
        rank: Option<usize>,
        reads: Arc<Reads>,
    ) -> Result<(Self, Value)> {
        let Index { tree, kinds, tables } =
            LoadOptions::new().limits(options.settings.limits).from_slice(&text)?;
        drop(text);
        let tables = tables.into_iter().map(|text| Table::parse(&text).map(Arc::new).ok_or_else(misfit));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        // Each piece has an entry in a header, so the files' size bounds what the tables may stand for.
        let max_pieces = usize::try_from(step.bytes() / 16).unwrap_or(usize::MAX);
        let is_too_long = |table: &Arc<Table>| {
            table.len() / 3 > max_pieces.saturating_mul(step.manifest.ranks.unwrap_or(1))
        };
        let layouts = kinds.into_iter().map(|kind| Layout::new(kind, &tables, max_pieces).map(Arc::new));
        let layouts =
            layouts.collect::<Option<_>>().filter(|_| !tables.iter().any(is_too_long)).ok_or_else(misfit)?;
        let hashes = step.manifest.array_files().iter().flat_map(|file| file.hash.to_le_bytes());
        let hash = hash(&Vec::from_iter(hashes.chain(step.manifest.main.crc.to_le_bytes())));
        let (arrays, differing, partial) = Default::default();
        Ok((Self { options, rank, reads, tables, layouts, hash, arrays, differing, partial }, tree))
    }

    /// `None` for a key that this reader does not get.
    fn node(&mut self, mut node: Value, name: &str, trail: &Trail<'_>) -> Result<Option<Value>> {
        match &mut node {
            Value::String(text) if text.starts_with(ESCAPE) => {
                return self.escaped(text, name, trail).map(Some);
            }
            Value::Record(record) if record.class() == BY_RANK_CLASS => {
                return self.by_rank(node, name, trail);
            }
            Value::Record(record) if record.class() == MARKED_CLASS => {
                let mut array =
                    self.escaped(node.get("array").and_then(Value::as_str).ok_or_else(misfit)?, name, trail)?;
                array.set_marks(node.marks().clone());
                return Ok(Some(array));
            }
            _ => {}
        }
        let keys = node.as_dict().map(|dict| Vec::from_iter(dict.iter().map(|(name, _)| dict.key(name))));
        let mut is_kept = Vec::new();
        for (index, (segment, child)) in node.children_mut().enumerate() {
            let name = child_name(name, keys.as_ref().and_then(|keys| keys[index].as_ref()), index);
            let found = self.node(std::mem::take(child), &name, &trail.child(segment))?;
            is_kept.push(found.is_some());
            *child = found.unwrap_or_default();
        }
        if let Some(dict) = node.as_dict_mut().filter(|_| is_kept.contains(&false)) {
            let mut is_kept = is_kept.into_iter();
            dict.retain(|_, _| is_kept.next() == Some(true));
        }
        Ok(Some(node))
    }

    fn by_rank(&mut self, mut node: Value, name: &str, trail: &Trail<'_>) -> Result<Option<Value>> {
        let is = |flag| node.get(flag).and_then(Value::as_bool).ok_or_else(misfit);
        let (is_partial, is_large) = (is("is_partial")?, is("is_large")?);
        let choices = node
            .get("choices")
            .and_then(|table| self.tables.get(table.as_u64()? as usize))
            .ok_or_else(misfit)?;
        let own = self.rank.map(|rank| choices.get(rank).unwrap_or(0).checked_sub(1));
        let variants = node.get_mut("variants").and_then(Value::as_items_mut).ok_or_else(misfit)?;
        let differs = variants.len() > 1;
        self.partial.extend(is_partial.then(|| (trail.to_string(), own.map(|own| own.is_some()))));
        let choice = match own {
            Some(Some(own)) => own,
            Some(None) if is_partial && (differs || self.options.ranks.united.is_none()) => return Ok(None),
            _ if differs && is_large => return too_different().map(Some),
            _ => {
                self.differing.extend(differs.then(|| trail.to_string()));
                0
            }
        };
        self.node(std::mem::take(variants.get_mut(choice).ok_or_else(misfit)?), name, trail)
    }

    fn escaped(&mut self, text: &str, name: &str, trail: &Trail<'_>) -> Result<Value> {
        let rest = text.strip_prefix(ESCAPE).ok_or_else(misfit)?;
        match rest.strip_prefix(TEXT) {
            _ if rest.starts_with(ESCAPE) => Ok(rest.into()),
            Some(text) => LoadOptions::new().limits(self.options.settings.limits).from_slice(text.as_bytes()),
            None => self
                .array(Reference::parse(text).ok_or_else(misfit)?, name, trail)
                .map_err(|error| error.at(trail)),
        }
    }

    fn array(&mut self, reference: Reference, name: &str, trail: &Trail<'_>) -> Result<Value> {
        let table = |number: usize| self.tables.get(number).cloned().ok_or_else(misfit);
        let (writers, differences) =
            (table(reference.writers)?, reference.differences.map(table).transpose()?);
        let layout = self
            .layouts
            .get(reference.kind)
            .filter(|layout| layout.count.checked_mul(layout.kind.parts) == Some(writers.len()));
        let (layout, name) =
            (layout.ok_or_else(misfit)?.clone(), reference.name.unwrap_or_else(|| name.to_owned()));
        let (elements, shape) = (&layout.kind.elements, &layout.kind.shape);
        let len = shape.iter().product::<usize>() * elements.item_size;
        let mut own = differences.clone().zip(self.rank);
        if let Some(table) = &differences {
            let holders = table.iter().skip(table.len() / 3).take(table.len() / 3);
            // A rank that had no part in a small array gets the first one's, as anyone does.
            own.take_if(|(_, rank)| len <= MAX_SMALL && !holders.into_iter().any(|holder| holder == *rank));
            match own {
                None if len > MAX_SMALL => return too_different(),
                None => self.differing.push(trail.to_string()),
                Some(_) => {}
            }
        }
        let identity =
            hash(format!("{} {:?} {name}", self.hash, own.as_ref().map(|(_, rank)| rank)).as_bytes());
        let array = if len == 0 {
            Array::from_bytes(elements.dtype.parse()?, shape, Vec::new())
        } else {
            let (reads, layout) = (self.reads.clone(), layout.clone());
            let stored = Arc::new(Stored { reads, layout, name, writers, differences: own, identity });
            self.arrays.push(Arc::downgrade(&stored));
            Array::from_source(elements.dtype.parse()?, shape, Arc::new(StoredBox::whole(stored)))
        };
        let array =
            array?.with_placement(if elements.on_device { Placement::Device } else { Placement::Host });
        Ok(elements.hint.iter().try_fold(array, |array, hint| array.with_hint(hint))?.into())
    }
}

/// It fails only a load that keeps it.
fn too_different() -> Result<Value> {
    Value::unreadable(Error::new(
        ErrorKind::Unsupported,
        "the ranks saved different arrays here, too large for one to stand for all; restore on as many ranks, or name \
         one with `rank`",
    ))
}
