//! The `verify` command.

use super::{
    Catalogue, Exit,
    output::{self, BAD, GOOD, WARY, count},
};
use crate::{evidence::verify, report::printable};
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Verify {
    /// The evidence folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Verify {
    pub fn execute(self, catalogue: Catalogue) -> Result<Exit> {
        let verify::Verified { files, strays } = verify::folder(&self.folder, catalogue)?;
        let documents = || files.iter().filter(|file| file.is_evidence);
        ensure!(documents().next().is_some(), "{} holds no evidence that pgcase wrote", self.folder.display());
        for file in &files {
            let foreign = (!file.is_evidence).then(|| "it is not evidence, and was not checked".to_owned());
            let faults = file.faults.iter().map(|fault| (BAD, "fault", fault));
            let stale = file.stale.iter().map(|stale| (BAD, "stale", stale));
            let notes = file.unmatched.iter().chain(&foreign).map(|note| (WARY, "note", note));
            for (style, kind, text) in faults.chain(stale).chain(notes) {
                output::say(&format!(
                    "{style}{kind:5}{style:#}  {}",
                    printable(&format!("{}: {text}", file.path.display()))
                ));
            }
        }
        if let Some(first) = strays.first() {
            let (files, first) = (count(strays.len(), "raw file"), printable(first));
            output::say(&format!("{WARY}note{WARY:#}   no record names {files}, such as {first}"));
        }
        let records = count(documents().map(|file| file.records).sum(), "record");
        let all = format!("{} with {records}", count(documents().count(), "document"));
        let faulty = documents().filter(|file| !file.faults.is_empty()).count();
        let stale = documents().filter(|file| file.stale.is_some()).count();
        if faulty + stale == 0 {
            output::say(&format!("{GOOD}Verified{GOOD:#} {all}."));
            return Ok(Exit::Held);
        }
        let counts = [(faulty, "damaged or altered"), (stale, "stale")].into_iter().filter(|(number, _)| *number > 0);
        let counts: Vec<_> = counts.map(|(number, what)| format!("{number} {what}")).collect();
        output::say(&format!("Of {all}: {}. Run those manifests again.", counts.join(", ")));
        Ok(Exit::NotHeld)
    }
}
