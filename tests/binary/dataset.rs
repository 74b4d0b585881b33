use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use treepack::ErrorKind::{Invalid, Mismatch, Truncated};
use treepack::npy::{self, Block, Dataset};
use treepack::{Array, DType, LoadOptions, Value, bf16};
use treepack_tests::assert_fails;
use treepack_tests::files::npy_of;

use crate::{Folder, rows};

pub fn blocks(dataset: &Dataset) -> treepack::Result<Vec<Block>> {
    dataset.blocks()?.collect()
}

/// The number of each row of each block.
pub fn numbers(dataset: &Dataset) -> Vec<Vec<i32>> {
    let of_block = |block: Block| {
        let elements = block.into_column("data").unwrap().into_vec::<i32>().unwrap();
        elements.chunks(2).inspect(|row| assert_eq!(row[0], -row[1])).map(|row| row[0]).collect()
    };
    blocks(dataset).unwrap().into_iter().map(of_block).collect()
}

#[test]
fn blocks_come_in_order_however_they_are_grouped_and_read_ahead() {
    let (folder, mut end) = (Folder::new(), 0);
    let sizes = [3, 0, 1, 700, 2, 0, 64, 9];
    for (index, (size, extension)) in
        sizes.into_iter().zip(["npy", "npy.gz", "npy.zst"].iter().cycle()).enumerate()
    {
        folder.save(&format!("{index}.{extension}"), &rows(end..end + size));
        end += size;
    }
    let all: Vec<_> = (0..end).collect();
    for (threads, bytes) in [(0, 1 << 20), (1, 0), (3, 100), (8, 1 << 20)] {
        let dataset = npy::dataset(&folder.root()).prefetch_threads(threads).prefetch_bytes(bytes);
        let by_file = numbers(&dataset);
        assert!(by_file.concat() == all && by_file.iter().map(|block| block.len() as i32).eq(sizes));
        for size in [1, 3, 64, 779, 10_000] {
            assert_eq!(numbers(&dataset.clone().batch_size(size)), all.chunks(size).collect::<Vec<_>>());
        }
        assert_eq!(numbers(&dataset.rows(1..3).batch_size(99)), [[1, 2, 5, 6, 705, 707, 708, 771, 772]]);
    }
    assert_fails(npy::dataset(&folder.root()).batch_size(0).blocks(), Invalid, "0 rows");
}

#[test]
fn large_batches_are_the_same_when_they_are_read_apart_and_after_a_skipped_file() {
    let (folder, mut end) = (Folder::new(), 0);
    for (index, size) in [12_001, 3, 30_000, 4_999, 20_000].into_iter().enumerate() {
        folder.save(&format!("{index}.npy"), &rows(end..end + size));
        end += size;
    }
    folder.save("2-other.npy", &Array::from(vec![0.5; 7_777]));
    let all: Vec<_> = (0..end).collect();
    for (threads, bytes) in [(0, 1 << 20), (2, 300_000), (3, 1 << 28)] {
        let dataset = npy::dataset(&folder.root()).prefetch_threads(threads).prefetch_bytes(bytes);
        let dataset = dataset.skip_bad_files(drop).include_paths(true).batch_size(5_000);
        assert_eq!(numbers(&dataset), all.chunks(5_000).collect::<Vec<_>>());
        let paths = blocks(&dataset).unwrap()[2].strings("path").unwrap();
        assert!(paths[2_000].ends_with("0.npy") && paths[2_001].ends_with("1.npy"));
    }
}

#[test]
fn the_members_of_an_npz_are_columns_in_the_first_files_order() {
    let (folder, label) = (Folder::new(), |byte: u8| Array::from(vec![byte]));
    folder
        .save("a.npz", &Value::dict([("x", rows(0..1)), ("y", label(7)), ("note", Array::from_scalar(1u8))]));
    folder.save("b.npz", &Value::dict([("y", label(8)), ("x", rows(1..2))]));
    assert_fails(blocks(&npy::dataset(&folder.root())), Mismatch, "a.npz: the column \"note\" is 0-d");
    let both = blocks(&LoadOptions::new().select(["x", "y"]).dataset(&folder.root()).batch_size(2))
        .unwrap()
        .remove(0);
    assert_fails(both.column("z"), Mismatch, r#"not among ["x", "y"]"#);
    assert_eq!(Value::from(both), Value::dict([("x", rows(0..2)), ("y", Array::from(vec![7u8, 8]))]));
}

#[test]
#[allow(unsafe_code)]
fn the_load_options_apply_to_each_file() {
    let folder = Folder::new();
    folder.save("a.npy", &Array::from_vec(&[1, 2], vec![bf16::ONE; 2]).unwrap());
    folder.write("b.npy", npy_of("<V2", true, "2, 2", &[0, 1, 0, 3, 0, 2, 0, 4]));
    // SAFETY: nothing changes the files.
    let dataset = unsafe { LoadOptions::new().mapped() }.void_dtype(DType::BFLOAT16).dataset(&folder.root());
    let [mapped, fortran] = <[Block; 2]>::try_from(blocks(&dataset).unwrap())
        .unwrap()
        .map(|block| block.into_column("data").unwrap());
    assert!(!mapped.is_loaded() && mapped.as_slice::<bf16>().unwrap() == [bf16::ONE; 2]);
    assert_eq!(*fortran.bytes().unwrap(), [0, 1, 0, 2, 0, 3, 0, 4]);
}

#[test]
fn a_bad_file_ends_the_stream_or_is_skipped_and_reported() {
    let folder = Folder::new();
    folder.save("a.npy", &rows(0..2));
    folder.save("z.npy", &rows(2..4));
    let cases = [
        (npy_of("<i4", false, "1, 2", &[0; 7]), Truncated, "cut off"),
        (npy_of("<i8", false, "1, 2", &[0; 16]), Mismatch, "dtype int64, not int32"),
        (npy_of("<i4", false, "1, 3", &[0; 12]), Mismatch, "rows of shape [3], not [2]"),
        (npy_of("<i4", false, "", &[0; 4]), Mismatch, "0-d"),
        (folder.read("a.npy").repeat(2), Mismatch, "several arrays"),
    ];
    for (bytes, kind, words) in cases {
        let (bad, dataset) = (folder.write("m.npy", bytes), npy::dataset(&folder.root()).batch_size(2));
        let mut stream = dataset.blocks().unwrap();
        assert_eq!(stream.next().unwrap().unwrap().rows(), 2);
        assert_fails(stream.next().unwrap(), kind, words);
        assert!(stream.next().is_none());

        let skipped = Arc::new(Mutex::new(Vec::new()));
        let report = skipped.clone();
        let lenient = dataset
            .skip_bad_files(move |error| report.lock().unwrap().push(error.file().unwrap().to_owned()));
        assert_eq!(numbers(&lenient), [[0, 1], [2, 3]]);
        assert_eq!(*skipped.lock().unwrap(), [bad]);
    }
}

#[test]
fn paths_and_partitions_are_text_columns_of_one_dtype() {
    let folder = Folder::new();
    let files = [
        folder.save("city=K%C3%B6ln/a.npy", &rows(0..1)),
        folder.save("city=Rio%2FSul/deep/b.npy", &rows(1..3)),
    ];
    let dataset = npy::dataset(&folder.root()).hive_partitions(true).include_paths(true);
    let all = blocks(&dataset.clone().batch_size(9)).unwrap().remove(0);
    assert_eq!(all.columns().map(|(name, _)| name).collect::<Vec<_>>(), ["data", "city", "path"]);
    assert_eq!(all.strings("city").unwrap(), ["Köln", "Rio/Sul", "Rio/Sul"]);
    assert_eq!(all.strings("path").unwrap(), [0, 1, 1].map(|file| files[file].to_str().unwrap()));
    assert_eq!(
        blocks(&dataset.clone().shard(0, 2)).unwrap()[0].column("city").unwrap().dtype().to_string(),
        "<U7"
    );

    folder.save("loose.npy", &rows(0..1));
    assert_fails(blocks(&dataset), Mismatch, "loose.npy: the columns are");
}

#[test]
fn every_thread_of_a_pool_may_wait_for_blocks() {
    let folder = Folder::new();
    (0..6).for_each(|index| drop(folder.save(&format!("{index}.npy"), &rows(0..600_000))));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    for dataset in [
        npy::dataset(&folder.root()),
        npy::dataset(&folder.root()).batch_size(900_000),
        npy::dataset(&folder.root()).prefetch_threads(0),
    ] {
        let stream = dataset.prefetch_bytes(4 << 20).blocks().unwrap();
        assert_eq!(
            pool.install(|| stream.par_bridge().map(|block| block.unwrap().rows()).sum::<usize>()),
            3_600_000
        );
    }
}

#[test]
fn which_files_fit_depends_on_neither_the_seed_nor_the_shard() {
    let folder = Folder::new();
    folder.write("a.npy", "damaged");
    folder.save("b.npy", &rows(0..1));
    folder.save("c.npy", &Array::from(vec![0u8]));
    for seed in 0..8 {
        assert_eq!(numbers(&npy::dataset(&folder.root()).shuffle(seed).skip_bad_files(drop)), [[0]]);
    }
    assert_fails(blocks(&npy::dataset(&folder.root()).shard(2, 3)), Mismatch, "c.npy");
}

#[test]
fn a_limit_of_bytes_allows_small_batches_unless_the_whole_must_be_reordered() {
    let (folder, careful) =
        (Folder::new(), LoadOptions::new().limits(treepack::Limits::new().max_bytes(1 << 20)));
    let in_batches = |is_fortran| {
        let file = folder.write("a.npy", npy_of("u1", is_fortran, "2000, 1000", &[0; 2_000_000]));
        blocks(&careful.dataset(&[file]).batch_size(100))
    };
    assert_eq!(in_batches(false).unwrap().len(), 20);
    assert_fails(in_batches(true), treepack::ErrorKind::Limit, "a.npy");
}
