//! Runs a case's setup and steps in order, and keeps what they observed.

use super::{actions, setup, stage::Stage, window::Watch};
use crate::check::{self, Verdict};
use anyhow::{Context, anyhow};
use case_dsl::{
    evidence::{Answer, Assertion, Collector, Cut, StepResult},
    plan::{Action, Step},
};
use serde_json::Value;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

#[derive(Default)]
pub struct Transcript {
    pub steps: Vec<StepResult>,
    pub assertions: Vec<Assertion>,
    pub collector: Option<Collector>,
}

/// Why a case ends before its last step.
pub enum Stop {
    Failed(String),
    Errored(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Errored(error)
    }
}

/// What a step has done so far. It outlasts the step's deadline.
#[derive(Default)]
pub struct Progress {
    pub sent: String,
    /// What came back, where it is not in the session: from a server action, or the last try of an `until`.
    pub answer: Option<Answer>,
    /// Checks that the action itself makes.
    pub verdicts: Vec<Verdict>,
}

pub async fn run(stage: &mut Stage<'_>, transcript: &mut Transcript) -> Result<(), Stop> {
    let case = stage.job.case;
    setup::run(stage).await?;
    let watch = Watch::begin(stage).await?;
    for (index, step) in case.steps.iter().enumerate() {
        let label = match &step.name {
            Some(name) => format!("step {} ({name})", index + 1),
            None => format!("step {}", index + 1),
        };
        let verdicts = run_step(stage, &watch, index, step, transcript).await.with_context(|| label.clone())?;
        let failed: Vec<_> = verdicts.iter().filter(|verdict| verdict.failed()).map(|verdict| verdict.key).collect();
        transcript.assertions.extend(verdicts.into_iter().map(|verdict| Assertion {
            name: format!("{label}: {}", verdict.key),
            step: index + 1,
            proves: step.proves.clone(),
            expected: verdict.expected,
            observed: verdict.observed,
            differing: verdict.differing,
            passed: verdict.passed,
        }));
        if failed.contains(&DEADLINE) {
            return Err(Stop::Failed(format!("{label} did not finish within {} ms", step.timeout_ms)));
        } else if !failed.is_empty() {
            return Err(Stop::Failed(format!("{label}: not as expected: {}", failed.join(", "))));
        }
    }
    Ok(())
}

const DEADLINE: &str = "deadline";

async fn run_step(
    stage: &mut Stage<'_>,
    watch: &Watch,
    index: usize,
    step: &Step,
    transcript: &mut Transcript,
) -> anyhow::Result<Vec<Verdict>> {
    let mut expect = stage.values.expect(step.expect_for(stage.job.facts.version.unwrap_or_default()))?;
    if step.action == Action::WaitClosed {
        expect.closed.get_or_insert(true);
    }
    let view = watch.before(stage, step, expect.log.is_some()).await?;
    let idle = if let Action::Idle(ms) = step.action { ms } else { 0 };
    let deadline = Instant::now() + Duration::from_millis(step.timeout_ms + idle);
    let mut progress = Progress::default();
    let outcome = timeout_at(deadline, actions::act(stage, step, &expect, &mut progress)).await;

    let actor = stage.actors.get_mut(&step.session).filter(|_| step.action.has_session());
    let backend_pid = actor.as_ref().and_then(|actor| actor.session.key()).map(|key| key.pid);
    let ended_early = !matches!(outcome, Ok(Ok(()))) || progress.verdicts.iter().any(Verdict::failed);
    let collects = actions::collects(&step.action) || (step.action.is_pending() && ended_early);
    let answer = progress.answer.or_else(|| actor.filter(|_| collects).map(|actor| actor.session.take()));
    transcript.steps.push(StepResult {
        step: index + 1,
        name: step.name.clone(),
        place: step.place,
        session: step.action.has_session().then(|| step.session.clone()),
        action: step.action.key().into(),
        sent: progress.sent,
        backend_pid,
        answer: answer.unwrap_or_default(),
    });
    let answer = &mut transcript.steps.last_mut().ok_or_else(|| anyhow!("no step"))?.answer;

    let mut verdicts = progress.verdicts;
    let Ok(outcome) = outcome else {
        let observed = if matches!(step.action, Action::Until(_)) { "`expect` never held" } else { "still waiting" };
        verdicts.push(Verdict::new(DEADLINE, format!("done within {} ms", step.timeout_ms), observed, false));
        verdicts.extend(check::answer(&expect, answer).into_iter().filter(Verdict::failed));
        return Ok(verdicts);
    };
    outcome?;
    if stage.job.judge {
        verdicts.extend(check::answer(&expect, answer));
    }
    if let Some(wanted) = &expect.log {
        // A record that is still to come is not worth waiting for once the step has failed.
        let deadline = if verdicts.iter().any(Verdict::failed) { Instant::now() } else { deadline };
        let window = watch.window(stage, step, view, wanted, deadline).await?;
        verdicts.push(check::log(wanted, window.as_ref()));
        if let Some(window) = window {
            answer.cut.extend(window.cut.then_some(Cut::Log));
            let collector = transcript.collector.get_or_insert_default();
            collector.csv.extend(window.records.csv);
            collector.json.extend(window.records.json);
        }
    }
    if let Some(name) = &step.capture {
        match answer.rows.iter().flatten().next().and_then(|row| row.first()) {
            Some(Some(text)) if is_escaped(text) => {
                verdicts.push(Verdict::new("capture", "text in UTF-8", text, false))
            }
            Some(value) => _ = stage.values.captured.insert(name.clone(), value.clone()),
            None => verdicts.push(Verdict::new("capture", "a row with a value", &answer.rows, false)),
        }
    }
    if verdicts.is_empty() && !step.proves.is_empty() {
        verdicts.push(Verdict::new("error", Value::Null, Value::Null, true));
    }
    if !verdicts.iter().any(Verdict::failed) {
        watch.after(stage, index).await?;
    }
    Ok(verdicts)
}

/// Whether text stands for bytes that are not UTF-8, which could not be sent back as they came.
fn is_escaped(text: &str) -> bool {
    let high_byte = |rest: &str| {
        rest.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).is_some_and(|byte| byte >= 0x80)
    };
    text.split(char::REPLACEMENT_CHARACTER).skip(1).any(high_byte)
}
