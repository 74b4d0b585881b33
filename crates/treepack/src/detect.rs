//! Telling a file's format by its content, and giving it to that format's reader.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use treepack_codec::internal::{Binary, Document, Input};

use crate::{Error, ErrorKind, Format, LoadOptions, Result};

/// What a file has besides its tree, for the command to keep or to warn of.
#[derive(Debug)]
pub enum LeftOut {
    /// The arrays or pickles after the first.
    LaterItems,
    /// Bytes after a .npy file's array that are not another one.
    LaterBytes,
    /// Another program's entries in a safetensors header.
    Metadata(BTreeMap<String, String>),
}

#[derive(Clone)]
pub(crate) struct LeftOutFn(pub Arc<dyn Fn(LeftOut) -> Result<()> + Send + Sync>);

impl fmt::Debug for LeftOutFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LeftOutFn")
    }
}

impl LoadOptions {
    /// Tells `report` of what a file has besides its tree. Its error is the load's.
    #[doc(hidden)]
    pub fn on_left_out(mut self, report: impl Fn(LeftOut) -> Result<()> + Send + Sync + 'static) -> Self {
        self.left_out = Some(LeftOutFn(Arc::new(report)));
        self
    }

    /// Leaves a stand-in for each node that cannot be read, for the command to show.
    #[doc(hidden)]
    pub fn keep_refused(mut self) -> Self {
        self.settings.keeps_refused = true;
        self
    }

    #[allow(dead_code, reason = "JSON leaves nothing out")]
    pub(crate) fn leave_out(&self, what: LeftOut) -> Result<()> {
        if !matches!(what, LeftOut::Metadata(_)) {
            tracing::warn!("the file goes on after its first array or pickle, and only that is read");
        }
        self.left_out.as_ref().map_or(Ok(()), |report| report.0(what))
    }

    /// For a long stream that starts with `head`: how much of it to keep, or why none is worth keeping.
    #[cfg_attr(not(feature = "npy"), expect(unused_variables))]
    pub(crate) fn vet(&self, head: &[u8], file: Option<&Path>, will_load: bool) -> Result<u64> {
        let limits = &self.settings.limits;
        match Binary::detect(head) {
            None => {
                Document::check_start(head, file, limits).map_err(|error| against_its_name(error, file))?
            }
            #[cfg(feature = "npy")]
            Some(Binary::Npy) => return treepack_npy::internal::vet(head, limits, will_load),
            // Much text starts as a pickle with no mark can, but does not go on as one.
            #[cfg(feature = "pickle")]
            Some(Binary::PerhapsPickle) => treepack_codec::internal::lease(head, |input| {
                let expansion = treepack_pickle::Expansion::new(limits);
                match treepack_pickle::read_pickle(&treepack_store::Region::whole(input)?, &expansion) {
                    Err(error) if error.kind() == ErrorKind::Malformed => {
                        Err(error.about("this is not JSON, nor any other known format"))
                    }
                    _ => Ok(()),
                }
            })?,
            #[cfg(not(feature = "pickle"))]
            Some(Binary::PerhapsPickle) => Document::check_start(head, file, limits)?,
            Some(_) => {}
        }
        Ok(u64::MAX)
    }

    /// Reads the structure of `input`, which has no compression. `in_memory` is the same bytes.
    #[inline]
    pub(crate) fn document(
        &self,
        input: Arc<dyn Input>,
        in_memory: Option<&[u8]>,
        file: Option<&Path>,
        will_load: bool,
    ) -> Result<Document> {
        let binary = match in_memory.map(Binary::detect) {
            Some(None) => None,
            _ => detect(&*input, file).map_err(|error| error.in_file(file))?,
        };
        match binary {
            None => Document::parse(input, in_memory, file, &self.settings, will_load)
                .map_err(|error| against_its_name(error, file)),
            Some(binary) => self.binary_document(binary, input, file).map_err(|error| error.in_file(file)),
        }
    }

    #[allow(unused_variables, unreachable_patterns, reason = "any of the formats may be left out")]
    fn binary_document(
        &self,
        binary: Binary,
        input: Arc<dyn Input>,
        file: Option<&Path>,
    ) -> Result<Document> {
        match binary {
            #[cfg(feature = "npy")]
            Binary::Npy => self.first_array(input)?.into_document(file, &self.settings),
            #[cfg(any(feature = "npy", feature = "pickle"))]
            Binary::Zip => {
                self.archive_document(treepack_store::zip::Archive::open(input, &self.settings.limits)?, file)
            }
            #[cfg(feature = "safetensors")]
            Binary::Safetensors => crate::safetensors::document(input, file, self),
            #[cfg(feature = "pickle")]
            Binary::Pickle | Binary::PerhapsPickle => {
                let is_guess = binary == Binary::PerhapsPickle && !is_named_pickle(file);
                crate::pickle::document(input, file, is_guess, self)
            }
            Binary::Npy => Err(Format::Npy.needs_its_feature()),
            Binary::Zip => Err(Error::new(
                ErrorKind::Unsupported,
                "an .npz needs treepack's `npy` feature, and a torch.save file its `pickle` feature",
            )),
            Binary::Safetensors => Err(Format::Safetensors.needs_its_feature()),
            Binary::Pickle | Binary::PerhapsPickle => Err(Format::Pickle.needs_its_feature()),
        }
    }

    #[cfg(any(feature = "npy", feature = "pickle"))]
    fn archive_document(
        &self,
        archive: treepack_store::zip::Archive,
        file: Option<&Path>,
    ) -> Result<Document> {
        let settings = &self.settings;
        match archive.torch_folder() {
            #[cfg(feature = "pickle")]
            Some(folder) => {
                let tree = treepack_pickle::read_torch(&archive, folder, settings)?;
                Document::of_entry(treepack_codec::internal::Entry::Tree(tree), file, settings)
            }
            #[cfg(feature = "npy")]
            None => {
                Document::of_container(&treepack_npy::internal::Npz::new(archive, settings), file, settings)
            }
            #[cfg(not(feature = "pickle"))]
            Some(_) => {
                Err(Error::new(ErrorKind::Unsupported, "a torch.save file needs treepack's `pickle` feature"))
            }
            #[cfg(not(feature = "npy"))]
            None => Err(Format::Npz.needs_its_feature()),
        }
    }
}

fn detect(input: &dyn Input, file: Option<&Path>) -> Result<Option<Binary>> {
    let mut head = [0; Binary::HEAD_LEN];
    let head = input.head(&mut head)?;
    let binary = Binary::detect(head);
    if binary != Some(Binary::PerhapsPickle) {
        return Ok(binary);
    }
    // Text such as "Forbidden" starts like an old pickle too, but does not end like one.
    let is_likely =
        ends_as_pickle(input)? || matches!(head, [b'(' | b']' | b'}', ..]) || is_named_pickle(file);
    Ok(binary.filter(|_| is_likely))
}

pub(crate) fn ends_as_pickle(input: &dyn Input) -> Result<bool> {
    let tail = &mut [0; 3][..input.size().min(3) as usize];
    input.read_at(input.size() - tail.len() as u64, tail)?;
    Ok(tail.trim_ascii_end().ends_with(b"."))
}

fn is_named_pickle(file: Option<&Path>) -> bool {
    file.and_then(Format::from_extension) == Some(Format::Pickle)
}

/// A binary file whose first bytes are damaged is taken for JSON, and that error alone would mislead.
#[cold]
fn against_its_name(error: Error, file: Option<&Path>) -> Error {
    match file.and_then(Format::from_extension) {
        Some(format) if format != Format::Json && error.kind() == ErrorKind::Malformed => error.about(
            format_args!("this does not start as a .{} file does, nor is it JSON", format.extension()),
        ),
        _ => error,
    }
}
