//! The static site: a matrix of codes by targets, a page for each code, and a page of changes.

mod changes;
mod files;
mod merge;
mod page;

use crate::evidence::folder::{self, Document, Folder, Server};
use anyhow::Result;
use askama::Template;
use case_dsl::{SqlState, evidence::Status, field::Field};
use changes::{Change, Comparison};
use files::Files;
use merge::Revision;
use rayon::prelude::*;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub struct Built {
    pub index: PathBuf,
    pub codes: usize,
    pub targets: usize,
    pub warnings: Vec<String>,
}

const ASSETS: [(&str, &str); 2] = [
    ("report.css", include_str!("../../../templates/report.css")),
    ("report.js", include_str!("../../../templates/report.js")),
];

/// What one target's cases of one code came to.
#[derive(Default)]
struct Cell {
    statuses: Vec<Status>,
    /// How many cases of the code have no result on the target.
    missing: usize,
    /// Whether the server gave the code. A case can pass by showing that a version does not.
    gave_code: bool,
}

impl Cell {
    /// Its CSS class, its sign, and the same in words.
    fn look(&self) -> (&'static str, &'static str, &'static str) {
        match self.statuses.iter().max() {
            None => ("none", "", "not run"),
            Some(Status::Skipped) => ("skipped", "–", "skipped"),
            Some(Status::Passed) if !self.gave_code => ("other", "○", "passed, without giving this code"),
            Some(Status::Passed) => ("passed", "✓", "passed"),
            Some(Status::Errored) => ("errored", "!", "errored"),
            Some(Status::Failed) => ("failed", "✕", "failed"),
        }
    }

    fn count(&self, status: Status) -> usize {
        self.statuses.iter().filter(|own| **own == status).count()
    }

    /// `2/3` where only some of the cases passed.
    fn share(&self) -> String {
        let (passed, all) = (self.count(Status::Passed), self.statuses.len() + self.missing);
        if passed == 0 || passed == all { String::new() } else { format!("{passed}/{all}") }
    }
}

/// All that is kept of a code once its page is written.
struct Row {
    code: SqlState,
    name: String,
    /// What the search box looks in.
    keywords: String,
    cases: usize,
    cells: Vec<Cell>,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

impl Row {
    fn has_trouble(&self) -> bool {
        self.cells.iter().flat_map(|cell| &cell.statuses).any(|status| *status > Status::Passed)
    }
}

#[derive(Template)]
#[template(path = "index.html")]
struct Index<'a> {
    servers: &'a [Server],
    rows: &'a [Row],
    classes: BTreeMap<&'a str, &'static str>,
}

impl Index<'_> {
    fn total(&self, status: &Status) -> usize {
        self.rows.iter().flat_map(|row| &row.cells).map(|cell| cell.count(*status)).sum()
    }

    fn cases(&self) -> usize {
        self.rows.iter().map(|row| row.cases).sum()
    }
}

fn class_name(code: &SqlState) -> &'static str {
    code.class_name().unwrap_or("Defined by an application")
}

/// Only one code's evidence is in memory for each thread.
pub fn build(folders: &[Folder], out: &Path) -> Result<Built> {
    let documents = || folders.iter().flat_map(|folder| &folder.documents);
    let servers = folder::servers(documents());
    let comparisons = Comparison::plan(&servers);
    let mut by_code = BTreeMap::<SqlState, Vec<&Document>>::new();
    documents().for_each(|document| by_code.entry(document.code).or_default().push(document));
    let page_name = |code: &SqlState| format!("{}/{code}.html", files::PAGES);
    let fixed = ["index.html", "changes.html"].into_iter().chain(ASSETS.map(|(name, _)| name));
    let files = Files::claim(out, fixed.map(String::from).chain(by_code.keys().map(page_name)).collect())?;

    let row = |(code, documents): (&SqlState, &Vec<&Document>)| {
        let revisions = merge::revisions(documents)?;
        let row = summarise(*code, &revisions, &servers, &comparisons);
        files.write(&page_name(code), &page::Page::new(&row, &revisions, &servers).render()?)?;
        Ok(row)
    };
    let rows = by_code.par_iter().map(row).collect::<Result<Vec<_>>>()?;
    let classes = rows.iter().map(|row| (row.code.class(), class_name(&row.code))).collect();
    files.write("index.html", &Index { servers: &servers, rows: &rows, classes }.render()?)?;
    files.write("changes.html", &changes::Page::new(&comparisons, &rows).render()?)?;
    ASSETS.iter().try_for_each(|(name, text)| files.write(name, text))?;
    files.remove_outdated()?;
    let warnings =
        rows.iter().flat_map(|row| row.warnings.iter().map(|text| format!("{}: {text}", row.code))).collect();
    Ok(Built { index: out.join("index.html"), codes: rows.len(), targets: servers.len(), warnings })
}

fn summarise(code: SqlState, revisions: &[Revision], servers: &[Server], comparisons: &[Comparison]) -> Row {
    let written = revisions.iter().find_map(|revision| revision.manifest.condition_name.as_deref());
    let name = code.condition().map(|condition| condition.name).or(written).unwrap_or_default();
    let mut keywords = vec![code.as_str(), name];
    let mut cells: Vec<_> = servers.iter().map(|_| Cell::default()).collect();
    let (mut changes, mut cases) = (Vec::new(), 0);
    for revision in revisions {
        keywords.extend(revision.manifest.meaning.as_deref());
        for case in &revision.manifest.cases {
            cases += 1;
            keywords.push(&case.id);
            for (cell, server) in cells.iter_mut().zip(servers) {
                let Some(ran) = revision.result(&case.id, &server.label) else {
                    cell.missing += 1;
                    continue;
                };
                let observed = &ran.case.observed;
                let sent = observed
                    .driver_diagnostic
                    .as_ref()
                    .filter(|found| found.get(Field::Sqlstate) == Some(code.as_str()));
                let mut logged = observed.collector.iter().flat_map(|collector| &collector.csv);
                cell.statuses.push(ran.case.status);
                cell.gave_code |= sent.is_some()
                    || logged.any(|record| record.get("sql_state_code").is_some_and(|own| own == code.as_str()));
                let message = sent.and_then(|found| found.get(Field::MessagePrimary));
                keywords.extend(message.filter(|message| message.len() < 300 && !keywords.contains(message)));
            }
            changes.extend(comparisons.iter().filter_map(|pair| pair.change(code, revision, &case.id)));
        }
    }
    let (name, keywords) = (name.to_owned(), keywords.join(" ").to_lowercase());
    Row { code, name, keywords, cases, cells, changes, warnings: merge::warnings(revisions) }
}
