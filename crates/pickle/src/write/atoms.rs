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

    /// The first opcode if the number fits a byte and they differ, and else the second, with it in `long_len` bytes.
    fn with_number(&mut self, [short, long]: [u8; 2], number: u64, long_len: usize) {
        let (opcode, len) = if number < 256 && short != long { (short, 1) } else { (long, long_len) };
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
        match u32::try_from(text.len()) {
            Ok(len) if self.is_for_torch() => self.with_number([BINUNICODE; 2], len.into(), 4),
            _ => self.with_number([SHORT_BINUNICODE, BINUNICODE8], text.len() as u64, 8),
        }
        self.emit(text.as_bytes());
    }

    /// As protocol 2 has them: as text, which a call encodes.
    pub(super) fn bytes_as_text(&mut self, write_text: impl FnOnce(&mut Self)) {
        self.emit(b"c_codecs\nencode\n");
        write_text(self);
        self.text("latin1");
        self.emit(&[TUPLE2, REDUCE]);
    }

    /// The array's data as bytes, which are written later.
    pub(super) fn data(&mut self, array: &Array) {
        let hole = |pickler: &mut Self| pickler.holes.push((pickler.opcodes.len(), array.clone()));
        if self.is_for_torch() {
            return self.bytes_as_text(hole);
        }
        self.with_number([SHORT_BINBYTES, BINBYTES8], array.byte_len() as u64, 8);
        hole(self);
    }

    pub(super) fn sizes(&mut self, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        self.emit(&[MARK]);
        sizes.into_iter().try_for_each(|size| self.int(&size.into()))?;
        self.emit(&[TUPLE]);
        Ok(())
    }

    /// Gives what is on the stack a memo.
    pub(super) fn remember(&mut self) -> u32 {
        match self.is_for_torch() {
            true => self.with_number([BINPUT, LONG_BINPUT], self.memos.into(), 4),
            false => self.emit(&[MEMOIZE]),
        }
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
            path.len() <= SHORT_TEXT && !path.contains(['<', '\n']) && !path.split('.').any(str::is_empty);
        let split =
            path.strip_prefix("builtins.").map_or(path.rsplit_once('.'), |name| Some(("builtins", name)));
        let Some((module, name)) = split.filter(|_| is_importable) else {
            return Err(Error::invalid(format_args!(
                "Python could not import {}, so it cannot go in a pickle",
                Excerpt(path)
            )));
        };
        // Only Python can tell where the module ends in a name such as `pkg.Outer.Inner`.
        let is_nested = module
            .split('.')
            .skip(1)
            .any(|part| part.trim_start_matches('_').starts_with(char::is_uppercase));
        // Protocol 2 has no dots in a name.
        if is_nested || (self.is_for_torch() && name.contains('.')) {
            self.global("pkgutil.resolve_name")?;
            self.text(path);
            self.emit(&[TUPLE1, REDUCE]);
        } else if self.is_for_torch() {
            self.emit(&[GLOBAL]);
            self.emit(format!("{module}\n{name}\n").as_bytes());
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
