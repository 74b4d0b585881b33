//! The opcodes for numbers, strings, bytes and names.

use num_bigint::BigInt;
use treepack_codec::{Array, Error, Int, Result};
use treepack_core::text::Excerpt;

use super::Pickler;
use crate::graph::SHORT_TEXT;
use crate::opcodes::*;

impl Pickler {
    pub(super) fn emit(&mut self, bytes: &[u8]) {
        self.opcodes.extend_from_slice(bytes);
    }

    /// The first opcode if the number fits a byte, and else the second, with the number in `long_len` bytes.
    fn with_number(&mut self, [short, long]: [u8; 2], number: u64, long_len: usize) {
        let (opcode, len) = if number < 256 { (short, 1) } else { (long, long_len) };
        self.emit(&[opcode]);
        self.emit(&number.to_le_bytes()[..len]);
    }

    pub(super) fn flag(&mut self, flag: bool) {
        self.emit(&[if flag { NEWTRUE } else { NEWFALSE }]);
    }

    pub(super) fn int(&mut self, int: &Int) -> Result<()> {
        if let Some(small) = int.get::<i32>() {
            self.with_number([BININT1, BININT], i64::from(small) as u64, 4);
            return Ok(());
        }
        let bytes = int.to_string().parse::<BigInt>().map_err(Error::invalid)?.to_signed_bytes_le();
        self.with_number([LONG1, LONG4], bytes.len() as u64, 4);
        self.emit(&bytes);
        Ok(())
    }

    pub(super) fn float(&mut self, float: f64) {
        self.emit(&[BINFLOAT]);
        self.emit(&float.to_be_bytes());
    }

    pub(super) fn text(&mut self, text: &str) {
        self.with_number([SHORT_BINUNICODE, BINUNICODE8], text.len() as u64, 8);
        self.emit(text.as_bytes());
    }

    /// The array's data as bytes, which are written later.
    pub(super) fn data(&mut self, array: &Array) {
        self.with_number([SHORT_BINBYTES, BINBYTES8], array.byte_len() as u64, 8);
        self.holes.push((self.opcodes.len(), array.clone()));
    }

    pub(super) fn sizes(&mut self, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        self.emit(&[MARK]);
        sizes.into_iter().try_for_each(|size| self.int(&size.into()))?;
        self.emit(&[TUPLE]);
        Ok(())
    }

    /// Gives what is on the stack a memo.
    pub(super) fn remember(&mut self) -> u32 {
        self.emit(&[MEMOIZE]);
        self.memos += 1;
        self.memos - 1
    }

    pub(super) fn recall(&mut self, memo: u32) {
        self.with_number([BINGET, LONG_BINGET], memo.into(), 4);
    }

    pub(super) fn global(&mut self, path: &str) -> Result<()> {
        if let Some(&memo) = self.globals.get(path) {
            self.recall(memo);
            return Ok(());
        }
        let is_importable =
            path.len() <= SHORT_TEXT && !path.contains('<') && !path.split('.').any(str::is_empty);
        let split =
            path.strip_prefix("builtins.").map_or(path.rsplit_once('.'), |name| Some(("builtins", name)));
        let Some((module, name)) = split.filter(|_| is_importable) else {
            return Err(Error::invalid(format_args!(
                "Python could not import {}, so it cannot go in a pickle",
                Excerpt(path)
            )));
        };
        // Only Python can tell where the module ends in a name such as `pkg.Outer.Inner`.
        if module.split('.').skip(1).any(|part| part.trim_start_matches('_').starts_with(char::is_uppercase))
        {
            self.global("pkgutil.resolve_name")?;
            self.text(path);
            self.emit(&[TUPLE1, REDUCE]);
        } else {
            self.text(module);
            self.text(name);
            self.emit(&[STACK_GLOBAL]);
        }
        let memo = self.remember();
        self.globals.insert(path.to_owned(), memo);
        Ok(())
    }
}
