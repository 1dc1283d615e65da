//! What an evidence folder holds, learnt without keeping any results in memory.

use super::{
    has_marker,
    skim::{Heading, Skimmed},
};
use anyhow::{Context, Result, ensure};
use case_dsl::{
    SqlState,
    evidence::{CaseManifest, FORMAT},
    load,
};
use rayon::prelude::*;
use serde::de::IgnoredAny;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

/// The JSON files of a folder. While it lives, a run waits before it changes them.
pub(super) struct Listing {
    pub paths: Vec<PathBuf>,
    _lock: File,
}

impl Listing {
    pub fn of(folder: &Path) -> Result<Self> {
        let advice = || format!("cannot read {}; give a folder that `pgcase run --out` wrote", folder.display());
        ensure!(folder.is_dir(), advice());
        let lock = File::open(folder).with_context(advice)?;
        // A file system without locks is still worth reading.
        _ = lock.lock_shared();
        let mut paths = load::manifests_in(folder).with_context(advice)?;
        paths.retain(|path| path.is_file());
        Ok(Self { paths, _lock: lock })
    }
}

/// Whether a file is sound JSON that pgcase did not write. Evidence that was cut short is damaged, not foreign.
pub(super) fn is_foreign(bytes: &[u8]) -> bool {
    !has_marker(bytes) && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// A target as evidence describes it. The order is by version, with PostgreSQL's own builds first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    /// Reached by URL, so it need not be PostgreSQL.
    pub is_remote: bool,
    pub version_num: u32,
    pub label: String,
    pub version: String,
}

pub struct Document {
    pub path: PathBuf,
    pub code: SqlState,
    pub manifest: CaseManifest,
    pub servers: Vec<Server>,
}

impl Document {
    /// `None` for a file that is not evidence.
    fn skim(path: &Path) -> Result<Option<Self>> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let damaged = || format!("{} is damaged, or from another release of pgcase", path.display());
        let Skimmed { sqlstate, runtime } = match serde_json::from_slice(&bytes) {
            Err(_) if is_foreign(&bytes) => return Ok(None),
            skimmed => skimmed.with_context(damaged)?,
        };
        let Some(manifest) = runtime.first().map(|record| record.case_manifest.clone()) else { return Ok(None) };
        let sound = |record: &Heading| record.format == FORMAT && record.case_manifest.sha256 == manifest.sha256;
        ensure!(runtime.iter().all(sound), damaged());
        let server = |record: Heading| Server {
            is_remote: record.result.environment.target_kind == "url",
            version_num: record.server_version_num,
            label: record.target,
            version: record.server_version,
        };
        Ok(Some(Self {
            path: path.into(),
            code: sqlstate,
            manifest,
            servers: runtime.into_iter().map(server).collect(),
        }))
    }
}

pub struct Folder {
    pub path: PathBuf,
    pub documents: Vec<Document>,
    _listing: Listing,
}

impl Folder {
    /// Fails if the folder has no evidence, or any that is damaged.
    pub fn open(path: &Path) -> Result<Self> {
        let listing = Listing::of(path)?;
        let skimmed = listing.paths.par_iter().map(|path| Document::skim(path)).collect::<Result<Vec<_>>>()?;
        let documents: Vec<_> = skimmed.into_iter().flatten().collect();
        ensure!(!documents.is_empty(), "{} holds no evidence that pgcase wrote", path.display());
        Ok(Self { path: path.into(), documents, _listing: listing })
    }
}

/// One server for each label, in order. A label that stood for several versions names them all.
pub fn servers<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Vec<Server> {
    let mut by_label = BTreeMap::<&str, Server>::new();
    for server in documents.into_iter().flat_map(|document| &document.servers) {
        let known = by_label.entry(&server.label).or_insert_with(|| server.clone());
        known.is_remote |= server.is_remote;
        if !format!(" / {} / ", known.version).contains(&format!(" / {} / ", server.version)) {
            known.version += &format!(" / {}", server.version);
        }
    }
    let mut all: Vec<_> = by_label.into_values().collect();
    all.sort();
    all
}
