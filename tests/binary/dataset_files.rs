use treepack::ErrorKind::{Invalid, Io};
use treepack::npy::{self, Dataset};
use treepack_tests::assert_fails;

use crate::Folder;

fn folder_of(names: &str) -> Folder {
    let folder = Folder::new();
    names.split(' ').for_each(|name| drop(folder.write(name, "")));
    folder
}

fn dataset(folder: &Folder, inputs: &str) -> Dataset {
    npy::dataset(&inputs.split(' ').map(|input| folder.root()[0].join(input)).collect::<Vec<_>>())
}

fn found(folder: &Folder, dataset: Dataset) -> String {
    let files = dataset.files().unwrap();
    files
        .iter()
        .map(|file| file.strip_prefix(folder.root()[0]).unwrap().to_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn folders_globs_and_lists_give_sorted_files() {
    let folder =
        folder_of("b.NPY a/2.npy a/10.npy.gz a-z.npz a/x/3.npy _tmp/4.npy .5.npy _SUCCESS c.txt [1].npy");
    for (inputs, expected) in [
        ("", "[1].npy a-z.npz a/10.npy.gz a/2.npy a/x/3.npy b.NPY"),
        ("c.txt a/x _tmp c.txt", "c.txt a/x/3.npy _tmp/4.npy c.txt"),
        ("a/*.npy", "a/2.npy"),
        ("?/[x-z]", "a/x/3.npy"),
        ("**/?.npy", "a/2.npy a/x/3.npy"),
        ("_*/*", "_tmp/4.npy"),
        ("[1].npy", "[1].npy"),
    ] {
        assert_eq!(found(&folder, dataset(&folder, inputs)), expected);
    }
    assert_eq!(found(&folder, dataset(&folder, " b.NPY").extensions([".TXT", "npz"])), "a-z.npz c.txt");
}

#[test]
fn a_missing_input_is_an_error_unless_it_is_allowed() {
    let folder = folder_of("a.npy empty/b.txt");
    assert_fails(dataset(&folder, "a.npy gone.npy").files(), Io, "gone.npy");
    assert_fails(dataset(&folder, "a.npy g*").files(), Io, "nothing matches");
    assert_eq!(found(&folder, dataset(&folder, "gone.npy a.npy g*").ignore_missing_paths(true)), "a.npy");
    assert_fails(dataset(&folder, "gone.npy").ignore_missing_paths(true).files(), Invalid, "has no file");
    assert_fails(
        dataset(&folder, "empty").files(),
        Invalid,
        "empty: the dataset has no file that ends in .npy or .npz",
    );
}

#[test]
#[cfg(unix)]
fn a_link_back_to_a_folder_is_not_followed() {
    let folder = folder_of("a/1.npy");
    std::os::unix::fs::symlink(folder.root()[0], folder.path("a/loop")).unwrap();
    for input in ["", "**/*.npy"] {
        assert_eq!(found(&folder, dataset(&folder, input)), "a/1.npy");
    }
}

#[test]
fn a_seed_fixes_the_order_and_the_shards_divide_it() {
    let folder = folder_of("0 1 2 3 4 5 6");
    let all = || dataset(&folder, "").extensions([""; 0]);
    assert_eq!(found(&folder, all().shuffle(1)), "0 2 6 1 5 4 3");
    assert_eq!(found(&folder, all().shuffle(2)), "1 5 0 3 2 6 4");
    assert_eq!(
        [0, 1, 2].map(|index| found(&folder, all().shuffle(1).shard(index, 3))),
        ["0 1 3", "2 5", "6 4"]
    );
    assert!(all().shard(8, 9).blocks().unwrap().next().is_none());
    assert_fails(all().shard(3, 3).files(), Invalid, "no shard 3");
}
