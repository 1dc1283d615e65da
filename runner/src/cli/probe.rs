//! The `probe` command: ad-hoc SQL on several versions, with equal answers grouped.

use super::{Exit, Where, output, run::run_until_interrupted};
use crate::{
    evidence::Origin,
    suite::{Event, Manifest, Options},
};
use anyhow::{Result, ensure};
use case_dsl::{
    Version,
    document::Document,
    evidence::{Answer, CaseResult, Cut, Diagnostic},
    expect::TxStatus,
    field::Field,
    manifest::{Need, Server},
    plan::{Action, Case, DEFAULT_SESSION, DEFAULT_TIMEOUT_MS, Header, Place, Plan, Sql, Step},
};
use clap::Args;
use serde_json::json;

#[derive(Args)]
pub struct Probe {
    /// Statements, run in order on one session in a new schema. An error does not stop the rest
    #[arg(required = true)]
    sql: Vec<String>,
    #[command(flatten)]
    on: Where,
    /// Log in as a superuser, to a server of the probe's own
    #[arg(long)]
    superuser: bool,
    /// Print all that came back, as JSON
    #[arg(long)]
    json: bool,
}

struct Answers {
    target: String,
    server_version: String,
    result: CaseResult,
}

impl Probe {
    fn manifest(&self) -> Manifest {
        let step = |text: &String| Step {
            name: None,
            place: Place::default(),
            session: DEFAULT_SESSION.into(),
            action: Action::Sql(Sql { text: text.clone(), ..Sql::default() }),
            proves: Vec::new(),
            timeout_ms: DEFAULT_TIMEOUT_MS,
            capture: None,
            expect: Box::default(),
            expect_on: Vec::new(),
        };
        let case = Case {
            id: "probe".into(),
            needs: Vec::from_iter(self.superuser.then_some(Need::Superuser)),
            server: self.superuser.then(Server::default),
            steps: self.sql.iter().map(step).collect(),
            ..Case::default()
        };
        let header = Header {
            sqlstate: Default::default(),
            condition_name: None,
            targets: Vec::new(),
            case_ids: vec![case.id.clone()],
            document: Document::default(),
        };
        Manifest { origin: Origin::Builtin("probe".into()), plan: Plan { header, cases: vec![case] } }
    }

    pub fn execute(self) -> Result<Exit> {
        let options = Options {
            targets: self.on.specs()?,
            shared_database: self.on.shared_database,
            observe_only: true,
            ..Options::default()
        };
        let mut all = Vec::new();
        let summary = run_until_interrupted(options, vec![self.manifest()], |event| match event {
            Event::Finished(done) => {
                all.push(Answers {
                    target: done.target.into(),
                    server_version: done.environment.server_version.clone(),
                    result: done.result.clone(),
                });
            }
            Event::Unavailable { target, reason } => output::error(&format!("target {}: {reason}", target.label)),
            Event::Planned(_) => {}
        })?;
        all.sort_by_key(|one| (Version::from_banner(&one.server_version), one.target.clone()));
        if self.json {
            let one = |one: &Answers| json!({ "target": one.target, "server_version": one.server_version, "reason": one.result.reason, "steps": one.result.observed.steps });
            output::document(&format!("{:#}", json!(all.iter().map(one).collect::<Vec<_>>())))?;
        } else if !all.is_empty() {
            output::say(&self.table(&all));
        }
        if summary.interrupted {
            return Ok(Exit::Interrupted);
        }
        ensure!(summary.missing_targets.is_empty(), "could not have {}", summary.missing_targets.join(", "));
        ensure!(summary.skipped < all.len(), "nothing ran");
        // What SQL leaves on a server that is thrown away is no fault of a probe.
        let answered =
            |one: &Answers| one.result.reason.as_ref().is_none_or(|reason| reason.starts_with("cleanup: the"));
        Ok(if all.iter().all(answered) { Exit::Held } else { Exit::NotHeld })
    }

    fn table(&self, all: &[Answers]) -> String {
        let mut rows = vec![vec!["statement".to_owned(), "answer".to_owned()]];
        for (index, sql) in self.sql.iter().enumerate() {
            let mut groups: Vec<(Vec<String>, Vec<&str>)> = Vec::new();
            for one in all {
                let lines = lines(&one.result, index);
                match groups.iter_mut().find(|(known, _)| *known == lines) {
                    Some((_, targets)) => targets.push(&one.target),
                    None => groups.push((lines, vec![&one.target])),
                }
            }
            let mut statement = brief(sql, 48);
            for (lines, targets) in groups {
                let mut lead = format!("{}: ", ranges(&targets));
                for line in lines {
                    rows.push(vec![std::mem::take(&mut statement), format!("{lead}{line}")]);
                    lead = " ".repeat(lead.chars().count());
                }
            }
        }
        output::table(&rows)
    }
}

fn brief(text: &str, most: usize) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.chars().count() > most { text.chars().take(most - 3).chain("...".chars()).collect() } else { text }
}

/// One target's answer to one statement.
fn lines(result: &CaseResult, index: usize) -> Vec<String> {
    let stopped_here = result.assertions.iter().any(|check| check.step == index + 1 && check.passed == Some(false));
    let Some(step) = result.observed.steps.get(index).filter(|_| !stopped_here) else {
        return vec![format!("no answer: {}", result.reason.as_deref().unwrap_or_default())];
    };
    let Answer { errors, notices, rows, tag, status, closed, cut, .. } = &step.answer;
    // Each target has a schema of its own, which is no difference between them.
    let general = |text: String| {
        result.schema.as_ref().map_or(text.clone(), |schema| text.replace(schema, "${schema}")).replace('\n', " ")
    };
    let diagnostic = |found: &Diagnostic| {
        let [code, severity, message] =
            [Field::Sqlstate, Field::Severity, Field::MessagePrimary].map(|field| found.get(field).unwrap_or("?"));
        let more = [("DETAIL", Field::MessageDetail), ("HINT", Field::MessageHint)];
        let more = more.into_iter().filter_map(|(label, field)| Some(format!("{label} {}", found.get(field)?)));
        [format!("{code} {severity} {message}")].into_iter().chain(more).collect::<Vec<_>>()
    };
    let row = |row: &Vec<Option<String>>| {
        row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(" | ")
    };
    let mut lines: Vec<String> =
        errors.iter().flat_map(diagnostic).chain(tag.clone()).chain(notices.iter().flat_map(diagnostic)).collect();
    lines.extend(rows.iter().flatten().map(row));
    lines.extend(cut.contains(&Cut::Rows).then(|| "(more rows, not compared)".into()));
    lines.extend(match status {
        _ if *closed => Some("(session closed)".into()),
        Some(TxStatus::InTrans) => Some("(in a transaction)".into()),
        Some(TxStatus::InError) => Some("(in a failed transaction)".into()),
        _ => None,
    });
    if lines.is_empty() { vec!["(empty query)".into()] } else { lines.into_iter().map(general).collect() }
}

/// `pg10, pg11, pg12, pg14` as `10-12, 14`. Other labels stay as they are.
fn ranges(labels: &[&str]) -> String {
    let major = |label: &str| label.strip_prefix("pg")?.parse::<u32>().ok();
    let name = |label: &str| major(label).map_or_else(|| label.to_owned(), |major| major.to_string());
    let runs = labels.chunk_by(|a, b| major(a).is_some_and(|a| Some(a + 1) == major(b)));
    let range = |run: &[&str]| {
        if let [first, .., last] = run { format!("{}-{}", name(first), name(last)) } else { name(run[0]) }
    };
    runs.map(range).collect::<Vec<_>>().join(", ")
}
