//! The tests that can share a process.

mod bridge;
mod buffered;
mod comparing;
mod dtypes;
mod huge;
mod keys;
mod lazy;
mod limits;
mod ndarrays;
mod progress;
mod properties;
mod publishing;
mod refused;
mod registry;
mod restoring;
mod serde_arrays;
mod serde_types;
mod streams;
mod tolerated;
mod value;
mod writing;
