//! How a save replaces a file. Kills, full disks and the umask are in the command's tests.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use treepack::{Array, ErrorKind, Format, SaveOptions, Value};
use treepack_tests::{assert_mentions, noise};

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.json");
    treepack::save(&file, &"old").unwrap();

    let mut damaged = treepack::to_vec(&Array::from(noise(4 << 20, 1))).unwrap();
    damaged[5_000_000] = b'?';
    let fails_late = treepack::LoadOptions::new().open_reader(&damaged[..]).unwrap();
    assert_eq!(treepack::save(&file, &fails_late).unwrap_err().file(), None, "the source is to blame");
    assert_eq!(treepack::save(&file, &Some(())).unwrap_err().file(), Some(&*file));
    let panics = SaveOptions::new().progress(|done, _| assert!(done < 2 << 20));
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        panics.save(&file, &Array::from(noise(4 << 20, 1)))
    }))
    .unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"assertion failed: done < 2 << 20"));

    assert_eq!(treepack::load::<String>(&file).unwrap(), "old");
    assert_eq!(names(folder.path()), ["state.json"]);
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.json");
    treepack::save(&file, &0).unwrap();
    for mode in [0o600, 0o666, 0o444] {
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        treepack::save(&file, &mode).unwrap();
        assert_eq!(
            (fs::metadata(&file).unwrap().permissions().mode() & 0o7777, treepack::load(&file).unwrap()),
            (mode, mode)
        );
    }
}

#[test]
fn a_symlink_is_written_through_even_if_it_dangles() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("runs")).unwrap();
    symlink("runs/link", at("latest.json")).unwrap();
    symlink("../runs/blob", at("runs/link")).unwrap();
    for step in [1, 2] {
        treepack::save(at("latest.json"), &step).unwrap();
        assert_eq!(treepack::load::<u8>(at("runs/blob")).unwrap(), step);
        assert!(at("latest.json").is_symlink() && at("runs/link").is_symlink());
    }
    symlink("loop.json", at("loop.json")).unwrap();
    assert_eq!(treepack::save(at("loop.json"), &1).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn saving_over_the_file_being_read_is_safe() {
    let folder = tempfile::tempdir().unwrap();
    let (file, original) = (folder.path().join("state.json"), Value::list([Array::from(noise(3 << 20, 1))]));
    treepack::save(&file, &original).unwrap();
    let opened = treepack::open(&file).unwrap();
    treepack::save(&file, &("moved along", &opened)).unwrap();
    assert_eq!(opened, original);
    assert_eq!(treepack::open(&file).unwrap()["1"], original);
}

#[test]
fn readers_see_only_whole_files_while_several_threads_save() {
    let folder = tempfile::tempdir().unwrap();
    let file = &folder.path().join("state.json");
    let save =
        |byte: u8| SaveOptions::new().sync(false).save(file, &Array::from(vec![byte; 100_000])).unwrap();
    save(0);
    std::thread::scope(|scope| {
        let savers = [1, 2].map(|byte| scope.spawn(move || (0..100).for_each(|_| save(byte))));
        while !savers.iter().all(|saver| saver.is_finished()) {
            let bytes = treepack::load::<Array>(file).unwrap().into_vec::<u8>().unwrap();
            assert!(bytes == vec![bytes[0]; 100_000]);
        }
    });
    assert_eq!(names(folder.path()), ["state.json"]);
}

#[test]
fn the_extension_chooses_the_format_unless_one_is_given() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["state.dat", "state", "state.gz", "state.json.bz2"] {
        let error = treepack::save(folder.path().join(name), &1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_mentions(&error, name);
    }
    assert!(names(folder.path()).is_empty());
    let (named, longest) = (folder.path().join("state.ckpt"), folder.path().join("é ".repeat(83) + "x.JSON"));
    SaveOptions::new().format(Format::Json).save(&named, &1).unwrap();
    treepack::save(&longest, &2).unwrap();
    assert_eq!([named, longest].map(|file| treepack::load::<u8>(file).unwrap()), [1, 2]);
}

#[test]
fn a_folder_is_neither_made_nor_replaced() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("taken.json")).unwrap();
    for name in ["taken.json", "missing/state.json"] {
        assert_eq!(treepack::save(folder.path().join(name), &1).unwrap_err().kind(), ErrorKind::Io);
    }
    assert_eq!(names(folder.path()), ["taken.json"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_descriptor_is_written_to_and_its_file_is_not_replaced() {
    use std::os::fd::AsRawFd;
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "before\n").unwrap();
    let descriptor = format!("/dev/fd/{}", log.as_raw_fd());
    treepack::SaveOptions::new().format(treepack::Format::Json).save(descriptor, &1).unwrap();
    assert_eq!(std::io::read_to_string(log.as_file()).unwrap(), "before\n1\n");
}
