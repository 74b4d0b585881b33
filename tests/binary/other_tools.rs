//! Small files that other tools wrote, whole and damaged. tests/python compares larger ones with those tools' readers.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use treepack::ErrorKind::{Malformed, Truncated, Unsupported};
use treepack::{Array, Complex, LoadOptions, SaveOptions, Targets, Value, f16};
use treepack_tests::files::{safetensors_file, zip_file};
use treepack_tests::{assert_fails, assert_mentions, refusal, short_or_full};

use crate::{Folder, fixture};

/// Each has `matrix` at this path.
const FILES: [(&str, &str); 6] = [
    ("flax.msgpack", "/params/w"),
    ("burn_0_19.bpk", "/w"),
    ("burn_0_22.bpk", "/w"),
    ("jaxns.json", "/U0/_dict/slope"),
    ("jaxns.pkl", "/U0/_dict/slope"),
    ("leaves.eqx", "/0"),
];

fn matrix() -> Value {
    Array::from_vec(&[2, 3], vec![0f32, 1.0, 2.0, 3.0, 4.0, 5.0]).unwrap().into()
}

fn path(name: &str) -> std::path::PathBuf {
    fixture(&format!("other_tools/{name}"))
}

#[test]
fn each_loads_opens_lazily_and_fills_a_buffer() {
    for (name, at) in FILES.into_iter().chain([("dcp", "/grid")]) {
        let opened = treepack::open(path(name)).unwrap();
        let array = opened[at].as_array().unwrap();
        assert_eq!(array.slice(&[1..2, 1..3]).unwrap().to_vec::<f32>().unwrap(), [4.0, 5.0], "{name}");
        assert_eq!((array.is_loaded(), array.has_checksum()), (false, name == "dcp"), "{name}");
        assert_eq!(treepack::load::<Value>(path(name)).unwrap(), opened, "{name}");
        let mut buffer =
            Array::from_vec(&[2, 3], vec![9f32; 6]).unwrap().into_ndarray::<f32, ndarray::Ix2>().unwrap();
        treepack::restore_into(path(name), Targets::new().with(at, &mut buffer)).unwrap();
        assert_eq!(Value::from(Array::from(&buffer)), matrix(), "{name}");
    }
}

#[test]
fn the_rest_of_each_tree_is_there() {
    let load = |name| treepack::load::<Value>(path(name)).unwrap();
    let flax = load("flax.msgpack");
    assert_eq!(flax["/params/b"], Array::from(vec![f16::ONE; 2]).into());
    let scalar = Array::from_scalar(1i8).with_hint("scalar").unwrap();
    let others =
        [7.into(), 0.5.into(), "a".into(), Value::Null, Complex::new(0.0, 1.0).into(), scalar.into()];
    assert_eq!(flax["/others"], Value::dict(["0", "1", "2", "3", "4", "5"].into_iter().zip(others)));

    for burn in [load("burn_0_19.bpk"), load("burn_0_22.bpk")] {
        assert_eq!(
            [&burn["n"], &burn["b"]],
            [&Array::from(vec![7i64]).into(), &Array::from(vec![true, false]).into()]
        );
        assert_eq!(burn["b"].marks().attributes().unwrap().get("param_id"), Some(&3.into()));
    }
    assert_eq!(load("burn_0_22.bpk")["time"], 9.into());
    assert_eq!(load("jaxns.json"), load("jaxns.pkl"));

    #[derive(Deserialize)]
    struct State {
        steps: Vec<BTreeMap<String, u32>>,
    }
    assert_eq!(
        treepack::load::<State>(path("dcp")).unwrap().steps,
        [BTreeMap::from([("count".to_owned(), 7)])]
    );

    for name in ["before_1_6.pt", "tensor_by_pickle.pkl"] {
        let one = Array::from(vec![1f32]).with_hint("torch").unwrap();
        assert_eq!(treepack::load::<Value>(fixture(name)).unwrap(), one.into());
    }
}

#[test]
fn a_file_that_is_cut_off_is_an_error_and_no_changed_byte_makes_a_panic() {
    let files = FILES.map(|(name, _)| path(name)).into_iter().filter(|file| !file.ends_with("leaves.eqx"));
    for file in files.chain(["before_1_6.pt", "tensor_by_pickle.pkl"].map(fixture)) {
        let whole = fs::read(&file).unwrap();
        for at in 0..whole.len() {
            // The old form of torch starts with a whole pickle of one number.
            let cut = treepack::from_slice::<Value>(&whole[..at]);
            assert!(
                cut.is_err() || (at == 15 && file.ends_with("before_1_6.pt")),
                "{file:?} cut at {at}: {cut:?}"
            );
            for bit in [1, 0x80] {
                let mut changed = whole.clone();
                changed[at] ^= bit;
                let _ = treepack::from_slice::<Value>(&changed);
            }
        }
    }
}

#[test]
fn no_changed_byte_of_a_dcp_shard_gives_another_value() {
    let folder = Folder::new();
    let files = [".metadata", "__0_0.distcp", "__1_0.distcp"];
    let [.., shard] = files.map(|name| folder.write(name, fs::read(path("dcp").join(name)).unwrap()));
    let (whole, tree) = (fs::read(&shard).unwrap(), treepack::load::<Value>(folder.0.path()).unwrap());
    for at in (0..whole.len()).step_by(short_or_full(7, 1)) {
        fs::write(&shard, [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat()).unwrap();
        assert!(treepack::load::<Value>(folder.0.path()).ok().is_none_or(|found| found == tree), "byte {at}");
    }
}

#[test]
fn lengths_are_checked_before_anything_is_allocated() {
    for start in [&b"\xdb"[..], b"\xc6", b"\xdd", b"\xdf", b"\xc9"] {
        let file = [b"\x81\xa1a", start, b"\xff\xff\xff\xff\x01"].concat();
        assert_fails(treepack::from_slice::<Value>(&file), Truncated, "at /a");
    }
    assert_mentions(&refusal(b"\x81\xa1a".repeat(100_000)), "deep");
    assert_fails(treepack::from_slice::<Value>(b"NRUB\x01\0\xff\xff\xff\xff"), Truncated, "cut off");
    let unknown = b"\x82\xa1a\xd4\x09\0\xa1b\x07";
    assert_fails(
        treepack::from_slice::<Value>(unknown),
        Unsupported,
        "at /a: flax has no msgpack extension 9",
    );
    assert_eq!(LoadOptions::new().root("/b").from_slice::<u8>(unknown).unwrap(), 7);
}

#[test]
fn tied_names_are_there_only_for_a_live_tree() {
    let header =
        r#"{"__metadata__":{"b":"a","note":"c"},"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    let (file, one) = (safetensors_file(header, &[7]), Array::from(vec![7u8]));
    assert_eq!(treepack::from_slice::<Value>(&file).unwrap(), Value::dict([("a", one.clone())]));
    let tree: Value = LoadOptions::new().for_live_tree(drop).from_slice(&file).unwrap();
    assert_eq!(tree, Value::dict([("a", one.clone()), ("b", one)]));
    assert!(tree["a"].marks().tie.is_some() && tree["a"].marks().tie == tree["b"].marks().tie);
}

#[test]
fn a_file_that_is_known_and_not_supported_is_named() {
    let (folder, tar) = (Folder::new(), [&b"storages"[..], &[0; 249], b"ustar\0", &[0; 761]].concat());
    let keras = zip_file(&[("config.json", b"{}"), ("model.weights.h5", b"")]);
    for (name, start, words) in [
        ("a", &b"GGUF\x03\0\0\0\x01\0"[..], "a GGUF model"),
        ("a.h5", b"\x89HDF\r\n\x1a\n\0\0", "an HDF5 file"),
        ("a.pkl", b"\x78\x5e\x6b\x60\x99", "`joblib.dump`"),
        ("a.pkl", b"\x5d\0\0\x40\0\xff", "lzma"),
        ("a.onnx", b"\x08\x08\x12\x07pytorch", "an ONNX model"),
        ("a", b"{\"width\": 3}\n\x93NUMPY\x01\0", "after a line of settings"),
        ("a.pth", &tar, "a tar archive"),
        ("a.keras", &keras, "a Keras model"),
    ] {
        assert_fails(treepack::open(folder.write(name, start)), Unsupported, words);
    }
    let long_stream = [&b"GGUF"[..], &vec![1; 3 << 20]].concat();
    assert_fails(treepack::from_reader::<Value>(&long_stream[..]), Unsupported, "a GGUF model");
    assert_fails(treepack::open(folder.write("a.joblib", b"\x80\x04\xff")), Malformed, "not an opcode");
}

#[test]
fn a_folder_that_is_no_checkpoint_says_what_in_it_is() {
    for (name, words) in [
        ("model.fp16.safetensors", r#"such as "model.fp16.safetensors""#),
        ("model-00001-of-00002.safetensors", "lacks their index"),
        ("shard-00001-model-00001-of-00001.safetensors", "each rank's pieces"),
        ("__0.metadata", "each rank has saved its own"),
    ] {
        let folder = Folder::new();
        SaveOptions::new().format(treepack::Format::Json).sync(false).save(folder.path(name), &1).unwrap();
        assert_mentions(&treepack::open(folder.0.path()).unwrap_err(), words);
    }
}

#[test]
fn the_same_bytes_have_the_same_format_in_a_slice_and_in_a_stream() {
    // A map of numbers in msgpack, or damaged text. Only its last bytes would tell.
    let bytes = b"\x85\x22\x00\x00\x00\x0ddtqe\x81[G";
    assert_fails(treepack::from_slice::<Value>(bytes), Malformed, "found the byte 0x85");
    assert_fails(treepack::from_reader::<Value>(&bytes[..]), Malformed, "found the byte 0x85");
}

#[test]
fn a_pickle_that_starts_like_safetensors_is_a_pickle() {
    for number in [10u64 << 32, 32 << 32, 123 << 32] {
        let pickle = SaveOptions::new().format(treepack::Format::Pickle).to_vec(&number).unwrap();
        assert_eq!(treepack::from_slice::<u64>(&pickle).unwrap(), number);
    }
    let header = format!("{{}}{}", " ".repeat(0x4b_0280 - 2));
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    assert!(treepack::from_slice::<BTreeMap<String, Array>>(&file).unwrap().is_empty());
}

#[test]
fn a_dtype_that_could_not_be_read_back_is_refused() {
    let error = "[('a', '<f4', (0, 9232372036854775807))]".parse::<treepack::DType>().unwrap_err();
    assert_mentions(&error, "under 2^63");
}
