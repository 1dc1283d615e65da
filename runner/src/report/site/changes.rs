//! The page of what changed from each version to the next.

use super::{Row, merge::Revision};
use crate::evidence::{
    compare::Rank,
    diff::{self, Verdict},
    folder::Server,
};
use askama::Template;
use case_dsl::SqlState;

/// Two targets to set side by side.
pub struct Comparison {
    number: usize,
    sides: [Server; 2],
}

pub struct Change {
    comparison: usize,
    case: String,
    /// The id of the case on its code's page.
    anchor: String,
    verdict: Verdict,
}

impl Comparison {
    /// Each of PostgreSQL's own builds against the one before, newest first, and a URL against the nearest of them.
    pub fn plan(servers: &[Server]) -> Vec<Self> {
        let (own, remote) = servers.split_at(servers.partition_point(|server| !server.is_remote));
        let chain = if own.is_empty() { remote } else { own };
        let nearest = |server: &Server| own.iter().rev().min_by_key(|own| own.version_num.abs_diff(server.version_num));
        let against = remote.iter().filter_map(|server| Some([nearest(server)?.clone(), server.clone()]));
        let steps = chain.windows(2).rev().map(|pair| [pair[0].clone(), pair[1].clone()]);
        against.chain(steps).enumerate().map(|(number, sides)| Self { number, sides }).collect()
    }

    /// `None` if neither side ran the case.
    pub fn change(&self, code: SqlState, revision: &Revision, case: &str) -> Option<Change> {
        let verdict = diff::judge(code, self.sides.each_ref().map(|side| revision.result(case, &side.label)))?;
        Some(Change {
            comparison: self.number,
            case: case.into(),
            anchor: super::page::anchor(revision, case),
            verdict,
        })
    }
}

struct Section<'a> {
    sides: &'a [Server; 2],
    agree: usize,
    differ: Vec<(&'a Row, &'a Change)>,
    not_compared: Vec<(&'a Row, &'a Change)>,
}

#[derive(Template)]
#[template(path = "changes.html")]
pub struct Page<'a> {
    sections: Vec<Section<'a>>,
}

impl<'a> Page<'a> {
    pub(super) fn new(comparisons: &'a [Comparison], rows: &'a [Row]) -> Self {
        let section = |comparison: &'a Comparison| {
            let mut section =
                Section { sides: &comparison.sides, agree: 0, differ: Vec::new(), not_compared: Vec::new() };
            for row in rows {
                for change in row.changes.iter().filter(|change| change.comparison == comparison.number) {
                    match change.verdict {
                        Verdict::Agrees => section.agree += 1,
                        Verdict::Differs(_) => section.differ.push((row, change)),
                        _ => section.not_compared.push((row, change)),
                    }
                }
            }
            section.differ.sort_by_key(|(_, change)| change.rank());
            section
        };
        Self { sections: comparisons.iter().map(section).collect() }
    }
}

impl Change {
    fn rank(&self) -> Option<Rank> {
        if let Verdict::Differs(found) = &self.verdict { found.first().map(|first| first.rank) } else { None }
    }
}
