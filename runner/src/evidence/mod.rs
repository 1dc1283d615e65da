//! The evidence folder: one document per manifest, and the raw files that its records name.

#[cfg(feature = "cli")]
pub mod compare;
#[cfg(feature = "cli")]
pub mod diff;
#[cfg(feature = "cli")]
pub mod folder;
#[cfg(feature = "cli")]
mod noise;
mod results;
mod skim;
mod store;
#[cfg(feature = "cli")]
pub mod verify;
mod write;

pub use results::Results;
pub use store::Store;

use anyhow::{Context, Result, ensure};
use case_dsl::evidence::{Evidence, FORMAT};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Where a manifest came from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    File(PathBuf),
    /// The catalogue inside the binary, by file name.
    Builtin(String),
}

impl Origin {
    pub fn file_name(&self) -> String {
        match self {
            Self::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
            Self::Builtin(name) => name.clone(),
        }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Builtin(name) => write!(f, "catalogue/{name}"),
        }
    }
}

/// Reads a document that pgcase wrote.
pub fn read(path: &Path) -> Result<Evidence> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let evidence: Evidence = serde_json::from_slice(&bytes).with_context(|| foreign(path))?;
    let is_own = !evidence.runtime.is_empty() && evidence.runtime.iter().all(|record| record.format == FORMAT);
    ensure!(is_own, foreign(path));
    Ok(evidence)
}

fn foreign(path: &Path) -> String {
    format!("{} is not evidence that this pgcase wrote", path.display())
}

/// Whether the text names an evidence format of any release.
fn has_marker(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains("\"pgcase/")
}
