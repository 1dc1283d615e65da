//! Why a case does not run on a target.

use super::{Job, pooling};
use crate::target::{Confinement, Kind, Remote};
use case_dsl::{
    evidence::Status,
    manifest::Need,
    plan::{Action, Case},
    wire::Message,
};
use regex::Regex;
use std::sync::LazyLock;

pub fn reason(job: &Job) -> Option<(Status, String)> {
    let case = job.case;
    let remote = if let Kind::Remote(remote) = &job.target.kind { Some(remote) } else { None };
    if case.steps.is_empty() {
        return Some((Status::Errored, "the case has no steps, so there is nothing to run; add `steps` to it".into()));
    }
    if let Some(fault) = remote.and_then(|remote| remote.fault.clone()) {
        return Some((Status::Errored, fault));
    }
    let by_version = !case.versions.is_empty() || case.steps.iter().any(|step| !step.expect_on.is_empty());
    let reason = match job.facts.version {
        None if by_version => Some("it depends on the version, and the server reported none".into()),
        Some(version) if !case.supports(version) => {
            let ranges: Vec<_> = case.versions.iter().map(ToString::to_string).collect();
            Some(format!("it is for PostgreSQL {}, and this is {version}", ranges.join(", ")))
        }
        _ if case.needs(Need::Linux) && (remote.is_some() || !cfg!(target_os = "linux")) => {
            Some("it needs a server that is known to run on Linux".into())
        }
        _ => remote.and_then(|remote| on_url(job, remote)),
    };
    reason.map(|reason| (Status::Skipped, reason))
}

/// All the SQL that a case sends.
pub fn sql_of(case: &Case) -> impl Iterator<Item = &str> {
    let steps = case.steps.iter().flat_map(|step| match &step.action {
        Action::Sql(sql) => vec![&sql.text],
        Action::Until(sql) => vec![sql],
        Action::Wire(messages) => Vec::from_iter(messages.iter().filter_map(|message| match message {
            Message::Query(sql) => Some(sql),
            Message::Parse(parse) => Some(&parse.sql),
            _ => None,
        })),
        _ => Vec::new(),
    });
    case.setup.iter().chain(steps).chain(&case.teardown).map(String::as_str)
}

fn on_url(job: &Job, remote: &Remote) -> Option<String> {
    static PUBLIC: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)\bpublic"?\s*\.|\bschema\s+"?public\b|search_path(?u:[^;])*\bpublic\b"#).expect("a regex")
    });
    static RESET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\b(reset|discard)\s+(all|search_path)\b|search_path\s*(=|to)\s*default\b").expect("a regex")
    });
    let case = job.case;
    let logins = || {
        case.steps.iter().filter_map(|step| if let Action::Connect(login) = &step.action { Some(login) } else { None })
    };
    let other = |given: &Option<String>, own: &str| given.as_deref().is_some_and(|given| given != own);
    let version = job.facts.version.unwrap_or_default();
    let expected = || case.steps.iter().map(|step| step.expect_for(version));
    let only_logged =
        expected().any(|expect| expect.log_gets(job.code)) && !expected().any(|expect| expect.client_gets(job.code));
    let reasons: [(&dyn Fn() -> bool, &str); 9] = [
        (&|| case.server.is_some(), "it needs a server of its own"),
        (&|| case.needs(Need::Superuser), "it needs a superuser"),
        (&|| case.needs(Need::Database), "it needs a database of its own"),
        (&|| case.uses_password, "it needs ${password}"),
        (
            &|| logins().any(|login| other(&login.user, "${role}") || login.password.is_some()),
            "it logs in as someone else",
        ),
        (&|| logins().any(|login| other(&login.database, "${database}")), "it logs in to another database"),
        (&|| only_logged, "it checks its code only in the server's log, which pgcase cannot read"),
        (
            &|| !remote.shared_database && sql_of(case).any(|sql| PUBLIC.is_match(sql)),
            "it names the schema `public`, where it could leave something; --shared-database allows that",
        ),
        (
            &|| remote.confinement != Confinement::Startup && sql_of(case).any(|sql| RESET.is_match(sql)),
            "it resets the search path, which would take it out of its schema",
        ),
    ];
    match reasons.iter().find(|(applies, _)| applies()) {
        Some((_, reason)) => Some(format!("on a URL: {reason}")),
        None if remote.confinement == Confinement::Transaction => {
            pooling::obstacle(case).map(|reason| format!("through a pooler in transaction mode: {reason}"))
        }
        None => None,
    }
}
