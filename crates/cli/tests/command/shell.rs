//! A folder to run the command in.
#![expect(clippy::unwrap_used)]

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use treepack::{Array, Tuple, Value};

pub const TREEPACK: &str = env!("CARGO_BIN_EXE_treepack");

pub struct Shell(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), out, err }
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!((self.status, self.err.as_str()), (Some(0), ""));
        self.out
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, words: &str) {
        assert!(self.status == Some(status) && self.err.contains(words), "{self:?}");
    }
}

pub fn state(weights: [f32; 4]) -> Value {
    Value::dict([
        ("step", Value::from(7)),
        ("w", Array::from_vec(&[2, 2], weights.to_vec()).unwrap().into()),
        ("pair", Tuple::new([Array::from(vec![1u8, 2])]).into()),
    ])
}

impl Shell {
    /// With a small state in `a.json`.
    pub fn new() -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        shell.save("a.json", &state([1.0, 3.0, f32::NAN, f32::INFINITY]));
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn save(&self, name: &str, tree: &Value) {
        treepack::SaveOptions::new().sync(false).save(self.path(name), tree).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies `a.json` with one element changed and its checksum not.
    pub fn damage_as(&self, name: &str) {
        fs::write(self.path(name), self.read("a.json").replace("AACAP", "AACBP")).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(TREEPACK);
        command.args(arguments.split_whitespace()).current_dir(&self.0).stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    pub fn run_with_input(&self, arguments: &str, name: &str) -> Ran {
        Ran::of(self.command(arguments).stdin(fs::File::open(self.path(name)).unwrap()))
    }
}
