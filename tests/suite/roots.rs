//! Loading a part of a file as the whole.

use treepack::ErrorKind::Mismatch;
use treepack::{Array, LoadOptions, SaveOptions, Value};
use treepack_tests::assert_fails;
use treepack_tests::files::containers;

#[test]
fn a_root_is_the_whole_tree_and_a_selection_starts_there() {
    let weights = Value::from(Array::from(vec![1u8, 2]));
    let model = Value::dict([("w", weights.clone()), ("b", 1.into())]);
    let tree = Value::dict([("mode*", Value::list([Value::Null, model.clone()])), ("model", 2.into())]);
    for options in containers().into_iter().chain([SaveOptions::new()]) {
        let file = options.to_vec(&tree).unwrap();
        let load = |options: LoadOptions| options.from_slice::<Value>(&file);
        let at = |path| LoadOptions::new().root(path);
        assert_eq!(load(at("/mode*/1")).unwrap(), model);
        assert_eq!(load(at("/mode*/1/w/")).unwrap(), weights);
        assert_eq!(load(at("/")).unwrap(), tree);
        assert_eq!(load(at("/mode*/1").select(["/w"])).unwrap(), Value::dict([("w", weights.clone())]));
        assert_fails(load(at("/modle")), Mismatch, "/modle");
    }
}
