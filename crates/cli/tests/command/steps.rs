use treepack::CheckpointManager;

use crate::shell::{Shell, state};

/// With the steps 10 and 20 in `run`.
fn shell_with_steps() -> treepack::Result<Shell> {
    let shell = Shell::new();
    let mut manager = CheckpointManager::new(shell.path("run"))?;
    manager.save_with_metrics(10, &state([1.0; 4]), [("loss", 0.5), ("gain", f64::NAN)])?;
    manager.save(20, &state([2.0; 4]))?;
    manager.wait().map(|()| shell)
}

#[test]
fn ls_lists_the_steps_with_their_metrics() {
    let shell = shell_with_steps().unwrap();
    let table = shell.run("ls run").success();
    let lines: Vec<_> = table.lines().map(str::trim).collect();
    assert!(
        lines[1].starts_with("10 ") && lines[1].ends_with("gain=NaN loss=0.5") && lines[3] == "2 steps",
        "{table}"
    );
    let listed: serde_json::Value = serde_json::from_str(&shell.run("ls run --json").success()).unwrap();
    assert_eq!(listed["steps"][0]["metrics"], serde_json::json!({"gain": "NaN", "loss": 0.5}));
    shell.run("ls nowhere").assert_fails(1, "cannot list the folder");
}

#[test]
fn the_other_commands_take_a_steps_folder() {
    let shell = shell_with_steps().unwrap();
    assert!(shell.run("inspect run/step-00000010").success().contains("float32[2, 2]"));
    shell.run("convert run/step-00000020/ b.safetensors").success();
    shell.run("diff run/step-00000020 b.safetensors").success();
    assert_eq!(shell.run("diff run/step-00000010 run/step-00000020").status, Some(1));
    shell.run("verify run/step-00000010").success();
    shell.run("inspect run").assert_fails(1, "such as step-00000020");
}

#[test]
fn a_changed_scalar_fails_verify_and_convert() {
    let shell = shell_with_steps().unwrap();
    assert_eq!(shell.run("verify run").success(), "run: step 10: ok\nrun: step 20: ok\n");
    let tree = "run/step-00000010/tree.json";
    std::fs::write(shell.path(tree), shell.read(tree).replace("\"step\": 7", "\"step\": 8")).unwrap();
    for command in ["verify run", "verify run/step-00000010", "convert run/step-00000010 b.json"] {
        shell.run(command).assert_fails(1, "step-00000010/tree.json: the data is damaged");
    }
    assert!(shell.run("verify run").out.contains("step 20: ok"));
    std::fs::write(shell.path("run/step-00000020/manifest.json"), "").unwrap();
    assert!(shell.run("ls run").success().contains("20  damaged: "));
}

#[test]
fn ls_shows_where_nans_first_appeared() {
    let shell = shell_with_steps().unwrap();
    let mut manager = CheckpointManager::new(shell.path("run")).unwrap();
    [30, 40].into_iter().try_for_each(|step| manager.save(step, &state([1.0, f32::NAN, 1.0, 1.0]))).unwrap();
    drop(manager);
    let table = shell.run("ls run").success();
    let marks =
        Vec::from_iter(table.lines().map(|line| line.contains("unhealthy: NaNs since step 30, in /")));
    assert_eq!(marks, [false, false, false, true, true, false], "{table}");
    let listed: serde_json::Value = serde_json::from_str(&shell.run("ls run --json").success()).unwrap();
    assert!(listed["steps"][1]["healthy"] == true && listed["steps"][3]["nans"]["last_healthy_step"] == 20);
}
