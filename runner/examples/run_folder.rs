//! Runs a folder of manifests through the library. The benchmark times it.
//!
//! Usage: `run_folder MANIFESTS EVIDENCE`

use anyhow::{Context, Result, ensure};
use pgcase_runner::{
    case_dsl::load,
    evidence::Origin,
    suite::{Manifest, Options, Runner},
};
use std::path::PathBuf;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let [folder, out] = <[PathBuf; 2]>::try_from(arguments).ok().context("two arguments")?;
    let mut manifests = Vec::new();
    for path in load::manifests_in(&folder)? {
        manifests.push(Manifest { plan: load::load_file(&path)?, origin: Origin::File(path) });
    }
    let summary = Runner::new(Options { out: Some(out), ..Options::default() }).run(manifests, |_| {}).await?;
    let troubles = summary.failed + summary.errored + summary.missing_targets.len() + summary.store_errors.len();
    ensure!(summary.passed > 0 && troubles == 0, "{summary:?}");
    Ok(())
}
