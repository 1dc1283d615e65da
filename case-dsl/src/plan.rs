//! A manifest that has been checked: what the runner executes, and what the macro writes out as Rust.

use crate::{
    SqlState, Version, VersionRange,
    document::Document,
    expect::Expect,
    manifest::{Need, Node, Process, Server, Settings, Signal, StopMode},
    value::{Data, Param, Scalar},
    version::{NEWEST_VERIFIED_MAJOR, OLDEST_MAJOR},
    wire::Message,
};
use databake::Bake;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};

pub const DEFAULT_SESSION: &str = "main";
pub const DEFAULT_TIMEOUT_MS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub header: Header,
    pub cases: Vec<Case>,
}

/// All of a manifest but its cases.
#[derive(Clone, Debug, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Header {
    pub sqlstate: SqlState,
    pub condition_name: Option<String>,
    pub targets: Vec<Target>,
    pub case_ids: Vec<String>,
    pub document: Document,
}

#[derive(Clone, Debug, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Target {
    pub label: String,
    /// One major or one release.
    pub version: VersionRange,
    pub required: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Case {
    pub id: String,
    pub place: Place,
    /// Empty for every version.
    pub versions: Vec<VersionRange>,
    pub needs: Vec<Need>,
    pub extensions: Vec<String>,
    pub server: Option<Server>,
    /// Whether any of its text holds `${password}`.
    pub uses_password: bool,
    pub setup: Vec<String>,
    pub teardown: Vec<String>,
    pub steps: Vec<Step>,
}

/// A place in a manifest. Both count from 1, the column in characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Step {
    pub name: Option<String>,
    pub place: Place,
    pub session: String,
    pub action: Action,
    pub proves: Vec<String>,
    pub timeout_ms: u64,
    pub capture: Option<String>,
    pub expect: Box<Expect>,
    /// The whole expectation for each range, with the keys of `expect` merged in.
    pub expect_on: Vec<(VersionRange, Expect)>,
}

#[derive(Clone, Debug, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub enum Action {
    Sql(Sql),
    WaitResult,
    WaitClosed,
    Connect(Login),
    Cancel,
    Disconnect,
    Until(String),
    Idle(u64),
    Wire(Vec<Message>),
    Server(Node, Control),
}

#[derive(Clone, Debug, Default, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Sql {
    pub text: String,
    pub bind: BTreeMap<String, Scalar>,
    pub params: Option<Vec<Param>>,
    pub copy_in: Option<Data>,
    pub until: Until,
}

/// How long a step stays with its statement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Bake)]
#[databake(path = case_dsl::plan)]
pub enum Until {
    #[default]
    Finished,
    Blocked,
    Running,
}

#[derive(Clone, Debug, Default, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub options: Option<String>,
    pub on: Node,
}

#[derive(Clone, Debug, PartialEq, Bake)]
#[databake(path = case_dsl::plan)]
pub enum Control {
    Stop(StopMode),
    Start(Settings),
    Restart(StopMode, Settings),
    Reload(Settings),
    Promote,
    Signal(Signal, Process),
}

impl Case {
    pub fn supports(&self, version: Version) -> bool {
        self.versions.is_empty() || self.versions.iter().any(|range| range.contains(version))
    }

    /// The newest verified major that the case supports, or else the newest verified one.
    pub fn newest_major(&self) -> u32 {
        let supported = |major: &u32| self.versions.iter().any(|range| range.overlaps(VersionRange::major(*major)));
        (OLDEST_MAJOR..=NEWEST_VERIFIED_MAJOR).rev().find(supported).unwrap_or(NEWEST_VERIFIED_MAJOR)
    }

    pub fn needs(&self, need: Need) -> bool {
        self.needs.contains(&need) || (need == Need::Database && !self.extensions.is_empty())
    }

    /// The time that it declares: what it idles, and what it allows its steps beyond the usual.
    pub fn declared_ms(&self) -> u64 {
        let idle = |step: &Step| if let Action::Idle(ms) = step.action { ms } else { 0 };
        self.steps.iter().map(|step| step.timeout_ms.saturating_sub(DEFAULT_TIMEOUT_MS) + idle(step)).sum()
    }

    /// The names of its sessions, in order of first use.
    pub fn sessions(&self) -> Vec<&str> {
        let of_steps = self.steps.iter().filter(|step| step.action.has_session()).map(|step| step.session.as_str());
        let mut seen = HashSet::new();
        self.setup
            .first()
            .map(|_| DEFAULT_SESSION)
            .into_iter()
            .chain(of_steps)
            .filter(|name| seen.insert(*name))
            .collect()
    }
}

impl Step {
    pub fn expect_for(&self, version: Version) -> &Expect {
        self.expect_on.iter().find(|(range, _)| range.contains(version)).map_or(&self.expect, |(_, expect)| expect)
    }
}

impl Action {
    /// Whether it concerns the step's session, rather than the clock or the whole server.
    pub fn has_session(&self) -> bool {
        match self {
            Self::Server(_, control) => matches!(control, Control::Signal(_, Process::Backend)),
            Self::Idle(_) => false,
            _ => true,
        }
    }

    /// Whether its statement goes on after the step, until a later one waits for it.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Sql(sql) if sql.until != Until::Finished)
    }

    /// The key that a manifest writes it with.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Sql(_) => "sql",
            Self::WaitResult | Self::WaitClosed => "wait",
            Self::Connect(_) => "connect",
            Self::Cancel => "cancel",
            Self::Disconnect => "disconnect",
            Self::Until(_) => "until",
            Self::Idle(_) => "idle_ms",
            Self::Wire(_) => "wire",
            Self::Server(..) => "server",
        }
    }
}
