//! Installs conda-forge's build of a PostgreSQL version.

use super::cache;
use crate::wait::{blocking, within};
use anyhow::{Context, Result};
use case_dsl::VersionRange;
use rattler::{
    install::{IndicatifReporter, Installer},
    package_cache::PackageCache,
};
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo::Solver};
use rattler_virtual_packages::{VirtualPackage, VirtualPackageOverrides};
use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

const NEXT_STEP: &str =
    "check the network and the free disk space, or name a folder of PostgreSQL binaries as the target";

/// Installs into `prefix`, which is patched into the programs and so must be their final place. Returns the release.
pub async fn download(version: VersionRange, prefix: &Path) -> Result<String> {
    crate::report::note(&format!("Installing PostgreSQL {version} from conda-forge, once"));
    let (cache, prefix) = (cache::folder()?, prefix.to_owned());
    // On a thread of its own: solving would stall the cases that already run on other targets, and their deadlines.
    let runtime = tokio::runtime::Handle::current();
    blocking(move || {
        let work = within(Duration::from_secs(1800), "the install", install(version, &cache, &prefix));
        let release = runtime.block_on(work)?;
        open_to_all(&prefix)?;
        Ok(release)
    })
    .await
}

async fn install(version: VersionRange, cache: &Path, prefix: &Path) -> Result<String> {
    let failed = || format!("cannot install PostgreSQL {version}; {NEXT_STEP}");
    let packages = PackageCache::new(cache.join("packages"));
    let records = solve(version, cache, packages.clone()).await?;
    let server = records.iter().find(|record| record.package_record.name.as_normalized() == "postgresql");
    let release = server.with_context(failed)?.package_record.version.to_string();
    Installer::new()
        .with_package_cache(packages)
        .with_execute_link_scripts(false)
        .with_reporter(IndicatifReporter::builder().clear_when_done(true).finish())
        .install(prefix, records)
        .await
        .with_context(failed)?;
    Ok(release)
}

async fn solve(version: VersionRange, cache: &Path, packages: PackageCache) -> Result<Vec<RepoDataRecord>> {
    let wanted = if version.first == version.last { format!("=={version}") } else { format!("{version}.*") };
    // 10 to 12 do not declare tzdata, and have no time zones without it.
    let specs = [format!("postgresql {wanted}"), "tzdata".into()]
        .map(|spec| MatchSpec::from_str(&spec, ParseStrictness::Strict));
    let specs = specs.into_iter().collect::<Result<Vec<_>, _>>()?;
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(cache.to_owned()))?;
    let platform = Subdir::current().context("conda-forge has no builds for this platform")?;
    let gateway = Gateway::builder().with_cache_dir(cache.join("index")).with_package_cache(packages).finish();
    let spinner = indicatif::ProgressBar::new_spinner().with_message("Reading the package index");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let index = gateway.query([channel], [platform, Subdir::NoArch], specs.clone()).recursive(true).await;
    spinner.finish_and_clear();
    let index = index.with_context(|| format!("cannot read conda-forge's package index; {NEXT_STEP}"))?;
    let host = VirtualPackage::detect(&VirtualPackageOverrides::default(), None)?;
    let task = SolverTask {
        specs,
        virtual_packages: host.into_iter().map(Into::into).collect(),
        ..SolverTask::from_iter(index.iter())
    };
    let unknown =
        || format!("conda-forge has no PostgreSQL {version} for {platform}; name another, or a folder of binaries");
    Ok(Solver.solve(task).with_context(unknown)?.records)
}

/// Undoes a strict umask: under root, another account runs these programs.
fn open_to_all(prefix: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(prefix) {
        let entry = entry?;
        let mode = fs::symlink_metadata(entry.path())?.permissions().mode();
        let open = mode | 0o044 | if mode & 0o100 == 0 { 0 } else { 0o011 };
        if open != mode && !entry.file_type().is_symlink() {
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(open))?;
        }
    }
    Ok(())
}
