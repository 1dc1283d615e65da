//! The `report` command.

use super::{
    Exit,
    output::{self, WARY, count},
};
use crate::{
    evidence::folder::Folder,
    report::{printable, site},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Report {
    /// Evidence folders. Several are merged, as the shards of one run
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// The folder for the site
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Report {
    pub fn execute(self) -> Result<Exit> {
        let folders = self.folders.iter().map(|path| Folder::open(path)).collect::<Result<Vec<_>>>()?;
        let site::Built { index, codes, targets, warnings } = site::build(&folders, &self.out)?;
        for warning in warnings {
            output::to_stderr(&format!("{WARY}warning{WARY:#}: {}", printable(&warning)));
        }
        let index = printable(&index.display().to_string());
        output::say(&format!("{} on {}. Open {index}", count(codes, "code"), count(targets, "target")));
        Ok(Exit::Held)
    }
}
