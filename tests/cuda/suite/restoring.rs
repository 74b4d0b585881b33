//! Filling device buffers that are there already.

use treepack::cuda::{byte_target, target};
use treepack::{Array, DifferenceKind, ErrorKind, Targets, Value};
use treepack_tests::{array_of, noise};

use crate::harness::*;

fn opened(tree: &Value) -> Value {
    treepack::LoadOptions::new().open_reader(&treepack::to_vec(tree).unwrap()[..]).unwrap()
}

#[test]
fn arrays_views_bytes_and_host_buffers_are_filled_together() {
    on_every_driver(|| {
        let large = noise(3 * SLOT + 11, 1);
        let tree = Value::dict([
            ("large", Array::from(large.clone())),
            ("swapped", array_of(">i2", &[2, 1], vec![0, 1, 0, 2])),
            ("none", Vec::<i16>::new().into()),
            ("raw", array_of("float8_e5m2", &[2], vec![7, 8])),
        ]);
        let (first, second) = (new_stream(0), new_stream(second_gpu()));
        let (mut array, mut on_host) = (upload(&first, &vec![0u8; large.len()]), vec![0u8; large.len()]);
        let (mut flat, mut raw) = (upload(&second, &[9i16; 4]), upload(&second, &[0u8; 2]));
        let mut view = flat.as_view_mut();
        let (mut front, mut back) = view.split_at_mut(3);
        let targets = Targets::new()
            .with("swapped", target(&[2, 1], front.slice_mut(1..)).unwrap())
            .with("none", target(&[0], back.slice_mut(..0)).unwrap())
            .with("large", &mut array)
            .with("large", &mut on_host)
            .with("raw", byte_target("float8_e5m2".parse().unwrap(), &[2], raw.as_view_mut()).unwrap());
        opened(&tree).restore_into(targets).unwrap();
        assert!(download(&array) == large && on_host == large);
        assert_eq!((download(&flat), download(&raw)), (vec![9, 1, 2, 9], vec![7, 8]));
    });
}

#[test]
fn every_mismatch_is_listed_before_a_byte_is_written() {
    on_every_driver(|| {
        let tree = Value::dict(
            [("fits", vec![1f32; 2]), ("longer", vec![1f32; 3])]
                .map(|(name, data)| (name, Array::from(data))),
        );
        let stream = new_stream(0);
        let ([mut a, mut b, mut c], mut d) =
            ([(); 3].map(|()| upload(&stream, &[0f32; 2])), upload(&stream, &[0u32; 2]));
        let targets = Targets::new()
            .with("fits", &mut a)
            .with("longer", &mut b)
            .with("absent", &mut c)
            .with("fits", &mut d);
        let error = opened(&tree).restore_into(targets).unwrap_err();
        let kinds: Vec<_> = error.mismatches().iter().map(|mismatch| mismatch.kind()).collect();
        assert_eq!(kinds, [DifferenceKind::Shape, DifferenceKind::Missing, DifferenceKind::DType]);
        assert_eq!([a, b, c].each_ref().map(download), [[0.0; 2]; 3]);
    });
}

#[test]
fn damage_is_an_error_and_leaves_the_buffer_fit_for_another_try() {
    on_every_driver(|| {
        let (data, mut array) = (vec![0u8; SLOT + 5], upload(&new_stream(0), &vec![1u8; SLOT + 5]));
        let mut text = treepack::to_vec(&marked(data.clone())).unwrap();
        let restore = |text: &[u8], array: &mut treepack::DeviceArray<u8>| {
            treepack::LoadOptions::new().open_reader(text)?.restore_into(Targets::new().with("", array))
        };
        let original = std::mem::replace(&mut text[200], b'B');
        assert_eq!(restore(&text, &mut array).unwrap_err().kind(), ErrorKind::Checksum);
        text[200] = original;
        restore(&text, &mut array).unwrap();
        assert!(download(&array) == data);
    });
}
