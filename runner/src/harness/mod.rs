//! What the tests that `case_macros::cases!` generates call. All tests of a process share one runner and its servers.
//!
//! The environment configures it: `PGCASE_TARGETS`, `PGCASE_OUT`, `PGCASE_REUSE_SESSIONS` and `PGCASE_SHARED_DATABASE`.

mod ledger;

use crate::{
    evidence::{Origin, Results, Store},
    report::{self, failure},
    suite::{Event, Manifest, Options, Runner},
    target::Spec,
};
pub use anyhow::Result;
use anyhow::{anyhow, ensure};
use case_dsl::{
    evidence::{CaseResult, Status},
    plan::{Case, Header, Plan},
};
use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};
use tokio::runtime::{Builder, Runtime};

/// What one case did on one target.
#[derive(Debug)]
pub struct Outcome {
    pub target: String,
    pub server_version: String,
    pub result: CaseResult,
    /// The evidence document that holds it.
    pub document: PathBuf,
}

fn flag(name: &str) -> bool {
    env::var(name).is_ok_and(|value| !matches!(value.to_lowercase().as_str(), "" | "0" | "false" | "no" | "off"))
}

/// `evidence` in cargo's target folder, which is where the test program is.
fn default_out() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let target = program.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists()).or(program.ancestors().nth(3));
    Ok(target.unwrap_or(Path::new("target")).join("evidence"))
}

struct Shared {
    runtime: Runtime,
    runner: Runner,
    out: PathBuf,
}

impl Shared {
    fn get() -> Result<&'static Self> {
        static SHARED: LazyLock<Result<Shared>> = LazyLock::new(|| {
            let options = Options {
                targets: Spec::from_env()?,
                reuse_sessions: flag("PGCASE_REUSE_SESSIONS"),
                shared_database: flag("PGCASE_SHARED_DATABASE"),
                ..Options::default()
            };
            let out = env::var_os("PGCASE_OUT").filter(|out| !out.is_empty());
            Ok(Shared {
                runtime: Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
                runner: Runner::new(options),
                out: out.map_or_else(default_out, |out| Ok(out.into()))?,
            })
        });
        SHARED.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn store(&self, file: &str) -> Result<Store> {
        self.runner.store(&self.out, [&Origin::File(file.into())])
    }

    /// Runs a case on each of its targets. There may be results to store even where a required target is missing.
    fn run(&self, file: &str, header: Header, case: Case) -> (Results, Result<Vec<Outcome>>) {
        let manifest = Manifest { origin: Origin::File(file.into()), plan: Plan { header, cases: vec![case] } };
        let (mut results, mut outcomes, mut problems) = (Results::default(), Vec::new(), Vec::new());
        let summary = self.runtime.block_on(self.runner.run(vec![manifest], |event| match event {
            Event::Finished(done) => {
                results.keep(done.target, done.environment, done.result.clone());
                outcomes.push(Outcome {
                    target: done.target.into(),
                    server_version: done.environment.server_version.clone(),
                    result: done.result.clone(),
                    document: PathBuf::new(),
                });
            }
            Event::Unavailable { target, reason } => problems.push(format!("target {}: {reason}", target.label)),
            Event::Planned(_) => {}
        }));
        outcomes.sort_by(|a, b| a.target.cmp(&b.target));
        let outcomes = summary.and_then(|summary| {
            ensure!(summary.missing_targets.is_empty() && !outcomes.is_empty(), "{}", problems.join("\n"));
            Ok(outcomes)
        });
        (results, outcomes)
    }
}

/// Runs a case on each of its targets and stores the evidence. `file` is its manifest. An `Err` means that a
/// required target could not be had or the evidence could not be stored; a case that fails is an `Outcome`.
///
/// It blocks, so call it from a plain `#[test]`, not from inside an async runtime.
pub fn run(file: &str, header: Header, case: Case) -> Result<Vec<Outcome>> {
    let shared = Shared::get()?;
    let store = shared.store(file)?;
    let (results, outcomes) = shared.run(file, header.clone(), case);
    if results.is_empty() {
        return outcomes;
    }
    let document = store.add(&Origin::File(file.into()), &header, results)?;
    Ok(outcomes?.into_iter().map(|outcome| Outcome { document: document.clone(), ..outcome }).collect())
}

/// As [`run`], but the evidence of a pass may wait for the manifest's other tests.
fn run_as_test(file: &str, header: Header, case: Case) -> Result<Vec<Outcome>> {
    let shared = Shared::get()?;
    ledger::begin(file, &header, || shared.store(file))?;
    let (results, outcomes) = shared.run(file, header, case);
    let holds = outcomes.as_ref().is_ok_and(|all| all.iter().all(|one| one.result.status <= Status::Passed));
    ledger::end(file, results, !holds)?;
    outcomes
}

/// The body of a generated test: panics unless the case passes, or is skipped, on each target.
#[track_caller]
pub fn test(file: &str, header: Header, case: Case) {
    let (name, place) = (format!("{} {}", header.sqlstate, case.id), case.place);
    let outcomes =
        run_as_test(file, header, case).unwrap_or_else(|error| panic!("{}", report::printable(&format!("{error:#}"))));
    let mut failures = Vec::new();
    for Outcome { target, result, .. } in &outcomes {
        if result.status > Status::Passed {
            failures.push(format!(
                "{name} {} on {target}: {}",
                result.status.as_str(),
                failure::describe(file, place, result)
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    // A test cannot ignore itself at run time, and "ok" alone would claim too much.
    if let Some(Outcome { target, result, .. }) =
        outcomes.first().filter(|_| outcomes.iter().all(|one| one.result.status == Status::Skipped))
    {
        report::note(&format!("skipped {name} on {target}: {}", result.reason.as_deref().unwrap_or_default()));
    }
}

/// The body of the generated guard test: panics if the folder has gained or lost a manifest since it was compiled.
#[track_caller]
pub fn assert_compiled(folder: &str, compiled: &[&str]) {
    let paths =
        case_dsl::load::manifests_in(folder.as_ref()).unwrap_or_else(|error| panic!("cannot list {folder}: {error}"));
    let found: Vec<_> = paths.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect();
    let new: Vec<_> = found.iter().filter(|name| !compiled.contains(&name.as_ref())).collect();
    assert!(
        found == compiled,
        "{folder} has changed since these tests were compiled (new: {new:?}). Cargo sees that only if build.rs says so: \
         fn main() {{ println!(\"cargo::rerun-if-changed={folder}\"); }}"
    );
}
