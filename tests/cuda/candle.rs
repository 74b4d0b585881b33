//! candle's tensors: on the CPU, and with the feature `candle-cuda` on a GPU as well.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor, Var};
use candle_nn::VarMap;
use serde::{Deserialize, Serialize};
use treepack::checkpoint::PartialRestore;
use treepack::{Array, DifferenceKind, ErrorKind, LoadOptions, Placement, Targets, Value};
use treepack_tests::counting::{Counting, peak_during};
use treepack_tests::{array_of, assert_fails, assert_mentions, noise};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "T: treepack::candle::SaveField", deserialize = "T: treepack::candle::LoadField"))]
struct Field<T>(#[serde(with = "treepack::candle")] T);

/// One test at a time, since the allocator counts for the whole process.
fn on_each_device(test: impl Fn(&Device)) {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    test(&Device::Cpu);
    if cfg!(feature = "candle-cuda") {
        test(&Device::new_cuda(0).unwrap());
        test(&Device::new_cuda_with_stream(0).unwrap());
    }
}

fn placed(array: impl Into<Array>, device: &Device) -> Value {
    array.into().with_placement(if device.is_cpu() { Placement::Host } else { Placement::Device }).into()
}

fn saved(value: &impl Serialize) -> Value {
    treepack::from_slice(&treepack::to_vec(value).unwrap()).unwrap()
}

fn load<T: treepack::candle::LoadField>(tree: &Value, device: &Device) -> treepack::Result<T> {
    LoadOptions::new().candle_device(device).from_slice(&treepack::to_vec(tree)?).map(|Field(loaded)| loaded)
}

fn variables(device: &Device, shapes: &[(&str, &[usize])]) -> VarMap {
    let variables = VarMap::new();
    for &(name, shape) in shapes {
        variables
            .data()
            .lock()
            .unwrap()
            .insert(name.to_owned(), Var::zeros(shape, DType::F32, device).unwrap());
    }
    variables
}

#[test]
fn every_dtype_is_saved_under_numpys_name_and_comes_back() {
    on_each_device(|device| {
        for (dtype, name) in [
            (DType::U8, "uint8"),
            (DType::U32, "uint32"),
            (DType::I16, "int16"),
            (DType::I32, "int32"),
            (DType::I64, "int64"),
            (DType::BF16, "bfloat16"),
            (DType::F16, "float16"),
            (DType::F32, "float32"),
            (DType::F64, "float64"),
            (DType::F8E4M3, "float8_e4m3fn"),
        ] {
            let bytes = noise(6 * dtype.size_in_bytes(), 1);
            let tensor = Tensor::from_raw_buffer(&bytes, dtype, &[2, 3], &Device::Cpu)
                .unwrap()
                .to_device(device)
                .unwrap();
            let expected = placed(array_of(name, &[2, 3], bytes), device);
            assert_eq!(saved(&Field(tensor)), expected);

            let loaded: Tensor = load(&expected, device).unwrap();
            assert!(loaded.dtype() == dtype && loaded.device().same_device(device) && !loaded.is_variable());
            assert_eq!(saved(&Field(loaded)), expected);
        }
    });
}

#[test]
fn a_part_a_scalar_and_an_empty_tensor_are_saved_as_they_look() {
    on_each_device(|device| {
        let whole = Tensor::new(&[[1u32, 2], [3, 4]], device).unwrap();
        let tensors = vec![
            whole.get(1).unwrap(),
            whole.get(1).unwrap().get(0).unwrap(),
            whole.narrow(0, 1, 0).unwrap(),
        ];
        let expected =
            [Array::from(vec![3u32, 4]), Array::from_scalar(3u32), array_of("u4", &[0, 2], Vec::new())];
        let expected = Value::list(expected.map(|array| placed(array, device)));
        assert_eq!(saved(&Field(tensors)), expected);
        assert_eq!(saved(&Field(load::<Vec<Tensor>>(&expected, device).unwrap())), expected);
    });
}

#[test]
fn a_transposed_tensor_is_saved_in_c_order() {
    on_each_device(|device| {
        let transposed = Tensor::new(&[[1u32, 2], [3, 4]], device).unwrap().t().unwrap();
        assert_eq!(
            saved(&Field(transposed)),
            placed(Array::from_vec(&[2, 2], vec![1u32, 3, 2, 4]).unwrap(), device)
        );
    });
}

#[test]
fn byte_order_is_converted_and_a_missing_dtype_is_an_error() {
    on_each_device(|device| {
        let swapped = array_of(">u4", &[1], vec![0, 0, 1, 2]).into();
        assert_eq!(load::<Tensor>(&swapped, device).unwrap().to_vec1::<u32>().unwrap(), [0x102]);
        let error =
            load::<BTreeMap<String, Tensor>>(&Value::dict([("mask", Array::from(vec![true]))]), device)
                .unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Mismatch, Some("/mask")));
        assert_mentions(&error, "candle has no dtype bool");
    });
}

#[test]
fn a_var_map_is_a_sorted_dict_and_loads_as_variables() {
    on_each_device(|device| {
        let tree = saved(&Field(variables(device, &[("c", &[1]), ("a", &[2]), ("b", &[3])])));
        assert_eq!(tree.arrays().map(|(path, _)| path).collect::<Vec<_>>(), ["/a", "/b", "/c"]);
        let loaded: VarMap = load(&tree, device).unwrap();
        assert!(loaded.all_vars().iter().all(|var| var.is_variable() && var.device().same_device(device)));
        assert_eq!(saved(&Field(loaded)), tree);
    });
}

#[test]
fn a_restore_fills_the_variables_that_the_model_holds() {
    on_each_device(|device| {
        let weights: Vec<_> = (0..5_000_000).map(|index| index as f32).collect();
        let params =
            Value::dict([("layer/w", Array::from(weights.clone())), ("none", Vec::<f32>::new().into())]);
        let tree = Value::dict([("params", params), ("steps", Array::from(vec![7u64]).into())]);

        let (model, mut steps) =
            (variables(device, &[("layer/w", &[weights.len()]), ("none", &[0])]), vec![0u64]);
        let held = model.data().lock().unwrap()["layer/w"].as_tensor().clone();
        tree.restore_into(treepack::candle::targets("/params", &model).unwrap().with("steps", &mut steps))
            .unwrap();
        assert!(held.to_vec1::<f32>().unwrap() == weights && steps == [7]);
    });
}

#[test]
fn a_restore_lists_every_mismatch_and_touches_nothing() {
    on_each_device(|device| {
        let tree = Value::dict(["fits", "longer"].map(|name| (name, Array::from(vec![1f32; 2]))));
        let model = variables(device, &[("fits", &[2]), ("longer", &[3]), ("absent", &[2])]);
        let before = saved(&Field(model.clone()));
        let error = tree.restore_into(treepack::candle::targets("", &model).unwrap()).unwrap_err();
        let kinds: Vec<_> = error.mismatches().iter().map(|mismatch| mismatch.kind()).collect();
        assert_eq!(
            (kinds, saved(&Field(model))),
            (vec![DifferenceKind::Missing, DifferenceKind::Shape], before)
        );
    });
}

#[test]
fn a_restore_that_would_restore_nothing_is_an_error() {
    on_each_device(|device| {
        let tree = Value::dict([("params", Value::dict([("w", Array::from(vec![1f32]))]))]);
        let (empty, built) = (VarMap::new(), variables(device, &[("w", &[1])]));
        let targets = |path, model| treepack::candle::targets(path, model).unwrap();
        let lenient = PartialRestore::new().allow_missing(true).allow_unexpected(true);
        let kind = ErrorKind::Mismatch;
        for path in ["/params", "/absent"] {
            let words = format!("at {path}: the `VarMap` is empty");
            assert_fails(treepack::candle::targets(path, &empty), kind, &words);
        }
        assert_fails(tree.restore_into(targets("/absent", &built)), kind, "/absent/w: expected float32[1]");
        assert_fails(
            lenient.restore_into(&tree, targets("/absent", &built)),
            kind,
            "nothing of the saved tree",
        );
    });
}

#[test]
fn a_contiguous_tensor_is_never_copied_whole_on_the_host() {
    const LEN: usize = 100 << 20;
    on_each_device(|device| {
        let (variable, folder) = (Var::zeros(LEN, DType::U8, device).unwrap(), tempfile::tempdir().unwrap());
        let file = folder.path().join("a.json");
        let peaks = [
            peak_during(|| treepack::SaveOptions::new().sync(false).save(&file, &Field(&variable)).unwrap())
                .1,
            peak_during(|| {
                treepack::restore_into(
                    &file,
                    Targets::new().with("", treepack::candle::target(&variable).unwrap()),
                )
                .unwrap();
            })
            .1,
            peak_during(|| LoadOptions::new().candle_device(device).load::<Field<Var>>(&file).unwrap()).1
                - if device.is_cpu() { LEN } else { 0 },
        ];
        assert!(peaks.iter().all(|&peak| peak < LEN / 2), "{peaks:?}");
    });
}
