//! Compares all that one target did with all that another did, a manifest at a time.

use super::{
    compare::{self, Difference, Ran},
    folder::{Document, Folder},
};
use anyhow::Result;
use case_dsl::{
    SqlState,
    evidence::{Record, Status},
};
use rayon::prelude::*;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub folder: &'a Folder,
    pub target: &'a str,
}

pub enum Verdict {
    Agrees,
    /// Gravest first, and never empty.
    Differs(Vec<Difference>),
    /// It ran on this side (0 or 1) alone, for this reason.
    OnlyOn(usize, String),
    /// The sides ran it from different revisions of the manifest.
    Revised,
    /// It could not be run on either side, which shows nothing about them.
    Errored,
}

pub struct Compared {
    pub code: SqlState,
    pub case: String,
    /// `None` for a side that has no result.
    pub statuses: [Option<Status>; 2],
    pub verdict: Verdict,
}

/// `None` where neither side ran the case.
pub fn judge(code: SqlState, sides: [Option<Ran>; 2]) -> Option<Verdict> {
    let why_not = |side: usize| sides[side].map_or("no result".into(), |ran| compare::outcome(ran.case));
    Some(match sides.map(|side| side.filter(|ran| ran.case.status != Status::Skipped)) {
        [None, None] => return None,
        [Some(_), None] => Verdict::OnlyOn(0, why_not(1)),
        [None, Some(_)] => Verdict::OnlyOn(1, why_not(0)),
        [Some(left), Some(right)] => match compare::cases(code, [left, right]) {
            found if !found.is_empty() => Verdict::Differs(found),
            _ if left.case.status == Status::Errored => Verdict::Errored,
            _ => Verdict::Agrees,
        },
    })
}

/// Every case that either side ran, by code.
pub fn targets(sides: [Side; 2]) -> Result<Vec<Compared>> {
    let mut codes = BTreeMap::<SqlState, Vec<&Document>>::new();
    let folders = &sides[..if std::ptr::eq(sides[0].folder, sides[1].folder) { 1 } else { 2 }];
    for document in folders.iter().flat_map(|side| &side.folder.documents) {
        codes.entry(document.code).or_default().push(document);
    }
    let compared = codes.into_par_iter().map(|(code, documents)| of_code(code, &documents, sides));
    Ok(compared.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn of_code(code: SqlState, documents: &[&Document], sides: [Side; 2]) -> Result<Vec<Compared>> {
    let mut records: Vec<([bool; 2], Record)> = Vec::new();
    for document in documents {
        let on = |label: &str| {
            sides.map(|side| {
                side.target == label && side.folder.documents.iter().any(|own| std::ptr::eq(own, *document))
            })
        };
        if document.servers.iter().any(|server| on(&server.label).contains(&true)) {
            let all = super::read(&document.path)?.runtime.into_iter().map(|record| (on(&record.target), record));
            records.extend(all.filter(|(on, _)| on.contains(&true)));
        }
    }
    let mut cases = BTreeMap::<(&str, &str), [Option<Ran>; 2]>::new();
    for (on, record) in &records {
        for case in &record.result.cases {
            let slots = cases.entry((&case.case_id, &record.case_manifest.sha256)).or_default();
            for (slot, _) in slots.iter_mut().zip(on).filter(|(_, on)| **on) {
                // Copies of one manifest under two names: a failure in either is the one to show.
                if slot.is_none_or(|known| known.case.status < case.status) {
                    *slot = Some(Ran { record, case });
                }
            }
        }
    }
    let mut all: Vec<Compared> = Vec::new();
    for ((id, _), pair) in cases {
        let statuses = pair.map(|side| side.map(|ran| ran.case.status));
        let Some(verdict) = judge(code, pair) else { continue };
        // The same case alone on each side, under two hashes, is one case whose manifest was edited in between.
        let mirrors = |other: &&mut Compared| {
            let mut presence = other.statuses.iter().zip(statuses).map(|(a, b)| a.is_some() != b.is_some());
            other.case == id && statuses.contains(&None) && other.statuses.contains(&None) && presence.all(|one| one)
        };
        match all.last_mut().filter(mirrors) {
            Some(other) => {
                other.statuses = [0, 1].map(|side| other.statuses[side].or(statuses[side]));
                other.verdict = Verdict::Revised;
            }
            None => all.push(Compared { code, case: id.into(), statuses, verdict }),
        }
    }
    Ok(all)
}
