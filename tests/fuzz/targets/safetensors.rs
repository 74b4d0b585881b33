//! A safetensors file: its header, a zero byte, and its data.

#![no_main]

libfuzzer_sys::fuzz_target!(|parts: &[u8]| {
    let (header, data) = parts.split_at(parts.iter().position(|&byte| byte == 0).unwrap_or(parts.len()));
    let file = [&(header.len() as u64).to_le_bytes(), header, data.get(1..).unwrap_or_default()].concat();
    let _ = treepack_fuzz::load(&file, treepack::Format::Safetensors);
});
