//! Zip archives, stored or deflated, with zip64. A member's name is only ever a name, never a path on disk.

mod content;
mod directory;
mod inflate;
mod writer;

pub use self::content::Content;
pub use self::directory::{Archive, Member};
pub use self::writer::{MAX_NAME_LEN, Writer};

const LOCAL_SIGNATURE: &[u8; 4] = b"PK\x03\x04";
/// A member's own header, less its name and extra fields.
const LOCAL_HEADER_LEN: usize = 30;
