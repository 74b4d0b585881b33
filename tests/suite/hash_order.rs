//! Values that build a fresh hash map in each `Serialize`, and so give each pass of a save another order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use treepack::{ErrorKind, Format, SaveOptions};
use treepack_tests::{assert_fails, noise};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Layer {
    #[serde(with = "treepack::vec")]
    bytes: Vec<u8>,
    #[serde(with = "treepack::vec")]
    words: Vec<u32>,
}

/// All of one size, so that only their data tells them apart.
fn layers<K: Ord>(count: u32, len: usize, key: impl Fn(u32) -> K) -> BTreeMap<K, Layer> {
    let layer = |index: u32| Layer { bytes: noise(len, index.into()), words: vec![index; len / 4] };
    (0..count).map(|index| (key(index), layer(index))).collect()
}

struct Fresh<F>(F);

impl<T: Serialize, F: Fn() -> T> Serialize for Fresh<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0().serialize(serializer)
    }
}

#[track_caller]
fn assert_saves<T: DeserializeOwned + PartialEq + Debug>(value: &impl Serialize, expected: &T) {
    for format in [Format::Json, Format::Npz, Format::Safetensors, Format::Pickle] {
        let file = SaveOptions::new().format(format).to_vec(value).unwrap();
        assert!(treepack::from_slice::<T>(&file).unwrap() == *expected, "{format:?}");
    }
}

#[test]
fn a_type_that_is_saved_as_a_hash_map_saves_with_large_arrays() {
    #[derive(Clone, Serialize)]
    #[serde(into = "HashMap<String, Layer>")]
    struct Model(BTreeMap<String, Layer>);
    impl From<Model> for HashMap<String, Layer> {
        fn from(model: Model) -> Self {
            model.0.into_iter().collect()
        }
    }
    // With the second, the first pass runs out of room for copies part of the way through.
    for (count, len) in [(20, 70_000), (80, 60_000)] {
        let model = Model(layers(count, len, |index| format!("layer {index}")));
        assert_saves(&model, &model.0);
    }
}

#[test]
fn the_keys_may_be_of_any_type_and_the_maps_nested() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Model<T> {
        Layers { groups: T },
    }
    let group = layers(12, 70_000, |index| (index, -1));
    let groups =
        || (0..3).map(|key| (key, group.iter().collect::<HashMap<_, _>>())).collect::<HashMap<_, _>>();
    let expected = Model::Layers { groups: BTreeMap::from([0, 1, 2].map(|key| (key, group.clone()))) };
    assert_saves(&Fresh(|| Model::Layers { groups: groups() }), &expected);
}

#[test]
fn the_map_may_be_flattened() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat<T> {
        step: u8,
        #[serde(flatten)]
        rest: T,
    }
    let model = Flat { step: 1, rest: layers(20, 70_000, |index| index.to_string()) };
    assert_saves(&Fresh(|| Flat { step: 1, rest: model.rest.iter().collect::<HashMap<_, _>>() }), &model);
}

#[test]
fn a_fresh_hash_set_may_be_beside_the_arrays() {
    let (seen, model) = (|| (0..100).collect::<HashSet<u8>>(), layers(1, 70_000, |index| index));
    assert_saves(&Fresh(|| (seen(), &model)), &(seen(), model.clone()));
}

#[test]
fn lists_in_a_hash_maps_order_are_refused_with_a_cure_that_works() {
    let model = layers(20, 70_000, |index| index);
    let apart =
        Fresh(|| model.iter().collect::<HashMap<_, _>>().into_iter().collect::<(Vec<&u32>, Vec<&Layer>)>());
    assert_fails(treepack::to_vec(&apart), ErrorKind::Invalid, "save what `treepack::to_value` makes of it");

    let text = treepack::to_vec(&treepack::to_value(&apart).unwrap()).unwrap();
    let (keys, values): (Vec<u32>, Vec<Layer>) = treepack::from_slice(&text).unwrap();
    assert!(keys.into_iter().zip(values).collect::<BTreeMap<_, _>>() == model);
}
