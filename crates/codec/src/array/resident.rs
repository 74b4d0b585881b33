//! Arrays whose data is in a device's memory. Only the crate of that device makes them or looks inside.

use std::sync::Arc;

use super::{Array, Data, Placement};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Buffer;
use crate::remote::Resident;

#[doc(hidden)]
impl Array {
    /// The caller has checked that the dtype and the shape describe the memory.
    pub fn from_resident(dtype: DType, shape: &[usize], memory: Box<dyn Resident>) -> Self {
        Self::new(dtype, shape.into(), Data::Resident(memory)).with_placement(Placement::Device)
    }

    /// The same array, with `memory` holding its bytes.
    pub fn with_resident(&self, memory: Box<dyn Resident>) -> Self {
        self.with_data(Data::Resident(memory)).with_placement(Placement::Device)
    }

    pub fn resident(&self) -> Option<&dyn Resident> {
        if let Data::Resident(memory) = &self.body.data { Some(&**memory) } else { None }
    }

    /// `None` too if a clone shares it.
    pub fn resident_mut(&mut self) -> Option<&mut dyn Resident> {
        if let Data::Resident(memory) = &mut Arc::get_mut(&mut self.body)?.data {
            Some(&mut **memory)
        } else {
            None
        }
    }

    /// Gives the array back if a clone shares it, or if it is not resident.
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
