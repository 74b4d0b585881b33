//! Arrays whose data is in a device's memory. Only the crate of that device makes them or looks inside.

use std::sync::Arc;

use treepack_core::memory::Buffer;
use treepack_core::remote::Resident;
use treepack_core::shape::check_layout;
use treepack_core::{DType, Result};

use super::array::{Array, Data, Placement};

/// For the crate of a device, which keeps arrays in that device's memory.
impl Array {
    /// An array that owns `memory`.
    ///
    /// # Panics
    ///
    /// If the dtype and the shape do not describe the memory.
    pub fn from_resident(dtype: DType, shape: &[usize], memory: Box<dyn Resident>) -> Self {
        assert!(check_layout(&dtype, shape, memory.byte_len()).is_ok(), "the memory has the array's size");
        Self::new(dtype, shape.into(), Data::Resident(memory)).with_placement(Placement::Device)
    }

    /// The same array, with `memory` holding its bytes.
    pub fn with_resident(&self, memory: Box<dyn Resident>) -> Self {
        self.with_data(Data::Resident(memory)).with_placement(Placement::Device)
    }

    /// The device memory that holds its bytes, if any does.
    pub fn resident(&self) -> Option<&dyn Resident> {
        if let Data::Resident(memory) = &self.body.data { Some(&**memory) } else { None }
    }

    /// Like [`resident`](Self::resident), for writing to it. `None` too if a clone shares it.
    pub fn resident_mut(&mut self) -> Option<&mut dyn Resident> {
        if let Data::Resident(memory) = &mut Arc::get_mut(&mut self.body)?.data {
            Some(&mut **memory)
        } else {
            None
        }
    }

    /// Takes the device memory. Gives the array back if a clone shares it, or if it is not resident.
    pub fn into_resident(mut self) -> Result<Box<dyn Resident>, Self> {
        let Some(body) = Arc::get_mut(&mut self.body) else { return Err(self) };
        match std::mem::replace(&mut body.data, Data::Memory(Buffer::Align1(Vec::new()))) {
            Data::Resident(memory) => Ok(memory),
            other => {
                body.data = other;
                Err(self)
            }
        }
    }
}
