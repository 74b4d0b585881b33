//! A safetensors file as a container of named arrays.

use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use treepack_codec::internal::{Container, Document, Entry, Found, Input, Source};
use treepack_store::Region;

use super::checksums::Checked;
use super::dtypes;
use super::header::Header;
use crate::{Array, DType, Error, ErrorKind, LeftOut, LoadOptions, Result};

pub(crate) fn document(
    input: Arc<dyn Input>,
    file: Option<&Path>,
    options: &LoadOptions,
) -> Result<Document> {
    let (mut header, data_start) = Header::read(&*input, &options.settings)?;
    if !header.metadata.is_empty() {
        options.leave_out(LeftOut::Metadata(std::mem::take(&mut header.metadata)))?;
    }
    Document::of_container(&Tensors { header, input, data_start }, file, &options.settings)
}

struct Tensors {
    header: Header,
    input: Arc<dyn Input>,
    data_start: u64,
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
            (Some(dtype), Some(&crc)) => Array::from_source(dtype, shape, Checked::new(region, crc)),
            (Some(dtype), None) => Array::from_source(dtype, shape, region),
            _ if dtype == Dtype::F4 => Array::from_source("float4_e2m1fn".parse()?, shape, Nibbles(region)),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!("the dtype {dtype} is packed in a way that this version cannot read"),
            )),
        };
        Ok(Entry::Array(Found { stored: stored?, is_fortran: false }))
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
