//! The promises about memory, checked by counting allocations.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::Mutex;

use ndarray::{Array1, Array2, ShapeBuilder};
use serde::{Deserialize, Serialize};
use treepack::{Array, Dialect, SaveOptions, Targets, Value};
use treepack_tests::counting::{Counting, calls, peak_during};
use treepack_tests::files::{npy_of, zip_file};
use treepack_tests::short_or_full;

const MIB: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The counters are the whole process's, so the tests take turns, and each makes its data inside its turn. The pool
/// is as wide as we ever use.
fn alone(test: impl FnOnce(&std::path::Path) + Send) {
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, folder) =
        (TURN.lock().unwrap_or_else(|failed| failed.into_inner()), tempfile::tempdir().unwrap());
    rayon::ThreadPoolBuilder::new()
        .num_threads(32)
        .build()
        .unwrap()
        .install(|| test(&folder.path().join("a.json")));
}

#[track_caller]
fn assert_within<T>(bound: usize, work: impl FnOnce() -> treepack::Result<T>) -> T {
    let (result, used) = peak_during(|| work().unwrap());
    assert!(used <= bound, "{used} bytes were allocated at once, over the bound of {bound}");
    result
}

#[derive(Serialize, Deserialize)]
struct State {
    #[serde(with = "treepack::ndarray")]
    first: Array1<bool>,
    #[serde(with = "treepack::ndarray")]
    rest: Vec<Array1<f32>>,
}

#[derive(Deserialize)]
struct FirstOnly {
    #[serde(with = "treepack::ndarray")]
    first: Array1<bool>,
}

fn unsynced() -> SaveOptions {
    SaveOptions::new().sync(false)
}

#[test]
fn saving_and_loading_need_at_most_64_mib_more_whatever_the_sizes() {
    alone(|file| {
        for each in [160 * MIB, 256 << 10, 5 * MIB, 8 << 10].into_iter().take(short_or_full(2, 4)) {
            let (count, bound) = (160 * MIB / each, 64 * MIB);
            let state =
                State { first: Array1::from_elem(MIB, true), rest: vec![Array1::zeros(each / 4); count] };
            assert_within(bound, || unsynced().save(file, &state));
            assert_within(bound, || treepack::to_writer(std::io::sink(), &state));
            drop(state);

            let mut state: State = assert_within(161 * MIB + bound, || treepack::load(file));
            assert_within(161 * MIB + bound, || treepack::from_reader::<State>(File::open(file).unwrap()));
            assert_eq!(assert_within(MIB + bound, || treepack::load::<FirstOnly>(file)).first, state.first);
            let targets: Targets = state
                .rest
                .iter_mut()
                .zip(0..)
                .map(|(array, index)| (format!("/rest/{index}"), array))
                .collect();
            assert_within(bound, || treepack::restore_into(file, targets));

            let tree: Value = assert_within(161 * MIB + bound, || treepack::load(file));
            assert_within(bound, || unsynced().save(file, &tree));
        }
    });
}

#[test]
fn a_fortran_array_is_saved_with_no_whole_copy() {
    #[derive(Serialize)]
    struct Matrix(#[serde(with = "treepack::ndarray")] Array2<treepack::Complex<f64>>);
    alone(|file| {
        let matrix = Matrix(Array2::zeros((2048, 2200).f()));
        assert_within(32 * MIB, || unsynced().save(file, &matrix));
    });
}

#[test]
fn converting_verifying_and_comparing_never_hold_an_array() {
    alone(|file| {
        for dialect in [Dialect::Native, Dialect::Jaxns].into_iter().take(short_or_full(1, 2)) {
            unsynced().dialect(dialect).save(file, &Array::from(vec![0u8; 200 * MIB])).unwrap();
            assert_within(64 * MIB, || treepack::open(file)?.verify());
            assert_within(64 * MIB, || treepack::open(file)?.compare(&treepack::open(file)?));
            assert_within(64 * MIB, || {
                treepack::LoadOptions::new().open_reader(File::open(file).unwrap())?.verify()
            });
            assert_within(64 * MIB, || unsynced().save(file, &treepack::open(file)?));
        }
    });
}

#[test]
fn the_structure_takes_under_1_kib_a_node() {
    alone(|file| {
        let tree = Value::dict(
            (0..50_000)
                .map(|key| (format!("model.layers.{key}.attention.weight"), Array::from(vec![0u8; 16]))),
        );
        assert_within(50_000 << 10, || unsynced().save(file, &tree));
        assert_within(50_000 << 10, || unsynced().save(file, &treepack::open(file)?));
    });
}

#[test]
fn nothing_is_reserved_on_a_headers_word() {
    let text = br#"{"type": "__ndarray__", "__dtype__": "float32", "__shape__": [999999999], "__data__": "AAAA", "__crc32__": "00000000"}"#;
    alone(|_| {
        let npy = npy_of("<f4", false, "999999999,", &[0; 4]);
        let (npz, safetensors) = (zip_file(&[("a.npy", &npy)]), b"\0\0\0\x05\0\0\0\0{}");
        for file in [&text[..], &npy, &npz, safetensors] {
            let error = assert_within(MIB, || Ok(treepack::from_slice::<Value>(file).unwrap_err()));
            assert!(["cut off", "needs"].iter().any(|words| error.message().contains(words)), "{error}");
        }
        let first = assert_within(2 * MIB, || Ok(treepack::npy::reader(&npy[..]).next().unwrap()));
        treepack_tests::assert_fails(first, treepack::ErrorKind::Truncated, "cut off");
    });
}

#[test]
fn ten_times_the_keys_take_ten_times_the_allocations() {
    fn allocations(count: usize) -> usize {
        let by_pair: BTreeMap<_, _> = (0..count).map(|key| ((key, 0), Array::from_scalar(1u8))).collect();
        let before = calls();
        let tree: Value = treepack::from_slice(&treepack::to_vec(&by_pair).unwrap()).unwrap();
        assert!(tree.compare(&tree.clone().select(["**"]).unwrap()).unwrap().is_same());
        calls() - before
    }
    alone(|_| assert!(allocations(20_000) < 11 * allocations(2000)));
}

#[test]
fn converting_between_any_two_formats_holds_no_array() {
    let names =
        ["a.json", "a.npy", "a.npz", "deflated.npz", "a.safetensors", "a.pkl", "a.json.gz", "a.npy.zst"];
    alone(|file| {
        let save = |name: &str, tree: &Value| {
            unsynced().deflate(name.starts_with('d')).save(file.with_file_name(name), tree)
        };
        save(names[0], &Array::from(vec![0u8; 130 * MIB]).into()).unwrap();
        // All pairs meet in the same stream of bytes, so it is enough to read and write each format once.
        for (from, to) in names.into_iter().zip(names.into_iter().cycle().skip(1)) {
            assert_within(100 * MIB, || save(to, &treepack::open(file.with_file_name(from))?));
        }
    });
}

#[test]
fn a_npy_in_fortran_order_is_copied_only_to_be_reordered() {
    alone(|file| {
        let (matrix, size) = (Array2::<treepack::Complex<f64>>::zeros((2048, 2048).f()), 64 * MIB);
        assert_within(MIB, || unsynced().save_npy(file, &matrix));
        assert_within(size + MIB, || {
            treepack::npy::open(file)?.into_ndarray::<treepack::Complex<f64>, ndarray::Ix2>()
        });
        assert_within(32 * MIB, || treepack::open(file)?.verify());
        assert_within(size + 40 * MIB, || treepack::to_writer(std::io::sink(), &treepack::open(file)?));
    });
}

#[test]
fn a_dataset_reads_ahead_within_its_bound() {
    alone(|file| {
        for (size, copies, batch_size) in [(MIB, 100, None), (100 * MIB, 1, Some(1 << 20))] {
            unsynced().save_npy(file, &Array::from(vec![0u8; size])).unwrap();
            let dataset =
                treepack::npy::dataset(&vec![file; copies]).prefetch_bytes(8 * MIB).prefetch_threads(8);
            let dataset = batch_size.into_iter().fold(dataset, treepack::npy::Dataset::batch_size);
            let slowly = |rows, block: treepack::Result<treepack::npy::Block>| {
                std::thread::sleep(std::time::Duration::from_millis(3));
                Ok(rows + block?.rows())
            };
            assert_eq!(assert_within(14 * MIB, || dataset.blocks()?.try_fold(0, slowly)), 100 * MIB);
        }
    });
}

#[test]
fn an_old_pickles_text_is_decoded_as_it_is_written_out() {
    alone(|file| {
        let text = "aé".repeat(24 * MIB);
        let len = (text.len() as u32).to_le_bytes();
        std::fs::write(
            file,
            [b"\x80\x02c_codecs\nencode\nX", &len[..], text.as_bytes(), b"Vlatin1\n\x86R."].concat(),
        )
        .unwrap();
        assert_within(40 * MIB, || treepack::to_writer(std::io::sink(), &treepack::open(file)?));
    });
}

/// Reads the slice into memory and writes it out, each within 64 MiB of its size.
#[track_caller]
fn assert_slices_are_streamed(file: &std::path::Path, windows: &[[std::ops::Range<usize>; 2]]) {
    for window in windows {
        let open = || treepack::open(file)?.into_array()?.slice(window);
        let size = open().unwrap().byte_len();
        assert_eq!(assert_within(size + 64 * MIB, || open()?.into_bytes()).len(), size);
        if size < MIB {
            assert_within(size + 64 * MIB, || treepack::to_writer(std::io::sink(), &open()?));
        }
    }
}

#[test]
fn a_slice_of_any_format_takes_at_most_64_mib_more_than_its_own_size() {
    let names = ["a.json", "a.npy", "a.npz", "deflated.npz", "a.safetensors", "a.pkl", "a.json.zst"];
    alone(|file| {
        let array = Array::from_vec(&[25_600, 4096], vec![0u8; 100 * MIB]).unwrap();
        for name in names {
            let file = file.with_file_name(name);
            unsynced().deflate(name.starts_with('d')).save(&file, &array).unwrap();
            let has_checksum = treepack::open(&file).unwrap().into_array().unwrap().has_checksum();
            assert_eq!(has_checksum, !matches!(name, "a.npy" | "a.pkl"), "{name}");
            assert_slices_are_streamed(
                &file,
                &[[1000..1010, 0..4096], [0..25_600, 7..9], [9..25_000, 1..4000]],
            );
        }
    });
}

#[test]
fn a_slice_of_an_array_in_another_order_does_too() {
    alone(|file| {
        // 80 MiB of large elements, which are quick to reorder with no optimiser.
        let (data, windows) = (vec![0; 80 * MIB], [[100..110, 0..640], [1..512, 1..640]]);
        let npy = npy_of("|V256", true, "512, 640", &data);
        let tensor =
            b"ctorch._utils\n_rebuild_tensor\n((Vstorage\nctorch\nByteStorage\nV0\nVcpu\nI83886080\ntQ\
                   I0\n(I4096\nI20480\nt(I1\nI4096\nttR.";
        std::fs::write(file, &npy).unwrap();
        assert_slices_are_streamed(file, &windows);
        std::fs::write(file, zip_file(&[("a.npy", &npy)])).unwrap();
        let array = treepack::open(file).unwrap()["a"].as_array().unwrap().clone();
        for window in &windows {
            let slice = array.slice(window).unwrap();
            assert_within(slice.byte_len() + 64 * MIB, || slice.into_bytes());
        }
        std::fs::write(file, zip_file(&[("m/data.pkl", tensor), ("m/data/0", &data), ("m/version", b"3")]))
            .unwrap();
        assert_slices_are_streamed(file, &[[100..110, 0..20_480]]);
    });
}

#[test]
fn a_slice_of_large_tiles_does_too() {
    use treepack_codec::format::{Tile, join_tiles};
    alone(|file| {
        unsynced().save(file, &Array::from_vec(&[4096, 6144], vec![0u8; 24 * MIB]).unwrap()).unwrap();
        let array = treepack::open(file).unwrap().into_array().unwrap();
        let tile = |at: usize| Tile { offset: vec![at / 4 * 4096, at % 4 * 6144], array: array.clone() };
        let whole = join_tiles(&[8 * 4096, 4 * 6144], (0..32).map(tile).collect()).unwrap();
        for window in [[0..50, 1..4 * 6144], [0..8 * 4096, 6143..6145]] {
            let slice = whole.slice(&window).unwrap();
            assert_within(slice.byte_len() + 64 * MIB, || slice.bytes().map(drop));
            assert_within(slice.byte_len() + 64 * MIB, || treepack::to_writer(std::io::sink(), &slice));
        }
    });
}

#[test]
fn a_torch_view_holds_no_more_than_its_own_elements() {
    // Two columns of a matrix of 25,600 by 4,096, transposed.
    let pickle = b"ctorch._utils\n_rebuild_tensor\n((Vstorage\nctorch\nByteStorage\nV0\nVcpu\nI104857600\ntQ\
                   I0\n(I2\nI25600\nt(I1\nI4096\nttR.";
    alone(|file| {
        std::fs::write(
            file,
            zip_file(&[("m/data.pkl", pickle), ("m/data/0", &vec![0; 100 * MIB]), ("m/version", b"3")]),
        )
        .unwrap();
        assert_within(4 * MIB, || treepack::to_vec(&treepack::open(file)?));
    });
}

#[test]
fn a_manager_allocates_its_snapshot_once_in_many_saves() {
    alone(|file| {
        // The copy of an array of 1 MiB or more would be mapped, and not counted.
        let state = State { first: Array1::from_elem(9000, true), rest: vec![Array1::zeros(200_000); 10] };
        let mut manager = treepack::checkpoint::CheckpointOptions::new().keep_last(1).manager(file).unwrap();
        assert_within(11 * MIB, || manager.save(0, &state).and_then(|()| manager.wait()));
        assert_within(2 * MIB, || {
            (1..treepack_tests::short_or_full(10, 200))
                .try_for_each(|step| manager.save(step, &state))
                .and_then(|()| manager.wait())
        });
    });
}

#[derive(Serialize, Deserialize)]
struct Floats(#[serde(with = "treepack::vec")] Vec<f32>);

#[test]
fn a_vec_with_the_attribute_is_not_copied() {
    alone(|file| {
        let floats = Floats(vec![0.1; 25 * MIB]);
        assert_within(64 * MIB, || unsynced().save(file, &floats));
        assert_within((100 + 64) * MIB, || treepack::load::<Floats>(file));
    });
}

#[test]
fn very_many_tiny_arrays_are_not_all_copied_and_each_keeps_its_own_data() {
    let floats = |key: usize| Floats((0..127 + key % 2).map(|index| (key * 128 + index) as f32).collect());
    alone(|file| {
        let named: BTreeMap<_, _> = (0..100_000).map(|key| (format!("layer.{key}"), floats(key))).collect();
        for file in [file, &file.with_extension("safetensors")] {
            assert_within(80 * MIB, || unsynced().save(file, &named));
            let loaded: BTreeMap<String, Floats> = treepack::load(file).unwrap();
            assert!(
                loaded
                    .iter()
                    .map(|(key, floats)| (key, &floats.0))
                    .eq(named.iter().map(|(key, floats)| (key, &floats.0)))
            );
        }
    });
}

#[test]
fn the_arrays_of_a_fresh_hash_map_are_not_copied() {
    struct Named(Vec<Floats>);
    impl Serialize for Named {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.iter().enumerate().collect::<HashMap<_, _>>().serialize(serializer)
        }
    }
    alone(|file| {
        let named = Named((0..40).map(|_| Floats(vec![0.0; MIB])).collect());
        assert_within(64 * MIB, || unsynced().save(file, &named));
    });
}
