//! Embeds the catalogue as it is. Nothing is parsed here, so a broken manifest never stops the binary from building.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    // The whole folder, so that cargo also sees a manifest that is added or removed.
    println!("cargo::rerun-if-changed=.");
    let mut names: Vec<String> =
        fs::read_dir(".")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.retain(|name| name.ends_with(".json") && !name.ends_with(".schema.json") && !name.starts_with('.'));
    names.sort();
    let entry = |name: &String| {
        format!("({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {name:?}))),\n")
    };
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("catalogue.rs"), format!("&[\n{}]", names.iter().map(entry).collect::<String>()))
}
