//! Binary files made by hand, with none of the code under test.

use treepack::{Format, SaveOptions};

/// A version 1 .npy file whose header is `text` as it is.
pub fn npy_file(text: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\0", &(text.len() as u16).to_le_bytes()[..], text.as_bytes(), data].concat()
}

/// `shape` is what goes between the brackets.
pub fn npy_of(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    npy_file(&format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape})}}"), data)
}

/// A zip archive of stored members, with no zip64.
pub fn zip_file(members: &[(&str, &[u8])]) -> Vec<u8> {
    let words = |numbers: &[usize]| {
        numbers.iter().flat_map(|&number| (number as u32).to_le_bytes()).collect::<Vec<_>>()
    };
    let (mut file, mut directory) = (Vec::new(), Vec::new());
    for (name, data) in members {
        let sizes = words(&[0, crc32fast::hash(data) as usize, data.len(), data.len(), name.len()]);
        let shared = [&[20, 0, 0, 0, 0, 0][..], &sizes].concat();
        directory.extend(
            [b"PK\x01\x02\x14\0", &shared[..], &[0; 10], &words(&[file.len()]), name.as_bytes()].concat(),
        );
        file.extend([b"PK\x03\x04", &shared[..], name.as_bytes(), data].concat());
    }
    let end = words(&[0, members.len() * 0x1_0001, directory.len(), file.len()]);
    [&file[..], &directory, b"PK\x05\x06", &end, &[0, 0]].concat()
}

pub fn safetensors_file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// The ways to save any tree with no base64.
pub fn containers() -> [SaveOptions; 3] {
    let of = |format| SaveOptions::new().format(format).sync(false);
    [of(Format::Npz), of(Format::Npz).deflate(true), of(Format::Safetensors)]
}

/// `bytes` with each `old` changed to `new`, of which there must be one.
#[track_caller]
pub fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, window)| *window == old) {
        changed[at..at + old.len()].copy_from_slice(new);
    }
    assert!(changed != bytes);
    changed
}
