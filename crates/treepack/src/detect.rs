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
    /// The arrays after the first of a .npy file.
    LaterArrays,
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

    #[cfg_attr(not(any(feature = "npy", feature = "safetensors")), expect(dead_code))]
    pub(crate) fn leave_out(&self, what: LeftOut) -> Result<()> {
        self.left_out.as_ref().map_or(Ok(()), |report| report.0(what))
    }

    /// For a long stream that starts with `head`: how much of it to keep, or that it is too large.
    #[cfg_attr(not(feature = "npy"), expect(unused_variables))]
    pub(crate) fn vet(&self, head: &[u8], will_load: bool) -> Result<u64> {
        #[cfg(feature = "npy")]
        return treepack_npy::internal::vet(head, &self.settings.limits, will_load);
        #[cfg(not(feature = "npy"))]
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
        match in_memory.map_or_else(|| detect(&*input), |bytes| Ok(Binary::detect(bytes))) {
            Ok(None) => Document::parse(input, in_memory, file, &self.settings, will_load)
                .map_err(|error| against_its_name(error, file)),
            Ok(Some(binary)) => {
                self.binary_document(binary, input, file).map_err(|error| error.in_file(file))
            }
            Err(error) => Err(error.in_file(file)),
        }
    }

    #[cfg_attr(not(any(feature = "npy", feature = "safetensors")), expect(unused_variables))]
    fn binary_document(
        &self,
        binary: Binary,
        input: Arc<dyn Input>,
        file: Option<&Path>,
    ) -> Result<Document> {
        match binary {
            #[cfg(feature = "npy")]
            Binary::Npy => self.first_array(input)?.into_document(file, &self.settings),
            #[cfg(feature = "npy")]
            Binary::Zip => {
                let archive = treepack_npy::internal::Npz::open(input, &self.settings.limits)?;
                Document::of_container(&archive, file, &self.settings)
            }
            #[cfg(feature = "safetensors")]
            Binary::Safetensors => crate::safetensors::document(input, file, self),
            #[cfg(not(feature = "npy"))]
            Binary::Npy => Err(Format::Npy.needs_its_feature()),
            #[cfg(not(feature = "npy"))]
            Binary::Zip => Err(Format::Npz.needs_its_feature()),
            #[cfg(not(feature = "safetensors"))]
            Binary::Safetensors => Err(Format::Safetensors.needs_its_feature()),
        }
    }
}

fn detect(input: &dyn Input) -> Result<Option<Binary>> {
    let head = &mut [0; Binary::HEAD_LEN][..input.size().min(Binary::HEAD_LEN as u64) as usize];
    input.read_at(0, head).map(|()| Binary::detect(head))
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
