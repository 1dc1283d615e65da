//! Joins the documents that several folders have for one code.

use crate::evidence::{self, compare::Ran, folder::Document};
use anyhow::{Context, Result};
use case_dsl::{evidence::Record, manifest::Manifest};

/// One revision of one manifest, with its records from every shard. Results of two revisions are never mixed.
pub struct Revision {
    pub name: String,
    pub sha256: String,
    pub manifest: Manifest,
    pub records: Vec<Record>,
}

impl Revision {
    fn results<'a>(&'a self, case: &str, target: &str) -> impl Iterator<Item = Ran<'a>> {
        let records = self.records.iter().filter(move |record| record.target == target);
        records.filter_map(move |record| {
            Some(Ran { record, case: record.result.cases.iter().find(|one| one.case_id == case)? })
        })
    }

    /// Where shards overlap, the worst result stands, so that merging never hides a failure. Of equals, the latest.
    pub fn result(&self, case: &str, target: &str) -> Option<Ran<'_>> {
        self.results(case, target).max_by_key(|ran| (ran.case.status, &ran.record.run_id))
    }
}

pub fn revisions(documents: &[&Document]) -> Result<Vec<Revision>> {
    let mut all: Vec<Revision> = Vec::new();
    for Document { path, manifest: origin, .. } in documents {
        let found = evidence::read(path)?;
        match all.iter_mut().find(|known| known.sha256 == origin.sha256) {
            Some(known) => known.records.extend(found.runtime),
            None => {
                let manifest = serde_json::from_value(found.manifest.into())
                    .with_context(|| format!("{} is damaged", path.display()))?;
                all.push(Revision {
                    name: origin.name.clone(),
                    sha256: origin.sha256.clone(),
                    manifest,
                    records: found.runtime,
                });
            }
        }
    }
    for Revision { records, .. } in &mut all {
        records.sort_by_cached_key(|record| {
            (record.server_version_num, record.target.clone(), record.id.clone(), record.raw_sha256.clone())
        });
        records.dedup_by(|a, b| a.id == b.id && a.result == b.result);
    }
    // The order in which the folders were given must not show.
    all.sort_by(|a, b| (&a.name, &a.sha256).cmp(&(&b.name, &b.sha256)));
    Ok(all)
}

/// Where the shards do not fit together.
pub fn warnings(revisions: &[Revision]) -> Vec<String> {
    let mut all = Vec::new();
    for same in revisions.chunk_by(|a, b| a.name == b.name).filter(|same| same.len() > 1) {
        all.push(format!("the evidence is from {} revisions of {}, which are shown apart", same.len(), same[0].name));
    }
    for revision in revisions {
        for record in &revision.records {
            for case in &record.result.cases {
                let worst = revision.result(&case.case_id, &record.target).map_or(case.status, |ran| ran.case.status);
                if worst != case.status {
                    let [worst, other] = [worst, case.status].map(|status| status.as_str());
                    let (id, target) = (&case.case_id, &record.target);
                    all.push(format!(
                        "{id} on {target} is {other} in one folder and {worst} in another; it is shown as {worst}"
                    ));
                }
            }
        }
    }
    all
}
