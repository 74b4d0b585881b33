//! Arrays as torch's tensors, whose data is kept beside the pickle.

use std::collections::HashMap;

use treepack_codec::format::{ORDERED_DICT_CLASS, Tie};
use treepack_codec::{Array, Dict, Error, Placement, Record, Result, Tuple, Value};
use treepack_core::shape::c_strides;

use super::Pickler;
use crate::opcodes::*;
use crate::torch::storage_of;
use crate::{ALIAS_ATTRIBUTE, CLASS_ATTRIBUTE, ORDER_ATTRIBUTE, PARAMETER, REQUIRES_GRAD, TENSOR_CLASS};

/// torch's dtypes that have no class of storage.
const UNTYPED: [&str; 15] = [
    "uint16",
    "uint32",
    "uint64",
    "complex32",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
    "bits8",
    "bits16",
    "bits1x8",
    "bits2x4",
    "bits4x2",
];
/// The attributes that are not the tensor's own.
const SPECIAL: [&str; 4] = [CLASS_ATTRIBUTE, ORDER_ATTRIBUTE, REQUIRES_GRAD, ALIAS_ATTRIBUTE];

/// An array, and its axes from the outermost in the file, unless that is C order.
pub(super) type Storage = (Array, Option<Vec<usize>>);

/// A tensor's attributes, and its memo.
type Object = (Option<Dict>, u32);

pub(super) struct Tensors {
    /// A tree that has torch's tensors tells them from NumPy's arrays, and torch would keep those as they are.
    keeps_numpy: bool,
    pub storages: Vec<Storage>,
    /// The storage of each tied array, and the objects that view it.
    tied: HashMap<Tie, (usize, Vec<Object>)>,
}

impl Tensors {
    pub fn for_tree(tree: &Value) -> Self {
        let mut keeps_numpy = false;
        tree.for_each_array(&mut |array| keeps_numpy |= array.hint() == Some("torch"));
        Self { keeps_numpy, storages: Vec::new(), tied: HashMap::new() }
    }

    pub fn takes(&self, array: &Array) -> bool {
        let dtype = array.dtype().to_string();
        let is_wanted = match array.hint() {
            Some(hint) => matches!(hint, "torch" | "weak" | "cupy"),
            None => !self.keeps_numpy || array.placement() == Placement::Device,
        };
        is_wanted && (storage_of(&dtype).is_some() || UNTYPED.contains(&&*dtype))
    }
}

fn order_of(array: &Array) -> Option<Vec<usize>> {
    let axes = array.marks().attributes()?.get(ORDER_ATTRIBUTE)?.as_items()?;
    let axes = axes.iter().map(|axis| usize::try_from(axis.as_u64()?).ok()).collect::<Option<Vec<_>>>()?;
    let ndim = array.shape().len();
    (axes.len() == ndim && (0..ndim).all(|axis| axes.contains(&axis)) && !array.is_empty()).then_some(axes)
}

fn misshapen(record: &Record) -> Error {
    Error::invalid(format_args!("the fields of this {} are not the parts of one", record.class()))
}

impl Pickler {
    pub(super) fn tensor(&mut self, array: &Array) -> Result<()> {
        self.limits.check_array(array.dtype(), array.shape())?;
        let (tie, attributes) = (array.marks().tie, array.marks().attributes());
        let Some(tensors) = &mut self.tensors else { return self.array(array) };
        let mut key = tensors.storages.len();
        if let Some((first, objects)) = tie.and_then(|tie| tensors.tied.get(&tie)) {
            // One of the copies may have been edited since they were tied.
            let [one, other] = [&tensors.storages[*first].0, array].map(|array| {
                let mut bare = array.clone();
                bare.set_marks(Default::default());
                Value::from(bare)
            });
            if one.compare(&other)?.is_same() {
                if let Some(&(_, memo)) = objects.iter().find(|(own, _)| own.as_ref() == attributes) {
                    self.recall(memo);
                    return Ok(());
                }
                key = *first;
            }
        }
        tensors.storages.extend((key == tensors.storages.len()).then(|| (array.clone(), order_of(array))));
        let (order, dtype) = (tensors.storages[key].1.clone(), array.dtype().to_string());
        let class = storage_of(&dtype);
        let function = if class.is_some() {
            "torch._utils._rebuild_tensor_v2"
        } else {
            "torch._utils._rebuild_tensor_v3"
        };
        self.with_attributes(function, attributes, |pickler, requires_grad| {
            match &class {
                Some(class) => pickler.storage(class, key, array.len()),
                None => pickler.storage("torch.storage.UntypedStorage", key, array.byte_len()),
            }?;
            pickler.layout(array.shape(), order.as_deref())?;
            pickler.for_autograd(requires_grad)?;
            if class.is_none() { pickler.global(&format!("torch.{dtype}")) } else { Ok(()) }
        })?;
        let memo = self.remember();
        if let Some((tie, tensors)) = tie.zip(self.tensors.as_mut()) {
            let (first, objects) = tensors.tied.entry(tie).or_insert((key, Vec::new()));
            objects.extend((*first == key).then(|| (attributes.cloned(), memo)));
        }
        Ok(())
    }

    /// A sparse or a quantized tensor, or a generator.
    pub(super) fn made_of_tensors(&mut self, record: &Record, attributes: Option<&Dict>) -> Result<()> {
        let field = |name| record.fields().get(name).ok_or_else(|| misshapen(record));
        let shape = || {
            let lens = field("shape")?.as_items().unwrap_or_default().iter();
            let lens = lens.map(|len| usize::try_from(len.as_u64()?).ok());
            lens.collect::<Option<Vec<_>>>().ok_or_else(|| misshapen(record))
        };
        match record.hint() {
            _ if record.class() != TENSOR_CLASS => {
                let device = Tuple::new(vec![field("device")?.clone()]).with_class("torch.device");
                self.call(record.class(), &[device.into()])?;
                // The state has the seed and the offset in it.
                self.items(&[0.into(), Value::Null, field("state")?.clone()], TUPLE)
                    .map(|()| self.emit(&[BUILD]))
            }
            Some("quantized") => {
                self.with_attributes("torch._utils._rebuild_qtensor", attributes, |pickler, _| {
                    let (class, data) =
                        (field("dtype")?.as_str().and_then(storage_of), field("data")?.as_array());
                    let ((class, data), tensors) =
                        class.zip(data).zip(pickler.tensors.as_mut()).ok_or_else(|| misshapen(record))?;
                    let key = tensors.storages.len();
                    tensors.storages.push((data.clone(), None));
                    pickler.storage(&class, key, data.len())?;
                    pickler.layout(&shape()?, None)?;
                    let (scale, zero_point, axis) =
                        (field("scale")?, field("zero_point")?, record.fields().get("axis"));
                    pickler.emit(&[MARK]);
                    pickler.global(if axis.is_some() {
                        "torch.per_channel_affine"
                    } else {
                        "torch.per_tensor_affine"
                    })?;
                    [scale, zero_point].into_iter().chain(axis).try_for_each(|node| pickler.node(node))?;
                    pickler.emit(&[TUPLE]);
                    pickler.for_autograd(false)
                })
            }
            layout => {
                self.with_attributes("torch._utils._rebuild_sparse_tensor", attributes, |pickler, _| {
                    let size = Tuple::new([Tuple::new(shape()?)]);
                    let size = Value::from(size.with_class("torch.Size"));
                    let parts = match layout.ok_or_else(|| misshapen(record))? {
                        "sparse_coo" => {
                            let is_coalesced = record.fields().get("is_coalesced").unwrap_or(&Value::Null);
                            [field("indices")?, field("values")?, &size, is_coalesced].map(Value::clone)
                        }
                        _ => [field("compressed_indices")?, field("plain_indices")?, field("values")?, &size]
                            .map(Value::clone),
                    };
                    pickler.call(
                        "torch.serialization._get_layout",
                        &[format!("torch.{}", layout.unwrap_or_default()).into()],
                    )?;
                    pickler.items(&parts, TUPLE)
                })
            }
        }
    }

    /// Calls `function` on what `arguments` writes, and gives the tensor its class and its own attributes.
    fn with_attributes(
        &mut self,
        function: &str,
        attributes: Option<&Dict>,
        arguments: impl FnOnce(&mut Self, bool) -> Result<()>,
    ) -> Result<()> {
        let mut own = attributes.cloned().unwrap_or_default();
        let is_parameter = own.get(CLASS_ATTRIBUTE).and_then(Value::as_str) == Some(PARAMETER);
        let requires_grad = own.get(REQUIRES_GRAD).and_then(Value::as_bool) == Some(true);
        let is_left_out =
            |node: &Value| matches!(node, Value::Callable(stub) if stub.hint() == Some("static"));
        own.retain(|name, node| !SPECIAL.contains(&name) && !is_left_out(node));
        let wrapper = match (is_parameter, own.is_empty()) {
            (true, true) => Some("torch._utils._rebuild_parameter"),
            (true, false) => Some("torch._utils._rebuild_parameter_with_state"),
            (false, false) => Some("torch._tensor._rebuild_from_type_v2"),
            (false, true) => None,
        };
        wrapper.iter().try_for_each(|wrapper| self.global(wrapper).map(|()| self.emit(&[MARK])))?;
        let is_called_by_wrapper = wrapper.is_some() && !is_parameter;
        self.global(function)?;
        if is_called_by_wrapper {
            self.global(TENSOR_CLASS)?;
        }
        self.emit(&[MARK]);
        arguments(self, requires_grad && !is_parameter)?;
        self.emit(if is_called_by_wrapper { &[TUPLE] } else { &[TUPLE, REDUCE] });
        if is_parameter {
            self.for_autograd(requires_grad)?;
        }
        if !own.is_empty() {
            self.dict(&own)?;
        }
        wrapper.iter().for_each(|_| self.emit(&[TUPLE, REDUCE]));
        Ok(())
    }

    /// Always on the CPU, so that the file loads anywhere.
    fn storage(&mut self, class: &str, key: usize, len: usize) -> Result<()> {
        self.emit(&[MARK]);
        self.text("storage");
        self.global(class)?;
        self.text(&key.to_string());
        self.text("cpu");
        self.int(&len.into()).map(|()| self.emit(&[TUPLE, BINPERSID]))
    }

    /// The offset, the shape and the strides.
    fn layout(&mut self, shape: &[usize], order: Option<&[usize]>) -> Result<()> {
        let order = order.map_or_else(|| Vec::from_iter(0..shape.len()), <[usize]>::to_vec);
        let mut strides = vec![0; shape.len()];
        let stored = c_strides(&Vec::from_iter(order.iter().map(|&axis| shape[axis].max(1))));
        order.iter().zip(stored).for_each(|(&axis, stride)| strides[axis] = stride);
        self.emit(&[BININT1, 0]);
        self.sizes(shape.iter().copied()).and_then(|()| self.sizes(strides))
    }

    /// The flag, and the hooks, of which there are none.
    fn for_autograd(&mut self, requires_grad: bool) -> Result<()> {
        self.flag(requires_grad);
        self.global(ORDERED_DICT_CLASS).map(|()| self.emit(&[EMPTY_TUPLE, REDUCE]))
    }
}
