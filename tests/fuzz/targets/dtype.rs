//! A dtype's spellings, among them Python's literals.

#![no_main]

use treepack::{Array, DType, Format};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(dtype) = text.parse::<DType>() else { return };
    assert_eq!(dtype.to_string().parse::<DType>().unwrap(), dtype);
    if let Ok(empty) = Array::from_bytes(dtype, &[0], Vec::new())
        && treepack::to_vec(&empty).is_ok()
    {
        for format in [Format::Npy, Format::Npz, Format::Safetensors, Format::Pickle] {
            treepack_fuzz::survives_a_save(&empty.clone().into(), format);
        }
    }
});
