//! Adds results to an evidence folder, so that it is whole at every moment, however many runs write to it.
//!
//! Raw files are named after their content and written first. One rename then puts in the document that names them.

use super::{
    Origin, Results, foreign, has_marker,
    results::OnTarget,
    skim::{Heading, Skimmed},
    write::{self, RawFiles},
};
use anyhow::{Context, Result, bail, ensure};
use case_dsl::{
    document::sha256,
    evidence::{CaseManifest, FORMAT, Headline, Record, SnippetRegistry, Status, TargetResult},
    plan::Header,
};
use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind},
    path::{Path, PathBuf},
};

const RAW: &str = "raw";
/// Only the holder of the folder's lock writes it, so one name does, and a killed run leaves no pile of them.
const UNFINISHED: &str = ".pgcase-unfinished";

pub struct Store {
    folder: PathBuf,
    run_id: String,
}

fn open_if_there(path: &Path) -> io::Result<Option<BufReader<File>>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(BufReader::new).map(Some),
    }
}

/// Only a quick look. `Store::add` reads the file to its end before it writes.
fn looks_foreign(path: &Path) -> io::Result<bool> {
    let Some(file) = open_if_there(path)? else { return Ok(false) };
    for line in file.split(b'\n') {
        if has_marker(&line?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// What the document at this path says of its records, if there is one.
fn headings(path: &Path) -> Result<Vec<Heading>> {
    let Some(file) = open_if_there(path)? else { return Ok(Vec::new()) };
    let Skimmed { runtime, .. } = serde_json::from_reader(file).with_context(|| foreign(path))?;
    ensure!(!runtime.is_empty() && runtime.iter().all(|record| record.format == FORMAT), foreign(path));
    Ok(runtime)
}

/// A file name that the readers of the folder will look at.
fn document_name(origin: &Origin) -> String {
    let name = origin.file_name().trim_start_matches('.').to_owned();
    if name.to_lowercase().ends_with(".json") { name } else { name + ".json" }
}

impl Store {
    /// Creates the folder, and fails now, before any case runs, if results could not be stored.
    pub fn open<'a>(folder: &Path, run_id: String, origins: impl IntoIterator<Item = &'a Origin>) -> Result<Self> {
        let advice =
            || format!("cannot write evidence to {}; choose another folder with --out or PGCASE_OUT", folder.display());
        for path in origins.into_iter().map(|origin| folder.join(document_name(origin))) {
            if looks_foreign(&path).with_context(advice)? {
                bail!(
                    "{} is not pgcase's evidence and will not be written over; choose another folder with --out or PGCASE_OUT",
                    path.display()
                );
            }
        }
        fs::create_dir_all(folder.join(RAW)).with_context(advice)?;
        for folder in [folder, &folder.join(RAW)] {
            nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK).with_context(advice)?;
        }
        Ok(Self { folder: folder.canonicalize()?, run_id })
    }

    /// Returns the document's path.
    pub fn add(&self, origin: &Origin, header: &Header, results: Results) -> Result<PathBuf> {
        let lock = File::open(&self.folder)?;
        lock.lock()?;
        let mut written = vec![self.folder.join(UNFINISHED)];
        let outcome = self.merge(origin, header, results, &mut written);
        if outcome.is_err() {
            written.iter().for_each(|path| _ = fs::remove_file(path));
        }
        outcome.with_context(|| {
            format!(
                "cannot store the evidence of {origin} in {}; check the free space there, or use --out",
                self.folder.display()
            )
        })
    }

    fn merge(&self, origin: &Origin, header: &Header, results: Results, written: &mut Vec<PathBuf>) -> Result<PathBuf> {
        let source = if let Origin::File(path) = origin {
            Some(path.canonicalize().or_else(|_| std::path::absolute(path))?)
        } else {
            None
        };
        let mut manifest = CaseManifest {
            id: format!("manifest.{}", header.sqlstate),
            sha256: header.document.sha256.clone(),
            name: origin.file_name(),
            path: source
                .as_ref()
                .and_then(|path| pathdiff::diff_paths(path, &self.folder))
                .map(|path| path.to_string_lossy().into()),
            derived: header.document.derived.clone(),
        };
        let (path, mut earlier) = self.find(&document_name(origin), &manifest)?;
        let outdated: Vec<_> =
            earlier.iter().flat_map(|record| [record.raw_path.clone(), record.summary_path.clone()]).collect();
        earlier.retain(|record| record.case_manifest.sha256 == manifest.sha256);
        if let Some(earlier) = earlier.first().filter(|_| source.as_ref() == Some(&path)) {
            manifest = earlier.case_manifest.clone();
        }
        // Earlier results are read only if some of them stay.
        let is_replaced = |record: &Heading| results.cover(&record.target, &header.case_ids);
        let mut records = if earlier.iter().all(is_replaced) { Vec::new() } else { super::read(&path)?.runtime };
        records.retain(|record| record.case_manifest.sha256 == manifest.sha256);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().chars().take(40).collect::<String>();
        for results in results.0 {
            let earlier =
                records.iter().position(|record| record.target == results.target).map(|at| records.swap_remove(at));
            let mut record = self.record(header, manifest.clone(), results, earlier);
            let mut raw = RawFiles {
                folder: &self.folder,
                prefix: format!("{RAW}/{stem}.{}", record.target),
                outdated: &outdated,
                written,
            };
            let (raw_path, raw_sha256) = raw.write("raw", &record.result)?;
            let summary = case_dsl::evidence::Summary { raw_sha256: &raw_sha256, ..record.summary() };
            (record.summary_path, record.summary_sha256) = raw.write("summary", &summary)?;
            (record.raw_path, record.raw_sha256) = (raw_path, raw_sha256);
            records.push(record);
        }
        records.sort_by(|a, b| (a.server_version_num, &a.target).cmp(&(b.server_version_num, &b.target)));
        write::document(&self.folder.join(UNFINISHED), header, &records)?;
        fs::rename(self.folder.join(UNFINISHED), &path)?;
        let named =
            |name: &String| records.iter().any(|record| record.raw_path == *name || record.summary_path == *name);
        for name in outdated.iter().filter(|name| !named(name) && Path::new(name).parent() == Some(RAW.as_ref())) {
            _ = fs::remove_file(self.folder.join(name));
        }
        Ok(path)
    }

    /// The manifest's document and its records. Where another manifest that still exists has the file name, this
    /// one's gets a mark of its path.
    fn find(&self, name: &str, manifest: &CaseManifest) -> Result<(PathBuf, Vec<Heading>)> {
        let plain = self.folder.join(name);
        let mark = sha256(manifest.path.as_deref().unwrap_or_default().as_bytes());
        let marked = plain.with_extension(format!("{}.json", &mark[..8]));
        if !marked.exists() {
            let found = headings(&plain)?;
            let is_another = |theirs: &CaseManifest| {
                let exists = theirs.path.as_ref().is_none_or(|path| self.folder.join(path).exists());
                exists
                    && theirs.sha256 != manifest.sha256
                    && theirs.path != manifest.path
                    && manifest.path.as_deref() != Some(name)
            };
            if !found.first().is_some_and(|record| is_another(&record.case_manifest)) {
                return Ok((plain, found));
            }
        }
        Ok((marked.clone(), headings(&marked)?))
    }

    /// A record without its raw files. Earlier results stay if they came from the same server as the new ones.
    fn record(
        &self,
        header: &Header,
        case_manifest: CaseManifest,
        results: OnTarget,
        earlier: Option<Record>,
    ) -> Record {
        let OnTarget { target, environment, mut cases } = results;
        let kept = earlier.map(|record| record.result).filter(|result| result.environment.same_server(&environment));
        let order: HashMap<&str, usize> =
            header.case_ids.iter().enumerate().map(|(at, id)| (id.as_str(), at)).collect();
        // The sort is stable, so of two results of one case the newer one comes first and stays.
        cases.reverse();
        cases.extend(kept.into_iter().flat_map(|result| result.cases));
        cases.sort_by_cached_key(|case| order.get(case.case_id.as_str()).copied());
        cases.dedup_by(|later, first| later.case_id == first.case_id);
        let status = Status::of(&cases);
        Record {
            format: FORMAT.into(),
            id: format!("runtime.{}.{target}", self.run_id),
            run_id: self.run_id.clone(),
            target,
            status,
            server_version: environment.server_version.clone(),
            server_version_num: environment.server_version_num.parse().unwrap_or_default(),
            summary_path: String::new(),
            summary_sha256: String::new(),
            raw_path: String::new(),
            raw_sha256: String::new(),
            case_manifest,
            snippet_registry: SnippetRegistry {
                id: format!("snippet-registry.{}", header.sqlstate),
                sha256: header.document.snippets_sha256.clone(),
            },
            cases: cases.iter().map(|case| case.case_id.clone()).collect(),
            observed: Headline::of(header.sqlstate, &cases),
            result: TargetResult { status, environment, cases },
        }
    }
}
