use treepack::ErrorKind::{Invalid, Io, Mismatch};
use treepack::{Array, Compression, Format, Value, npy};
use treepack_tests::assert_fails;

use crate::dataset::{blocks, numbers};
use crate::{Folder, rows, unsynced};

#[test]
fn rows_are_split_into_numbered_files_that_read_back_in_order() {
    let folder = Folder::new();
    let mut writer = unsynced().dataset_writer(folder.root()[0].join("new/out")).rows_per_file(3);
    writer.write(rows(0..1)).unwrap();
    assert_fails(writer.write(Array::from(vec![1u8])), Mismatch, "dtype uint8, not int32");
    writer.write(rows(1..8)).unwrap();
    assert_eq!(
        writer.finish().unwrap(),
        [0, 1, 2].map(|number| folder.path(&format!("new/out/part-0000000{number}.npy")))
    );
    assert_eq!(numbers(&npy::dataset(&folder.root())), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
}

#[test]
fn the_columns_and_the_options_choose_the_format() {
    let (folder, pair) = (Folder::new(), Value::dict([("x", rows(0..2)), ("y", rows(2..4))]));
    let alone = Value::dict([("data", rows(0..2))]);
    for (options, block, prefix, name) in [
        (unsynced(), &Value::dict([("data", Array::from(vec![treepack::bf16::ONE]))]), "d", "d-00000000.npz"),
        (unsynced(), &pair, "a", "a-00000000.npz"),
        (unsynced().compression(Compression::Zstd), &alone, "b", "b-00000000.npy.zst"),
        (unsynced().format(Format::Safetensors), &alone, "c", "c-00000000.safetensors"),
    ] {
        let mut writer = options.dataset_writer(folder.root()[0]).prefix(prefix);
        writer.write(block.clone()).unwrap();
        assert_eq!(writer.finish().unwrap(), [folder.path(name)]);
        assert_eq!(Value::from(blocks(&npy::dataset(&[folder.path(name)])).unwrap().remove(0)), *block);
    }
}

#[test]
fn an_earlier_dataset_is_neither_replaced_nor_mixed_in() {
    let folder = Folder::new();
    folder.save("part-00000007.npy", &rows(0..1));
    assert_fails(npy::dataset_writer(folder.root()[0]).write(rows(0..1)), Invalid, "part-00000007.npy");
    assert_fails(npy::dataset_writer(folder.root()[0]).prefix("../up").write(rows(0..1)), Invalid, "prefix");
    assert_eq!(folder.len(), 1);
}

#[test]
fn after_rows_are_lost_the_writer_cannot_finish() {
    let folder = Folder::new();
    let mut writer = unsynced().dataset_writer(folder.path("out"));
    writer.write(rows(0..1)).unwrap();
    std::fs::remove_dir_all(folder.path("out")).unwrap();
    assert_fails(writer.write(rows(1..2)), Io, "part-00000001.npy");
    assert_fails(writer.finish(), Invalid, "rows are missing");
}

#[test]
fn two_writers_never_replace_each_others_files() {
    let folder = Folder::new();
    let [first, second, late] = [0, 1, 2].map(|row| {
        let mut writer = unsynced().dataset_writer(folder.root()[0]).rows_per_file(9);
        writer.write(rows(row..row + 1)).map(|()| writer).unwrap()
    });
    first.finish().unwrap();
    assert_fails(second.finish(), Io, "exists");
    assert_fails(late.prefix("other").finish(), Invalid, "after the first write");
    assert_eq!((numbers(&npy::dataset(&folder.root())), folder.len()), (vec![vec![0]], 1));
}
