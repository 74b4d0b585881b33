use crate::shell::Shell;

#[test]
fn every_file_gets_its_verdict() {
    let shell = Shell::new();
    shell.damage_as("bad.json");
    let ran = shell.run("verify bad.json missing.json a.json");
    ran.assert_fails(1, "bad.json: at /w (line 3, column 8): the data is damaged");
    ran.assert_fails(1, "missing.json: cannot open");
    ran.assert_fails(1, "No such file or directory");
    assert_eq!(ran.out, "a.json: ok, 2 arrays, 18 B\n");
}

#[test]
fn it_says_when_there_is_no_checksum_to_check() {
    let shell = Shell::new();
    shell.run("convert a.json old.json --dialect jaxns").success();
    assert!(shell.run("verify old.json").success().contains("no checksum to check for 2 arrays"));
}
