//! Why a case does not run on a target.

use super::{
    Job,
    pooling::{self, pattern},
};
use crate::target::{Confinement, Kind, Remote};
use case_dsl::{
    evidence::Status,
    manifest::Need,
    plan::{Action, Case, Login},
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

/// Whether any of its SQL holds this lower-case word, in either case.
pub fn mentions(case: &Case, word: &str) -> bool {
    sql_of(case).any(|sql| sql.to_lowercase().contains(word))
}

/// Once a backend has used a temporary table, `temp_buffers` is fixed for it, even after DISCARD ALL.
pub fn needs_unused_backend(case: &Case) -> bool {
    mentions(case, "temp_buffers")
}

/// Why a case's SQL could reach what is not its own.
fn reach(case: &Case, remote: &Remote) -> Option<String> {
    static SERVER_WIDE: LazyLock<Regex> = LazyLock::new(|| {
        let commands = [
            "(?:create|alter|drop) (?:role|user|group|database|tablespace|system|publication|subscription|event trigger)",
            "(?:alter|drop) (?:extension|language|server)",
            "(?:drop|reassign) owned|alter default privileges",
            r"(?:grant|revoke|comment)(?: \S+)* on (?:database|role)",
        ];
        pattern(&format!(r"^(?:{})\b", commands.join("|")))
    });
    static CONTAINED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\w+ user mapping\b|^alter default .*\bin schema\b"));
    static SCHEMAS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:alter|drop)\s+schema\s([^;']*)"));
    static SIGNAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bpg_(?:terminate|cancel)_backend\b"));
    static OTHERS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bpg_(?:stat_activity|locks)\b"));
    static PUBLIC: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\bpublic"?\s*\.|\bschema\s+"?public\b|search_path(?u:[^;])*\bpublic\b"#));
    static RESET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:reset|discard) (?:all|search_path)\b|^set (?:\w+ )?search_path (?:to )?default$")
    });
    let code = Vec::from_iter(sql_of(case).flat_map(pooling::statements_within));
    let has = |regex: &Regex| code.iter().any(|statement| regex.is_match(statement));
    let options = || logins(case).filter_map(|login| login.options.as_deref());
    let looks_up = || {
        let captured = case.steps.iter().filter(|step| step.capture.is_some()).filter_map(|step| match &step.action {
            Action::Sql(sql) => Some(sql.text.as_str()),
            Action::Until(sql) => Some(sql.as_str()),
            _ => None,
        });
        sql_of(case).filter(|sql| SIGNAL.is_match(sql)).chain(captured).any(|sql| OTHERS.is_match(sql))
    };
    let mut schemas = sql_of(case).flat_map(|sql| SCHEMAS.captures_iter(sql));
    let is_own = |name: &str| name.contains("${schema}") || name.contains("${unique}");
    let mut uncontained = code.iter().filter(|statement| !CONTAINED.is_match(statement));
    Some(if let Some(words) = uncontained.find_map(|statement| SERVER_WIDE.find(statement)) {
        format!("`{}` could change what belongs to the server's owner", words.as_str())
    } else if schemas.any(|names| !names[1].split(',').all(is_own)) {
        "it alters or drops a schema by a name that the owner could have too".into()
    } else if has(&SIGNAL) && looks_up() {
        "it signals sessions that it looks up, which could be someone else's".into()
    } else if !remote.shared_database && sql_of(case).chain(options()).any(|sql| PUBLIC.is_match(sql)) {
        "it names the schema `public`, where it could leave something; --shared-database allows that".into()
    } else if remote.confinement != Confinement::Startup && has(&RESET) {
        "it resets the search path, which would take it out of its schema".into()
    } else if remote.shared_database && code.iter().any(|statement| statement.contains("_advisory_")) {
        "it takes advisory locks, whose keys others may use in a shared database".into()
    } else {
        return None;
    })
}

fn logins(case: &Case) -> impl Iterator<Item = &Login> {
    case.steps.iter().filter_map(|step| if let Action::Connect(login) = &step.action { Some(login) } else { None })
}

fn on_url(job: &Job, remote: &Remote) -> Option<String> {
    let case = job.case;
    let other = |given: &Option<String>, own: &str| given.as_deref().is_some_and(|given| given != own);
    let version = job.facts.version.unwrap_or_default();
    let expected = || case.steps.iter().map(|step| step.expect_for(version));
    let only_logged =
        expected().any(|expect| expect.log_gets(job.code)) && !expected().any(|expect| expect.client_gets(job.code));
    let restricted = || {
        "42501".parse().is_ok_and(|denial| expected().any(|expect| expect.client_gets(denial)))
            || sql_of(case).flat_map(pooling::statements_within).any(|statement| statement.contains("level security"))
    };
    let reasons = [
        (case.server.is_some(), "it needs a server of its own"),
        (case.needs(Need::Superuser), "it needs a superuser"),
        (case.needs(Need::Database), "it needs a database of its own"),
        (case.uses_password, "it needs ${password}"),
        (
            logins(case).any(|login| other(&login.user, "${role}") || login.password.is_some()),
            "it logs in as someone else",
        ),
        (logins(case).any(|login| other(&login.database, "${database}")), "it logs in to another database"),
        (only_logged, "it checks its code only in the server's log, which pgcase cannot read"),
        (remote.proxied && needs_unused_backend(case), "a pooler's backend may have fixed temp_buffers already"),
        (
            remote.privileged && restricted(),
            "it relies on being restricted, and the URL's user is a superuser or has BYPASSRLS",
        ),
    ];
    let reason = reasons.iter().find(|(applies, _)| *applies).map(|(_, reason)| (*reason).to_owned());
    match reason.or_else(|| reach(case, remote)) {
        Some(reason) => Some(format!("on a URL: {reason}")),
        None if remote.confinement == Confinement::Transaction => {
            let place = if remote.proxied { "through" } else { "on what may be" };
            pooling::obstacle(case).map(|reason| format!("{place} a pooler in transaction mode: {reason}"))
        }
        None => None,
    }
}
