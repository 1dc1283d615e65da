//! A manifest as it is written. The doc comments here are the hover texts of the JSON Schema.
//!
//! Required keys have defaults too, so that the loader can go on to the meaning of a file that lacks one.

use crate::{
    SqlState,
    expect::Expect,
    value::{Data, Param, Scalar, Setting, Versions},
    version::{RANGE_FORMS, RANGE_PATTERN},
    wire::Message,
};
use databake::Bake;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// The longest wait that a manifest may ask for: one hour.
const MAX_MS: u64 = 3_600_000;

/// What a target's label may be. It becomes part of file names.
pub const LABEL_PATTERN: &str = "^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$";

/// The keys of which a step has exactly one.
pub(crate) const ACTIONS: [&str; 10] =
    ["sql", "statement", "wait", "connect", "cancel", "disconnect", "until", "idle_ms", "wire", "server"];

/// Cases that show when PostgreSQL raises one SQLSTATE.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "pgcase manifest", extend("required" = ["schema", "sqlstate", "cases"]))]
pub struct Manifest {
    /// Where an editor finds this JSON Schema.
    #[serde(rename = "$schema")]
    pub json_schema: Option<String>,
    /// The version of the manifest format: 1.
    #[schemars(extend("const" = 1))]
    pub schema: u8,
    /// The code that the cases are about. An application's own codes are allowed.
    pub sqlstate: SqlState,
    /// The code's name, such as unique_violation. It is checked against PostgreSQL's table.
    #[schemars(with = "Option<Name>")]
    pub condition_name: Option<String>,
    /// What the code tells someone who has just hit it.
    pub meaning: Option<String>,
    /// The servers to run on when none is given, by label.
    #[schemars(extend("propertyNames" = { "pattern": LABEL_PATTERN, "patternErrorMessage": "a label is letters, digits, `_`, `.` and `-`" }))]
    pub targets: BTreeMap<String, Target>,
    /// One case for each way to get the code.
    #[schemars(length(min = 1))]
    pub cases: Vec<Case>,
    /// Named SQL statements, which `statement` steps run.
    pub snippets: Vec<Snippet>,
    /// The program that ran the cases, in the published format. It is kept and not used.
    pub runner: Option<String>,
    /// The editorial state of the document, in the published format. It is kept and not used.
    pub evidence_status: Option<String>,
    /// The results of runs, one record per target. pgcase writes it into evidence.
    #[schemars(with = "Vec<Map<String, Value>>")]
    pub runtime: Vec<IgnoredAny>,
}

struct Name;

impl JsonSchema for Name {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Name".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": "^[A-Za-z_][A-Za-z0-9_]*$",
            "patternErrorMessage": "a name is letters, digits and `_`, and does not start with a digit",
        })
    }
}

/// A version of PostgreSQL to run on. Give one of `version`, `binary` and `image`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    /// A major such as "18", a release such as "17.4", or "latest".
    #[schemars(extend("type" = ["string", "number"]), with = "String")]
    pub version: Option<Setting>,
    /// A build's description, such as "Homebrew PostgreSQL 18.6". Only its major is used.
    pub binary: Option<String>,
    /// A container image, such as "postgres:10". Only its major is used.
    pub image: Option<String>,
    /// Whether the run fails when this target cannot be had. Default: true.
    pub required: Option<bool>,
}

/// The named statements of one case.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snippet {
    /// The entry's name.
    pub id: String,
    /// The case that it belongs to. Default: the case with the same `id`.
    pub case_id: Option<String>,
    /// The language of the statements: "sql".
    pub language: Option<String>,
    /// SQL by name.
    #[schemars(with = "BTreeMap<String, String>")]
    pub statements: Map<String, Value>,
}

/// One way to get the code.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["id"]))]
pub struct Case {
    /// The case's name, unique in the manifest. It becomes part of the test's name.
    #[schemars(length(max = 120), extend("pattern" = "^[A-Za-z0-9_][A-Za-z0-9_.-]*$", "patternErrorMessage" = "an id is letters, digits, `_`, `.` and `-`"))]
    pub id: String,
    /// The versions that have the feature, each as "10", "10-17", "14+" or "18.7+". Default: all.
    #[schemars(length(min = 1))]
    pub versions: Vec<Versions>,
    /// For readers: what must be so beforehand.
    pub preconditions: Vec<String>,
    /// For readers: what brings the error about.
    pub trigger: Option<String>,
    /// For readers: what to do about the error.
    pub repair: Option<String>,
    /// For readers: what is cleared away afterwards.
    pub cleanup: Option<String>,
    /// Claims in prose. Where the case has steps, each claim must be in some step's `proves`.
    pub assertions: Vec<String>,
    /// What the case needs beyond an ordinary role and a schema.
    pub needs: Vec<Need>,
    /// Extensions to create for the case, in a database of its own.
    pub extensions: Vec<String>,
    /// Gives the case a server of its own. `{}` is one with the usual settings.
    pub server: Option<Server>,
    /// True where the trigger is nothing that happens in practice.
    pub contrived: bool,
    /// SQL that runs on session `main` before the steps.
    pub setup: Vec<String>,
    /// SQL that always runs afterwards, on an owner connection. Drop roles and other server-wide objects here.
    pub teardown: Vec<String>,
    /// What the case does and checks, in order.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, Bake)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[databake(path = case_dsl::manifest)]
pub enum Need {
    /// Its sessions log in as a superuser.
    Superuser,
    /// It gets a database of its own.
    Database,
    /// The server must run on Linux.
    Linux,
}

pub type Settings = BTreeMap<String, Setting>;

fn settings_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "propertyNames": { "pattern": "^[A-Za-z_][A-Za-z0-9_.]*$", "patternErrorMessage": "a setting's name is letters, digits, `_` and `.`" },
        "additionalProperties": generator.subschema_for::<Setting>(),
    })
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema, Bake)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
#[databake(path = case_dsl::manifest)]
pub struct Server {
    /// Settings for postgresql.conf.
    #[schemars(schema_with = "settings_schema")]
    pub settings: Settings,
    /// Lines for pg_hba.conf. They come before the rule that asks everyone for a SCRAM password.
    pub hba: Vec<String>,
    /// Environment variables of the server.
    #[schemars(extend("propertyNames" = { "pattern": "^[A-Za-z_][A-Za-z0-9_]*$", "patternErrorMessage": "a variable's name is letters, digits and `_`" }))]
    pub env: BTreeMap<String, Data>,
    /// Also starts a hot standby that streams from it, with the same settings.
    pub standby: bool,
}

/// One action, and what it must observe.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// The step's name, in messages, evidence and generated code.
    #[schemars(with = "Option<Name>")]
    pub name: Option<String>,
    /// The session that acts. It is opened on first use. Default: main.
    #[schemars(with = "Option<Name>")]
    pub session: Option<String>,

    /// Action: sends this text as written, by the simple protocol, or by the extended one with `params`.
    pub sql: Option<String>,
    /// Action: as `sql`, for a named statement of the case's entry in `snippets`.
    pub statement: Option<String>,
    /// Action: waits for the session without writing to it.
    pub wait: Option<Wait>,
    /// Action: opens the session with this name. An error at login is the step's error.
    #[schemars(with = "Option<Name>")]
    pub connect: Option<String>,
    /// Action: sends a cancel request for the session with this name.
    #[schemars(with = "Option<Name>")]
    pub cancel: Option<String>,
    /// Action: drops the connection of the session with this name, without a goodbye.
    #[schemars(with = "Option<Name>")]
    pub disconnect: Option<String>,
    /// Action: runs this SQL again and again until `expect` holds.
    pub until: Option<String>,
    /// Action: lets this many milliseconds pass. Use it only where time is itself the trigger.
    #[schemars(range(min = 1, max = MAX_MS))]
    pub idle_ms: Option<u64>,
    /// Action: sends these protocol messages in one write.
    #[schemars(length(min = 1))]
    pub wire: Option<Vec<Message>>,
    /// Action: controls the case's own server.
    pub server: Option<Verb>,

    /// With `statement`: whole words of the statement, and the values that replace them.
    pub bind: Option<BTreeMap<String, Scalar>>,
    /// With `sql`: values for $1, $2 and so on, in text format, or {"hex": ...} in binary format.
    pub params: Option<Vec<Param>>,
    /// With `sql`: the data for a COPY FROM STDIN.
    pub copy_in: Option<Data>,
    /// With `sql`: goes on once the statement waits for another session, and fails if it finishes instead.
    pub blocks: bool,
    /// With `sql`: goes on once the statement is running.
    pub background: bool,
    /// With `connect`: the role. Default: the case's own.
    pub user: Option<String>,
    /// With `connect`: the password. Default: `${password}`.
    pub password: Option<String>,
    /// With `connect`: the database. Default: the case's own.
    pub database: Option<String>,
    /// With `connect`: command-line options for the backend, such as "-c work_mem=64kB".
    pub options: Option<String>,
    /// With `connect` or `server`: which server. Default: primary, and standby for `promote`.
    pub on: Option<Node>,
    /// With `server` stop or restart: how to shut down. Default: fast.
    pub mode: Option<StopMode>,
    /// With `server` signal: the signal to send.
    pub signal: Option<Signal>,
    /// With `server` signal: the process that gets it. Default: the backend of the step's session.
    pub process: Option<Process>,
    /// With `server` start, restart or reload: settings to change first.
    #[schemars(schema_with = "settings_schema")]
    pub settings: Settings,

    /// The claims that this step's checks bear out.
    pub proves: Vec<String>,
    /// How long the step may take before it fails. Default: 10000.
    #[schemars(range(min = 1, max = MAX_MS))]
    pub timeout_ms: Option<u64>,
    /// A name for the first value of the first row. Later steps write it as `${name}`.
    #[schemars(with = "Option<Name>")]
    pub capture: Option<String>,
    /// What the step must observe. Without it, the step must only succeed.
    #[schemars(with = "Option<Expect>")]
    pub expect: Map<String, Value>,
    /// Keys that replace those of `expect` on a range of versions. Ranges must not overlap.
    #[schemars(with = "BTreeMap<String, Expect>", extend("propertyNames" = { "pattern": RANGE_PATTERN, "patternErrorMessage": RANGE_FORMS }))]
    pub expect_on: BTreeMap<String, Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Wait {
    /// Until its blocked or background statement ends.
    Result,
    /// Until the server closes it.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Verb {
    /// Shuts it down. A smart stop goes on once the shutdown has begun; the others once it is over.
    Stop,
    /// Starts it. A refusal to start is the step's error.
    Start,
    /// Stops it and starts it again.
    Restart,
    /// Has it read its configuration again.
    Reload,
    /// Ends the standby's recovery.
    Promote,
    /// Sends `signal` to one of its processes.
    Signal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, Bake)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[databake(path = case_dsl::manifest)]
pub enum Node {
    #[default]
    Primary,
    Standby,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, Bake)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[databake(path = case_dsl::manifest)]
pub enum StopMode {
    /// Refuses new sessions and waits for the open ones.
    Smart,
    /// Ends every session and shuts down cleanly.
    #[default]
    Fast,
    /// Quits at once, as in a crash.
    Immediate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, Bake)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(inline)]
#[databake(path = case_dsl::manifest)]
pub enum Signal {
    Hup,
    Int,
    Quit,
    Term,
    Kill,
    Fpe,
    Abrt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, Bake)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[databake(path = case_dsl::manifest)]
pub enum Process {
    #[default]
    Backend,
    Postmaster,
}
