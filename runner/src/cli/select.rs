//! From paths and codes on the command line to loaded manifests.

use super::{Catalogue, output};
use crate::{evidence::Origin, suite::Manifest};
use anyhow::{Context, Result, bail, ensure};
use case_dsl::{LoadError, SqlState, code, load};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

/// The built-in manifest of a code.
pub fn builtin(catalogue: Catalogue, code: SqlState) -> Option<(&'static str, &'static [u8])> {
    catalogue.iter().copied().find(|(name, _)| name.strip_suffix(".json") == Some(code.as_str()))
}

/// A file, or the manifests of a folder.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let found = load::manifests_in(path).with_context(|| format!("cannot list {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no manifests (*.json)", path.display());
    Ok(found)
}

fn origins(catalogue: Catalogue, word: &Path) -> Result<Vec<Origin>> {
    if word.symlink_metadata().is_ok() {
        return Ok(files(word)?.into_iter().map(Origin::File).collect());
    }
    let text = word.to_string_lossy();
    let codes: Vec<SqlState> =
        text.parse().into_iter().chain(code::named(&text).map(|condition| condition.code)).collect();
    let found: Vec<_> = codes
        .iter()
        .filter_map(|code| builtin(catalogue, *code))
        .map(|(name, _)| Origin::Builtin(name.into()))
        .collect();
    match codes.first().and_then(|code| code.condition()?.not_raised) {
        _ if !found.is_empty() => Ok(found),
        Some(reason) => bail!("the catalogue has no case for {text}. {reason}"),
        None => bail!("`{text}` is not a file, a folder, or a code or condition name in the catalogue"),
    }
}

/// Loads what the words name, or with none the whole catalogue. Every error of every file is shown before it fails.
pub fn manifests(catalogue: Catalogue, words: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut all: Vec<Origin> = match words {
        [] => catalogue.iter().map(|(name, _)| Origin::Builtin((*name).into())).collect(),
        _ => words.iter().map(|word| origins(catalogue, word)).collect::<Result<Vec<_>>>()?.concat(),
    };
    if words.len() > 1 {
        let mut seen = HashSet::new();
        all.retain(|origin| match origin {
            Origin::File(path) => seen.insert(path.canonicalize().unwrap_or(path.clone())),
            builtin => seen.insert(builtin.to_string().into()),
        });
    }
    let load = |origin: &Origin| match origin {
        Origin::File(path) => load::load_file(path),
        Origin::Builtin(name) => {
            let bytes = catalogue.iter().find(|(known, _)| known == name).map_or(&[][..], |(_, bytes)| bytes);
            load::load_bytes(&origin.to_string(), bytes)
        }
    };
    use rayon::prelude::*;
    let loaded: Vec<_> =
        all.into_par_iter().map(|origin| load(&origin).map(|plan| Manifest { origin, plan })).collect();
    let faults: Vec<&LoadError> = loaded.iter().filter_map(|one| one.as_ref().err()).collect();
    for fault in &faults {
        fault.problems.iter().for_each(|problem| output::error(&format!("{}\n", fault.render(problem))));
    }
    let problems = faults.iter().map(|fault| fault.problems.len()).sum();
    ensure!(faults.is_empty(), "{} in {}", output::count(problems, "problem"), output::count(faults.len(), "manifest"));
    Ok(loaded.into_iter().flatten().collect())
}
