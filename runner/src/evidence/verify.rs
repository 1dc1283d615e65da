//! Checks an evidence folder against its hashes, its raw files, itself and its manifests.

use super::folder::{Listing, is_foreign};
use anyhow::{Context, Result, bail, ensure};
use case_dsl::{
    document::sha256,
    evidence::{CaseManifest, CaseResult, FORMAT, Headline, Record, Status},
    load,
    plan::Plan,
};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    fs,
    path::{Component, Path, PathBuf},
};

/// File names and contents of the manifests that a record with no `path` was made from.
type Builtin<'a> = &'a [(&'a str, &'a [u8])];

#[derive(Default)]
pub struct Checked {
    pub path: PathBuf,
    pub is_evidence: bool,
    pub records: usize,
    /// Ways in which the evidence is not what pgcase wrote.
    pub faults: Vec<String>,
    /// Set where the manifest has changed since the run.
    pub stale: Option<String>,
    /// Set where the manifest is not there to compare with.
    pub unmatched: Option<String>,
    named: Vec<String>,
}

pub struct Verified {
    pub files: Vec<Checked>,
    /// Raw files that no record names. A run that is killed can leave some.
    pub strays: Vec<String>,
}

pub fn folder(folder: &Path, builtin: Builtin) -> Result<Verified> {
    let listing = Listing::of(folder)?;
    let root = folder.canonicalize()?;
    let check = |path: &PathBuf| {
        let mut checked = Checked { path: path.clone(), is_evidence: true, ..Checked::default() };
        if let Err(error) = checked.document(&root, builtin) {
            checked.faults.push(format!("{error:#}"));
        }
        checked
    };
    let mut files: Vec<_> = listing.paths.par_iter().map(check).collect();
    let named: HashSet<_> = files.iter_mut().flat_map(|file| std::mem::take(&mut file.named)).collect();
    let raw = fs::read_dir(root.join("raw")).into_iter().flatten().flatten();
    let mut strays: Vec<_> = raw.map(|entry| format!("raw/{}", entry.file_name().display())).collect();
    strays.retain(|name| !named.contains(name));
    strays.sort();
    for file in files.iter_mut().filter(|file| !file.is_evidence) {
        let prefix = format!("raw/{}.", file.path.file_stem().unwrap_or_default().display());
        if strays.iter().any(|name| name.starts_with(&prefix)) {
            file.is_evidence = true;
            file.faults.push("it has raw files, but no records that pgcase wrote".into());
        }
    }
    Ok(Verified { files, strays })
}

impl Checked {
    fn document(&mut self, root: &Path, builtin: Builtin) -> Result<()> {
        let bytes = fs::read(&self.path).context("cannot read it")?;
        if is_foreign(&bytes) {
            self.is_evidence = false;
            return Ok(());
        }
        let mut head: Value = serde_json::from_slice(&bytes).context("it is not JSON")?;
        drop(bytes);
        let runtime = head.as_object_mut().and_then(|keys| keys.shift_remove("runtime"));
        let Some(Value::Array(runtime)) = runtime else { bail!("it has no list of records in `runtime`") };
        let first = runtime.first().context("`runtime` is empty")?;
        self.records = runtime.len();
        let paths = runtime.iter().flat_map(|record| [&record["raw_path"], &record["summary_path"]]);
        self.named = paths.filter_map(Value::as_str).map(str::to_owned).collect();

        // The loader needs only `case_manifest` of the records, and all of them could pass its limit on size.
        let mut trimmed = head.clone();
        trimmed["runtime"] = json!([{ "case_manifest": first["case_manifest"] }]);
        let plan = load::load_bytes("", trimmed.to_string().as_bytes()).or_else(|error| {
            bail!("it is not a valid manifest: {}", error.problems.first().map_or("", |problem| &problem.message))
        })?;
        let same_head = serde_json::from_str::<Value>(&plan.header.document.json)? == head;
        let (mut targets, mut sources) = (HashSet::new(), HashSet::new());
        for (index, written) in runtime.iter().enumerate() {
            let record = Record::deserialize(written).with_context(|| format!("record {} is damaged", index + 1))?;
            let manifest = &record.case_manifest;
            if manifest.sha256 != plan.header.document.sha256 {
                self.fault("case_manifest.sha256 is not the hash of the manifest in this document".into());
            } else if !same_head || manifest.derived != plan.header.document.derived {
                self.fault("its `snippets` or `assertions` are not those that its steps give".into());
            }
            let mut faults = disagreements(&record, written, &plan);
            faults.extend((!targets.insert(record.target.clone())).then(|| "two records have this target".into()));
            let files = [
                ("raw", &record.raw_path, &record.raw_sha256, &written["result"]),
                ("summary", &record.summary_path, &record.summary_sha256, &json!(record.summary())),
            ];
            for (kind, path, hash, content) in files {
                faults.extend(side_file(root, kind, path, hash, content).err().map(|error| format!("{error:#}")));
            }
            self.faults.extend(faults.iter().map(|fault| format!("{}: {fault}", record.target)));
            if sources.insert((manifest.path.clone(), manifest.name.clone())) {
                self.freshness(root, manifest, builtin);
            }
        }
        Ok(())
    }

    /// A fault of the whole document, which each of its records would find again.
    fn fault(&mut self, fault: String) {
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    fn freshness(&mut self, root: &Path, manifest: &CaseManifest, builtin: Builtin) {
        let (source, loaded) = match &manifest.path {
            Some(path) => {
                let file = root.join(path).canonicalize().ok().filter(|file| file.is_file());
                let shown = file.as_ref().map_or(path.clone(), |file| file.display().to_string());
                (format!("its manifest {shown}"), file.map(|file| load::load_file(&file)))
            }
            None => {
                let found = builtin.iter().find(|(name, _)| *name == manifest.name);
                (format!("the catalogue's {}", manifest.name), found.map(|(name, bytes)| load::load_bytes(name, bytes)))
            }
        };
        match loaded {
            Some(Ok(plan)) if plan.header.document.sha256 == manifest.sha256 => {}
            Some(Ok(_)) => self.stale = Some(format!("{source} has changed since the run")),
            Some(Err(_)) => self.stale = Some(format!("{source} no longer loads")),
            None => self.unmatched = Some(format!("{source} is missing, so whether it is stale is not known")),
        }
    }
}

/// A raw or summary file must be inside the folder, have its hash, and say what the document says.
fn side_file(root: &Path, kind: &str, name: &str, hash: &str, content: &Value) -> Result<()> {
    let outside = || format!("{kind}_path {name} leads outside the folder");
    ensure!(Path::new(name).components().all(|part| matches!(part, Component::Normal(_))), outside());
    let path = root.join(name).canonicalize().with_context(|| format!("the {kind} file {name} is missing"))?;
    ensure!(path.starts_with(root), outside());
    ensure!(path.is_file(), "{kind}_path {name} is not a file");
    let bytes = fs::read(&path).with_context(|| format!("cannot read {name}"))?;
    ensure!(sha256(&bytes) == hash, "{kind}_sha256 is not the hash of {name}");
    let found: Value = serde_json::from_slice(&bytes).with_context(|| format!("{name} is not JSON"))?;
    ensure!(found == *content, "the record does not agree with {name}, at {}", parting(&found, content));
    Ok(())
}

/// A JSON pointer to the first place where two values differ.
fn parting(one: &Value, other: &Value) -> String {
    let inner = match (one, other) {
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .find(|key| a.get(*key) != b.get(*key))
            .map(|key| (key.clone(), &one[key], &other[key])),
        (Value::Array(a), Value::Array(b)) => (0..a.len().max(b.len()))
            .find(|at| a.get(*at) != b.get(*at))
            .map(|at| (at.to_string(), &one[at], &other[at])),
        _ => None,
    };
    inner.map(|(key, one, other)| format!("/{key}{}", parting(one, other))).unwrap_or_default()
}

/// The keys of a record that do not follow from its results and its manifest.
fn disagreements(record: &Record, written: &Value, plan: &Plan) -> Vec<String> {
    let (header, result) = (&plan.header, &record.result);
    let status = Status::of(&result.cases);
    let version_num: u32 = result.environment.server_version_num.parse().unwrap_or_default();
    let follows = [
        ("/format", json!(FORMAT)),
        ("/id", json!(format!("runtime.{}.{}", record.run_id, record.target))),
        ("/status", json!(status)),
        ("/result/status", json!(status)),
        ("/server_version", json!(result.environment.server_version)),
        ("/server_version_num", json!(version_num)),
        ("/case_manifest/id", json!(format!("manifest.{}", header.sqlstate))),
        ("/snippet_registry/id", json!(format!("snippet-registry.{}", header.sqlstate))),
        ("/snippet_registry/sha256", json!(header.document.snippets_sha256)),
        ("/cases", result.cases.iter().map(|case| case.case_id.as_str()).collect()),
        ("/observed", json!(Headline::of(header.sqlstate, &result.cases))),
    ];
    let wrong = follows.iter().filter(|(pointer, value)| written.pointer(pointer) != Some(value));
    let key = |pointer: &str| pointer[1..].replace('/', ".");
    let mut faults: Vec<_> =
        wrong.map(|(pointer, _)| format!("`{}` does not agree with the rest of the document", key(pointer))).collect();
    let mut seen = HashSet::new();
    for case in &result.cases {
        let fault = match plan.cases.iter().find(|known| known.id == case.case_id) {
            None => "is not in the manifest",
            Some(_) if !seen.insert(&case.case_id) => "has two results",
            Some(known) if case.status == Status::Passed && !bears_out_a_pass(case, known.steps.len()) => {
                "is marked as passed, which its steps, checks and cleanup do not bear out"
            }
            Some(_) => continue,
        };
        faults.push(format!("case `{}` {fault}", case.case_id));
    }
    faults
}

fn bears_out_a_pass(case: &CaseResult, steps: usize) -> bool {
    let any = |passed| case.assertions.iter().any(|check| check.passed == Some(passed));
    any(true) && !any(false) && case.cleanup.passed && case.observed.steps.len() == steps
}
