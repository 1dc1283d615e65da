//! Runs manifests on targets, in parallel, and stores the evidence. The command line and `cargo test` both go through it.

use crate::{
    evidence::{Origin, Results, Store},
    interpret::{self, Job},
    target::{Census, Facts, Limits, Source, Spec, Target},
    text::{hide, random},
    wait::blocking,
};
use anyhow::{Result, anyhow};
use case_dsl::{
    VersionRange,
    evidence::{CaseResult, Environment, Status},
    plan::{Action, Case, Header, Plan, Step},
};
use futures_util::{StreamExt, stream};
use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};
use tokio::sync::{OnceCell, Semaphore, watch};

/// A case that takes longer is taken to be waiting, and by default lets another start in its place.
const WAITING: std::time::Duration = std::time::Duration::from_secs(1);

/// A loaded manifest. Leave out of `plan.cases` those that are not to run.
pub struct Manifest {
    pub origin: Origin,
    pub plan: Plan,
}

#[derive(Clone, Default)]
pub struct Options {
    /// With none, each manifest's own `targets`, or else the newest major that each case supports.
    pub targets: Vec<Spec>,
    /// The evidence folder. With none, nothing is stored.
    pub out: Option<PathBuf>,
    /// How many cases run at once. Default: four per core, and up to sixteen per core while some take over a second.
    pub jobs: Option<usize>,
    pub reuse_sessions: bool,
    pub shared_database: bool,
    /// Runs every step and records what comes back, without checking it.
    pub observe_only: bool,
}

pub enum Event<'a> {
    /// The number of results to come, if every target can be had.
    Planned(usize),
    Finished(Finished<'a>),
    /// Sent once for a target that cannot be had.
    Unavailable {
        target: &'a Spec,
        reason: &'a str,
    },
}

pub struct Finished<'a> {
    pub origin: &'a Origin,
    pub header: &'a Header,
    pub case: &'a Case,
    pub target: &'a str,
    pub environment: &'a Environment,
    pub result: &'a CaseResult,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub passed: usize,
    pub failed: usize,
    pub errored: usize,
    pub skipped: usize,
    /// The labels of the required targets that could not be had.
    pub missing_targets: Vec<String>,
    /// The evidence documents that were written.
    pub documents: Vec<PathBuf>,
    /// Evidence that could not be stored.
    pub store_errors: Vec<String>,
    pub interrupted: bool,
}

/// A target is opened once. The first reason for which it cannot be had stands for all its cases.
#[derive(Default)]
struct Slot {
    target: OnceCell<Target>,
    failure: OnceLock<String>,
}

/// Keeps servers from one call of [`Runner::run`] to the next, and stops them when it is dropped.
pub struct Runner {
    options: Options,
    jobs: usize,
    limits: Limits,
    run_id: String,
    slots: Mutex<Vec<(Source, Arc<Slot>)>>,
    interrupted: watch::Sender<bool>,
}

/// A manifest whose cases are under way.
struct Underway {
    origin: Origin,
    header: Header,
    left: Cell<usize>,
    results: RefCell<Results>,
}

impl Runner {
    pub fn new(options: Options) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(16);
        let limits = Limits { cores: cores.min(8), remote_lanes: options.jobs.unwrap_or(4), census: Census::default() };
        let run_id = format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), random::<3>());
        let jobs = options.jobs.unwrap_or(4 * cores).max(1);
        Self { options, jobs, limits, run_id, slots: Mutex::default(), interrupted: watch::Sender::new(false) }
    }

    /// Opens an evidence folder for this run's results of these manifests.
    pub(crate) fn store<'a>(&self, out: &Path, origins: impl IntoIterator<Item = &'a Origin>) -> Result<Store> {
        Store::open(out, self.run_id.clone(), origins)
    }

    /// Ends the run early: cases under way are cleared away, and the results so far are stored.
    pub fn interrupt(&self) {
        self.interrupted.send_replace(true);
    }

    fn targets_of(&self, header: &Header, case: &Case) -> Vec<Spec> {
        let own = |target: &case_dsl::plan::Target| Spec {
            label: target.label.clone(),
            required: target.required,
            ..Spec::version(target.version)
        };
        match (&self.options.targets[..], &header.targets[..]) {
            ([], []) => vec![Spec::version(VersionRange::major(case.newest_major()))],
            ([], targets) => targets.iter().map(own).collect(),
            (targets, _) => targets.to_vec(),
        }
    }

    fn slot(&self, source: &Source) -> Arc<Slot> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let at = slots.iter().position(|(known, _)| known == source).unwrap_or_else(|| {
            slots.push((source.clone(), Arc::default()));
            slots.len() - 1
        });
        slots[at].1.clone()
    }

    async fn open<'a>(&self, slot: &'a Slot, source: &Source) -> Result<(&'a Target, &'a Facts), &'a str> {
        let unless_failed = || slot.failure.get().map_or(Ok(()), |reason| Err(anyhow!("{reason}")));
        let fail = |error: anyhow::Error| {
            slot.failure
                .get_or_init(|| {
                    let mut reason = format!("{error:#}");
                    if let Source::Url(url) = source {
                        url.password().inspect(|password| hide(&mut reason, password));
                    }
                    reason
                })
                .as_str()
        };
        let open = async || {
            unless_failed().map_err(fail)?;
            Target::open(source, self.options.shared_database, &self.limits).await.map_err(fail)
        };
        let target = slot.target.get_or_try_init(open).await?;
        unless_failed().map_err(fail)?;
        Ok((target, target.facts().await.map_err(fail)?))
    }

    /// Runs every case of the manifests on its targets. A failure does not stop the rest. The only `Err` is for an
    /// evidence folder that cannot be used, and then nothing has run.
    pub async fn run(&self, mut manifests: Vec<Manifest>, on: impl FnMut(Event)) -> Result<Summary> {
        let origins = manifests.iter().map(|manifest| &manifest.origin);
        let store = self.options.out.as_ref().map(|out| self.store(out, origins)).transpose()?.map(Arc::new);
        // Cases that wait go first, so that others fill their time and none is left to run alone at the end.
        manifests.sort_by_cached_key(|manifest| Reverse(manifest.plan.cases.iter().map(slowness).max()));
        let count = |Manifest { plan, .. }: &Manifest| {
            plan.cases.iter().map(|case| self.targets_of(&plan.header, case).len()).sum::<usize>()
        };
        let state = RefCell::new((on, Summary::default(), Vec::new()));
        let planned = manifests.iter().map(count).sum();
        self.limits.census.plan(planned);
        state.borrow_mut().0(Event::Planned(planned));

        let jobs = manifests.into_iter().take_while(|_| !*self.interrupted.borrow()).flat_map(|manifest| {
            let left = count(&manifest).into();
            let Manifest { origin, plan: Plan { header, cases } } = manifest;
            let underway = Rc::new(Underway { origin, header, left, results: RefCell::default() });
            // Each case is freed once it has run, which makes room for its results.
            cases.into_iter().map(Rc::new).flat_map(move |case| {
                let underway = underway.clone();
                let targets = self.targets_of(&underway.header, &case);
                targets.into_iter().map(move |spec| (underway.clone(), case.clone(), spec))
            })
        });
        let run = async |(underway, case, spec): (Rc<Underway>, Rc<Case>, Spec)| {
            let Underway { origin, header, .. } = &*underway;
            let (slot, case, mut interrupted) = (self.slot(&spec.source), &*case, self.interrupted.subscribe());
            let opened = tokio::select! {
                biased;
                _ = interrupted.wait_for(|stop| *stop) => None,
                opened = self.open(&slot, &spec.source) => Some(opened),
            };
            match opened {
                Some(Ok((target, facts))) => {
                    let Options { reuse_sessions, observe_only, .. } = self.options;
                    let job = Job { target, facts, code: header.sqlstate, case, reuse_sessions, judge: !observe_only };
                    if let Some(result) = Box::pin(interpret::run(&job, interrupted)).await {
                        let (on, summary, _) = &mut *state.borrow_mut();
                        summary.count(result.status);
                        let environment = &facts.environment;
                        on(Event::Finished(Finished {
                            origin,
                            header,
                            case,
                            target: &spec.label,
                            environment,
                            result: &result,
                        }));
                        if store.is_some() {
                            underway.results.borrow_mut().keep(&spec.label, environment, result);
                        }
                    }
                }
                Some(Err(reason)) => {
                    let (on, summary, reported) = &mut *state.borrow_mut();
                    if !reported.contains(&spec) {
                        on(Event::Unavailable { target: &spec, reason });
                        summary.missing_targets.extend(spec.required.then(|| spec.label.clone()));
                        reported.push(spec);
                    }
                }
                None => {}
            }
            underway.left.update(|left| left - 1);
            if let Some(store) =
                store.clone().filter(|_| underway.left.get() == 0 && !underway.results.borrow().is_empty())
            {
                let (origin, header, results) = (origin.clone(), header.clone(), underway.results.take());
                drop(underway);
                let stored = blocking(move || store.add(&origin, &header, results)).await;
                let summary = &mut state.borrow_mut().1;
                match stored {
                    Ok(document) => summary.documents.push(document),
                    Err(error) => summary.store_errors.push(format!("{error:#}")),
                }
            }
        };
        let places = Semaphore::new(self.jobs);
        let run_in_turn = async |job| {
            let place = places.acquire().await;
            let mut work = std::pin::pin!(run(job));
            if tokio::time::timeout(WAITING, &mut work).await.is_err() {
                drop(place);
                work.await;
            }
        };
        stream::iter(jobs).for_each_concurrent(self.options.jobs.unwrap_or(4 * self.jobs).max(1), &run_in_turn).await;
        Ok(Summary { interrupted: *self.interrupted.borrow(), ..state.into_inner().1 })
    }
}

/// A guess from the time that the case declares, then from whether it waits at all.
fn slowness(case: &Case) -> (u64, bool) {
    let waits = |step: &Step| step.action.is_pending() || step.action == Action::WaitClosed;
    (case.declared_ms(), case.server.is_some() || case.steps.iter().any(waits))
}

impl Summary {
    fn count(&mut self, status: Status) {
        *match status {
            Status::Passed => &mut self.passed,
            Status::Failed => &mut self.failed,
            Status::Errored => &mut self.errored,
            Status::Skipped => &mut self.skipped,
        } += 1;
    }
}
