use std::path::Path;

use treepack::{Array, ErrorKind, LoadOptions, Value};
use treepack_tests::{assert_fails, every_node, state_at};

use crate::{damage, files_in, read, write};

on_disk_and_in_a_bucket!(
    every_format_comes_back,
    a_file_of_several_parts_has_the_same_bytes,
    a_failed_save_leaves_the_old_file,
    what_is_missing_empty_or_damaged_says_so,
    a_dataset_is_listed_and_read,
    a_glob_finds_the_same_files,
    it_may_be_called_inside_tokio,
);

fn every_format_comes_back(folder: &Path) {
    for name in ["a.json", "a.json.zst", "a.json.gz", "a.npz", "with space é.safetensors"] {
        let tree = Value::list([every_node(), state_at(1, 700_000)]);
        treepack::save(folder.join(name), &tree).unwrap();
        assert_eq!(treepack::load::<Value>(folder.join(name)).unwrap(), tree);
        assert_eq!(treepack::open(folder.join(name)).unwrap(), tree);
        let selected: Value = LoadOptions::new().select(["/1/weights"]).load(folder.join(name)).unwrap();
        assert_eq!(selected["/1/weights"], tree["/1/weights"]);
    }
    for name in ["a.npy", "a.pkl"] {
        let array = state_at(2, 100_000)["weights"].clone();
        treepack::save(folder.join(name), &array).unwrap();
        assert_eq!(treepack::load::<Value>(folder.join(name)).unwrap(), array);
    }
}

fn a_file_of_several_parts_has_the_same_bytes(folder: &Path) {
    let (file, tree) = (folder.join("a.json"), state_at(1, 20 << 20));
    treepack::save(&file, &tree).unwrap();
    assert!(read(&file) == treepack::to_vec(&tree).unwrap());
    assert_eq!(treepack::load::<Value>(&file).unwrap(), tree);
}

fn a_failed_save_leaves_the_old_file(folder: &Path) {
    let (file, source) = (folder.join("a.json"), folder.join("source.json"));
    treepack::save(&file, &1).unwrap();
    treepack::save(&source, &state_at(1, 20 << 20)).unwrap();
    damage(&source);
    assert_fails(
        treepack::save(&file, &treepack::open(&source).unwrap()),
        ErrorKind::Checksum,
        "source.json",
    );
    assert_eq!(treepack::load::<u8>(&file).unwrap(), 1);
    assert_eq!(files_in(folder), [file, source]);
}

fn what_is_missing_empty_or_damaged_says_so(folder: &Path) {
    let file = folder.join("a.json");
    let missing = treepack::open(&file).unwrap_err();
    assert_eq!(
        (missing.io_error().unwrap().kind(), missing.file()),
        (std::io::ErrorKind::NotFound, Some(&*file))
    );
    for len in [0, 50_000] {
        write(&file, &treepack::to_vec(&state_at(1, 100_000)).unwrap()[..len]);
        assert_fails(treepack::load::<Value>(&file), ErrorKind::Truncated, "a.json");
    }
    assert_fails(treepack::open(folder), ErrorKind::Io, "there is no checkpoint's step here");
}

fn a_dataset_is_listed_and_read(folder: &Path) {
    for (number, name) in [(0u8, "a.npy"), (1, "b.npy"), (9, "c.json")] {
        treepack::save(folder.join(name), &Array::from(vec![number; 3])).unwrap();
    }
    for input in [folder.to_owned(), folder.join("*.npy")] {
        let blocks = treepack::npy::dataset(&[input]).batch_size(6).blocks().unwrap();
        let rows = |block: treepack::Result<treepack::npy::Block>| {
            block.unwrap().column("data").unwrap().to_vec::<u8>().unwrap()
        };
        assert_eq!(Vec::from_iter(blocks.map(rows)), [[0, 0, 0, 1, 1, 1]]);
    }
}

fn a_glob_finds_the_same_files(folder: &Path) {
    for name in ["0.npy", "a/1.npy", "a/b/2.npy", "a/_c/3.npy", "[x]/4.npy", "x/5.npy"] {
        if folder.is_absolute() {
            std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        }
        write(&folder.join(name), b"-");
    }
    let files = |input: &str| treepack::npy::dataset(&[folder.join(input)]).files();
    for (input, expected) in [
        ("0.npy", "0.npy"),
        ("a/", "a/1.npy a/b/2.npy"),
        ("*/?.npy", "[x]/4.npy a/1.npy x/5.npy"),
        ("**/b", "a/b/2.npy"),
        ("a/**/_c/*", "a/_c/3.npy"),
        ("[x]/*.npy", "[x]/4.npy"),
        ("[xy]/*.npy", "x/5.npy"),
    ] {
        assert_eq!(files(input).unwrap(), Vec::from_iter(expected.split(' ').map(|name| folder.join(name))));
    }
    for input in ["gone/*.npy", "0.npy/*", "a/*.npz"] {
        assert_fails(files(input), ErrorKind::Io, "nothing matches the glob");
    }
    assert_fails(files("gone"), ErrorKind::Io, "gone: cannot open");
    assert_fails(files("a["), ErrorKind::Invalid, "as a glob it has");
    assert_fails(treepack::npy::dataset(&[""]).files(), ErrorKind::Io, "cannot open");
}

fn it_may_be_called_inside_tokio(folder: &Path) {
    for mut builder in
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
    {
        let (runtime, file) = (builder.build().unwrap(), folder.join("a.json"));
        let task = runtime.spawn(async move {
            treepack::save(&file, &state_at(3, 7 << 20)).and_then(|()| treepack::load::<Value>(&file))
        });
        assert_eq!(runtime.block_on(task).unwrap().unwrap(), state_at(3, 7 << 20));
    }
}

#[test]
fn a_url_that_cannot_be_used_is_never_a_local_path() {
    assert_fails(treepack::save("ftp://host/a.json", &1), ErrorKind::Unsupported, "s3://, gs:// or az://");
    assert_fails(treepack::CheckpointManager::new("ftp://host/run"), ErrorKind::Unsupported, "s3://");
    let reader = treepack::checkpoint::CheckpointReader::new("ftp://host/run");
    assert_fails(reader.verify(1), ErrorKind::Unsupported, "ftp://host/run: a URL must start");
    assert_fails(treepack::open("s3://no bucket/a.json"), ErrorKind::Invalid, "is not the name of a bucket");
    let error = treepack::open("s3://me:hunter2@bucket/a.json").unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
}
