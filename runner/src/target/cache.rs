//! The folder that keeps installed versions and initdb templates between runs.

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use std::{
    fs::{self, File, Permissions},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// `PGCASE_CACHE`, or else the user's cache folder. Root's is the system's, because its servers run under another
/// account, which cannot reach into root's home.
pub fn folder() -> Result<PathBuf> {
    let usual = || if geteuid().is_root() { Some("/var/cache".into()) } else { dirs::cache_dir() };
    let chosen = std::env::var_os("PGCASE_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    if let Some(chosen) = chosen {
        return create(&chosen).with_context(|| format!("cannot use {}; check PGCASE_CACHE", chosen.display()));
    }
    // An account with no home, such as a container's, still has the temporary folder.
    usual().context("no home").and_then(|parent| create(&parent.join("pgcase"))).or_else(|_| {
        let folder = std::env::temp_dir().join(format!("pgcase-cache-{}", geteuid()));
        let created = create(&folder).context("cannot create a cache folder; set PGCASE_CACHE to one")?;
        let own = fs::symlink_metadata(&folder).is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw());
        ensure!(own, "{} belongs to someone else; set PGCASE_CACHE to a folder of your own", folder.display());
        Ok(created)
    })
}

/// Creates a folder and its parents so that the server's account can enter them, whatever the umask.
pub fn create(folder: &Path) -> Result<PathBuf> {
    let missing: Vec<_> = folder.ancestors().take_while(|path| !path.exists() && *path != Path::new("")).collect();
    for path in missing.into_iter().rev() {
        match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created.and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))?,
        }
    }
    Ok(folder.canonicalize()?)
}

/// Waits for the lock with this name. It is released when the file is dropped, or its process dies.
pub fn lock(name: &str) -> Result<File> {
    let folder = folder()?;
    let advice =
        || format!("cannot write to the cache in {}; set PGCASE_CACHE to a folder that you can", folder.display());
    let file =
        create(&folder.join("locks")).and_then(|locks| Ok(File::create(locks.join(name))?)).with_context(advice)?;
    file.lock().with_context(advice)?;
    Ok(file)
}

pub fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", folder.display())),
    }
}
