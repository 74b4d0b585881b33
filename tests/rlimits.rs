//! Under the process's own limits, what is too large is an error and not an abort, and what fits still loads.
#![cfg(target_os = "linux")]

use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use treepack::checkpoint::{CheckpointOptions, Rank, Shard};
use treepack::{Array, ErrorKind, Format, Limits, LoadOptions, SaveOptions, Value};
use treepack_tests::{assert_fails, short_or_full};

const MIB: usize = 1 << 20;
const CASE: &str = "TREEPACK_TEST_CASE";

/// Runs this test again for each case, in a process of its own.
fn each_alone(cases: usize, temporary_folder: &Path, test: impl FnOnce(usize)) {
    if let Ok(case) = std::env::var(CASE) {
        return test(case.parse().unwrap());
    }
    for case in 0..cases {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]);
        let output = command.env(CASE, case.to_string()).env("TMPDIR", temporary_folder).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && text.contains("1 passed"), "case {case}: {text}");
    }
}

fn on_disk() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// Lets the process have `more` bytes than it has now.
fn limit(resource: Resource, more: usize) {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let column =
        |at| statm.split(' ').nth(at).unwrap().parse::<usize>().unwrap() * rustix::param::page_size();
    let used = match resource {
        Resource::As => column(0),
        Resource::Data => column(5),
        _ => 0,
    };
    setrlimit(resource, Rlimit { current: Some((used + more) as u64), ..getrlimit(resource) }).unwrap();
}

/// `unit` is repeated to about `mib` MiB.
fn bomb(start: &[u8], unit: &[u8], mib: usize, end: &[u8]) -> Vec<u8> {
    let [start, block, end] =
        [start, &unit.repeat(MIB / unit.len()), end].map(|part| zstd::encode_all(part, 1).unwrap());
    [start, block.repeat(mib), end].concat()
}

fn many_keys() -> Vec<u8> {
    format!("{{{}\"\": 0}}", String::from_iter((0..600_000).map(|key| format!("\"{key}\":0,")))).into()
}

const BOMBS: [fn() -> Vec<u8>; 13] = [
    || bomb(b"[", b"[0],", 64, b"0]"),
    || bomb(b"[", b"0,", 64, b"0]"),
    || bomb(b"[", br#"{"a":0},"#, 64, b"0]"),
    || bomb(b"\"", b"text", 200, b"\""),
    || bomb(b"[", br#"{"type":"__ndarray__","__dtype__":"u1","__shape__":[],"__data__":"AA=="},"#, 64, b"0]"),
    || bomb(br#"{"type":"__ndarray__","__dtype__":"object","__data__":["#, b"0,", 2, b"0]}"),
    || bomb(br#"{"type":"__ndarray__","__dtype__":["#, b"0,", 2, b"0]}"),
    || bomb(br#"{"__data__":["#, br#"{"type":"__tuple__"},"#, 64, b"0]}"),
    || bomb(br#"{"type":"__ndarray__","__dtype__":"u1","__shape__":[-1],"__data__":""#, b"AAAA", 200, b"\"}"),
    many_keys,
    || bomb(b"\x80\x04](", b"]", 64, b"e."),
    // A list of a thousand strings, two thousand times.
    || {
        [&b"\x80\x04](](\x8c\x01a\x94"[..], &b"h\0".repeat(999), b"e\x94", &b"h\x01".repeat(1999), b"e."]
            .concat()
    },
    || {
        SaveOptions::new()
            .format(Format::Npz)
            .deflate(true)
            .to_vec(&Array::from(vec![0u8; 130 * MIB]))
            .unwrap()
    },
];

#[test]
fn a_file_that_needs_more_memory_than_is_left_is_an_error() {
    let stride = short_or_full(3, 1);
    each_alone(BOMBS.len().div_ceil(stride), on_disk(), |case| {
        let file = BOMBS[case * stride]();
        limit(Resource::Data, 24 * MIB);
        assert_fails(treepack::from_slice::<Value>(&file).map(drop), ErrorKind::Limit, "`ulimit -d`");
    });
}

#[test]
fn so_it_is_when_address_space_runs_out_and_whatever_limit_is_chosen() {
    each_alone(short_or_full(2, 4), on_disk(), |case| {
        let limits = if case % 2 == 0 { Limits::new() } else { Limits::new().max_bytes(1 << 40) };
        let file = BOMBS[case / 2 * 2]();
        limit(Resource::As, 100 * MIB);
        let loaded = LoadOptions::new().limits(limits).from_slice::<Value>(&file);
        assert_fails(loaded.map(drop), ErrorKind::Limit, "`ulimit -v`");
    });
}

#[test]
fn what_takes_most_of_the_memory_that_is_left_still_loads() {
    each_alone(3, on_disk(), |case| {
        let (folder, zeros) = (tempfile::tempdir().unwrap(), Array::from(vec![0u8; 80 * MIB]));
        let file = folder.path().join(["a.json.zst", "a.npz", "a.json"][case]);
        match case {
            // Its `Vec` has no room to double.
            2 => std::fs::write(&file, format!("[{}0]", "0,".repeat(2_200_000))).unwrap(),
            _ => SaveOptions::new().sync(false).save(&file, &zeros).unwrap(),
        }
        limit(Resource::Data, 110 * MIB);
        match treepack::load(&file).unwrap() {
            Value::List(items) => assert_eq!(items.len(), 2_200_001),
            array => assert_eq!(array, zeros.into()),
        }
    });
}

#[test]
fn the_memory_is_not_looked_at_for_each_array() {
    let reads = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<usize>().ok()).unwrap()
    };
    each_alone(1, on_disk(), |_| {
        let arrays = vec![Array::from(vec![0u8; MIB + 1]); 100];
        let file = SaveOptions::new().format(Format::Npz).to_vec(&arrays).unwrap();
        // Under a limit, each look reads a file.
        limit(Resource::Data, 1000 * MIB);
        let before = reads();
        assert_eq!(treepack::from_slice::<Vec<Array>>(&file).unwrap().len(), 100);
        assert!(reads() - before < 100, "{} reads", reads() - before);
    });
}

#[test]
fn a_step_of_many_ranks_keeps_to_the_limit_on_open_files() {
    const RANKS: usize = 300;
    let allow = |files| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(files), ..getrlimit(Resource::Nofile) }).unwrap()
    };
    each_alone(1, on_disk(), |_| {
        let folder = tempfile::tempdir().unwrap();
        allow(1024);
        let save = |rank| {
            let mut manager =
                CheckpointOptions::new().rank(Rank::new(rank, RANKS, "a")).manager(&folder).unwrap();
            let own = Shard::new(&[RANKS * 10]).with_piece(&[rank * 10], Array::from(vec![rank as u16; 10]));
            manager.save(1, &own).map(|()| manager).unwrap()
        };
        Vec::from_iter((0..RANKS).map(save)).iter_mut().for_each(|manager| manager.wait().unwrap());
        let (step, whole) =
            (folder.path().join("step-00000001"), Vec::from_iter((0..RANKS * 10).map(|n| (n / 10) as u16)));
        let open = || treepack::open(&step).unwrap().into_array().unwrap();

        allow(64);
        assert_eq!(open().to_vec::<u16>().unwrap(), whole);
        allow(1024);
        // The first takes most of the files that may be held.
        let (held, not_held) = (open(), open());
        std::fs::remove_dir_all(&step).unwrap();
        assert_eq!(held.to_vec::<u16>().unwrap(), whole);
        assert_fails(not_held.to_vec::<u16>(), ErrorKind::Io, "raise `ulimit -n`");
    });
}

fn spaces(mib: u64) -> impl Read {
    (&b"["[..]).chain(io::repeat(b' ').take(mib << 20))
}

#[test]
fn a_stream_is_stopped_before_the_largest_file_that_the_process_may_write() {
    each_alone(1, on_disk(), |_| {
        limit(Resource::Fsize, 40 * MIB);
        assert_fails(
            treepack::from_reader::<Value>(spaces(100)),
            ErrorKind::Limit,
            "`ulimit -f`); set TMPDIR",
        );
    });
}

#[test]
fn a_tmpfs_counts_as_memory() {
    each_alone(1, Path::new("/dev/shm"), |_| {
        limit(Resource::Data, 40 * MIB);
        assert_fails(
            treepack::from_reader::<Value>(spaces(100)),
            ErrorKind::Limit,
            "that folder is in memory",
        );
    });
}
