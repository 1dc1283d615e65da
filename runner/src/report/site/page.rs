//! The page of one code. Targets that answered alike share one transcript.

use super::{Row, class_name, merge::Revision};
use crate::evidence::{
    compare::{self, Ran},
    folder::Server,
};
use askama::Template;
use case_dsl::{
    SqlState,
    evidence::{Assertion, Collector, Diagnostic, Record, Status, StepResult},
    field::Field,
    manifest,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Template)]
#[template(path = "code.html")]
pub struct Page<'a> {
    row: &'a Row,
    servers: &'a [Server],
    parts: Vec<(&'a Revision, Vec<Case<'a>>)>,
}

struct Case<'a> {
    anchor: String,
    written: &'a manifest::Case,
    groups: Vec<Group<'a>>,
}

/// Targets whose results differ in nothing but noise.
struct Group<'a> {
    labels: Vec<&'a str>,
    /// The newest of them, whose result is shown.
    shown: Ran<'a>,
}

/// The id of a case's section. The hash keeps apart two revisions, and a case from the page's own ids.
pub fn anchor(revision: &Revision, case: &str) -> String {
    format!("{case}-{}", revision.sha256.chars().take(6).collect::<String>())
}

impl<'a> Page<'a> {
    pub(super) fn new(row: &'a Row, revisions: &'a [Revision], servers: &'a [Server]) -> Self {
        let part = |revision: &'a Revision| {
            let case = |written: &'a manifest::Case| {
                let results = servers.iter().rev().filter_map(|server| revision.result(&written.id, &server.label));
                Case { anchor: anchor(revision, &written.id), written, groups: groups(row.code, results) }
            };
            (revision, revision.manifest.cases.iter().map(case).collect())
        };
        Self { row, servers, parts: revisions.iter().map(part).collect() }
    }
}

/// The worst first, and of equals the newest.
fn groups<'a>(code: SqlState, newest_first: impl Iterator<Item = Ran<'a>>) -> Vec<Group<'a>> {
    let mut all: Vec<Group> = Vec::new();
    for ran in newest_first {
        let checks = |ran: Ran<'a>| ran.case.assertions.iter().map(|check| (&check.name, check.passed));
        let alike = |group: &&mut Group<'a>| {
            (group.shown.case.status, &group.shown.case.reason) == (ran.case.status, &ran.case.reason)
                && checks(group.shown).eq(checks(ran))
                && compare::cases(code, [group.shown, ran]).is_empty()
        };
        match all.iter_mut().find(alike) {
            Some(group) => group.labels.insert(0, &ran.record.target),
            None => all.push(Group { labels: vec![&ran.record.target], shown: ran }),
        }
    }
    all.sort_by_key(|group| std::cmp::Reverse(group.shown.case.status));
    all
}

impl Group<'_> {
    /// The columns of the transcript, in order of first use.
    fn sessions(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for name in self.shown.case.observed.steps.iter().filter_map(|step| step.session.as_deref()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        if names.is_empty() { vec!["server"] } else { names }
    }

    fn checks(&self, step: &StepResult) -> Vec<&Assertion> {
        self.shown.case.assertions.iter().filter(|check| check.step == step.step).collect()
    }

    fn headline(&self) -> String {
        let case = self.shown.case;
        match &case.observed.driver_diagnostic {
            _ if case.status != Status::Passed => case.reason.clone().unwrap_or_default(),
            Some(found) => {
                [Field::Sqlstate, Field::MessagePrimary].map(|field| found.get(field).unwrap_or("")).join(" ")
            }
            None => "no error reaches the client".into(),
        }
    }
}

/// A value as a reader wants it: text bare, and the rest as JSON.
fn plain(value: impl Serialize) -> String {
    match json!(value) {
        Value::String(text) => text,
        Value::Null => "none".into(),
        other => other.to_string(),
    }
}

/// An object's keys that have a value.
fn entries(value: impl Serialize) -> Vec<(String, String)> {
    let Value::Object(keys) = json!(value) else { return Vec::new() };
    let filled = keys.into_iter().filter(|(_, value)| !value.is_null() && *value != "" && *value != json!({}));
    filled.map(|(key, value)| (key, plain(value))).collect()
}

/// The fields of a diagnostic that its first line does not give.
fn further(found: &Diagnostic) -> Vec<(&'static str, String)> {
    let skipped = |field: &Field| {
        use Field::*;
        matches!(
            field,
            Sqlstate | Severity | SeverityNonlocalized | MessagePrimary | SourceFile | SourceLine | SourceFunction
        )
    };
    let rest = found.fields.iter().filter(|(field, _)| !skipped(field));
    let mut all: Vec<_> =
        rest.map(|(field, text)| (field.name().trim_start_matches("message_"), text.clone())).collect();
    if let [Some(function), Some(file), Some(line)] =
        [Field::SourceFunction, Field::SourceFile, Field::SourceLine].map(|field| found.get(field))
    {
        all.push(("source", format!("{function}, {file}:{line}")));
    }
    all
}

/// The key of `expect` that a check is for.
fn key(check: &Assertion) -> &str {
    check.name.rsplit(": ").next().unwrap_or_default()
}

/// Its CSS class and its sign.
fn look(check: &Assertion) -> (&'static str, &'static str) {
    match check.passed {
        Some(true) => ("passed", "✓"),
        Some(false) => ("failed", "✕"),
        None => ("skipped", "not applicable:"),
    }
}

fn provenance(record: &Record) -> Vec<(String, String)> {
    let own = json!({
        "run_id": record.run_id,
        "manifest_sha256": record.case_manifest.sha256,
        "raw_path": record.raw_path,
        "raw_sha256": record.raw_sha256,
    });
    [entries(&record.result.environment), entries(own)].concat()
}

fn any_failed(checks: &[&Assertion]) -> bool {
    checks.iter().any(|check| check.passed == Some(false))
}

fn diagnostics(step: &StepResult) -> [(&'static str, &[Diagnostic]); 2] {
    [("notice", &step.answer.notices), ("error", &step.answer.errors)]
}

fn formats(collector: &Collector) -> [(&'static str, &[Map<String, Value>]); 2] {
    [("csvlog", &collector.csv), ("jsonlog", &collector.json)]
}
