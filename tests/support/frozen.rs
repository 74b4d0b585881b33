//! What the files in tests/fixtures/version-* hold. None of it may change.

use treepack::checkpoint::Shard;
use treepack::{Array, Callable, Dialect, Dict, Placement, Record, SaveOptions, Value};

use crate::{array_of, every_node, noise};

/// Without the nodes that a pickle has no place for.
pub fn most_nodes() -> Value {
    let mut tree = every_node();
    tree.as_dict_mut().unwrap().remove("unknown");
    tree["callable"] = Callable::new("pkg.Outer.function", Value::Null).into();
    tree
}

fn dtypes() -> Value {
    let names = "bool int1 uint2 int4 int8 >i2 uint32 int64 float4_e2m1fn float6_e3m2fn float8_e4m3fn float8_e5m2 \
        bfloat16 float16 float32 >f8 float128 complex32 complex64 complex256 M8[ns] >m8[25s] <U2 |S3 |V4";
    let ones = |name: &str| vec![1; 2 * name.parse::<treepack::DType>().unwrap().item_size().unwrap()];
    Value::dict(names.split(' ').map(|name| (name, array_of(name, &[2], ones(name)))))
}

pub fn matrix() -> Array {
    array_of("int16", &[4, 3], noise(24, 1))
}

fn for_jaxns() -> Value {
    let fields =
        [("samples", Value::from(matrix().with_placement(Placement::Device))), ("é", f64::NAN.into())];
    Value::dict([("results", Record::new("pkg.Results", Dict::from_iter(fields)))])
}

/// Each one's name, how it was saved, and its tree.
pub fn files() -> Vec<(&'static str, SaveOptions, Value)> {
    let plain = |(name, tree)| (name, SaveOptions::new(), tree);
    let of_every_node = ["tree.json", "tree.json.gz", "tree.json.zst", "tree.npz", "tree.safetensors"];
    let of_dtypes = ["dtypes.json", "dtypes.npz", "dtypes.safetensors"];
    (of_every_node.map(|name| (name, every_node())).into_iter())
        .chain(of_dtypes.map(|name| (name, dtypes())))
        .chain([("tree.pkl", most_nodes()), ("matrix.npy", matrix().into())])
        .map(plain)
        .chain([
            ("deflated.npz", SaveOptions::new().deflate(true), every_node()),
            ("jaxns.json", SaveOptions::new().dialect(Dialect::Jaxns), for_jaxns()),
        ])
        .collect()
}

/// The tree of three steps in `run`: as JSON, as safetensors, and in two shards. The fourth has only the shards.
pub fn step(weights: impl Into<Value>) -> Value {
    Value::dict([("weights", weights.into()), ("same", every_node())])
}

/// The tree of each step in `version-3/run`: the first is plain, and the second compressed.
pub fn step_with_arrays() -> Value {
    let few_values = |len: usize| Vec::from_iter(noise(len, 2).into_iter().map(|byte| byte & 0x83));
    let arrays =
        [("uint8", 1, 131_100), ("bfloat16", 2, 2100), ("float32", 4, 1024), ("complex128", 16, 257)];
    step(Value::dict(
        arrays.map(|(dtype, size, len)| (dtype, array_of(dtype, &[len], few_values(size * len)))),
    ))
}

/// A rank's tree in `version-3/sharded`, of three: as it saves it, or else as it gets it back.
pub fn step_of_rank(rank: usize, in_pieces: bool) -> Value {
    let pieces = |boxes: [[std::ops::Range<usize>; 2]; 3]| {
        let (own, whole) = (&boxes[rank], matrix());
        let shard =
            Shard::new(whole.shape()).with_piece(&[own[0].start, own[1].start], whole.slice(own).unwrap());
        if in_pieces { Value::from(shard) } else { whole.into() }
    };
    Value::dict([
        ("rows".to_owned(), pieces([[0..2, 0..3], [2..4, 0..3], [0..2, 0..3]])),
        ("boxes".into(), pieces([[0..1, 0..3], [1..4, 0..1], [1..4, 1..3]])),
        ("parts".into(), array_of("uint8", &[131_100], noise(131_100, 3)).into()),
        ("mean".into(), Array::from(vec![(rank / 2) as f32]).into()),
        ("place".into(), Value::list([Value::from(rank as u64), "@0,0".into()])),
        ("same".into(), every_node()),
        (format!("stage{rank}"), "@".into()),
    ])
}
