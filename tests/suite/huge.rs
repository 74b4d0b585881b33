//! An array whose offsets do not fit 32 bits.

use treepack::{Array, Dialect, SaveOptions, Targets, Value};

#[test]
#[ignore = "needs 10 GB of memory and 12 GB of disk; tests/run --full runs it where they are free"]
fn an_array_over_4_gib_comes_back() {
    let len = (4 << 30) + 1_000_001;
    let mut bytes = vec![0u8; len];
    for (at, mark) in [0, (1 << 31) + 1, (3 << 30) + 2, (1 << 32) - 1, 1 << 32, len - 1].into_iter().zip(1..)
    {
        bytes[at] = mark;
    }
    let tree = Value::list([Array::from(bytes).into(), Value::from("after")]);
    let folder = tempfile::tempdir().unwrap();
    let (file, unsynced) = (folder.path().join("huge.json"), SaveOptions::new().sync(false));

    unsynced.save(&file, &tree).unwrap();
    let loaded: Value = treepack::load(&file).unwrap();
    assert_eq!(loaded, tree);

    let mut buffer = treepack::from_value::<(Array, String)>(loaded).unwrap().0.into_vec::<u8>().unwrap();
    buffer.fill(9);
    unsynced.dialect(Dialect::Jaxns).save(&file, &treepack::open(&file).unwrap()).unwrap();
    treepack::restore_into(&file, Targets::new().with("0", &mut buffer)).unwrap();
    assert_eq!(Value::from(Array::from(buffer)), tree["0"]);
}
