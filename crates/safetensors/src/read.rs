//! A safetensors file as a container of named arrays.

use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use treepack_codec::format::{Container, Document, Entry, Leeway, ReadSettings, StoredArray};
use treepack_codec::{Array, DType, Error, ErrorKind, Result};
use treepack_core::io::Input;
use treepack_core::source::{Integrity, Source};
use treepack_store::Region;

use crate::checksums::Checked;
use crate::header::Header;
use crate::{Metadata, dtypes};

/// Reads the header, and leaves the arrays unread. Fails if the header is damaged, or does not fit the file.
pub fn read(
    input: Arc<dyn Input>,
    file: Option<&Path>,
    settings: &ReadSettings,
) -> Result<(Document, Metadata)> {
    read_with(input, file, settings, Vec::new())
}

/// Like [`read`], for a caller that has a source for each array, in the header's order.
pub fn read_with(
    input: Arc<dyn Input>,
    file: Option<&Path>,
    settings: &ReadSettings,
    sources: Vec<Arc<dyn Source>>,
) -> Result<(Document, Metadata)> {
    let (mut header, data_start) = Header::read(&*input, settings)?;
    let metadata = std::mem::take(&mut header.metadata);
    let leeway = settings.leeway.as_ref().filter(|_| header.structure.is_none());
    let tensors = Tensors { header, input, data_start, sources };
    if leeway.is_none() || metadata.keys().all(|key| key == "format") {
        leeway.iter().for_each(|report| report.0(Leeway::TiedNames(Vec::new())));
        return Ok((Document::of_container(&tensors, file, settings)?, metadata));
    }
    // A selection may ask for a name that is only in the metadata.
    let mut tree = Document::of_container(&tensors, file, &settings.for_part())?.into_tree();
    tree.as_dict_mut().into_iter().for_each(|arrays| settings.offer_tied_names(arrays, &metadata));
    Ok((Document::of_entry(Entry::Tree(tree), file, settings)?, metadata))
}

/// Like [`read`], for the metadata alone.
pub fn read_metadata(input: &dyn Input) -> Result<Metadata> {
    Header::read(input, &ReadSettings::default()).map(|(header, _)| header.metadata)
}

struct Tensors {
    header: Header,
    input: Arc<dyn Input>,
    data_start: u64,
    sources: Vec<Arc<dyn Source>>,
}

impl Container for Tensors {
    fn names(&self) -> Vec<&str> {
        self.header.tensors.iter().map(|(name, _)| name.as_str()).collect()
    }

    fn entry(&self, index: usize) -> Result<Entry> {
        let TensorInfo { dtype, ref shape, data_offsets: (start, end) } = self.header.tensors[index].1;
        let region =
            Region { input: self.input.clone(), start: self.data_start + start as u64, len: end - start };
        let stored = match (dtypes::ours(dtype), self.header.crcs.get(index)) {
            (Some(dtype), _) if index < self.sources.len() => {
                Array::from_source(dtype, shape, self.sources[index].clone())
            }
            (Some(dtype), Some(&crc)) => {
                Array::from_source(dtype, shape, Arc::new(Checked::new(region, crc)))
            }
            (Some(dtype), None) => Array::from_source(dtype, shape, Arc::new(region)),
            _ if dtype == Dtype::F4 => {
                Array::from_source("float4_e2m1fn".parse()?, shape, Arc::new(Nibbles(region)))
            }
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!("the dtype {dtype} is packed in a way that this version cannot read"),
            )),
        };
        Ok(Entry::Array(StoredArray { stored: stored?, is_fortran: false }))
    }

    fn structure(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.header.structure.clone().map(String::into_bytes))
    }

    fn carrier(&self, dtype: &DType, shape: &[usize], len: usize) -> Result<(DType, Vec<usize>)> {
        let (dtype, shape) = dtypes::carrier(dtype, shape, len);
        Ok((dtypes::ours(dtype).unwrap_or(DType::UINT8), shape))
    }
}

/// Two elements to a byte, the low half first, as one to a byte.
struct Nibbles(Region);

impl Source for Nibbles {
    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn len(&self) -> usize {
        2 * self.0.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut packed = vec![0; (offset % 2 + out.len()).div_ceil(2)];
        self.0.read_at(offset / 2, &mut packed)?;
        for (element, index) in out.iter_mut().zip(offset % 2..) {
            *element = packed[index / 2] >> (index % 2 * 4) & 0xf;
        }
        Ok(())
    }
}
