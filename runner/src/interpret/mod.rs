//! The one interpreter: runs a case on a target and gives its result.

mod actions;
mod cleanup;
mod control;
mod pooling;
mod redact;
mod release;
mod setup;
mod skip;
mod stage;
mod steps;
mod values;
mod window;

use crate::target::{Facts, Kind, Target};
use case_dsl::{
    SqlState,
    evidence::{CaseResult, Cleanup, Observed, Status},
    field::Field,
    plan::Case,
};
use stage::Stage;
use std::time::Instant;
use steps::{Stop, Transcript};
use tokio::sync::watch;

pub struct Job<'a> {
    pub target: &'a Target,
    pub facts: &'a Facts,
    pub code: SqlState,
    pub case: &'a Case,
    pub reuse_sessions: bool,
    /// False to run every step and only record what comes back.
    pub judge: bool,
}

/// `None` if `interrupted` turned true first. The case is cleared away even then.
pub async fn run(job: &Job<'_>, mut interrupted: watch::Receiver<bool>) -> Option<CaseResult> {
    let mut result = CaseResult {
        case_id: job.case.id.clone(),
        status: Status::Passed,
        reason: None,
        schema: None,
        reuse_sessions: job.reuse_sessions,
        elapsed_seconds: 0.0,
        assertions: Vec::new(),
        observed: Observed::default(),
        cleanup: Cleanup { passed: true, done: Vec::new(), errors: Vec::new() },
    };
    let mut secret = if let Kind::Remote(remote) = &job.target.kind { remote.url.password() } else { None };
    if let Some((status, reason)) = skip::reason(job) {
        (result.status, result.reason) = (status, Some(reason));
        return Some(redact::result(result, secret.as_deref()));
    }
    let mut interruption = async || _ = interrupted.wait_for(|stop| *stop).await;
    let staged = tokio::select! {
        biased;
        () = interruption() => return None,
        staged = Stage::new(job) => staged,
    };
    let started = Instant::now();
    let mut transcript = Transcript::default();
    let outcome = match staged {
        Err(error) => Err(Stop::Errored(error)),
        Ok(mut stage) => {
            // Not to be interrupted: what was created must be known, so that it is dropped.
            let outcome = match stage.prepare().await {
                Err(error) => Some(Err(Stop::Errored(error))),
                Ok(()) => tokio::select! {
                    biased;
                    () = interruption() => None,
                    outcome = steps::run(&mut stage, &mut transcript) => Some(outcome),
                },
            };
            result.schema = stage.has_schema.then(|| stage.values.schema.clone());
            result.observed.values = stage.values.volatile();
            if secret.is_none() && (job.case.uses_password || job.case.server.is_some()) {
                secret = Some(stage.values.password.clone());
            }
            result.cleanup = cleanup::run(stage).await;
            outcome?
        }
    };
    (result.status, result.reason) = match outcome {
        Err(Stop::Failed(reason)) => (Status::Failed, Some(reason)),
        Err(Stop::Errored(error)) => (Status::Errored, Some(format!("{error:#}"))),
        Ok(()) if !result.cleanup.passed => {
            (Status::Errored, Some(format!("cleanup: {}", result.cleanup.errors.join("; "))))
        }
        Ok(()) => (Status::Passed, None),
    };
    let all = || transcript.steps.iter().flat_map(|step| step.answer.errors.iter().chain(&step.answer.notices));
    let own = all().find(|found| found.get(Field::Sqlstate) == Some(job.code.as_str()));
    let last = || transcript.steps.iter().flat_map(|step| &step.answer.errors).next_back();
    result.observed.driver_diagnostic = own.or_else(last).map(Into::into);
    result.observed.collector = transcript.collector;
    result.observed.steps = transcript.steps;
    result.assertions = transcript.assertions;
    result.elapsed_seconds = started.elapsed().as_micros() as f64 / 1e6;
    Some(redact::result(result, secret.as_deref()))
}
