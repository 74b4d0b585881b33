//! No import points up: inside `core` and `codec`, a module uses only those that are listed before it.

use std::fs;
use std::path::Path;

const CORE: &str = "text spelling url path error memory parallel progress limits dtype shape shared layout io remote source view lib";
const CODEC: &str = "base64 field tree syntax compare select array restore loan registry read write partial de ser \
                     document handlers json unbuffered vec ndarray ext format lib";

fn check(path: &Path, allowed: &[&str]) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|entry| check(&entry.unwrap().path(), allowed));
    }
    for line in fs::read_to_string(path).unwrap().lines().filter(|line| !line.trim_start().starts_with("//"))
    {
        for used in line.split("crate::").skip(1) {
            let module = used.split(|letter: char| !letter.is_alphanumeric()).next().unwrap();
            assert!(allowed.contains(&module), "{} uses `{module}`, which is not below it", path.display());
        }
    }
}

#[test]
fn each_module_uses_only_those_below_it() {
    for (name, order) in [("core", CORE), ("codec", CODEC)] {
        let order = Vec::from_iter(order.split_whitespace());
        for entry in fs::read_dir(format!("{}/../crates/{name}/src", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let path = entry.unwrap().path();
            let place = order.iter().position(|module| path.file_stem().unwrap() == *module);
            check(
                &path,
                &order[..=place.unwrap_or_else(|| panic!("{} has no place in the order", path.display()))],
            );
        }
    }
}
