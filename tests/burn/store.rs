use burn::module::{Param, Quantizer};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, LinearLayout};
use burn::prelude::*;
use burn::store::{ModuleSnapshot, ModuleStore, PyTorchToBurnAdapter, SafetensorsStore, bridge};
use burn::tensor::quantization::{Calibration, QuantScheme};
use burn::tensor::{BoolStore, DType};
use treepack::burn::TreepackStore;
use treepack::{Array, Complex, DifferenceKind, ErrorKind, LoadOptions, Value};
use treepack_tests::{array_of, assert_fails, noise};

use crate::{contents, damage};

#[derive(Module, Debug)]
struct Model {
    layers: Vec<Linear>,
    norm: BatchNorm,
    counts: Param<Tensor<1, Int>>,
    mask: Param<Tensor<1, Bool>>,
}

fn param<const D: usize, K: burn::tensor::kind::Basic>(data: TensorData) -> Param<Tensor<D, K>>
where
    Tensor<D, K>: burn::module::Parameter,
{
    let dtype = data.dtype();
    Param::initialized(Default::default(), Tensor::from_data(data, (&Device::flex(), dtype)))
}

fn linear(inputs: usize, outputs: usize) -> Linear {
    LinearConfig::new(inputs, outputs).init(&Device::flex())
}

/// Its layers are random.
fn model(count: i32) -> Model {
    let by_columns = LinearConfig::new(40, 2).with_layout(LinearLayout::Col).init(&Device::flex());
    Model {
        layers: vec![linear(30, 40), by_columns],
        norm: BatchNormConfig::new(2).init(&Device::flex()),
        counts: param([count, -count].into()),
        mask: param([count > 0, false, true].into()),
    }
}

fn quantized() -> Linear {
    linear(32, 32).quantize_weights(&mut Quantizer::new(Calibration::MinMax, QuantScheme::default()))
}

fn saved(module: &impl Module) -> Value {
    let mut file = Vec::new();
    treepack::burn::serialize(module, &mut serde_json::Serializer::new(&mut file)).unwrap();
    treepack::from_slice(&file).unwrap()
}

#[test]
fn a_module_comes_back_from_each_format() {
    let (folder, original) = (tempfile::tempdir().unwrap(), model(7));
    for name in ["m.json", "m.safetensors", "m.npz", "m.pkl", "m.json.zst", "m.safetensors.gz"] {
        let (mut store, mut loaded) = (TreepackStore::from_file(folder.path().join(name)), model(0));
        original.save_into(&mut store).unwrap();
        let result = loaded.load_from(&mut store).unwrap();
        assert_eq!((result.applied.len(), contents(&loaded)), (10, contents(&original)), "{name}");
    }
}

#[test]
fn it_exchanges_safetensors_files_with_burns_own_store() {
    let (folder, original) = (tempfile::tempdir().unwrap(), model(7));
    let [ours, theirs] =
        ["ours", "theirs"].map(|name| folder.path().join(name).with_extension("safetensors"));
    original.save_into(&mut TreepackStore::from_file(&ours)).unwrap();
    original.save_into(&mut SafetensorsStore::from_file(&theirs)).unwrap();
    let (mut first, mut second) = (model(0), model(0));
    first.load_from(&mut SafetensorsStore::from_file(&ours)).unwrap();
    second.load_from(&mut TreepackStore::from_file(&theirs)).unwrap();
    assert_eq!([contents(&first), contents(&second)], [contents(&original), contents(&original)]);
}

#[test]
fn burns_own_files_load_also_when_they_are_quantized() {
    fn check<M: Module>(make: impl Fn() -> M) {
        let (folder, original, mut loaded) = (tempfile::tempdir().unwrap(), make(), make());
        let file = folder.path().join("model.bpk");
        original.save_into(&mut burn::store::BurnpackStore::from_file(&file)).unwrap();
        loaded.load_from(&mut TreepackStore::from_file(&file)).unwrap();
        assert_eq!(contents(&loaded), contents(&original));
    }
    check(|| model(7));
    check(quantized);
}

#[test]
fn every_dtype_is_saved_under_numpys_name_and_comes_back() {
    fn check<K: burn::tensor::kind::Basic>(dtype: DType, name: &str)
    where
        Tensor<2, K>: burn::module::Parameter,
        Param<Tensor<2, K>>: Module,
    {
        let module = |bytes| vec![param::<2, K>(TensorData::from_bytes_vec(bytes, [2, 3], dtype))];
        let bytes = noise(6 * dtype.size(), 1);
        let (original, mut loaded) = (module(bytes.clone()), module(vec![0; bytes.len()]));
        assert_eq!(saved(&original), Value::dict([("0", array_of(name, &[2, 3], bytes))]));
        loaded.load_from(&mut TreepackStore::from_tree(saved(&original))).unwrap();
        assert_eq!(contents(&loaded), contents(&original));
    }
    use DType::*;
    for (dtype, name) in [(F16, "float16"), (BF16, "bfloat16"), (F32, "float32"), (F64, "float64")] {
        check::<Float>(dtype, name);
    }
    for (signed, unsigned, bits) in [(I8, U8, 8), (I16, U16, 16), (I32, U32, 32), (I64, U64, 64)] {
        check::<Int>(signed, &format!("int{bits}"));
        check::<Int>(unsigned, &format!("uint{bits}"));
    }
}

#[test]
fn a_back_ends_wide_bools_are_saved_as_bools() {
    /// The CPU back end has no such bools, so they come from a record.
    fn check(store: BoolStore, bytes: Vec<u8>) {
        let data = TensorData::from_bytes_vec(bytes, [3], DType::Bool(store));
        let tree = crate::learner::step_of_model(vec![bridge::from_data(data, "mask".into(), Some(1))]);
        assert_eq!(tree["/model/tensors/mask"], Array::from(vec![true, false, true]).into());
    }
    check(BoolStore::U8, vec![1, 0, 1]);
    check(BoolStore::U32, [1u32, 0, 256].map(u32::to_ne_bytes).concat());
}

#[test]
fn a_quantized_module_comes_back_and_fits_only_its_own_scheme() {
    let (original, mut loaded) = (quantized(), quantized());
    assert!(matches!(original.weight.dtype(), DType::QFloat(_)));
    let mut tree = saved(&original);
    loaded.load_from(&mut TreepackStore::from_tree(tree.clone())).unwrap();
    assert_eq!(contents(&loaded), contents(&original));

    let plain = linear(32, 32).load_from(&mut TreepackStore::from_tree(tree.clone()));
    assert_fails(plain, ErrorKind::Mismatch, "/weight: expected float32[32, 32], found QFloat(");
    *tree.get_mut("/weight/bytes").unwrap() = Array::from(vec![0u8; 5]).into();
    assert_fails(
        loaded.load_from(&mut TreepackStore::from_tree(tree.clone())),
        ErrorKind::Mismatch,
        "found 5 bytes",
    );
    *tree.get_mut("/weight/burn_dtype").unwrap() = "F4".into();
    assert_fails(loaded.load_from(&mut TreepackStore::from_tree(tree)), ErrorKind::Mismatch, "F4");
}

#[test]
fn a_module_with_lora_comes_back_with_its_adapters() {
    let adapted = || linear(8, 8).apply_lora(burn::module::Lora::new(2, 4.0));
    let (original, mut loaded) = (adapted(), adapted());
    let result = loaded.load_from(&mut TreepackStore::from_tree(saved(&original))).unwrap();
    assert_eq!((result.applied.len(), contents(&loaded)), (4, contents(&original)));
}

#[test]
fn a_used_layer_that_is_stored_by_columns_is_refused_and_never_transposed() {
    let by_columns = || LinearConfig::new(3, 2).with_layout(LinearLayout::Col).init(&Device::flex());
    let used = by_columns();
    let [own, by_rows] = [saved(&used), saved(&linear(3, 2))].map(TreepackStore::from_tree);
    for (mut store, words) in
        [(own, "load into a new module"), (by_rows, "expected float32[2, 3], found float32[3, 2]")]
    {
        assert_fails(used.clone().load_from(&mut store), ErrorKind::Mismatch, words);
    }
}

#[test]
fn every_mismatch_is_listed_and_nothing_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let (file, mut tree) = (folder.path().join("m.json"), saved(&model(7)));
    let dict = tree.as_dict_mut().unwrap();
    dict.insert("layers.0.bias", Array::from(vec![0f64; 40]));
    dict.insert("layers.1.bias", Array::from(vec![0f32; 3]));
    dict.remove("norm.beta");
    dict.insert("counts", Array::from(vec![0i64; 2]));
    dict.insert("phase", Array::from(vec![Complex::new(0f32, 1.0)]));
    treepack::save(&file, &tree).unwrap();

    let mut module = model(0);
    let error = module.load_from(&mut TreepackStore::from_file(&file)).unwrap_err();
    assert_eq!(error.file(), Some(&*file));
    assert_eq!(
        Vec::from_iter(error.mismatches().iter().map(ToString::to_string)),
        [
            "/layers.0.bias: expected float32[40], found float64[40]",
            "/layers.1.bias: expected float32[2], found float32[3]",
            "/norm.beta: it was not saved",
            "/counts: expected int32[2], found int64[2]",
            "/phase: the module has no place for this complex64[1]",
        ]
    );
    assert!(!module.layers[0].weight.is_initialized());
    assert_eq!(contents(&module.mask), contents(&model(0).mask));

    let lenient = || TreepackStore::from_file(&file).allow_missing(true).allow_unexpected(true);
    let error = module.load_from(&mut lenient()).unwrap_err();
    let kinds = Vec::from_iter(error.mismatches().iter().map(|found| found.kind()));
    assert_eq!(kinds, [DifferenceKind::DType, DifferenceKind::Shape, DifferenceKind::DType]);

    let part = LoadOptions::new().select(["/mask", "/phase"]);
    let result = module.load_from(&mut lenient().load_options(part)).unwrap();
    assert_eq!(
        (result.applied, result.missing.len(), result.unused),
        (vec!["mask".into()], 9, vec!["phase".into()])
    );
    assert_eq!(contents(&module.mask), contents(&model(7).mask));
    assert_fails(lenient().get_tensor("mask"), ErrorKind::Mismatch, "at /phase: burn has no dtype complex64");
}

#[test]
fn a_wrong_root_is_an_error_even_with_everything_allowed() {
    let (folder, original, mut loaded) = (tempfile::tempdir().unwrap(), model(7), model(0));
    let file = folder.path().join("m.json");
    treepack::save(&file, &Value::dict([("model", saved(&original))])).unwrap();
    let mut store = TreepackStore::from_file(&file).allow_missing(true).allow_unexpected(true);
    assert_fails(loaded.load_from(&mut store), ErrorKind::Mismatch, "`LoadOptions::root`");
    loaded.load_from(&mut store.load_options(LoadOptions::new().root("/model"))).unwrap();
    assert_eq!(contents(&loaded), contents(&original));
}

#[test]
fn a_nested_tree_loads_in_either_byte_order_unless_two_names_collide() {
    let big_endian = array_of(">f4", &[2], [1f32, 2.0].map(f32::to_be_bytes).concat());
    let mut tree = Value::list([Value::list([big_endian])]);
    let mut module = vec![vec![param::<1, Float>([0f32; 2].into())]];
    module.load_from(&mut TreepackStore::from_tree(tree.clone())).unwrap();
    assert_eq!(module[0][0].to_data(), [1f32, 2.0].into());

    tree = Value::dict([("0", tree["/0"].clone()), ("0.0", tree["/0/0"].clone())]);
    let mut store = TreepackStore::from_tree(tree);
    assert_fails(module.load_from(&mut store), ErrorKind::Mismatch, "at /0.0: this and /0/0 are both");
    assert_fails(module.save_into(&mut store), ErrorKind::Invalid, "use `from_file`");
}

#[test]
fn damage_is_found_when_its_tensor_is_read_and_a_save_replaces_the_listed_tensors() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("m.safetensors");
    let module = |value: f32| Vec::from_iter((0..2).map(|_| param::<1, Float>([value; 5000].into())));
    let mut store = TreepackStore::from_file(&file);
    assert_fails(store.keys(), ErrorKind::Io, "m.safetensors");
    module(1.0).save_into(&mut store).unwrap();
    damage(&file);

    let read = |store: &mut TreepackStore, name| bridge::to_data(store.get_tensor(name).unwrap().unwrap());
    assert_eq!(store.keys().unwrap(), ["0", "1"]);
    assert_eq!(read(&mut store, "0").unwrap(), [1f32; 5000].into());
    assert!(read(&mut store, "1").unwrap_err().to_string().contains("checksum"));
    assert!(store.get_tensor("2").unwrap().is_none());
    let error = module(0.0).load_from(&mut store).unwrap_err();
    assert_eq!((error.kind(), error.file(), error.path()), (ErrorKind::Checksum, Some(&*file), Some("/1")));

    module(2.0).save_into(&mut store).unwrap();
    assert_eq!(read(&mut store, "1").unwrap(), [2f32; 5000].into());
}

#[test]
fn burns_adapters_take_the_tensors() {
    let weight = Array::from_vec(&[1, 2], vec![1f64, 2.0]).unwrap();
    let mut store = TreepackStore::from_tree(Value::dict([("weight", weight)]));
    let (tensors, mut layer) = (store.get_all_tensors().unwrap().values().cloned().collect(), linear(2, 1));
    layer.apply(tensors, None, Some(Box::new(PyTorchToBurnAdapter)), false);
    assert_eq!(layer.weight.to_data(), [[1f64], [2.0]].into());
}
