//! The records that a run adds to a manifest. The doc comments here describe the evidence schema.

use crate::{SqlState, expect::TxStatus, field::Field, plan::Place, wire::Reply};
use heck::ToUpperCamelCase;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// The value of [`Record::format`] that this release writes.
pub const FORMAT: &str = "pgcase/1";

/// An evidence document: a manifest, and what happened when it ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    #[serde(flatten)]
    pub manifest: Map<String, Value>,
    pub runtime: Vec<Record>,
}

/// What a manifest's cases did on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// "pgcase/1". It marks the document as pgcase's own.
    pub format: String,
    pub id: String,
    /// The latest run that added to this record.
    pub run_id: String,
    /// The target's label.
    pub target: String,
    pub status: Status,
    pub server_version: String,
    pub server_version_num: u32,
    /// A file with the record's [`Summary`], relative to the evidence folder.
    pub summary_path: String,
    pub summary_sha256: String,
    /// A file with the record's `result`, relative to the evidence folder.
    pub raw_path: String,
    pub raw_sha256: String,
    pub case_manifest: CaseManifest,
    pub snippet_registry: SnippetRegistry,
    /// The ids of the cases in `result`.
    pub cases: Vec<String>,
    pub observed: Headline,
    pub result: TargetResult,
}

/// The manifest that a record was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseManifest {
    pub id: String,
    /// Over the canonical JSON (RFC 8785) of the manifest as it was written.
    pub sha256: String,
    /// Its file name.
    pub name: String,
    /// Where it was, relative to the evidence folder. Null for the built-in catalogue.
    pub path: Option<String>,
    /// JSON pointers to the parts of this document that were derived from the steps.
    pub derived: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnippetRegistry {
    pub id: String,
    /// Over the canonical JSON (RFC 8785) of this document's `snippets`.
    pub sha256: String,
}

/// The first diagnostic with the manifest's code, or else the first case's last error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Headline {
    pub sqlstate: Option<String>,
    pub severity: Option<String>,
    pub primary: Option<String>,
    pub driver_diagnostic: Option<DriverDiagnostic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetResult {
    pub status: Status,
    pub environment: Environment,
    pub cases: Vec<CaseResult>,
}

/// From best to worst: a record has the worst status of its cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It did not run, or nothing could check its code.
    Skipped,
    /// Every check held.
    Passed,
    /// It could not be set up, run or cleared away.
    Errored,
    /// A check did not hold.
    Failed,
}

/// The target as the run found it. A setting is null where a URL target was not asked for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Environment {
    /// "conda-forge", "binaries" or "url".
    pub target_kind: String,
    pub connection_scope: String,
    pub server_version: String,
    pub server_version_num: String,
    pub current_user: String,
    /// Of the owner connection.
    pub backend_pid: Option<i32>,
    /// Where the server's programs are. Empty for a URL.
    pub binary: BTreeMap<String, String>,
    /// Always empty: pgcase runs no containers.
    pub docker: BTreeMap<String, String>,
    pub driver: String,
    pub pgcase_version: String,
    pub machine: String,
    pub platform: String,
    pub locale: Option<String>,
    /// Server settings by name, such as `TimeZone` and `log_destination`.
    #[serde(flatten)]
    pub settings: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub case_id: String,
    pub status: Status,
    /// Why it did not pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The schema that it ran in. Null if it never got one.
    pub schema: Option<String>,
    /// Whether it ran under `--reuse-sessions`.
    pub reuse_sessions: bool,
    pub elapsed_seconds: f64,
    pub assertions: Vec<Assertion>,
    pub observed: Observed,
    pub cleanup: Cleanup,
}

/// One check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assertion {
    pub name: String,
    /// The number of the step that it belongs to, from 1.
    pub step: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proves: Vec<String>,
    pub expected: Value,
    pub observed: Value,
    /// The fields of an `error` check that were not as expected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differing: Vec<Field>,
    /// Null where the check is not applicable: a log check on a target with no logs to read.
    pub passed: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    /// The error or notice with the manifest's code, or else the last error.
    pub driver_diagnostic: Option<DriverDiagnostic>,
    /// The log records that the steps' log checks looked at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<Collector>,
    pub steps: Vec<StepResult>,
    /// The values that differ from run to run, by their `${name}`: captures, `unique`, `port` and so on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, Option<String>>,
}

/// Log records, with the keys that the server gives them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collector {
    pub csv: Vec<Map<String, Value>>,
    /// Empty before PostgreSQL 15, which has no jsonlog.
    pub json: Vec<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    /// Its number, from 1.
    pub step: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub place: Place,
    /// Null for a step that concerns no session.
    pub session: Option<String>,
    /// Its action key.
    pub action: String,
    /// The SQL as it was sent, or else what was done.
    pub sent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_pid: Option<i32>,
    #[serde(flatten)]
    pub answer: Answer,
}

/// All that came back for a step. A byte that is not UTF-8 is written as U+FFFD and two hexadecimal digits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Answer {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<Reply>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Diagnostic>,
    /// The last statement's rows. Absent if it was not one that gives rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<Vec<Option<String>>>>,
    /// The last statement's command tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TxStatus>,
    pub closed: bool,
    /// The parts of which more came than is kept here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut: Vec<Cut>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    Replies,
    Errors,
    Notices,
    Rows,
    Tag,
    Log,
}

/// An error or a notice: the fields that it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    /// Set where the message was too long to keep: this field is only its start, and later fields are lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_in: Option<Field>,
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub fields: BTreeMap<Field, String>,
}

/// An error or a notice with every field, null where it is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriverDiagnostic {
    /// The condition's name in camel case, or null for a code that an application defines.
    pub exception_type: Option<String>,
    /// The message with its detail, hint and context.
    pub text: String,
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, Option<String>>")]
    pub fields: BTreeMap<Field, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cleanup {
    pub passed: bool,
    /// What was cleared away.
    pub done: Vec<String>,
    pub errors: Vec<String>,
}

/// A record in brief: the content of its summary file.
#[derive(Debug, Serialize)]
pub struct Summary<'a> {
    pub run_id: &'a str,
    pub target: &'a str,
    pub status: Status,
    pub server_version: &'a str,
    pub case_manifest_sha256: &'a str,
    pub raw_sha256: &'a str,
    pub cases: BTreeMap<&'a str, Status>,
}

impl Record {
    pub fn summary(&self) -> Summary<'_> {
        Summary {
            run_id: &self.run_id,
            target: &self.target,
            status: self.status,
            server_version: &self.server_version,
            case_manifest_sha256: &self.case_manifest.sha256,
            raw_sha256: &self.raw_sha256,
            cases: self.result.cases.iter().map(|case| (case.case_id.as_str(), case.status)).collect(),
        }
    }
}

impl Environment {
    /// Whether results from the two can stand in one record.
    pub fn same_server(&self, other: &Self) -> bool {
        let same_build = self.server_version == other.server_version && self.binary == other.binary;
        same_build && self.connection_scope == other.connection_scope && self.current_user == other.current_user
    }
}

impl Headline {
    pub fn of(code: SqlState, cases: &[CaseResult]) -> Self {
        let mut all = cases.iter().filter_map(|case| case.observed.driver_diagnostic.as_ref());
        let chosen = all.clone().find(|found| found.get(Field::Sqlstate) == Some(code.as_str())).or_else(|| all.next());
        let field = |field| chosen.and_then(|found| found.get(field)).map(str::to_owned);
        Self {
            sqlstate: field(Field::Sqlstate),
            severity: field(Field::Severity),
            primary: field(Field::MessagePrimary),
            driver_diagnostic: chosen.cloned(),
        }
    }
}

impl Status {
    pub fn of(cases: &[CaseResult]) -> Self {
        cases.iter().map(|case| case.status).max().unwrap_or(Self::Skipped)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Passed => "passed",
            Self::Errored => "errored",
            Self::Failed => "failed",
        }
    }
}

impl CaseResult {
    /// Whether the case passed and PostgreSQL itself chose the code. A RAISE that names a code does not count,
    /// except for P0001, which has no other source.
    pub fn observed_natively(&self, code: SqlState) -> bool {
        let native = |function: &str| code.as_str() == "P0001" || !function.starts_with("exec_stmt_raise");
        let sent = self.observed.driver_diagnostic.as_ref().is_some_and(|found| {
            found.get(Field::Sqlstate) == Some(code.as_str()) && native(found.get(Field::SourceFunction).unwrap_or(""))
        });
        let logged = self.observed.collector.iter().flat_map(|collector| &collector.csv).any(|record| {
            let column = |name| record.get(name).and_then(Value::as_str).unwrap_or("");
            column("sql_state_code") == code.as_str() && native(column("location"))
        });
        self.status == Status::Passed && (sent || logged)
    }
}

impl Diagnostic {
    pub fn get(&self, field: Field) -> Option<&str> {
        self.fields.get(&field).map(String::as_str)
    }

    /// Whether the server ends the session after it.
    pub fn is_fatal(&self) -> bool {
        matches!(self.get(Field::SeverityNonlocalized).or(self.get(Field::Severity)), Some("FATAL" | "PANIC"))
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [severity, code, message] =
            [Field::Severity, Field::Sqlstate, Field::MessagePrimary].map(|field| self.get(field).unwrap_or("?"));
        write!(f, "{severity} {code}: {message}")
    }
}

impl DriverDiagnostic {
    pub fn get(&self, field: Field) -> Option<&str> {
        self.fields.get(&field)?.as_deref()
    }
}

impl From<&Diagnostic> for DriverDiagnostic {
    fn from(found: &Diagnostic) -> Self {
        let condition = found.get(Field::Sqlstate).and_then(|code| code.parse::<SqlState>().ok()?.condition());
        let lines = [
            ("", Field::MessagePrimary),
            ("\nDETAIL:  ", Field::MessageDetail),
            ("\nHINT:  ", Field::MessageHint),
            ("\nCONTEXT:  ", Field::Context),
        ];
        Self {
            exception_type: condition.map(|condition| condition.name.to_upper_camel_case()),
            text: lines.iter().filter_map(|(label, field)| Some(format!("{label}{}", found.get(*field)?))).collect(),
            fields: Field::ALL.iter().map(|field| (*field, found.get(*field).map(str::to_owned))).collect(),
        }
    }
}
