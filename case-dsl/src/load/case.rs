//! The meaning of one case.

use super::{
    flow,
    names::Names,
    problem::{Problems, closest},
    source::join,
    step,
    step::Scope,
};
use crate::{
    SqlState, Version,
    manifest::{self, Settings, Snippet},
    plan::Case,
    version::{OLDEST_MAJOR, RANGE_FORMS},
};
use std::collections::BTreeSet;

/// Settings that keep a server private and its logs readable.
const RESERVED_SETTINGS: [&str; 19] = [
    "listen_addresses",
    "port",
    "unix_socket_directories",
    "data_directory",
    "config_file",
    "hba_file",
    "ident_file",
    "external_pid_file",
    "include",
    "include_dir",
    "include_if_exists",
    "logging_collector",
    "log_destination",
    "log_directory",
    "log_filename",
    "log_rotation_age",
    "log_rotation_size",
    "log_error_verbosity",
    "log_line_prefix",
];

/// Linux refuses to start a program with a longer variable.
const ENV_LIMIT: u64 = 130_000;

pub fn check_settings(settings: &Settings, at: &str, names: &mut Names, problems: &mut Problems) {
    for (name, value) in settings {
        let at = join(at, name);
        if RESERVED_SETTINGS.contains(&name.to_lowercase().as_str()) {
            problems.at_key(
                &at,
                format!("pgcase sets `{name}` itself, to reach the server and read its logs"),
                "remove it",
            );
        }
        names.text(&value.0, &at, problems);
    }
}

/// `code` is `None` where the manifest's own could not be read.
pub fn plan(
    written: manifest::Case,
    at: &str,
    code: Option<SqlState>,
    snippet: Option<(usize, &Snippet)>,
    problems: &mut Problems,
) -> Case {
    let place = problems.place(at);
    let mut versions = Vec::new();
    for (index, range) in written.versions.iter().enumerate() {
        match range.0.parse() {
            Ok(range) => versions.push(range),
            Err(message) => {
                problems.at(&format!("{at}/versions/{index}"), message, RANGE_FORMS);
                problems.damage(format!("{at}/versions"));
            }
        }
    }
    let mut names = Names::new(at);
    if let Some(server) = &written.server {
        check_settings(&server.settings, &format!("{at}/server/settings"), &mut names, problems);
        for (index, line) in server.hba.iter().enumerate() {
            names.text(line, &format!("{at}/server/hba/{index}"), problems);
        }
        for (name, _) in server.env.iter().filter(|(_, value)| value.size() > ENV_LIMIT) {
            problems.at(
                &format!("{at}/server/env/{name}"),
                format!("a variable holds {ENV_LIMIT} bytes at most"),
                "shorten it",
            );
        }
    }
    for (index, sql) in written.setup.iter().enumerate() {
        names.sql(sql, &format!("{at}/setup/{index}"), problems);
    }
    let (count, mut steps, mut pointers) = (written.steps.len(), Vec::new(), Vec::new());
    let proved: BTreeSet<String> = written.steps.iter().flat_map(|step| step.proves.clone()).collect();
    let mut scope =
        Scope { case: at, snippet, server: written.server.as_ref(), versions: &versions, names: &mut names };
    for (index, step) in written.steps.into_iter().enumerate() {
        let at = format!("{at}/steps/{index}");
        if let Some(step) = step::plan(step, &at, &mut scope, problems) {
            steps.push(step);
            pointers.push(at);
        }
    }
    for (index, sql) in written.teardown.iter().enumerate() {
        names.sql(sql, &format!("{at}/teardown/{index}"), problems);
    }
    if count > 0 && !problems.lost(at, &["proves"]) {
        for (index, claim) in written.assertions.iter().enumerate().filter(|(_, claim)| !proved.contains(*claim)) {
            if problems.is_full() {
                break;
            }
            let help = match closest(claim, proved.iter().map(String::as_str)) {
                Some(near) => format!("a step proves \"{near}\"; the two must match word for word"),
                None => "add it to `proves` of the step that checks it".into(),
            };
            problems.at(&format!("{at}/assertions/{index}"), "no step proves this claim", help);
        }
    }

    let case = Case {
        id: written.id,
        place,
        versions,
        needs: written.needs,
        extensions: written.extensions,
        server: written.server,
        uses_password: names.uses_password,
        setup: written.setup,
        teardown: written.teardown,
        steps,
    };
    // What follows is about all the steps together, so it would mislead while one is unreadable.
    if count > 0 && count == case.steps.len() {
        flow::check(&case, at, &pointers, problems);
        if let Some(code) =
            code.filter(|code| !checks_code(&case, *code) && !problems.lost(at, &["expect", "expect_on", "versions"]))
        {
            let help = format!("expect {{\"sqlstate\": \"{code}\"}} under `error`, `notices` or `log`");
            problems.at(
                &format!("{at}/id"),
                format!("case `{}` never checks {code} on a version that it runs on", case.id),
                help,
            );
        }
    }
    case
}

fn checks_code(case: &Case, code: SqlState) -> bool {
    case.steps.iter().any(|step| {
        let ranges = case.versions.iter().chain(step.expect_on.iter().map(|(range, _)| range));
        let edges = ranges.flat_map(|range| range.edges()).chain([Version { major: OLDEST_MAJOR, minor: 0 }]);
        let mut expected = edges.filter(|version| case.supports(*version)).map(|version| step.expect_for(version));
        expected.any(|expect| expect.client_gets(code) || expect.log_gets(code))
    })
}
