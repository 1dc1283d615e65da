//! The one loader: decode, parse, validate against the schema, check the meaning.

mod case;
mod checks;
mod flow;
mod header;
mod names;
mod problem;
mod shape;
mod source;
mod step;

pub use problem::{LoadError, Problem, closest};

use crate::{manifest::Manifest, plan::Plan};
use problem::Problems;
use serde::Deserialize;
use serde_json::Value;
use source::Source;
use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

/// The largest manifest, in bytes.
pub const SIZE_LIMIT: u64 = 32 << 20;
/// How deep a manifest's arrays and objects may nest.
pub const DEPTH_LIMIT: usize = 64;
/// How many keys and values a manifest may hold. With the size, it bounds the memory that loading takes.
pub const VALUE_LIMIT: usize = 3_000_000;

/// The manifests of a folder, in order: its `.json` files, without hidden files and JSON Schemas.
pub fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.ends_with(".json") && !name.ends_with(".schema.json") && !name.starts_with('.') {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Reads no more of a file than it takes to see that it is too large.
pub fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    let mut bytes = Vec::with_capacity(8192);
    match File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(LoadError::whole(
            &path.display().to_string(),
            format!("cannot read the file: {error}"),
            "check the path",
        )),
    }
}

pub fn load_file(path: &Path) -> Result<Plan, LoadError> {
    load_bytes(&path.display().to_string(), &read(path)?)
}

/// Loads a manifest. `name` is what messages call the file.
pub fn load_bytes(name: &str, bytes: &[u8]) -> Result<Plan, LoadError> {
    parse_then(name, bytes, |mut value, problems| {
        shape::check(&mut value, problems);
        if problems.is_full() {
            return None;
        }
        match Manifest::deserialize(&value) {
            Ok(manifest) => header::plan(manifest, value, problems),
            Err(error) => {
                problems.unless_damaged("", error.to_string());
                None
            }
        }
    })
}

/// A manifest's JSON, decoded and parsed as the loader does it, and not checked.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Value, LoadError> {
    parse_then(name, bytes, |value, _| Some(value))
}

fn parse_then<T>(
    name: &str,
    bytes: &[u8],
    check: impl FnOnce(Value, &mut Problems) -> Option<T>,
) -> Result<T, LoadError> {
    if bytes.len() as u64 > SIZE_LIMIT {
        let message = format!("the file is larger than the limit of {} MiB", SIZE_LIMIT >> 20);
        return Err(LoadError::whole(name, message, "split its cases over several manifests"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let mut problems = Problems::new(Source::new(&text));
    let checked = source::parse(&mut problems, malformed).and_then(|value| check(value, &mut problems));
    problems.finish(name, checked)
}
