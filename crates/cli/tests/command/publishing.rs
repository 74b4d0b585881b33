//! What needs a process of its own: a kill, a limit on the size of files, and the umask.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use treepack::{Array, Value};

use crate::shell::{Ran, Shell, TREEPACK};

fn with_large_file() -> Shell {
    let shell = Shell::new();
    shell.save("large.json", &Array::from(vec![1u8; 4 << 20]).into());
    shell
}

fn after(shell: &Shell, setting: &str, arguments: &str) -> Ran {
    let script = format!("{setting}; exec \"$0\" {arguments}");
    Ran::of(Command::new("sh").args(["-c", &script, TREEPACK]).current_dir(shell.path("")))
}

#[test]
fn running_out_of_room_leaves_the_old_file_and_nothing_else() {
    let shell = with_large_file();
    let before = shell.read("a.json");
    after(&shell, "trap '' XFSZ; ulimit -f 1000", "convert large.json a.json")
        .assert_fails(1, "a.json: cannot");
    assert_eq!((shell.read("a.json"), fs::read_dir(shell.path("")).unwrap().count()), (before, 2));
}

#[test]
fn a_kill_in_the_middle_of_a_save_leaves_the_old_file() {
    const FILE: &str = "TREEPACK_TEST_KILLED_FILE";
    if let Some(file) = std::env::var_os(FILE) {
        let die_half_way = |done, total| {
            if done > total / 2 {
                std::process::abort()
            }
        };
        let tree = Value::from(Array::from(vec![1u8; 4 << 20]));
        treepack::SaveOptions::new().progress(die_half_way).save(file, &tree).unwrap();
        return;
    }
    let shell = Shell::new();
    let before = shell.read("a.json");
    let mut this_test = Command::new(std::env::current_exe().unwrap());
    this_test.arg("a_kill_in_the_middle").env(FILE, shell.path("a.json")).current_dir(shell.path(""));
    assert_eq!((Ran::of(&mut this_test).status, shell.read("a.json")), (None, before));
}

#[test]
fn a_new_file_follows_the_umask() {
    let shell = Shell::new();
    for (umask, mode) in [("022", 0o644), ("077", 0o600), ("002", 0o664)] {
        after(&shell, &format!("umask {umask}"), &format!("convert a.json {umask}.json")).success();
        assert_eq!(
            fs::metadata(shell.path(&format!("{umask}.json"))).unwrap().permissions().mode() & 0o777,
            mode
        );
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let shell = with_large_file();
    for arguments in ["convert large.json -", "convert a.json -", "inspect a.json"] {
        after(&shell, "exec >/dev/full", arguments).assert_fails(1, "No space left");
    }
}
