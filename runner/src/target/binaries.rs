//! A set of PostgreSQL programs: an installed version, or the user's own folder.

use super::cache;
use crate::wait::blocking;
use anyhow::{Context, Result};
use case_dsl::VersionRange;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Written last, so that a folder without it is a broken-off install. It holds the exact version.
const MARKER: &str = "pgcase-installed";

#[derive(Clone)]
pub struct Binaries {
    pub folder: PathBuf,
    /// What it was installed as. `None` for the user's own.
    pub installed_as: Option<VersionRange>,
}

/// A version in the cache.
pub struct Installed {
    pub name: VersionRange,
    pub release: String,
    pub folder: PathBuf,
}

fn has_programs(folder: &Path) -> bool {
    ["postgres", "initdb", "pg_ctl"].iter().all(|name| folder.join(name).is_file())
}

fn prefix(version: VersionRange) -> Result<PathBuf> {
    Ok(cache::folder()?.join("postgresql").join(version.to_string()))
}

fn find(name: VersionRange) -> Result<Option<Installed>> {
    let prefix = prefix(name)?;
    let release = fs::read_to_string(prefix.join(MARKER)).ok().filter(|release| !release.is_empty());
    let folder = prefix.join("bin");
    Ok(release.filter(|_| has_programs(&folder)).map(|release| Installed { name, release, folder }))
}

pub fn installed() -> Result<Vec<Installed>> {
    let entries = fs::read_dir(cache::folder()?.join("postgresql")).into_iter().flatten().flatten();
    let mut names: Vec<VersionRange> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    names.into_iter().filter_map(|name| find(name).transpose()).collect()
}

/// The version in the cache, installed first if it is not there.
pub async fn install(version: VersionRange) -> Result<Installed> {
    if let Some(found) = find(version)? {
        return Ok(found);
    }
    // One install at a time, so that each finds the package index and the libraries that the last one fetched.
    let _lock = blocking(|| cache::lock("install")).await?;
    if find(version)?.is_none() {
        let prefix = prefix(version)?;
        cache::remove(&prefix)?;
        cache::create(&prefix)?;
        let release = download(version, &prefix).await.inspect_err(|_| _ = cache::remove(&prefix))?;
        fs::write(prefix.join(MARKER), release)?;
    }
    find(version)?.with_context(|| format!("conda-forge's PostgreSQL {version} has no server"))
}

#[cfg(feature = "install")]
use super::conda::download;

#[cfg(not(feature = "install"))]
async fn download(version: VersionRange, _: &Path) -> Result<String> {
    anyhow::bail!("this build has no `install` feature; run `pgcase targets install {version}` first")
}

/// Removes a version and its template. Returns whether it was there.
pub fn remove(version: VersionRange) -> Result<bool> {
    let _lock = cache::lock("install")?;
    let prefix = prefix(version)?;
    let existed = prefix.exists();
    let binaries = Binaries { folder: prefix.join("bin"), installed_as: Some(version) };
    if let Ok(template) = super::template::folder(&binaries) {
        cache::remove(&template)?;
    }
    _ = fs::remove_file(prefix.join(MARKER));
    cache::remove(&prefix).map(|()| existed)
}

impl Binaries {
    pub async fn of_version(version: VersionRange) -> Result<Self> {
        Ok(Self { folder: install(version).await?.folder, installed_as: Some(version) })
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        let found = [folder.to_owned(), folder.join("bin")].into_iter().find(|folder| has_programs(folder));
        let advice = || {
            format!("{} has no postgres, initdb and pg_ctl; name what `pg_config --bindir` prints", folder.display())
        };
        Ok(Self { folder: found.with_context(advice)?, installed_as: None })
    }

    /// What to do when these programs do not run.
    pub fn advice(&self) -> String {
        let reach = if nix::unistd::geteuid().is_root() {
            " As root, every account must be able to read the folder."
        } else {
            ""
        };
        match self.installed_as {
            Some(version) => {
                format!("If the install is damaged, run `pgcase targets remove {version}` and try again.{reach}")
            }
            None => format!("Install any library that it lacks, or name a version such as `--target 18`.{reach}"),
        }
    }
}
