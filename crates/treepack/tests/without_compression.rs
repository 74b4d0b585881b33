//! Runs when the features are tested one at a time.
#![cfg(not(feature = "compression"))]

#[test]
fn compressed_input_names_the_feature_that_it_needs() {
    for head in [&[0x1f, 0x8b, 8, 0], &[0x28, 0xb5, 0x2f, 0xfd]] {
        let error = treepack::from_slice::<treepack::Value>(head).unwrap_err();
        assert!(error.to_string().contains("`compression` feature"), "{error}");
    }
}
