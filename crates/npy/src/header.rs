//! The header of a .npy file, read as NumPy reads it and written as NumPy writes it.

use treepack_codec::{DType, Error, ErrorKind, Limits, Result};
use treepack_core::dtype::Literal;
use treepack_core::shape::byte_len;
use treepack_core::text::Excerpt;

use crate::descr;
use crate::repr::Tuple;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_TEXT_LEN: usize = 1 << 20;
/// The default limit's 256 levels of a dtype take two brackets each. Python itself stops at 200.
pub(crate) const MAX_BRACKETS: usize = 520;
const ALIGNMENT: usize = 64;
/// NumPy leaves room for the axis that appending grows to have this many digits.
const GROWTH_DIGITS: usize = 21;

/// Fills as much of a buffer as the file still has, and says how much that is.
pub(crate) type Pull<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<usize>;

/// What a .npy file says of its array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) is_fortran: bool,
    /// The elements are objects, and the dtype is a stand-in of no size. No caller is given such a header.
    pub(crate) is_pickled: bool,
}

impl Header {
    /// The type of the elements.
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether the first axis, and not the last, varies quickest in the data.
    pub fn is_fortran_order(&self) -> bool {
        self.is_fortran
    }

    /// The size of the data in bytes.
    pub fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.item_size().unwrap_or_default()
    }

    /// The shape of the data, taken as C order.
    pub(crate) fn stored_shape(&self) -> Vec<usize> {
        let lens = self.shape.iter().copied();
        if self.is_fortran { lens.rev().collect() } else { lens.collect() }
    }

    /// The header and its size, or `None` at the end of the file. It pulls nothing past the header.
    pub(crate) fn read(pull: Pull<'_>, limits: &Limits) -> Result<Option<(Self, usize)>> {
        let cut = || Error::new(ErrorKind::Truncated, "the file is cut off inside its header");
        // No header's text is shorter than the two bytes that version 1 has here.
        let mut start = [0; 12];
        match pull(&mut start)? {
            0 => return Ok(None),
            len if !MAGIC.starts_with(&start[..len.min(MAGIC.len())]) => {
                return Err(Error::malformed(
                    "this is not a .npy array: it does not start with \"\\x93NUMPY\"",
                ));
            }
            12 => {}
            _ => return Err(cut()),
        }
        let [.., major, minor, a, b, c, d] = start;
        let (len, mut text) = match (major, minor) {
            (1, 0) => (usize::from(u16::from_le_bytes([a, b])), vec![c, d]),
            (2 | 3, 0) => (u32::from_le_bytes([a, b, c, d]) as usize, Vec::new()),
            _ => {
                let message =
                    format!("this is version {major}.{minor} of .npy, and only 1.0 to 3.0 are known");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        check_text_len(len)?;
        let have = text.len();
        text.resize(len.max(have), 0);
        if pull(&mut text[have..])? < text.len() - have {
            return Err(cut());
        }
        let text = match major {
            3 => String::from_utf8(text).map_err(|_| Error::malformed("the header is not UTF-8"))?,
            _ => text[..len].iter().copied().map(char::from).collect(),
        };
        // The line feed that follows would shift every element by a byte.
        if text.ends_with('\r') {
            return Err(Error::malformed(
                "the header ends in a carriage return, so the file was copied as text, which damaged its data",
            ));
        }
        let header = Self::parse(&text, limits).map_err(Error::blame_file)?;
        Ok(Some((header, start.len() - have + len)))
    }

    fn parse(text: &str, limits: &Limits) -> Result<Self> {
        let bad = |what| Error::malformed(format_args!("the header {} {what}", Excerpt(text.trim_end())));
        let Literal::Dict(mut entries) = Literal::parse(text.trim_end(), "a .npy header", MAX_BRACKETS)?
        else {
            return Err(bad("is not a dict"));
        };
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let (true, [descr, order, shape]) = (keys == ["descr", "fortran_order", "shape"], &values[..]) else {
            return Err(bad("does not have just the keys descr, fortran_order and shape"));
        };
        let &Literal::Bool(is_fortran) = order else {
            return Err(bad("has an order that is not True or False"));
        };
        let length = |len: &Literal| if let Literal::Int(len) = len { Some(*len) } else { None };
        let shape: Option<Vec<_>> = shape.items().and_then(|lens| lens.iter().map(length).collect());
        let shape = shape.ok_or_else(|| bad("has a shape that is not a tuple of lengths"))?;
        limits.check_dimensions(shape.len())?;

        let mut dtype = match descr::parse(descr, limits) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                byte_len(&shape, 1)?;
                return Ok(Self { dtype: "V0".parse()?, shape, is_fortran, is_pickled: true });
            }
            dtype => dtype?,
        };
        while let Some((base, lens)) = dtype.subarray() {
            if lens.iter().any(|&len| len != 1) {
                return Err(bad("has a dtype with a shape, which only a field can have"));
            }
            dtype = base.clone();
        }
        byte_len(&shape, dtype.item_size().unwrap_or_default())?;
        Ok(Self::new(dtype, shape, is_fortran))
    }

    pub(crate) fn new(dtype: DType, shape: Vec<usize>, is_fortran: bool) -> Self {
        Self { dtype, shape, is_fortran, is_pickled: false }
    }

    /// For the callers that have no place for objects.
    pub(crate) fn of_data(self) -> Result<Self> {
        let message = "this is an array of Python objects, which only `load`, `open` and datasets read, with the `pickle` feature";
        if self.is_pickled { Err(Error::new(ErrorKind::Unsupported, message)) } else { Ok(self) }
    }

    /// Byte for byte what `np.save` writes.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        encode(&descr::text(&self.dtype, false)?, &self.shape, self.is_fortran)
    }

    /// The error for a file that has only `found` bytes after this header.
    pub(crate) fn cut_off(&self, found: u64) -> Error {
        let (dtype, shape, needed) = (self.dtype.to_string(), &self.shape, self.byte_len());
        let dtype = if self.dtype.fields().is_some() { "a structured dtype" } else { &dtype };
        let message = format!(
            "the data is cut off: {dtype} of shape {shape:?} needs {needed} bytes, but {found} follow the header"
        );
        Error::new(ErrorKind::Truncated, message)
    }
}

fn check_text_len(len: usize) -> Result<()> {
    if len <= MAX_TEXT_LEN {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, format_args!("the header takes {len} bytes, over the limit of 1 MiB")))
}

pub(crate) fn encode(descr: &str, shape: &[usize], is_fortran: bool) -> Result<Vec<u8>> {
    let (order, growing) = if is_fortran { ("True", shape.last()) } else { ("False", shape.first()) };
    let room = growing.map_or(0, |len| GROWTH_DIGITS - len.to_string().len());
    let text =
        format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {}, }}{:room$}", Tuple(shape), "");

    let latin1: Option<Vec<u8>> = text.chars().map(|character| character.try_into().ok()).collect();
    // At least one space, and a newline.
    let padded = |start: usize, len: usize| (start + len + 2).next_multiple_of(ALIGNMENT) - start;
    let (version, len_size, text) = match latin1 {
        Some(text) if padded(10, text.len()) <= usize::from(u16::MAX) => (1, 2, text),
        Some(text) => (2, 4, text),
        None => (3, 4, text.into_bytes()),
    };
    let len = padded(8 + len_size, text.len());
    check_text_len(len)?;
    let mut header = [MAGIC, &[version, 0], &len.to_le_bytes()[..len_size], &text].concat();
    header.resize(8 + len_size + len - 1, b' ');
    header.push(b'\n');
    Ok(header)
}

/// Reads the header at the start of `size` bytes that `read_at` gives, and checks that its data follows.
pub(crate) fn read_sized(
    size: u64,
    read_at: &dyn Fn(u64, &mut [u8]) -> Result<()>,
    limits: &Limits,
) -> Result<(Header, usize)> {
    let (header, start) = read_from_start(size, read_at, limits)?;
    let found = size - start as u64;
    if found < header.byte_len() as u64 { Err(header.cut_off(found)) } else { Ok((header, start)) }
}

pub(crate) fn read_from_start(
    size: u64,
    read_at: &dyn Fn(u64, &mut [u8]) -> Result<()>,
    limits: &Limits,
) -> Result<(Header, usize)> {
    let mut position = 0;
    let mut pull = |out: &mut [u8]| {
        let len = (size - position).min(out.len() as u64);
        read_at(position, &mut out[..len as usize])?;
        position += len;
        Ok(len as usize)
    };
    Header::read(&mut pull, limits)?.ok_or_else(empty)
}

pub(crate) fn empty() -> Error {
    Error::new(ErrorKind::Truncated, "the file is empty")
}
