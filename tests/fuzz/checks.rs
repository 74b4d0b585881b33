//! What must hold for any bytes, beyond no panic, no hang and no runaway memory.

use treepack::{ErrorKind, Format, Limits, LoadOptions, SaveOptions, Value};

/// With no checksums, which a fuzzer would never get past.
pub fn options() -> LoadOptions {
    LoadOptions::new().checksums(false).limits(Limits::new().max_bytes(32 << 20))
}

/// Loads `file`, and checks that opening it gives the same tree and that this survives a save.
pub fn load(file: &[u8], format: Format) -> treepack::Result<Value> {
    let (loaded, opened) = (options().from_slice::<Value>(file), options().open_reader(file));
    match &loaded {
        Ok(tree) => {
            assert_eq!(&opened.unwrap(), tree);
            tree.arrays().for_each(|(_, array)| _ = array.stats().unwrap());
            survives_a_save(tree, format);
        }
        // Opening holds no array, so it may get further.
        Err(error) if error.kind() == ErrorKind::Limit => {}
        Err(error) => {
            let read = opened.and_then(|mut tree| tree.load_limited(&Limits::new().max_bytes(64 << 20)));
            assert!(read.is_err(), "only a load says: {error}");
        }
    }
    loaded
}

/// Native JSON takes any tree. Another format may refuse one, but must read what it writes.
pub fn survives_a_save(tree: &Value, format: Format) {
    assert_eq!(&treepack::from_slice::<Value>(&treepack::to_vec(tree).unwrap()).unwrap(), tree);
    if format != Format::Json
        && let Ok(file) = SaveOptions::new().format(format).to_vec(tree)
    {
        let again: Value = treepack::from_slice(&file).unwrap();
        // A .npy and a pickle have documented losses.
        if matches!(format, Format::Npz | Format::Safetensors) {
            assert_eq!(&again, tree);
        }
    }
}

/// Loads a folder of these files, and checks that opening it gives the same tree and that this survives a save.
pub fn load_folder(files: &[(&str, &[u8])], options: LoadOptions) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    if let Ok(tree) = options.load::<Value>(folder.path()) {
        assert_eq!(options.open(folder.path()).unwrap(), tree);
        survives_a_save(&tree, Format::Json);
    }
}

/// A manifest, given its text up to its checksum.
pub fn sealed(start: &str) -> String {
    let text = format!("{start}\n  \"crc32\": \"");
    format!("{text}{:08x}\"\n}}\n", crc32fast::hash(text.as_bytes()))
}
