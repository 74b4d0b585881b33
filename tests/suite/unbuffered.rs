//! What serde's buffer cannot load, above all a `u128`, and the attribute that cures it.

use std::collections::BTreeMap;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack::{Array, ErrorKind, Tuple, Value, bf16, f16, from_slice, to_vec};
use treepack_tests::{assert_fails, assert_mentions};

use crate::serde_types::round_trip;

const CURE: &str = r#"put `#[serde(with = "treepack::unbuffered")]` on the field that is or holds it"#;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "T: Serialize", deserialize = "T: DeserializeOwned"))]
struct Cured<T> {
    #[serde(with = "treepack::unbuffered")]
    field: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Plain<T> {
    field: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal<T> {
    Only(T),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Only(T),
}

fn generator() -> ChaCha8Rng {
    let mut generator = ChaCha8Rng::seed_from_u64(7);
    generator.next_u64();
    generator
}

#[test]
fn a_buffered_u128_is_refused_with_its_place_and_a_cure_that_works() {
    fn check<Before: Serialize + DeserializeOwned + std::fmt::Debug, After: DeserializeOwned>(
        value: Before,
    ) -> After {
        let text = to_vec(&BTreeMap::from([("sampler", value)])).unwrap();
        let error = from_slice::<BTreeMap<String, Before>>(&text).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Mismatch, Some("/sampler")));
        assert_mentions(&error, CURE);
        from_slice::<BTreeMap<String, After>>(&text).unwrap().remove("sampler").unwrap()
    }
    let plain = || Plain { field: generator() };
    let Flat { rest: flat }: Flat<Cured<ChaCha8Rng>> = check(Flat { rest: plain() });
    let Internal::<Cured<ChaCha8Rng>>::Only(internal) = check(Internal::Only(plain()));
    let Untagged::<Cured<ChaCha8Rng>>::Only(untagged) = check(Untagged::Only(plain()));
    for mut loaded in [flat, internal, untagged] {
        assert_eq!(loaded.field.next_u64(), generator().next_u64());
    }
    let Internal::<Cured<i128>>::Only(signed) = check(Internal::Only(Plain { field: i128::MIN }));
    assert_eq!(signed.field, i128::MIN);
}

#[test]
fn a_value_beyond_64_bits_gives_its_field_away() {
    let text = to_vec(&[Flat { rest: Plain { field: u128::MAX } }]).unwrap();
    assert_fails(from_slice::<[Flat<Plain<u128>>; 1]>(&text), ErrorKind::Mismatch, "the one at /0/field");
    assert_eq!(from_slice::<[Flat<Value>; 1]>(&text).unwrap()[0].rest["/field"], u128::MAX.into());
}

#[test]
fn a_u128_in_a_flattened_enums_variant_needs_a_struct() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Seed {
        Fields { field: u128 },
        Wrapped(Cured<u128>),
    }
    let saved = to_vec(&[Flat { rest: Seed::Fields { field: 1 } }]);
    assert_eq!(saved.as_ref().unwrap_err().path(), Some("/0"));
    assert_fails(saved, ErrorKind::Invalid, "fields in a struct of their own");
    round_trip(&Flat { rest: Seed::Wrapped(Cured { field: u128::MAX }) });
}

#[test]
fn the_attribute_works_anywhere_and_under_other_serializers() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Whole {
        step: u8,
        #[serde(flatten, with = "treepack::unbuffered")]
        generator: ChaCha8Rng,
    }
    round_trip(&Whole { step: 1, generator: generator() });
    let cured = || Cured { field: (u128::MAX, Value::from(Tuple::new([Array::from(vec![1u8; 100_000])]))) };
    round_trip(&cured());
    round_trip(&Flat { rest: cured() });
    assert_eq!(cured(), bincode::deserialize(&bincode::serialize(&cured()).unwrap()).unwrap());
    assert_eq!(cured(), serde_json::from_str(&serde_json::to_string(&cured()).unwrap()).unwrap());
}

#[test]
fn the_attribute_brings_treepacks_rules_for_numbers_back() {
    let field = (Array::from_scalar(3i32), Array::from(vec![1f32]), f16::ONE, 1.5);
    let Flat::<Cured<(u8, Vec<f32>, bf16, f16)>> { rest } =
        from_slice(&to_vec(&Plain { field }).unwrap()).unwrap();
    assert_eq!(rest.field, (3, vec![1.0], bf16::ONE, f16::from_f32(1.5)));
    let rounded = from_slice::<Flat<Cured<f32>>>(br#"{"field": 0.123456789012}"#);
    assert_fails(rounded, ErrorKind::Mismatch, "without losing digits");
}
