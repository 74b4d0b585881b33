//! The data that is saved and loaded.

use std::collections::BTreeMap;

use ndarray::ArrayD;
use serde::{Deserialize, Serialize};
use treepack::{Array, Value};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Weights(#[serde(with = "treepack::ndarray")] pub BTreeMap<String, ArrayD<f32>>);

impl Weights {
    fn generate(shapes: impl IntoIterator<Item = (String, Vec<usize>)>) -> Self {
        Self(shapes.into_iter().zip(1..).map(|((name, shape), seed)| (name, random(&shape, seed))).collect())
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|array| array.len() as u64 * 4).sum()
    }

    pub fn to_tree(&self) -> Value {
        Value::dict(self.0.iter().map(|(name, array)| (name, Array::from(array))))
    }
}

pub fn random(shape: &[usize], mut state: u64) -> ArrayD<f32> {
    ArrayD::from_shape_simple_fn(shape, || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    })
}

/// The 160 arrays of `openai-community/gpt2`.
pub fn like_gpt2() -> Weights {
    let block: [(&str, &[usize]); 13] = [
        ("attn.bias", &[1, 1, 1024, 1024]),
        ("attn.c_attn.bias", &[2304]),
        ("attn.c_attn.weight", &[768, 2304]),
        ("attn.c_proj.bias", &[768]),
        ("attn.c_proj.weight", &[768, 768]),
        ("ln_1.bias", &[768]),
        ("ln_1.weight", &[768]),
        ("ln_2.bias", &[768]),
        ("ln_2.weight", &[768]),
        ("mlp.c_fc.bias", &[3072]),
        ("mlp.c_fc.weight", &[768, 3072]),
        ("mlp.c_proj.bias", &[768]),
        ("mlp.c_proj.weight", &[3072, 768]),
    ];
    let outside: [(&str, &[usize]); 4] = [
        ("ln_f.bias", &[768]),
        ("ln_f.weight", &[768]),
        ("wpe.weight", &[1024, 768]),
        ("wte.weight", &[50257, 768]),
    ];
    let blocks =
        (0..12).flat_map(|layer| block.map(|(name, shape)| (format!("h.{layer}.{name}"), shape.to_vec())));
    Weights::generate(blocks.chain(outside.map(|(name, shape)| (name.to_owned(), shape.to_vec()))))
}

pub fn one_array() -> Weights {
    Weights::generate([("weights".to_owned(), vec![16384, 16384])])
}

/// Arrays of 8 by 8, which is 256 bytes.
pub fn small_arrays(count: usize) -> Weights {
    Weights::generate((0..count).map(|index| (format!("layer.{index}.weight"), vec![8, 8])))
}
