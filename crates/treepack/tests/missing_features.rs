//! Runs when the features are tested one at a time.

use treepack::{Array, ErrorKind, Value};

#[test]
fn a_format_names_the_feature_that_it_needs_only_if_that_is_off() {
    // Whole, since the `pickle` feature reads archives too.
    let archive = [&b"PK\x05\x06"[..], &[0; 18]].concat();
    let cases: [(_, _, _, &[u8]); 6] = [
        ("compression", cfg!(feature = "compression"), "a.json.gz", b"\x1f\x8b\x08\0"),
        ("compression", cfg!(feature = "compression"), "a.json.zst", b"\x28\xb5\x2f\xfd"),
        ("npy", cfg!(feature = "npy"), "a.npy", b"\x93NUMPY"),
        ("npy", cfg!(feature = "npy"), "a.npz", &archive),
        ("pickle", cfg!(feature = "pickle"), "a.pkl", b"\x80\x04"),
        ("safetensors", cfg!(feature = "safetensors"), "a.safetensors", b"\x02\0\0\0\0\0\0\0{"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (feature, is_on, name, head) in cases {
        let asks_for_it = |error: treepack::Error| {
            error.kind() == ErrorKind::Unsupported
                && error.to_string().contains(&format!("`{feature}` feature"))
        };
        let saved = treepack::save(folder.path().join(name), &Array::from(vec![1u8]));
        assert_eq!(saved.err().map(asks_for_it), (!is_on).then_some(true), "{name}");
        assert_eq!(treepack::from_slice::<Value>(head).is_err_and(asks_for_it), !is_on, "{name}");
    }
}

#[test]
#[cfg(all(feature = "npy", not(feature = "pickle")))]
fn an_object_array_names_the_pickle_feature() {
    let file = b"\x93NUMPY\x01\0\x30\0{'descr':'|O','fortran_order':False,'shape':()}\nN.";
    assert!(treepack::from_slice::<Value>(file).unwrap_err().to_string().contains("`pickle` feature"));
}
