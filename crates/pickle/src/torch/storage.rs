//! A storage, and a tensor as a source of bytes that checks the storage's checksum.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use treepack_codec::format::{View, byte_array};
use treepack_codec::{Array, DType, DTypeKind, Result};
use treepack_core::io::ReadPlan;
use treepack_core::shape::c_strides;
use treepack_core::source::{Access, Checksum, Integrity, Source};
use treepack_store::Region;
use treepack_store::zip::Content;

use crate::{misshapen, unsupported};

#[derive(Clone)]
pub(crate) struct Storage {
    bytes: Array,
    /// `None` if there is no checksum to check.
    checked: Option<Arc<Checked>>,
    is_big_endian: bool,
}

/// Shared by a storage's views, so that the first one's check serves for all of them.
struct Checked {
    content: Content,
    has_passed: AtomicBool,
}

/// What torch notes on a view instead of changing its data.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Signs {
    pub is_negated: bool,
    pub is_conjugated: bool,
}

impl Storage {
    pub fn new(content: Content, has_checksum: bool, is_big_endian: bool) -> Result<Self> {
        let bytes = byte_array(content.slice(0..content.len()))?;
        let checked = has_checksum.then(|| Arc::new(Checked { content, has_passed: AtomicBool::new(false) }));
        Ok(Self { bytes, checked, is_big_endian })
    }

    pub fn unchecked(bytes: Region) -> Result<Self> {
        Ok(Self { bytes: byte_array(bytes)?, checked: None, is_big_endian: false })
    }

    /// Only an unchecked one has parts.
    pub fn part(&self, range: Range<usize>) -> Result<Self> {
        if self.checked.is_some() {
            return Err(misshapen("a torch storage"));
        }
        Ok(Self { bytes: self.bytes.slice(&[range])?, ..self.clone() })
    }

    pub fn len(&self) -> usize {
        self.bytes.byte_len()
    }

    pub fn tensor(&self, mut view: View<'_>, signs: Signs) -> Result<Array> {
        if self.is_big_endian {
            view.dtype = view.dtype.to_big_endian()?;
        }
        let sign_bits = signs.bits(&view.dtype)?;
        let mut strides = view.shape.iter().zip(view.strides).zip(c_strides(view.shape));
        let is_contiguous = strides.all(|((&len, &stride), in_c_order)| len == 1 || stride == in_c_order);
        let elements = view.of(&self.bytes)?;
        let is_whole = is_contiguous && elements.byte_len() == self.len() && sign_bits.is_empty();
        let source =
            Tensor { elements: elements.shared_source(), checked: self.checked.clone(), is_whole, sign_bits };
        Array::from_source(elements.dtype().clone(), elements.shape(), Arc::new(source))?.with_hint("torch")
    }
}

impl Signs {
    /// The bits to flip in each element. Empty if there are none.
    fn bits(self, dtype: &DType) -> Result<Vec<u8>> {
        let flips = match dtype.kind() {
            DTypeKind::Complex if self.is_negated || self.is_conjugated => {
                vec![self.is_negated, self.is_negated != self.is_conjugated]
            }
            _ if !self.is_negated => return Ok(Vec::new()),
            DTypeKind::Float if dtype.item_size() > Some(1) => vec![true],
            _ => {
                return Err(unsupported(format_args!("a negated view of {dtype} cannot be read")));
            }
        };
        let len = dtype.item_size().unwrap_or_default() / flips.len();
        let sign_at = if dtype.is_big_endian() { 0 } else { len - 1 };
        Ok(flips
            .into_iter()
            .flat_map(|flips| (0..len).map(move |at| u8::from(flips && at == sign_at) << 7))
            .collect())
    }
}

struct Tensor {
    elements: Arc<dyn Source>,
    checked: Option<Arc<Checked>>,
    /// Whether its bytes are those of the storage, and so have the same checksum.
    is_whole: bool,
    sign_bits: Vec<u8>,
}

impl Source for Tensor {
    fn len(&self) -> usize {
        self.elements.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.elements.read_at(offset, out)?;
        if let Some(phase) = offset.checked_rem(self.sign_bits.len()) {
            out.iter_mut()
                .zip(self.sign_bits.iter().cycle().skip(phase))
                .for_each(|(byte, bit)| *byte ^= bit);
        }
        Ok(())
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.elements.plan(range, plan);
    }

    fn access(&self) -> Access<'_> {
        self.elements.access()
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        let (checked, sign_bits) = (self.checked.clone(), self.sign_bits.clone());
        Some(Arc::new(Self {
            elements: self.elements.slice(shape, window)?,
            checked,
            is_whole: false,
            sign_bits,
        }))
    }

    fn integrity(&self) -> Integrity<'_> {
        if self.checked.is_some() { Integrity::Checksum(self) } else { Integrity::Unchecked }
    }
}

impl Checksum for Tensor {
    fn check(&self, crc: u32) -> Result<()> {
        let Some(Checked { content, has_passed }) = self.checked.as_deref() else { return Ok(()) };
        match self.is_whole {
            true => content.check(crc),
            false if has_passed.load(Relaxed) => Ok(()),
            false => content.verify(),
        }
        .map(|()| has_passed.store(true, Relaxed))
    }
}
