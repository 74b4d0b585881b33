//! Small documents start no thread, and large ones use the caller's pool.

use treepack::{Array, Value};
use treepack_tests::{every_node, noise};

#[test]
fn the_global_pool_is_left_unstarted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.json");
    let round_trip = |len| {
        let tree = Value::list([every_node(), Array::from(noise(len, 1)).into()]);
        treepack::save(&file, &tree).unwrap();
        treepack::open(&file).unwrap().verify().unwrap();
        assert_eq!(treepack::load::<Value>(&file).unwrap(), tree);
    };
    round_trip(200_000);
    rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(|| round_trip(8 << 20));
    rayon::ThreadPoolBuilder::new().build_global().expect("the global pool was already started");
}
