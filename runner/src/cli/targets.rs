//! The `targets` command: the PostgreSQL versions in the cache.

use super::{Exit, block_on, output};
use crate::target;
use anyhow::{Context, Result, ensure};
use case_dsl::VersionRange;
use clap::{Args, Subcommand};

#[derive(Args)]
pub struct Targets {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List the installed versions (the default)
    List,
    /// Install versions now, to use them offline later
    Install {
        /// 18, 17.4, 10-18, latest or all
        #[arg(value_name = "T", required = true, value_delimiter = ',')]
        versions: Vec<String>,
    },
    /// Remove installed versions
    Remove {
        /// 18, 17.4, 10-18, latest or all
        #[arg(value_name = "T", required = true, value_delimiter = ',')]
        versions: Vec<String>,
    },
}

fn parse(texts: &[String]) -> Result<Vec<VersionRange>> {
    let one = |text: &String| {
        target::versions(text).with_context(|| format!("`{text}` is not a version such as 18, 17.4 or 10-18"))?
    };
    Ok(texts.iter().map(one).collect::<Result<Vec<_>>>()?.concat())
}

impl Targets {
    pub fn execute(self) -> Result<Exit> {
        match self.action.unwrap_or(Action::List) {
            Action::List => list()?,
            Action::Install { versions } => block_on(async {
                for version in parse(&versions)? {
                    let found = target::install(version).await?;
                    output::say(&format!("PostgreSQL {} is in {}", found.release, found.folder.display()));
                }
                Ok(())
            })?,
            Action::Remove { versions } => {
                let mut any = false;
                for version in parse(&versions)? {
                    if target::remove(version)? {
                        output::say(&format!("Removed PostgreSQL {version}"));
                        any = true;
                    }
                }
                ensure!(any, "no such version is installed; `pgcase targets` lists those that are");
            }
        }
        Ok(Exit::Held)
    }
}

fn list() -> Result<()> {
    let mut rows = vec![["target", "version", "binaries"].map(String::from).to_vec()];
    rows.extend(
        target::installed()?
            .into_iter()
            .map(|one| vec![one.name.to_string(), one.release, one.folder.display().to_string()]),
    );
    output::say(&match rows.len() {
        1 => format!(
            "No version is installed in {}. One is installed when a run first names it.",
            target::cache_folder()?.display()
        ),
        _ => output::table(&rows),
    });
    Ok(())
}
