//! The tests that can share a process.

mod bridge;
mod buffered;
mod comparing;
mod damage;
mod dtypes;
mod errors;
mod huge;
mod keys;
mod lazy;
mod limits;
mod marks;
mod ndarrays;
mod progress;
mod properties;
mod publishing;
mod refused;
mod registry;
mod restoring;
mod roots;
mod serde_arrays;
mod serde_types;
mod streams;
mod tolerated;
mod value;
mod writing;
