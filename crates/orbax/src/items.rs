//! What a checkpoint's folder holds: one item, or a folder for each of several.

use std::collections::BTreeSet;

use treepack_codec::format::ReadSettings;
use treepack_codec::{Dict, Placement, Tuple, Value};
use treepack_core::path::child_path;
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Result};
use treepack_store::{FolderEntry, Location, map_requests};

use crate::files::{confine, damaged, read_json, unsupported};
use crate::pytree::{METADATA, aggregated, read_pytree};

const STEP_METADATA: &str = "_CHECKPOINT_METADATA";
const COMMIT_MARK: &str = "commit_success.txt";
const TEMPORARY: &str = ".orbax-checkpoint-tmp";
/// Composite items may have composite items.
const MAX_NESTING: usize = 4;

/// The tree of a checkpoint's folder: a step, or one of its items. Its arrays stay unread.
///
/// A step gives a dict of its items, unless it has only the one that Orbax names by default, and perhaps metrics. A leaf or an item that
/// cannot be read, or that the selection in `settings` leaves out, is a [`Value::Unreadable`].
///
/// Fails if the save did not finish, or if what describes the whole tree is missing or damaged.
pub fn read_orbax(folder: &Location, settings: &ReadSettings) -> Result<Value> {
    let read = || {
        let absolute = folder.clone().absolute();
        if absolute.path().iter().rev().take(2).any(|name| name.to_string_lossy().contains(TEMPORARY)) {
            return Err(unfinished());
        }
        Item { folder: folder.clone(), handler: "", path: Some(String::new()), depth: 0, settings }.read()
    };
    read().map_err(|error| error.in_file(Some(folder.path())))
}

fn unfinished() -> Error {
    Error::new(
        ErrorKind::Truncated,
        "Orbax has not finished saving this checkpoint; wait, or use an earlier step",
    )
}

struct Item<'a> {
    folder: Location,
    /// The class that saved it, if the step says.
    handler: &'a str,
    /// Where it will be in the whole tree, unless it is reshaped on the way there.
    path: Option<String>,
    depth: usize,
    settings: &'a ReadSettings,
}

impl Item<'_> {
    fn read(self) -> Result<Value> {
        let entries = self.folder.list()?;
        let has = |name| entries.iter().any(|entry| entry.name == name && !entry.is_folder);
        let step = match has(STEP_METADATA) {
            true => read_json(&self.folder.join(STEP_METADATA), self.settings.limits)?,
            false => Value::Null,
        };
        // In a bucket, a save is made under its final name.
        if self.depth == 0
            && step.get("/commit_timestamp_nsecs").is_some_and(Value::is_null)
            && !has(COMMIT_MARK)
        {
            return Err(unfinished()
                .with_advice(format_args!("if you know it to be whole, add a file {COMMIT_MARK}")));
        }
        let handlers = step.get("/item_handlers");
        let handler = handlers.and_then(Value::as_str).unwrap_or(self.handler);
        let class = handler.rsplit('.').next().unwrap_or_default();
        let reshape = reshaping(class);
        let item = Item { handler, path: self.path.filter(|_| reshape.is_none()), ..self };
        let tree = if has(METADATA) {
            read_pytree(&item.folder, &entries, item.path.as_deref(), item.settings)?
        } else if has("checkpoint") {
            return Err(aggregated());
        } else if has("manifest.ocdbt") || has("_sharding") || is_of_pytrees(class) {
            return Err(damaged(format_args!("the file {METADATA} is missing")));
        } else if handlers.is_some_and(|handlers| handlers.as_dict().is_some()) || has_folders(&entries) {
            item.read_items(&entries, handlers.and_then(Value::as_dict).unwrap_or(&Dict::new()))?
        } else {
            item.read_files(&entries)?
        };
        // If a part is unreadable, the tree that shows which is the better answer.
        Ok(reshape.and_then(|reshape| reshape(&tree)).unwrap_or(tree))
    }

    fn read_items(&self, entries: &[FolderEntry], handlers: &Dict) -> Result<Value> {
        if self.depth == MAX_NESTING {
            return Err(unsupported("the item is a deep tree of folders"));
        }
        let folders = entries.iter().filter(|entry| entry.is_folder && !entry.name.starts_with('.'));
        let present = BTreeSet::from_iter(folders.map(|entry| &*entry.name));
        let names = Vec::from_iter(&present | &handlers.iter().map(|(name, _)| name).collect());
        let handler = |name: &str| handlers.get(name).and_then(Value::as_str).unwrap_or_default();
        let read = |name: &str, path| match present.contains(name) {
            true if name.contains(TEMPORARY) => Err(unfinished()),
            true => {
                let folder = self.folder.inside(name)?;
                Item { folder, handler: handler(name), path, depth: self.depth + 1, ..*self }.read()
            }
            false => Err(damaged(format_args!("the folder of the item {} is missing", Excerpt(name)))),
        };
        // A manager with `best_fn` adds the metrics of its own accord.
        match Vec::from_iter(names.iter().copied().filter(|&name| name != "metrics"))[..] {
            [only @ "default"] => return read(only, self.path.clone()),
            [only @ ("state" | "pytree")] if handler(only).contains(".v1.") => {
                return read(only, self.path.clone());
            }
            _ => {}
        }
        let items = map_requests(&self.folder, &names, |&name| {
            let item =
                confine(&self.folder, read(name, self.path.as_ref().map(|path| child_path(path, name))))?;
            Ok(item.unwrap_or_else(|unreadable| unreadable))
        })?;
        Ok(Value::dict(names.into_iter().zip(items)))
    }

    /// One file of JSON is its value. Several, as from each process's data loader, are a dict by their names.
    fn read_files(&self, entries: &[FolderEntry]) -> Result<Value> {
        let names = entries.iter().map(|entry| &*entry.name);
        let is_content = |name: &&str| ![STEP_METADATA, COMMIT_MARK].contains(name) && !name.starts_with('.');
        let names = Vec::from_iter(BTreeSet::from_iter(names.filter(is_content)));
        let is_json = |name: &str| {
            self.handler.contains("Json") || name.ends_with(".json") || matches!(name, "metadata" | "metrics")
        };
        if let Some(other) = names.iter().find(|name| !is_json(name)) {
            return Err(unsupported(format_args!(
                "the item has the file {} of a custom handler",
                Excerpt(other)
            )));
        }
        let read = |name: &&str| read_json::<Value>(&self.folder.inside(name)?, self.settings.limits);
        match &names[..] {
            [] => Err(damaged("the item has no files")),
            [only] => read(only),
            _ => Ok(Value::dict(names.iter().zip(map_requests(&self.folder, &names, read)?))),
        }
    }
}

fn has_folders(entries: &[FolderEntry]) -> bool {
    entries.iter().any(|entry| entry.is_folder && !entry.name.starts_with('.'))
}

fn is_of_pytrees(class: &str) -> bool {
    matches!(class, "StandardCheckpointHandler" | "PyTreeCheckpointHandler" | "PyTreeHandler")
}

/// For the handlers that store one value as a small tree: how to get it back.
fn reshaping(class: &str) -> Option<fn(&Value) -> Option<Value>> {
    Some(match class {
        "ArrayCheckpointHandler" => {
            |tree| Some(tree.as_dict().filter(|dict| dict.len() == 1)?.iter().next()?.1.clone())
        }
        "JaxRandomKeyCheckpointHandler" => |tree| {
            let data =
                tree.get("/jax_random_key/checkpoint")?.as_array()?.clone().with_placement(Placement::Device);
            // The generator is not stored, and Orbax takes JAX's default.
            match tree.get("/jax_random_key_metadata/typed")?.as_bool()? && data.shape().last() == Some(&2) {
                true => data.with_hint("prng:threefry2x32").ok().map(Value::Array),
                false => Some(data.into()),
            }
        },
        "NumpyRandomKeyCheckpointHandler" => |tree| {
            let state = tree.get("/np_random_key")?;
            match tree.get("/np_random_key_metadata/legacy")?.as_bool()? {
                true => Some(Tuple::new(state.as_items()?.to_vec()).into()),
                false => Some(state.clone()),
            }
        },
        _ => return None,
    })
}
