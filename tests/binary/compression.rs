use std::io::Read;

use treepack::{Compression, ErrorKind, SaveOptions, Value, npy};
use treepack_tests::{assert_fails, every_node};

use crate::{Folder, rows, unsynced};

fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut content).map(|_| content).unwrap()
}

#[test]
fn the_extension_puts_compression_around_the_same_bytes() {
    let folder = Folder::new();
    // The array is more than one batch of blocks.
    let trees = [
        ("a.json", every_node()),
        ("b.json", 1.into()),
        ("a.npy", rows(0..1_100_000).into()),
        ("a.npz", every_node()),
    ];
    for (name, tree) in trees {
        let names = ["", ".gz", ".ZST"].map(|outer| format!("{name}{outer}"));
        for name in &names {
            assert_eq!(treepack::open(folder.save(name, &tree)).unwrap(), tree);
        }
        let [plain, gzip, zstd] = names.map(|name| folder.read(&name));
        assert!(gunzip(&gzip) == plain && zstd::decode_all(&zstd[..]).unwrap() == plain);
    }
    assert_eq!(npy::read_header(folder.path("a.npy.gz")).unwrap().shape(), [1_100_000, 2]);
    let last = npy::open(folder.path("a.npy.ZST")).unwrap().rows(1_099_999..).unwrap();
    assert_eq!(Value::from(last.into_array().unwrap()), rows(1_099_999..1_100_000).into());
}

#[test]
fn the_option_wins_over_the_extension() {
    assert_eq!(gunzip(&SaveOptions::new().compression(Compression::Gzip).to_vec(&1).unwrap()), b"1\n");
    let folder = Folder::new();
    unsynced().compression(Compression::None).save(folder.path("a.json.gz"), &1).unwrap();
    assert_eq!(folder.read("a.json.gz"), b"1\n");
}

#[test]
fn the_checksum_at_the_end_of_a_long_stream_is_checked() {
    let folder = Folder::new();
    for (name, from_end) in [("a.npy.gz", 8), ("a.npy.zst", 1)] {
        folder.save(name, &rows(0..400_000));
        let mut bytes = folder.read(name);
        let at = bytes.len() - from_end;
        assert_fails(treepack::open(folder.write(name, &bytes[..at])), ErrorKind::Truncated, name);
        bytes[at] ^= 1;
        assert_fails(treepack::open(folder.write(name, bytes)), ErrorKind::Malformed, "damaged");
    }
}

#[test]
fn a_limit_of_bytes_also_bounds_what_a_stream_expands_to() {
    use treepack::{Limits, LoadOptions};
    let (careful, endless) =
        (LoadOptions::new().limits(Limits::new().max_bytes(1 << 20)), || std::io::repeat(b' '));
    let array = SaveOptions::new().format(treepack::Format::Npy).to_vec(&rows(0..1)).unwrap();
    for start in [&b"["[..], b"PK\x03\x04", &array] {
        assert_fails(careful.open_reader(start.chain(endless())), ErrorKind::Limit, "over twice the limit");
    }
}
