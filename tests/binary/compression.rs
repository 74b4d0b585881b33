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

#[test]
fn a_long_stream_in_no_known_format_is_refused_by_its_start() {
    let cases: [(&[u8], u8, &str); 7] = [
        (b"", 0, "starts with zero bytes"),
        (b"<html>", b' ', "an HTML page"),
        (b"hello ", b'x', "expected a value"),
        (b"{\"a\": [1, ", 0, "at /a/1"),
        (b"[1]", b'1', "more text after the end"),
        (b"Sample,loss\n", b'1', "nor any other known format"),
        (b"Lots of text\n", b'x', "nor any other known format"),
    ];
    for (start, filler, words) in cases {
        let mut stream = start.chain(std::io::repeat(filler)).take(40 << 20);
        assert_fails(treepack::from_reader::<Value>(&mut stream), ErrorKind::Malformed, words);
        assert!(stream.limit() > 36 << 20, "{words}");
    }
    // Cut off, so a reader that went on to the end would say that instead.
    let zeros = vec![0; 8 << 20];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, &zeros).unwrap();
    let folder = Folder::new();
    for packed in [gzip.finish().unwrap(), zstd::encode_all(&zeros[..], 1).unwrap()] {
        let file = folder.write("junk", &packed[..packed.len() - 1]);
        assert_fails(treepack::open(&file), ErrorKind::Malformed, "starts with zero bytes");
        assert_eq!(treepack::open(&file).unwrap_err().file(), Some(&*file));
        assert_fails(npy::extend(&file).map(drop), ErrorKind::Malformed, ".npy");
    }
}

#[test]
fn a_long_document_opens_wherever_its_start_is_cut_and_however_well_it_compresses() {
    let unit = r#"{"__data__": [-1.5e-3, "\ud83d\ude00é", NaN, true], "type": "__tuple__"},"#;
    for shift in 0..unit.len() {
        let text = format!("[\"{}\",{unit}0]", "x".repeat((2 << 20) - 4 - shift));
        assert_eq!(treepack::from_reader::<Value>(text.as_bytes()).unwrap()["/1/3"], true.into());
    }
    let (folder, zeros) = (Folder::new(), Value::from(treepack::Array::from(vec![0u8; 40 << 20])));
    assert_eq!(treepack::open(folder.save("zeros.json.zst", &zeros)).unwrap(), zeros);
    assert!(folder.read("zeros.json.zst").len() < 10_000);
    let unmarked = format!("(lp0\nV{}\np1\na.", "x".repeat(3 << 20));
    let loaded: Vec<String> = treepack::from_reader(unmarked.as_bytes()).unwrap();
    assert_eq!(loaded[0].len(), 3 << 20);
}
