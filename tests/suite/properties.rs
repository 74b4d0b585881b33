//! Generated trees and texts, checked against slow and obvious twins.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::collection::vec;
use proptest::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde_bytes::ByteBuf;
use serde_json::Value as Json;
use treepack::{
    Array, Callable, DType, Dialect, Dict, LoadOptions, Objects, Placement, Record, SaveOptions, Tuple, Value,
};
use treepack_tests::json::agrees;
use treepack_tests::{every_node, native, noise, parse};

fn name() -> impl Strategy<Value = String> {
    let reserved = [
        "type",
        "__data__",
        "__keys__",
        "__needs__",
        "__shape__",
        "__ndarray__",
        "__x__",
        "1",
        "key",
        "key#2",
        "",
    ];
    prop_oneof![
        prop::sample::select(reserved.to_vec()).prop_map(String::from),
        vec(any::<char>(), 0..30).prop_map(String::from_iter)
    ]
}

fn array() -> impl Strategy<Value = Array> {
    let dtypes =
        ["bool", "int4", "bfloat16", "float32", ">i8", "complex256", "M8[ms]", "U2", "S0", "u1,(2,)>f2"];
    let hints = prop::option::of(prop::sample::select(vec!["weak", "torch", "later"]));
    (prop::sample::select(dtypes.to_vec()), vec(0..5usize, 0..4), any::<u64>(), hints).prop_map(
        |(dtype, shape, seed, hint)| {
            let dtype: DType = dtype.parse().unwrap();
            let bytes = noise(shape.iter().product::<usize>() * dtype.item_size().unwrap(), seed);
            let placement = if seed % 2 == 0 { Placement::Host } else { Placement::Device };
            let array = Array::from_bytes(dtype, &shape, bytes).unwrap().with_placement(placement);
            hint.iter().fold(array, |array, hint| array.with_hint(hint).unwrap())
        },
    )
}

fn tree() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        (0..3).prop_map(Value::from),
        any::<i128>().prop_map(Value::from),
        any::<u64>().prop_map(|bits| f64::from_bits(bits).into()),
        any::<u64>().prop_map(|bits| f64::from_bits(bits | 0x7ff << 52).into()),
        name().prop_map(Value::from),
        array().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 60, 20, |inner| {
        let fields = || vec((name(), inner.clone()), 0..20).prop_map(Dict::from_iter);
        let key = prop_oneof![name().prop_map(Value::from), inner.clone()];
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::List),
            vec(inner.clone(), 0..5).prop_map(|items| Tuple::new(items).into()),
            vec(inner.clone(), 0..5).prop_map(|items| Objects::new(&[items.len(), 1], items).unwrap().into()),
            fields().prop_map(Value::Dict),
            (name(), fields()).prop_map(|(class, fields)| Record::new(&class, fields).into()),
            (name(), inner.clone()).prop_map(|(name, state)| Callable::new(&name, state).into()),
            vec((key, inner.clone()), 0..6).prop_map(|entries| Dict::from_entries(entries).ok().into()),
        ]
    })
}

fn plain_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        any::<u64>().prop_map(Json::from),
        any::<f64>().prop_map(Json::from),
        vec(any::<char>(), 0..20).prop_map(|text| String::from_iter(text).into()),
    ];
    leaf.prop_recursive(4, 40, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(Json::from),
            vec(("[a-zé\"\\\\]{0,12}", inner), 0..6).prop_map(Json::from_iter),
        ]
    })
}

/// A position, and a byte to insert there, to put there, or `None` to remove what is there.
fn edits() -> impl Strategy<Value = Vec<(prop::sample::Index, bool, Option<u8>)>> {
    let byte =
        prop_oneof![4 => prop::sample::select(b"{}[]\",:\\ \n0129-+.eEu/=A_".to_vec()), 1 => any::<u8>()];
    vec((any::<prop::sample::Index>(), any::<bool>(), prop::option::of(byte)), 0..3)
}

fn edited(mut text: Vec<u8>, edits: Vec<(prop::sample::Index, bool, Option<u8>)>) -> Vec<u8> {
    for (at, replaces, byte) in edits {
        let at = at.index(text.len() + 1);
        text.splice(at..(at + usize::from(replaces)).min(text.len()), byte);
    }
    text
}

/// A zero beside the first character is UTF-16, and a text such as `].` is a whole pickle of protocol 1.
fn is_another_format(text: &[u8]) -> bool {
    let is_pickle = text.trim_ascii_end().ends_with(b".") && treepack::pickle::loads::<Value>(text).is_ok();
    text[..2].contains(&0) || is_pickle
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_tree_comes_back_exactly(tree in tree(), padding in 0..4096usize) {
        let text = native(&tree);
        let loaded = parse(&text);
        prop_assert_eq!(&loaded, &tree);
        prop_assert_eq!(native(&loaded), &*text);
        // The padding moves the ends of the reader's windows across the text.
        let opened = LoadOptions::new().open_reader((" ".repeat(padding) + &text).as_bytes()).unwrap();
        prop_assert_eq!(native(&opened), text);
    }

    #[test]
    fn the_reader_agrees_with_serde_json_on_plain_json(json in plain_json(), pretty: bool, edits in edits()) {
        let text = edited(if pretty { format!("{json:#}") } else { json.to_string() }.into_bytes(), edits);
        match (treepack::from_slice::<Value>(&text), serde_json::from_slice::<Json>(&text)) {
            (Ok(ours), Ok(theirs)) => prop_assert!(agrees(&ours, &theirs), "{ours:?} against {theirs}"),
            (Err(ours), Ok(_)) => prop_assert!(ours.to_string().contains("repeated"), "{ours}"),
            (Ok(ours), Err(theirs)) => prop_assert!(is_another_format(&text), "{ours:?} against {theirs}"),
            (Err(_), Err(_)) => {}
        }
    }

    #[test]
    fn the_shortcut_for_native_lines_agrees_with_the_general_reader(array in array(), edits in edits()) {
        let line = edited(native(&array.into()).into_bytes()[1..].to_vec(), edits);
        let [quick, general] = ["{", "{ "].map(|start| treepack::from_slice::<Value>(&[start.as_bytes(), &line].concat()).ok());
        // With no tag, a line as the writer lays it out is a damaged array, and any other is a dict.
        let has_lost_tag = quick.is_none() && general.as_ref().is_some_and(|tree| tree.as_dict().is_some());
        prop_assert_eq!(quick, general.filter(|_| !has_lost_tag));
    }

    #[test]
    fn an_edited_document_is_refused_or_can_be_saved_again(edits in edits()) {
        if let Ok(tree) = treepack::from_slice::<Value>(&edited(native(&every_node()).into_bytes(), edits)) {
            prop_assert_eq!(parse(&native(&tree)), tree);
        }
    }
}

static POOLS: LazyLock<[ThreadPool; 4]> = LazyLock::new(|| {
    [1, 2, 3, 8].map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
});

/// Close to the sizes at which an array is treated in another way, or its text fills a chunk.
fn edge_length() -> impl Strategy<Value = usize> {
    let edges =
        vec![0, 512, 4 << 10, 8 << 10, 64 << 10, 192 << 10, 384 << 10, 768 << 10, 1 << 20, 2 << 20, 3 << 20];
    (prop::sample::select(edges), 0..240usize).prop_map(|(edge, step)| (edge + step).saturating_sub(200))
}

/// The native text of a list of byte strings, by the scalar base64 engine and in one piece.
fn obvious_text(arrays: &[ByteBuf]) -> String {
    let line = |bytes: &ByteBuf| {
        let (len, data, crc) = (bytes.len(), STANDARD.encode(bytes), crc32fast::hash(bytes));
        format!(
            r#"  {{"type": "__ndarray__", "__dtype__": "uint8", "__shape__": [{len}], "__as__": "bytes", "__data__": "{data}", "__crc32__": "{crc:08x}"}}"#
        )
    };
    format!("[\n{}\n]\n", arrays.iter().map(line).collect::<Vec<_>>().join(",\n"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn chunks_and_threads_never_change_the_bytes(lens in vec(edge_length(), 1..8), pool in 0..4usize) {
        let arrays: Vec<_> = lens.iter().zip(0..).map(|(&len, seed)| ByteBuf::from(noise(len, seed))).collect();
        let (expected, folder) = (obvious_text(&arrays), tempfile::tempdir().unwrap());
        let (file, unsynced) = (folder.path().join("a.json"), SaveOptions::new().sync(false));
        POOLS[pool].install(|| {
            let (tree, mut streamed) = (treepack::to_value(&arrays).unwrap(), Vec::new());
            treepack::to_writer(&mut streamed, &arrays).unwrap();
            unsynced.save(&file, &arrays).unwrap();
            let converted = treepack::to_vec(&treepack::open(&file).unwrap()).unwrap();
            for text in [streamed, std::fs::read(&file).unwrap(), treepack::to_vec(&tree).unwrap(), converted] {
                assert!(text == expected.as_bytes());
            }
            assert!(treepack::load::<Vec<ByteBuf>>(&file).unwrap() == arrays);
            assert_eq!(treepack::from_slice::<Value>(expected.as_bytes()).unwrap(), tree);

            let plain = Value::list(arrays.iter().map(|bytes| Array::from(bytes.to_vec())));
            unsynced.clone().dialect(Dialect::Jaxns).save(&file, &plain).unwrap();
            assert_eq!(treepack::load::<Value>(&file).unwrap(), plain);
        });
    }
}

#[test]
fn an_arrays_end_and_checksum_may_fall_anywhere_around_a_chunks_end() {
    for len in (384 << 10) - 120..(384 << 10) - 60 {
        let arrays = [noise(len, 1), noise(70_000, 2)].map(ByteBuf::from);
        assert!(treepack::to_vec(&arrays).unwrap() == obvious_text(&arrays).as_bytes(), "{len}");
    }
}

#[test]
fn saves_and_loads_may_run_inside_each_others_pool() {
    use rayon::prelude::*;
    POOLS[2].install(|| {
        (0..12).into_par_iter().for_each(|seed| {
            let arrays = vec![ByteBuf::from(noise(1_500_000, seed)); 2];
            let busy = SaveOptions::new().progress(|_, _| assert_eq!((0..64).into_par_iter().count(), 64));
            assert!(treepack::from_slice::<Vec<ByteBuf>>(&busy.to_vec(&arrays).unwrap()).unwrap() == arrays);
        });
    });
}
