//! The `diff` command: which targets to compare, and the result in words.

use super::{
    Exit,
    output::{self, BOLD, count},
};
use crate::{
    evidence::{
        compare::{Difference, Rank},
        diff::{self, Compared, Side, Verdict},
        folder::{self, Folder, Server},
    },
    report::printable,
};
use anyhow::{Context, Result, bail, ensure};
use case_dsl::evidence::Status;
use clap::Args;
use std::{collections::BTreeMap, fmt::Write, path::PathBuf};

#[derive(Args)]
pub struct Diff {
    /// An evidence folder
    #[arg(value_name = "DIR")]
    first: PathBuf,
    /// A second one, to compare two runs
    #[arg(value_name = "DIR")]
    second: Option<PathBuf>,
    /// A target's label, or a version such as 18. Give two to compare them; with two folders, one compares that
    /// target's runs [default: the two targets of one folder, or each target of two]
    #[arg(long = "target", short, value_name = "T")]
    targets: Vec<String>,
}

fn labels(servers: &[Server]) -> String {
    servers.iter().map(|server| server.label.as_str()).collect::<Vec<_>>().join(", ")
}

fn find(folder: &Folder, servers: &[Server], word: &str) -> Result<Server> {
    let labelled = |label: &str| servers.iter().find(|server| server.label == label);
    let of_version = || {
        let fits = |server: &&Server| format!("{}.", server.version).starts_with(&format!("{word}."));
        if let [only] = servers.iter().filter(fits).collect::<Vec<_>>()[..] { Some(only) } else { None }
    };
    let found = labelled(word).or_else(|| labelled(&format!("pg{word}"))).or_else(of_version);
    found
        .cloned()
        .with_context(|| format!("{} has no target `{word}`; it has {}", folder.path.display(), labels(servers)))
}

impl Diff {
    fn pairs(&self, folders: [&Folder; 2]) -> Result<Vec<[Server; 2]>> {
        let servers = folders.map(|folder| folder::servers(&folder.documents));
        let named = |one: &str, other: &str| {
            Ok(vec![[find(folders[0], &servers[0], one)?, find(folders[1], &servers[1], other)?]])
        };
        let words: Vec<_> = self.targets.iter().flat_map(|list| list.split(',')).collect();
        match (&words[..], &servers[0][..], &servers[1][..], self.second.is_some()) {
            ([one, other], ..) => named(one, other),
            ([_, _, _, ..], ..) => bail!("diff compares two targets, and {} were given", words.len()),
            ([both], .., true) => named(both, both),
            ([], [one, other], _, false) | ([], [one], [other], true) => Ok(vec![[one.clone(), other.clone()]]),
            (_, [only], _, false) => {
                bail!("nothing to compare: {} has only {}; give a second folder", self.first.display(), only.label)
            }
            (_, all, _, false) => bail!("name two of {} with --target", labels(all)),
            (_, first, second, true) => {
                let on = |side: &[Server], like: &Server| side.iter().find(|one| one.label == like.label).cloned();
                ensure!(
                    first.iter().any(|server| on(second, server).is_some()),
                    "nothing to compare: one folder has {} and the other {}; name one of each with --target",
                    labels(first),
                    labels(second)
                );
                // A target that only one folder has is still listed, so that a run which lost one does not agree.
                let all = folder::servers(folders.iter().flat_map(|folder| &folder.documents));
                let absent = |like: &Server| Server { version: "not run".into(), ..like.clone() };
                let pair = |like| [first, second].map(|side| on(side, like).unwrap_or_else(|| absent(like)));
                Ok(all.iter().map(pair).collect())
            }
        }
    }

    pub fn execute(self) -> Result<Exit> {
        let first = Folder::open(&self.first)?;
        let second = self.second.as_deref().map(Folder::open).transpose()?;
        let folders = [&first, second.as_ref().unwrap_or(&first)];
        let (mut sections, mut compared, mut agrees) = (Vec::new(), false, true);
        for servers in self.pairs(folders)? {
            let same_label = servers[0].label == servers[1].label;
            ensure!(!(same_label && second.is_none()), "nothing to compare: both targets are {}", servers[0].label);
            let name = |side: usize| match same_label {
                false => servers[side].label.clone(),
                true => format!("{} in {}", servers[side].label, folders[side].path.display()),
            };
            let cases = diff::targets([0, 1].map(|side| Side { folder: folders[side], target: &servers[side].label }))?;
            compared |= cases.iter().any(was_compared);
            agrees &= cases.iter().all(|case| matches!(case.verdict, Verdict::Agrees));
            sections.push(Section { names: [0, 1].map(|side| printable(&name(side))), servers, cases }.text());
        }
        output::say(&sections.join("\n\n"));
        ensure!(compared, "nothing to compare: no case ran on both sides from the same revision of its manifest");
        Ok(if agrees { Exit::Held } else { Exit::NotHeld })
    }
}

fn was_compared(case: &Compared) -> bool {
    matches!(case.verdict, Verdict::Agrees | Verdict::Differs(_))
}

struct Section {
    names: [String; 2],
    servers: [Server; 2],
    cases: Vec<Compared>,
}

impl Section {
    /// The side that is known to be PostgreSQL and that the other is measured against. Two runs of one label have none.
    fn reference(&self) -> Option<usize> {
        let [one, other] = &self.servers;
        let two_things = one.label != other.label || one.is_remote != other.is_remote;
        self.servers.iter().position(|server| !server.is_remote).filter(|_| two_things)
    }

    fn text(&self) -> String {
        let [one, other] =
            [0, 1].map(|side| format!("{} ({})", self.names[side], printable(&self.servers[side].version)));
        let mut text = format!("{BOLD}{one} against {other}{BOLD:#}\n");
        let mut ranked = BTreeMap::<Rank, Vec<(&Compared, &[Difference])>>::new();
        let mut apart = BTreeMap::<String, Vec<String>>::new();
        for case in &self.cases {
            let (title, why) = match &case.verdict {
                Verdict::Agrees => continue,
                Verdict::Differs(found) => {
                    ranked.entry(found[0].rank).or_default().push((case, found));
                    continue;
                }
                Verdict::OnlyOn(side, why) => (format!("Ran only on {}", self.names[*side]), format!("  ({why})")),
                Verdict::Revised => ("From different revisions of the manifest".into(), String::new()),
                Verdict::Errored => ("Errored on both sides".into(), String::new()),
            };
            apart.entry(title).or_default().push(printable(&format!("  {} {}{why}", case.code, case.case)));
        }
        if let Some(reference) = self.reference().filter(|side| self.servers[1 - side].is_remote && !ranked.is_empty())
        {
            let [standard, subject] = [reference, 1 - reference].map(|side| &self.names[side]);
            _ = writeln!(text, "To fix for {subject} to answer as {standard} does, gravest first:");
        }
        for (rank, cases) in &ranked {
            _ = writeln!(text, "\n{BOLD}{} ({}){BOLD:#}", rank.title(), cases.len());
            cases.iter().for_each(|(case, found)| text += &self.case(case, found));
        }
        for (title, lines) in &apart {
            _ = writeln!(text, "\n{BOLD}{title} ({}){BOLD:#}\n{}", lines.len(), lines.join("\n"));
        }
        let both = self.cases.iter().filter(|case| was_compared(case)).count();
        let differ: usize = ranked.values().map(Vec::len).sum();
        let (all, agree) = (self.cases.len(), both - differ);
        _ = write!(text, "\n{}: {agree} agree, {differ} differ, {} not compared.", count(all, "case"), all - both);
        if let Some(reference) = self.reference().filter(|_| both > 0) {
            let ran = |case: &&Compared| case.statuses[reference].is_some_and(|status| status != Status::Skipped);
            let (due, version) = (self.cases.iter().filter(ran).count(), printable(&self.servers[reference].version));
            _ = write!(
                text,
                "\nConformance score of {} against PostgreSQL {version}: {BOLD}{}{BOLD:#} ({agree} of the {} that PostgreSQL ran)",
                self.names[1 - reference],
                percent(agree, due),
                count(due, "case"),
            );
            if due > both {
                _ = write!(text, "; {} of the {both} that were compared", percent(agree, both));
            }
        }
        text
    }

    fn case(&self, case: &Compared, found: &[Difference]) -> String {
        let mut text = format!("  {} {}", case.code, case.case);
        if let [Some(one), Some(other)] = case.statuses
            && [one, other] != [Status::Passed; 2]
        {
            _ = write!(text, "  ({} / {})", one.as_str(), other.as_str());
        }
        let width = self.names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        for Difference { what, values, .. } in found {
            _ = write!(text, "\n    {what}");
            for (name, value) in self.names.iter().zip(values) {
                _ = write!(text, "\n      {name:width$}  {}", value.replace('\n', &format!("\n{:1$}", "", width + 8)));
            }
        }
        printable(&text) + "\n"
    }
}

/// Rounded down, so that only full agreement shows as 100%.
fn percent(part: usize, whole: usize) -> String {
    let tenths = part * 1000 / whole;
    format!("{}.{}%", tenths / 10, tenths % 10)
}
