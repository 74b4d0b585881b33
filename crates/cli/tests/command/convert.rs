use treepack::{Array, Dialect, Dict, Record, SaveOptions, Tuple, Value, bf16};

use crate::shell::Shell;

#[test]
fn it_reads_and_writes_the_standard_streams() {
    let shell = Shell::new();
    assert_eq!(shell.run_with_input("convert - -", "a.json").success(), shell.read("a.json"));
    let tree = treepack::open(shell.path("a.json")).unwrap();
    let jaxns = SaveOptions::new().dialect(Dialect::Jaxns).to_vec(&tree).unwrap();
    assert_eq!(shell.run("convert a.json - --dialect jaxns").success().into_bytes(), jaxns);
}

#[test]
fn it_selects_in_place() {
    let shell = Shell::new();
    shell.run("convert a.json a.json --select /nothing").assert_fails(1, "nothing in the tree matches");
    shell.run("convert a.json a.json --select st* --no-sync").success();
    assert_eq!(treepack::open(shell.path("a.json")).unwrap(), Value::dict([("step", 7)]));
}

#[test]
fn damage_is_not_given_a_new_checksum() {
    let shell = Shell::new();
    shell.damage_as("bad.json");
    let before = shell.read("a.json");
    shell.run("convert bad.json a.json").assert_fails(1, "bad.json: at /w");
    assert_eq!(shell.read("a.json"), before);
}

#[test]
fn an_unknown_extension_needs_a_format() {
    let shell = Shell::new();
    shell.run("convert a.json out.txt").assert_fails(2, "--format");
    shell.run("convert a.json out.txt --format json").success();
    assert_eq!(shell.read("out.txt"), shell.read("a.json"));
}

#[test]
fn a_dtype_is_for_the_floats_of_any_format() {
    let shell = Shell::new();
    for name in ["b.json", "b.npz", "b.safetensors", "b.pt"] {
        shell.run(&format!("convert a.json {name} --dtype bfloat16")).success();
        let tree: Value = treepack::load(shell.path(name)).unwrap();
        let halves = tree["w"].as_array().unwrap().to_vec::<bf16>().unwrap();
        assert_eq!(format!("{halves:?} {:?}", tree["step"]), "[1.0, 3.0, NaN, inf] 7");
        assert_eq!(tree["pair/0"].as_array().unwrap().to_vec::<u8>().unwrap(), [1, 2]);
    }
    shell.damage_as("bad.json");
    shell.run("convert bad.json c.npz --dtype float16").assert_fails(1, "checksum");
}

#[test]
fn a_cast_notices_damage_in_any_chunk() {
    let shell = Shell::new();
    shell.save("a.safetensors", &Value::dict([("w", Array::from(vec![1f32; 700_000]))]));
    let mut bytes = std::fs::read(shell.path("a.safetensors")).unwrap();
    // The bit is one that the rounding drops.
    let at = bytes.len() - 1_200_000;
    bytes[at] ^= 1;
    std::fs::write(shell.path("a.safetensors"), bytes).unwrap();
    for name in ["b.safetensors", "b.json"] {
        shell.run(&format!("convert a.safetensors {name} --dtype bfloat16")).assert_fails(1, "checksum");
    }
}

#[test]
fn renames_keep_the_order_and_the_containers() {
    let shell = Shell::new();
    let numbered = Value::from(
        Dict::from_entries([(0, Value::List(Vec::new())), (1, Tuple::new([5, 6]).into())]).unwrap(),
    );
    let state = |weight: &str| {
        Record::new("collections.OrderedDict", Dict::from_iter([(weight, 1), ("modules.b", 2)]))
    };
    let tree = |key: &str, weight, layers| {
        Value::dict([(key, state(weight).into()), ("opt", numbered.clone()), ("layers", Value::list(layers))])
    };
    shell.save("a.json", &tree("net", "module._orig_mod.w", [3, 4]));
    let renames = "--rename net=model --rename /net/module._orig_mod.=/model/ --rename layers/0=layers/1 --rename layers/1=layers/0";
    shell.run(&format!("convert a.json b.json {renames}")).success();
    assert_eq!(shell.read("b.json").into_bytes(), treepack::to_vec(&tree("model", "w", [4, 3])).unwrap());

    shell.run("convert a.json b.json --root net --rename module.= --rename modules=/a/m").success();
    assert_eq!(
        format!("{:?}", treepack::open(shell.path("b.json")).unwrap()),
        r#"collections.OrderedDict {"_orig_mod.w": 1, "a": {"m.b": 2}}"#
    );
}

#[test]
fn a_rename_must_fit_and_must_lose_nothing() {
    let shell = Shell::new();
    shell
        .run("convert a.json b.json --rename ste=x")
        .assert_fails(1, r#"no saved path is renamed by the prefix "/ste""#);
    shell.run("convert a.json b.json --rename step=w").assert_fails(1, r#""/step" and "/w" collide at "/w""#);
    shell.run("convert a.json b.json --rename step=w/below").assert_fails(1, "collide");
    shell.run("convert a.json b.json --rename step=").assert_fails(1, "collide");
    assert!(!shell.path("b.json").exists());
}
