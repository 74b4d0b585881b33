//! A changed bit never makes something else of an array in silence.

use treepack::ErrorKind::Malformed;
use treepack::{Array, Value};
use treepack_tests::{assert_fails, native, parse};

#[test]
fn no_flipped_bit_in_an_array_loads_as_another_value() {
    let weights = Array::from(vec![1f32, 2.0, 3.0]);
    for array in [weights.clone(), weights.clone().with_hint("torch").unwrap()] {
        let tree = Value::from(array.clone());
        let good = treepack::to_vec(&tree).unwrap();
        for (at, bit) in (0..good.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut bad = good.clone();
            bad[at] ^= 1 << bit;
            let Ok(found) = treepack::from_slice::<Value>(&bad) else { continue };
            // A dtype or a hint that is not known is kept, for a later release, and no typed load takes it.
            let is_unknown = found.as_array().is_some_and(|found| {
                found.dtype().item_size().is_none()
                    || (found.hint().is_some() && found.hint() != array.hint())
            });
            assert!(found == tree || is_unknown, "{}", String::from_utf8_lossy(&bad));
        }
    }
}

#[test]
fn a_damaged_tag_is_named() {
    let good = native(&Value::dict([("w", Array::from(vec![1u8]))]));
    for (old, new) in [("__ndarray__", "_^ndarray__"), ("\"type\"", "\"typd\""), ("__ndarray__", "lost")] {
        let result = treepack::from_slice::<Value>(good.replace(old, new).as_bytes());
        assert_fails(result, Malformed, "is damaged");
    }
}

#[test]
fn a_dict_that_looks_like_a_damaged_array_is_still_saved_and_loaded() {
    let keys = ["__dtype__", "__shape__", "__data__", "__crc32__"].map(|key| (key, Value::Null));
    for tag in [("typd", "__ndarray__"), ("type", "_^ndarray__"), ("other", "")] {
        let tree = Value::dict(keys.clone().into_iter().chain([(tag.0, tag.1.into())]));
        assert_eq!(parse(&native(&tree)), tree);
    }
}

#[test]
fn plain_values_can_be_edited_by_hand() {
    let text = native(&Value::dict([("rate", Value::from(0.5)), ("w", Array::from(vec![1u8]).into())]));
    assert_eq!(parse(&text.replace("0.5", "0.25"))["rate"].as_f64(), Some(0.25));
}
