//! What `treepack::ext` promises to the adapter of another tensor type.

use std::cell::Cell;
use std::collections::HashMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use treepack::ext::{ArrayRef, receive};
use treepack::{
    Array, DType, Error, ErrorKind, Format, Limits, LoadOptions, Placement, SaveOptions, Target, Targets,
    Value,
};
use treepack_tests::{array_of, assert_fails, noise};

struct Lazy {
    dtype: DType,
    bytes: Vec<u8>,
    fetches: Cell<usize>,
}

impl Serialize for Lazy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shape = [self.bytes.len() / self.dtype.item_size().unwrap()];
        let fetch = || {
            self.fetches.set(self.fetches.get() + 1);
            Ok(self.bytes.clone())
        };
        ArrayRef::lazy(self.dtype.clone(), &shape, fetch).unwrap().serialize(serializer)
    }
}

#[test]
fn a_lazy_array_is_fetched_once_in_every_format_whatever_its_size() {
    // A byte before a wider dtype makes safetensors take the arrays in another order.
    let arrays = [(DType::UINT8, 1), (DType::FLOAT64, 8), (DType::UINT8, 70_001), (DType::INT32, 3 << 20)];
    for format in Format::all().filter(|&format| format != Format::Npy) {
        let lazy = |(dtype, len): (DType, usize)| {
            (len.to_string(), Lazy { dtype, bytes: noise(len, 1), fetches: 0.into() })
        };
        let state = HashMap::from(arrays.clone().map(lazy));
        let loaded: Value =
            treepack::from_slice(&SaveOptions::new().format(format).to_vec(&state).unwrap()).unwrap();
        for (name, lazy) in &state {
            assert_eq!(lazy.fetches.get(), 1, "{format:?}, {name}");
            assert!(*loaded[name].as_array().unwrap().bytes().unwrap() == lazy.bytes);
        }
    }
}

#[test]
fn a_failed_or_short_fetch_fails_the_save() {
    let save = |bytes: fn() -> treepack::Result<Vec<u8>>| {
        treepack::to_vec(&ArrayRef::lazy(DType::UINT8, &[2], bytes)?)
    };
    assert_fails(
        save(|| Err(Error::new(ErrorKind::Device, "it is unplugged"))),
        ErrorKind::Device,
        "it is unplugged",
    );
    assert_fails(save(|| Ok(vec![1])), ErrorKind::Invalid, "needs 2 bytes, but the data's length is 1");
}

#[test]
fn memory_that_the_shape_does_not_describe_is_refused() {
    let (kind, bytes) = (ErrorKind::Invalid, &mut [0; 6]);
    assert_fails(ArrayRef::new(DType::INT16, &[2, 2], bytes), kind, "needs 8 bytes");
    assert_fails(ArrayRef::strided(DType::UINT8, &[2, 3], &[1, 3], bytes), kind, "do not fit a storage of 6");
    assert_fails(Target::strided(DType::UINT8, &[2, 3], &[4, 1], bytes), kind, "do not fit a storage of 6");
    assert_fails(Target::strided(DType::UINT8, &[2, 3], &[1, 1], bytes), kind, "two elements in one place");
    // These are three elements of two bytes, each used twice. The length alone suggests six of one byte.
    assert_fails(
        ArrayRef::strided("future16".parse().unwrap(), &[2, 3], &[0, 1], bytes),
        kind,
        "is not known",
    );
}

/// Two `int16`s, and the settings that the load had.
#[derive(Debug, PartialEq)]
struct Pair([u8; 4], Option<u8>, Option<char>);

impl<'de> Deserialize<'de> for Pair {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        receive(deserializer, |array, receiver| {
            let mut bytes = [0; 4];
            receiver.reserve(array.byte_len(), Placement::Host)?;
            receiver.read_into(&array, Target::from_bytes(DType::INT16, &[2], &mut bytes)?.native())?;
            Ok(Self(bytes, receiver.setting().copied(), receiver.setting().copied()))
        })
    }
}

#[test]
fn each_type_of_setting_has_its_own_place() {
    let file = treepack::to_vec(&array_of(">i2", &[2], vec![1, 2, 3, 4])).unwrap();
    let options = LoadOptions::new().setting(1u8).setting('x').setting(2u8);
    assert_eq!(options.from_slice::<Pair>(&file).unwrap(), Pair([2, 1, 4, 3], Some(2), Some('x')));
    assert_eq!(treepack::from_slice::<Pair>(&file).unwrap(), Pair([2, 1, 4, 3], None, None));
}

#[test]
fn reading_into_ones_own_memory_keeps_the_checks_of_a_load() {
    let npz = |array: Array| SaveOptions::new().format(Format::Npz).to_vec(&[array]).unwrap();
    let load = |file: &[u8], limits| LoadOptions::new().limits(limits).from_slice::<[Pair; 1]>(file);
    let wrong_shape = npz(Array::from(vec![1i16; 1 << 20]));
    assert_fails(
        load(&wrong_shape, Limits::new()),
        ErrorKind::Mismatch,
        "at /0: expected int16[2], found int16[1048576]",
    );
    assert_fails(
        load(&wrong_shape, Limits::new().max_bytes(1 << 20)),
        ErrorKind::Limit,
        "over the limit of 1048576",
    );

    let mut damaged = npz(array_of("int16", &[2], b"WXYZ".to_vec()));
    let at = damaged.windows(4).position(|bytes| bytes == b"WXYZ").unwrap();
    damaged[at] ^= 1;
    assert_fails(load(&damaged, Limits::new()), ErrorKind::Checksum, "at /0: the data is damaged");
}

#[test]
fn targets_can_be_filled_on_another_thread() {
    let (tree, mut flags) = (Value::dict([("flags", Array::from(vec![true, false]))]), vec![false; 2]);
    let targets = Targets::new().with("/flags", &mut flags);
    std::thread::scope(|scope| scope.spawn(|| tree.restore_into(targets)).join().unwrap()).unwrap();
    assert_eq!(flags, [true, false]);
}
