//! Device memory, which the host cannot address, and pinned memory.

use std::collections::BTreeMap;

use crate::{Outcome, Refusal};

/// What fresh memory holds.
const POISON: u8 = 0xa5;
/// No x86-64 or Arm process can dereference an address this high.
const FIRST_ADDRESS: u64 = 0x5afe << 48;

struct Allocation {
    gpu: usize,
    bytes: Vec<u8>,
    /// It has been freed on a stream, where earlier work may still use it.
    is_retiring: bool,
    /// False until the stream that it was allocated on has come that far.
    is_ready: bool,
}

pub struct Pinned {
    pub gpu: usize,
    is_portable: bool,
    pub len: usize,
    /// `None` if the memory is the caller's, and has only been registered.
    pub own: Option<Box<[u8]>>,
}

#[derive(Default)]
pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    addresses_used: u64,
    pub shares_host_memory: bool,
    pub pinned: BTreeMap<usize, Pinned>,
}

impl Memory {
    pub fn device_bytes(&self, gpu: Option<usize>) -> usize {
        let counts = |held: &&Allocation| !held.is_retiring && gpu.is_none_or(|gpu| gpu == held.gpu);
        self.allocations.values().filter(counts).map(|held| held.bytes.len()).sum()
    }

    pub fn pinned_bytes(&self) -> usize {
        self.pinned.values().map(|pinned| pinned.len).sum()
    }

    /// Addresses are never used twice, and have gaps between them.
    pub fn allocate(&mut self, gpu: usize, len: usize) -> u64 {
        let address = FIRST_ADDRESS + self.addresses_used;
        self.addresses_used += (len as u64 + 1).next_multiple_of(4096);
        self.allocations.insert(
            address,
            Allocation { gpu, bytes: vec![POISON; len], is_retiring: false, is_ready: true },
        );
        address
    }

    pub fn set_ready(&mut self, address: u64, is_ready: bool) {
        self.allocations.entry(address).and_modify(|held| held.is_ready = is_ready);
    }

    pub fn retire(&mut self, gpu: usize, address: u64) -> Outcome {
        let held = self.allocations.get_mut(&address).filter(|held| held.gpu == gpu && !held.is_retiring);
        held.ok_or(Refusal::Violation("it frees what is not an allocation of this GPU"))?.is_retiring = true;
        Ok(())
    }

    pub fn free(&mut self, address: u64) {
        self.allocations.remove(&address);
    }

    /// Checks a range for work that is being queued.
    pub fn check(&mut self, gpu: usize, address: u64, len: usize) -> Outcome {
        match self.allocations.range(..=address).next_back() {
            _ if len == 0 => Err(Refusal::Violation("its length is zero")),
            Some((_, held)) if held.gpu != gpu => Err(Refusal::Violation("the memory is another GPU's")),
            Some((_, held)) if held.is_retiring => Err(Refusal::Violation("the memory has been freed")),
            _ => self.bytes(address, len).map(drop),
        }
    }

    /// For work that is running.
    pub fn range(&mut self, address: u64, len: usize) -> Outcome<&mut [u8]> {
        if self.allocations.range(..=address).next_back().is_some_and(|(_, held)| !held.is_ready) {
            return Err(Refusal::Violation("the work does not come after the memory's allocation"));
        }
        self.bytes(address, len)
    }

    fn bytes(&mut self, address: u64, len: usize) -> Outcome<&mut [u8]> {
        if self.shares_host_memory && address < FIRST_ADDRESS {
            // SAFETY: a test that asks for this keeps its arrays until their copies have ended.
            return Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) });
        }
        let held = self.allocations.range_mut(..=address).next_back();
        let bytes =
            held.and_then(|(start, held)| held.bytes.get_mut((address - start) as usize..)?.get_mut(..len));
        bytes.ok_or(Refusal::Violation("the range is not inside device memory"))
    }

    pub fn pin(&mut self, gpu: usize, len: usize, is_portable: bool) -> *mut u8 {
        let mut bytes = vec![POISON; len].into_boxed_slice();
        let start = bytes.as_mut_ptr();
        self.pinned.insert(start.addr(), Pinned { gpu, is_portable, len, own: Some(bytes) });
        start
    }

    pub fn register(&mut self, gpu: usize, start: usize, len: usize, is_portable: bool) -> Outcome {
        if self
            .pinned
            .range(..start + len)
            .next_back()
            .is_some_and(|(other, pinned)| other + pinned.len > start)
        {
            return Err(Refusal::Violation("some of the memory is pinned already"));
        }
        self.pinned.insert(start, Pinned { gpu, is_portable, len, own: None });
        Ok(())
    }

    /// Whether a copy on `gpu` can use the range while the host goes on.
    pub fn is_pinned(&self, gpu: usize, address: usize, len: usize) -> Outcome<bool> {
        match self.pinned.range(..=address).next_back() {
            Some((start, pinned)) if address < start + pinned.len => {
                if address + len > start + pinned.len {
                    return Err(Refusal::Violation("the range runs past its pinned memory"));
                }
                if pinned.gpu != gpu && !pinned.is_portable {
                    return Err(Refusal::Violation("the memory is pinned for another GPU only"));
                }
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}
