//! Replacing the weights in a Hugging Face model's folder, all at once.
//!
//! Readers take `model.safetensors` if it is there, and otherwise the index. New shards never have the names of earlier
//! ones, so one change of those two files switches the model, and a reader of the old index cannot get a new shard.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind::NotFound;
use std::path::Path;

use treepack_store::{Location, WriteMode};

use crate::{Compression, Error, Format, LoadOptions, Result, SaveOptions, Value};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const CONFIG: &str = "config.json";
/// Takes the place of a symlink, by a rename.
const STAGED: &str = ".treepack-export.tmp";
/// Weights that `from_pretrained` or another library may be asked for instead.
const OTHER_WEIGHTS: [&str; 6] = [
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
];

pub(super) fn replace_weights(
    path: &Path,
    shards: &[Value],
    save: SaveOptions,
    warn: &dyn Fn(&dyn Display),
) -> Result<()> {
    if save.compression_for(None) != Compression::None
        || save.format.is_some_and(|own| own != Format::Safetensors)
    {
        return Err(Error::invalid("a Hugging Face model's files are safetensors, with no compression"));
    }
    let folder =
        Folder { location: Location::parse(path)?.absolute(), save: save.format(Format::Safetensors) };
    let found = folder.list_or_create()?;
    let mut stale = folder.old_shards(&found);
    let has = |name: &str| found.iter().any(|own| own == name);

    if let [only] = shards {
        folder.replace(SINGLE, |file| folder.save.save(file.path(), only))?;
        stale.splice(..0, has(INDEX).then_some(INDEX));
    } else {
        let is_first = stale.is_empty() && !has(SINGLE) && !has(INDEX);
        let tag = if is_first {
            String::new()
        } else {
            format!("-{:08x}", RandomState::new().hash_one(path) as u32)
        };
        let name = |number| format!("model{tag}-{number:05}-of-{:05}.safetensors", shards.len());
        folder.write_sharded(shards, &Vec::from_iter((1..=shards.len()).map(name)))?;
        if has(SINGLE) {
            folder.location.join(SINGLE).remove_file()?;
            folder.sync().map_err(|error| error.about("the new weights are in place"))?;
        }
    }

    // The new weights are in place, so what goes wrong from here on is no failure of the export.
    if let Err(error) = stale.iter().try_for_each(|name| folder.location.join(name).remove_file()) {
        warn(&format_args!("the new weights are in place, but old ones are left: {error:#}"));
    }
    for name in OTHER_WEIGHTS.into_iter().filter(|name| has(name)) {
        warn(&format_args!("{name} still has its old weights; remove it if nothing needs them"));
    }
    let config = has(CONFIG).then(|| folder.read_json(CONFIG).ok()).flatten().unwrap_or_default();
    let written = if shards.len() == 1 { SINGLE } else { INDEX };
    if config.get("transformers_weights").and_then(Value::as_str).is_some_and(|name| name != written) {
        warn(&format_args!(
            "{CONFIG} leads from_pretrained to another file; remove its `transformers_weights`"
        ));
    }
    Ok(())
}

struct Folder {
    location: Location,
    save: SaveOptions,
}

impl Folder {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.location.list()?.into_iter().map(|entry| entry.name).collect())
    }

    fn list_or_create(&self) -> Result<Vec<String>> {
        match self.list() {
            Err(error) if is_not_found(&error) && !self.location.is_remote() => {
                let parent = Self { location: self.location.parent(), save: self.save.clone() };
                // A parent that is there need not be readable.
                if !parent.location.path().exists() {
                    parent.list_or_create()?;
                }
                self.location.create_folder().and_then(|()| parent.sync()).map(|()| Vec::new())
            }
            listed => listed,
        }
    }

    fn sync(&self) -> Result<()> {
        if self.save.skip_sync { Ok(()) } else { self.location.sync_folder() }
    }

    /// Those of the index, and those that a killed export has left.
    fn old_shards<'a>(&self, found: &'a [String]) -> Vec<&'a str> {
        let indexed = found.iter().any(|name| name == INDEX).then(|| self.indexed_shards().ok()).flatten();
        let is_indexed = |name: &String| {
            name != SINGLE
                && name.ends_with(".safetensors")
                && indexed.iter().any(|shards| shards.contains(name))
        };
        let is_old = |name: &&String| is_shard_name(name) || is_indexed(name) || *name == STAGED;
        found.iter().filter(is_old).map(String::as_str).collect()
    }

    /// With no path, so that an index is not taken for its model.
    fn read_json(&self, name: &str) -> Result<Value> {
        LoadOptions::new().open_input(self.location.join(name).open(None)?)
    }

    fn indexed_shards(&self) -> Result<Vec<String>> {
        let index = self.read_json(INDEX)?;
        let places = index.get("weight_map").into_iter().flat_map(Value::children);
        Ok(places.filter_map(|(_, shard)| shard.as_str().map(str::to_owned)).collect())
    }

    /// A save goes through a symlink, which in the hub's cache leads to a blob that other models share.
    fn replace(&self, name: &str, write: impl FnOnce(&Location) -> Result<()>) -> Result<()> {
        let (file, staged) = (self.location.join(name), self.location.join(STAGED));
        if file.is_remote() || !file.path().is_symlink() {
            return write(&file);
        }
        staged.remove_file()?;
        write(&staged).and_then(|()| staged.rename_to(&file)).inspect_err(|_| drop(staged.remove_file()))?;
        self.sync().map_err(|error| error.about(format_args!("{name} is in place")))
    }

    /// Writes the shards and then their index, or else takes back what it has written.
    fn write_sharded(&self, shards: &[Value], names: &[String]) -> Result<()> {
        let remove =
            |names: &[String]| names.iter().try_for_each(|name| self.location.join(name).remove_file());
        let (total, mut done) = (shards.iter().map(Value::array_bytes).sum(), 0);
        let index = index_text(shards, names, total)?;
        for (position, (shard, name)) in shards.iter().zip(names).enumerate() {
            let mut save = self.save.clone();
            save.keeps_old_file = true;
            if let Some(report) = self.save.settings.progress.clone() {
                save = save.progress(move |bytes, _| report.0(done + bytes, total));
            }
            save.save(self.location.join(name).path(), shard)
                .inspect_err(|_| drop(remove(&names[..position])))?;
            done += shard.array_bytes();
        }
        let found = self.list()?;
        if let Some(name) = names.iter().find(|name| !found.contains(name)) {
            drop(remove(names));
            return Err(Error::invalid(format_args!(
                "{name} was removed; run one export to a folder at a time"
            )));
        }
        let mode = WriteMode::Atomic { sync: !self.save.skip_sync, overwrite: true };
        self.replace(INDEX, |file| file.write(&index, mode)).inspect_err(|_| {
            // A write that has failed may have taken effect, and in a bucket it still can.
            let is_unused = self
                .indexed_shards()
                .map_or_else(|error| is_not_found(&error), |own| !own.contains(&names[0]));
            if is_unused && !self.location.is_remote() {
                drop(remove(names));
            }
        })
    }
}

fn is_not_found(error: &Error) -> bool {
    error.io_error().is_some_and(|cause| cause.kind() == NotFound)
}

/// `model-00001-of-00002.safetensors`, perhaps with a tag. A variant's shards, such as `model.fp16-...`, are not.
fn is_shard_name(name: &str) -> bool {
    let middle = name.strip_prefix("model-").and_then(|rest| rest.strip_suffix(".safetensors"));
    let is_number = |text: &str| text.len() >= 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_tag = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match Vec::from_iter(middle.unwrap_or_default().split('-'))[..] {
        [number, "of", count] => is_number(number) && is_number(count),
        [tag, number, "of", count] => is_tag(tag) && is_number(number) && is_number(count),
        _ => false,
    }
}

/// Not saved as a tree, whose JSON would be tagged if an array had the name `type`.
fn index_text(shards: &[Value], names: &[String], total_size: u64) -> Result<Vec<u8>> {
    let mut places = Vec::new();
    for (shard, file) in shards.iter().zip(names) {
        for (name, _) in shard.as_dict().into_iter().flat_map(|arrays| arrays.iter()) {
            places.push(format!(
                "    {}: \"{file}\"",
                String::from_utf8_lossy(&crate::to_vec(name)?).trim_end()
            ));
        }
    }
    let (metadata, places) = (format!("\"metadata\": {{\"total_size\": {total_size}}}"), places.join(",\n"));
    Ok(format!("{{\n  {metadata},\n  \"weight_map\": {{\n{places}\n  }}\n}}\n").into_bytes())
}
