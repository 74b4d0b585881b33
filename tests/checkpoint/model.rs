//! A file system in memory, in which any operation can fail and the power can go at any moment.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use treepack::{Error, Result};
use treepack_core::io::Sink;
use treepack_store::{FolderEntry, Mapping, Opened, PendingFile, Storage, Unsynced, WriteMode};
use treepack_tests::short_or_full;

type Names = BTreeMap<String, usize>;
/// Names that are set or removed together. A rename is two.
type Change = Vec<(String, Option<usize>)>;

#[derive(Clone, Debug)]
enum Node {
    File { content: Arc<Vec<u8>>, is_synced: bool },
    Folder { synced: Names, unsynced: Vec<Change> },
}

/// The root is the first node.
#[derive(Clone, Debug)]
pub struct Image(Vec<Node>);

#[derive(Debug, Default)]
pub struct Log {
    pub operations: usize,
    /// The operations that fail, and how.
    pub failing: Option<(std::ops::Range<usize>, ErrorKind)>,
    /// Syncing a folder whose name starts so does nothing, for seeing that the model would notice.
    pub unsynced_prefix: Option<&'static str>,
    /// The image before each operation, if a test asks for them.
    pub history: Option<Vec<Image>>,
    pub opened: Vec<String>,
    /// The numbers of the operations that have read or linked a file of arrays.
    pub on_arrays: Vec<usize>,
    pub bytes_written: usize,
    pub refuses_links: bool,
}

#[derive(Debug)]
pub struct Model {
    itself: Weak<Self>,
    image: Mutex<Image>,
    log: Mutex<Log>,
    /// Whoever holds it keeps every write waiting.
    pub gate: Mutex<()>,
}

fn empty_folder() -> Node {
    Node::Folder { synced: Names::new(), unsynced: Vec::new() }
}

fn changed<'a>(mut names: Names, changes: impl IntoIterator<Item = &'a Change>) -> Names {
    for (name, node) in changes.into_iter().flatten() {
        names.remove(name);
        names.extend(node.map(|node| (name.clone(), node)));
    }
    names
}

impl Image {
    fn names(&self, folder: usize) -> io::Result<Names> {
        let Node::Folder { synced, unsynced } = &self.0[folder] else {
            return Err(ErrorKind::NotADirectory.into());
        };
        Ok(changed(synced.clone(), unsynced))
    }

    pub fn find(&self, path: &Path) -> io::Result<usize> {
        let down = |folder, name: &std::ffi::OsStr| {
            self.names(folder)?.remove(name.to_str().unwrap()).ok_or(ErrorKind::NotFound.into())
        };
        path.iter().skip(1).try_fold(0, down)
    }

    /// Every name that a node has.
    pub fn paths_of(&self, node: usize) -> Vec<PathBuf> {
        let (mut found, mut open) = (Vec::new(), vec![(PathBuf::from("/"), 0)]);
        while let Some((path, own)) = open.pop() {
            open.extend(self.names(own).into_iter().flatten().map(|(name, child)| (path.join(name), child)));
            found.extend((own == node).then_some(path));
        }
        found
    }

    fn change(&mut self, names: &[(&Path, Option<usize>)]) -> io::Result<()> {
        // Between two folders, either half of a rename may be lost.
        if let [from, to] = names
            && from.0.parent() != to.0.parent()
        {
            return self.change(&[*to]).and_then(|()| self.change(&[*from]));
        }
        let folder = self.find(names[0].0.parent().unwrap())?;
        let Node::Folder { unsynced, .. } = &mut self.0[folder] else {
            return Err(ErrorKind::NotADirectory.into());
        };
        unsynced.push(
            names
                .iter()
                .map(|(path, node)| (path.file_name().unwrap().to_str().unwrap().to_owned(), *node))
                .collect(),
        );
        Ok(())
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.0.push(node);
        self.change(&[(path, Some(self.0.len() - 1))]).map(|()| self.0.len() - 1)
    }

    /// Everything that a power cut could leave: any of the unsynced changes of names, and no unsynced content.
    ///
    /// The short run tries a folder's changes only all, none, and all but the first.
    pub fn after_power_cuts(&self) -> Vec<Image> {
        let mut bare = self.clone();
        for node in &mut bare.0 {
            if let Node::File { content, is_synced: false } = node {
                *content = Arc::new(vec![0; content.len()]);
            }
        }
        // Each with the nodes that it can reach and has yet to decide.
        let (mut images, mut open) = (Vec::new(), vec![(bare, vec![0])]);
        while let Some((image, mut nodes)) = open.pop() {
            let Some(node) = nodes.pop() else {
                images.push(image);
                continue;
            };
            let Node::Folder { synced, unsynced } = &image.0[node] else {
                open.push((image, nodes));
                continue;
            };
            let all = (1usize << unsynced.len()) - 1;
            let with = |kept: usize| {
                let changes = unsynced.iter().enumerate().filter(|(index, _)| kept >> index & 1 == 1);
                changed(synced.clone(), changes.map(|(_, change)| change))
            };
            let subsets = short_or_full(vec![0, all, all & !1], Vec::from_iter(0..=all));
            for names in BTreeSet::from_iter(subsets.into_iter().map(with)) {
                let (mut image, nodes) =
                    (image.clone(), nodes.iter().chain(names.values()).copied().collect());
                image.0[node] = Node::Folder { synced: names, unsynced: Vec::new() };
                open.push((image, nodes));
            }
        }
        images
    }

    /// Equal for images that show the same names and contents.
    pub fn fingerprint(&self, node: usize) -> String {
        match &self.0[node] {
            Node::File { content, .. } => crc32fast::hash(content).to_string(),
            Node::Folder { .. } => {
                let entries = self.names(node).unwrap().into_iter();
                entries.map(|(name, node)| format!("{name}({})", self.fingerprint(node))).collect()
            }
        }
    }
}

impl Model {
    pub fn new() -> Arc<Self> {
        Self::of(Image(vec![empty_folder()]))
    }

    pub fn of(image: Image) -> Arc<Self> {
        Arc::new_cyclic(|itself| Self {
            itself: itself.clone(),
            image: Mutex::new(image),
            log: Mutex::default(),
            gate: Mutex::default(),
        })
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn image(&self) -> Image {
        self.image.lock().unwrap().clone()
    }

    /// Makes a whole file in one operation.
    pub fn put(&self, file: &Path, content: Vec<u8>) -> io::Result<()> {
        self.run(|image| {
            image.create(file, Node::File { content: content.into(), is_synced: true }).map(drop)
        })
    }

    fn run<T>(&self, operation: impl FnOnce(&mut Image) -> io::Result<T>) -> io::Result<T> {
        self.run_on(false, operation)
    }

    fn run_on<T>(
        &self,
        is_on_arrays: bool,
        operation: impl FnOnce(&mut Image) -> io::Result<T>,
    ) -> io::Result<T> {
        let (mut image, mut log) = (self.image.lock().unwrap(), self.log());
        let number = log.operations;
        log.on_arrays.extend(is_on_arrays.then_some(number));
        log.history.iter_mut().for_each(|history| history.push(image.clone()));
        log.operations += 1;
        match &log.failing {
            Some((numbers, kind)) if numbers.contains(&number) => Err((*kind).into()),
            _ => operation(&mut image),
        }
    }

    fn on_file(&self, file: usize, change: impl FnOnce(&mut Vec<u8>, &mut bool)) -> Result<()> {
        let done = self.run(|image| match &mut image.0[file] {
            Node::File { content, is_synced } => {
                change(Arc::make_mut(content), is_synced);
                Ok(())
            }
            Node::Folder { .. } => Err(ErrorKind::IsADirectory.into()),
        });
        done.map_err(|cause| Error::io("the model failed", cause))
    }
}

struct OpenFile<'a>(&'a Model, usize);

impl Sink for OpenFile<'_> {
    fn reserve(&mut self, _: u64) -> Result<()> {
        self.0.on_file(self.1, |_, _| ())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.log().bytes_written += bytes.len();
        self.0.on_file(self.1, |content, _| content.extend_from_slice(bytes))
    }
}

impl PendingFile for OpenFile<'_> {
    fn commit(self: Box<Self>) -> Result<()> {
        self.0.on_file(self.1, |_, is_synced| *is_synced = true)
    }

    fn commit_unsynced(self: Box<Self>) -> Result<Unsynced> {
        let (model, file) = (self.0.itself.upgrade().unwrap(), self.1);
        Ok(Unsynced::new(move || Box::new(OpenFile(&model, file)).commit()))
    }
}

impl Storage for Model {
    fn is_remote(&self) -> bool {
        false
    }

    fn has_atomic_renames(&self, _: &Path) -> bool {
        true
    }

    fn walk(&self, _: &Path, _: &dyn Fn(&Path, bool) -> bool) -> Result<Vec<PathBuf>> {
        unreachable!("only datasets walk folders")
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        self.run(|image| {
            let entry = |(name, node): (String, usize)| FolderEntry {
                name,
                is_folder: image.names(node).is_ok(),
                bytes: None,
            };
            Ok(image.names(image.find(folder)?)?.into_iter().map(entry).collect())
        })
    }

    fn open(&self, file: &Path, _: Option<Mapping>) -> Result<Opened> {
        let name = file.file_name().unwrap().to_str().unwrap();
        self.log().opened.push(name.to_owned());
        let opened = self.run_on(name.starts_with("arrays"), |image| match &image.0[image.find(file)?] {
            Node::File { content, .. } => Ok(Opened::Seekable(content.clone())),
            Node::Folder { .. } => Err(ErrorKind::IsADirectory.into()),
        });
        opened.map_err(|cause| Error::io("cannot open", cause))
    }

    fn create(&self, file: &Path, mode: WriteMode) -> Result<Box<dyn PendingFile + '_>> {
        assert_eq!(mode, WriteMode::InPlace);
        drop(self.gate.lock());
        let created =
            self.run(|image| image.create(file, Node::File { content: Arc::default(), is_synced: false }));
        let file = created.map_err(|cause| Error::io("cannot create", cause))?;
        Ok(Box::new(OpenFile(self, file)))
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.run(|image| image.create(folder, empty_folder()).map(drop))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let name = folder.file_name().unwrap_or_default().to_str().unwrap();
        let is_skipped = self.log().unsynced_prefix.is_some_and(|prefix| name.starts_with(prefix));
        self.run(|image| {
            let folder = image.find(folder)?;
            if !is_skipped {
                image.0[folder] = Node::Folder { synced: image.names(folder)?, unsynced: Vec::new() };
            }
            Ok(())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.run(|image| match image.find(to).and_then(|old| image.names(old)) {
            Ok(names) if !names.is_empty() => Err(ErrorKind::DirectoryNotEmpty.into()),
            _ => image.change(&[(from, None), (to, Some(image.find(from)?))]),
        })
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.log().refuses_links {
            return Err(ErrorKind::PermissionDenied.into());
        }
        self.run_on(true, |image| image.change(&[(to, Some(image.find(from)?))]))
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        self.run(|image| image.find(file).and_then(|_| image.change(&[(file, None)])))
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.run(|image| match image.names(image.find(folder)?)?.is_empty() {
            true => image.change(&[(folder, None)]),
            false => Err(ErrorKind::DirectoryNotEmpty.into()),
        })
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.run(|_| Ok(Box::new(()) as _))
    }
}
