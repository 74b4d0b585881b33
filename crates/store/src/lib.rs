//! Where treepack's bytes live: files and buckets, atomic writes, compression and zip archives.
//!
//! A [`Location`] is a path or a URL. The same calls work on both:
//!
//! ```
//! # let temporary = tempfile::tempdir()?;
//! # let folder = temporary.path();
//! use treepack_store::{Location, WriteMode};
//!
//! let file = Location::parse(folder)?.join("notes.txt"); // or "s3://bucket/run"
//! let mut pending = file.create(WriteMode::Atomic { sync: true, overwrite: true })?;
//! pending.write(b"whole or not at all")?;
//! pending.commit()?; // Only now can anyone see the file.
//!
//! let mut word = [0; 3];
//! file.open(None)?.read_at(9, &mut word)?;
//! assert_eq!(&word, b"not");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To keep files somewhere else, implement [`Storage`]. No feature is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `compression` | Reading and writing gzip and zstd |
//! | `lock` | [`Storage::lock`] on a disk |
//! | `map` | Memory maps; without it, a [`Mapping`] is ignored |
//! | `object-store` | `s3://`, `gs://` and `az://` URLs |
//! | `zip` | The module `zip` |

#[cfg(feature = "object-store")]
mod bucket;
mod compress;
mod decode;
#[cfg(any(feature = "compression", feature = "zip"))]
mod deflate;
mod direct;
mod direct_reader;
mod direct_writer;
mod disk;
mod file_input;
mod file_system;
mod file_writer;
mod location;
#[cfg(feature = "lock")]
mod lock;
mod open_files;
mod region;
mod requests;
mod spill;
mod spool;
mod staged;
mod storage;
#[cfg(feature = "zip")]
pub mod zip;

pub use crate::compress::{Compression, with_compression};
pub use crate::decode::{Decoding, Encoding, HEAD_LEN, with_decoded};
pub use crate::file_input::Mapping;
pub use crate::file_writer::FileWriter;
pub use crate::location::Location;
pub use crate::region::Region;
pub use crate::requests::map_requests;
pub use crate::spool::{Validator, cache_locally};
pub use crate::storage::{FolderEntry, Opened, PendingFile, Storage, UPLOAD_SUFFIX, Unsynced, WriteMode};
