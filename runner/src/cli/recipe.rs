//! A case as a person would follow it: on which versions it gives its code, and what to send.

use super::recognise;
use case_dsl::{
    SqlState, Version, VersionRange,
    expect::Expect,
    field::{Field, Fields},
    manifest::{Need, Node},
    plan::{Action, Case, Control, Step, Until},
    version::{NEWEST_VERIFIED_MAJOR, OLDEST_MAJOR},
};
use serde_json::json;

/// Ranges are found by trying every release up to this one of each major.
const LAST_MINOR: u32 = 99;

/// Every version that a range can tell apart. The major after the newest stands for all later ones.
fn versions() -> impl DoubleEndedIterator<Item = Version> {
    (OLDEST_MAJOR..=NEWEST_VERIFIED_MAJOR + 1)
        .flat_map(|major| (0..=LAST_MINOR).map(move |minor| Version { major, minor }))
}

/// Each answer with the versions that give it, oldest first.
pub fn by_version<T: PartialEq>(answer: impl Fn(Version) -> T) -> Vec<(String, T)> {
    let mut runs: Vec<(VersionRange, T)> = Vec::new();
    for version in versions() {
        let last = if version.minor == LAST_MINOR { VersionRange::major(version.major).last } else { version };
        match (runs.last_mut(), answer(version)) {
            (Some((range, known)), found) if *known == found => range.last = last,
            (_, found) => runs.push((VersionRange { first: version, last }, found)),
        }
    }
    let text = |range: VersionRange| match range.first {
        _ if range.last.major <= NEWEST_VERIFIED_MAJOR => range.to_string(),
        Version { major, minor: 0 } => format!("{major}+"),
        first => format!("{first}+"),
    };
    runs.into_iter().map(|(range, answer)| (text(range), answer)).collect()
}

fn gets(expect: &Expect, code: SqlState) -> bool {
    expect.client_gets(code) || expect.log_gets(code)
}

pub fn shows(case: &Case, code: SqlState, version: Version) -> bool {
    case.supports(version) && case.steps.iter().any(|step| gets(step.expect_for(version), code))
}

fn wanted(fields: &Fields, field: Field) -> Option<String> {
    let texts = recognise::texts(&json!(fields.get(&field)?));
    (!texts.is_empty()).then(|| texts.join(" or "))
}

fn code_and_name(code: &str) -> String {
    let name = code.parse().ok().and_then(SqlState::condition).map(|condition| condition.name);
    name.map_or(code.into(), |name| format!("{code} {name}"))
}

/// What the case gives on each range of versions that it runs on, such as `10-17: 23503 foreign_key_violation`.
pub fn outcomes(case: &Case, code: SqlState) -> String {
    let decisive =
        |step: &&Step| gets(&step.expect, code) || step.expect_on.iter().any(|(_, expect)| gets(expect, code));
    let decisive: Vec<_> = case.steps.iter().filter(decisive).collect();
    let instead = |version| {
        let error = decisive.iter().find_map(|step| step.expect_for(version).error.as_ref());
        error.map_or("no error".into(), |fields| wanted(fields, Field::Sqlstate).unwrap_or("another error".into()))
    };
    let mut all = by_version(|version| match shows(case, code, version) {
        true => Some(code.to_string()),
        false => case.supports(version).then(|| instead(version)),
    });
    all.retain(|(_, outcome)| outcome.is_some());
    if let [(only, _)] = &all[..] {
        return only.clone();
    }
    let parts =
        all.iter().filter_map(|(range, outcome)| Some(format!("{range}: {}", code_and_name(outcome.as_ref()?))));
    parts.collect::<Vec<_>>().join(", ")
}

/// What must be there beyond an ordinary role.
pub fn needs(case: &Case) -> Vec<String> {
    let need = |need: &Need| match need {
        Need::Superuser => "a superuser".to_owned(),
        Need::Database => "a database of its own".into(),
        Need::Linux => "a server on Linux".into(),
    };
    let mut all: Vec<_> = case.needs.iter().map(need).collect();
    all.extend(case.extensions.iter().map(|name| format!("the extension {name}")));
    if let Some(server) = &case.server {
        all.push(format!("a server of its own{}", if server.standby { ", with a standby" } else { "" }));
        all.extend(server.settings.iter().map(|(name, value)| format!("{name} = '{}'", value.0)));
        all.extend(server.hba.iter().map(|line| format!("`{line}` in pg_hba.conf")));
        all.extend(server.env.keys().map(|name| format!("{name} in the server's environment")));
    }
    all
}

/// The case as SQL with comments, as it goes on the newest version that gives the code.
pub fn script(case: &Case, code: SqlState) -> Vec<String> {
    let mut verified = versions().rev().filter(|version| version.major <= NEWEST_VERIFIED_MAJOR);
    let version = verified.find(|version| shows(case, code, *version)).unwrap_or_default();
    let mut lines: Vec<_> = case.setup.iter().map(|sql| statement(sql)).collect();
    let (several, mut session) = (case.sessions().len() > 1, None);
    for step in &case.steps {
        if several && step.action.has_session() && session.replace(&step.session) != Some(&step.session) {
            lines.push(format!("-- session {}", step.session));
        }
        lines.extend(action(&step.action));
        lines.extend(step.capture.iter().map(|name| format!("--   call the result ${{{name}}}")));
        let expect = step.expect_for(version);
        let sent = expect.notices.iter().flatten().map(|fields| ("notice", fields));
        let sent = sent.chain(expect.error.iter().map(|fields| ("ERROR", fields)));
        lines.extend(sent.map(|(kind, fields)| format!("--   {}", diagnostic(kind, fields))));
        let only_logged = expect.log.as_ref().filter(|_| expect.error.is_none() && !expect.client_gets(code));
        lines.extend(only_logged.map(|fields| format!("--   in the server's log: {}", diagnostic("record", fields))));
    }
    lines.extend(case.teardown.iter().map(|sql| statement(sql)));
    lines
}

fn statement(sql: &str) -> String {
    format!("{};", sql.trim_end().trim_end_matches(';'))
}

fn diagnostic(kind: &str, fields: &Fields) -> String {
    let severity =
        wanted(fields, Field::Severity).or(wanted(fields, Field::SeverityNonlocalized)).unwrap_or(kind.into());
    let code = wanted(fields, Field::Sqlstate).map(|code| format!(" {code}")).unwrap_or_default();
    let message = wanted(fields, Field::MessagePrimary).map(|text| format!(": {text}")).unwrap_or_default();
    format!("{severity}{code}{message}").replace('\n', " ")
}

fn action(action: &Action) -> Vec<String> {
    let place = |node: &Node| format!("the {node:?}").to_lowercase();
    let comment = match action {
        Action::Sql(sql) => {
            let notes = [
                (!sql.bind.is_empty()).then(|| format!("with {}", json!(sql.bind))),
                sql.params.as_ref().map(|params| format!("with the parameters {}", json!(params))),
                sql.copy_in.as_ref().map(|data| format!("with the COPY data {}", json!(data))),
                (sql.until == Until::Blocked).then(|| "it blocks; go on meanwhile".into()),
                (sql.until == Until::Running).then(|| "go on while it runs".into()),
            ];
            let notes = notes.into_iter().flatten().map(|note| format!("--   {note}"));
            return [statement(&sql.text)].into_iter().chain(notes).collect();
        }
        Action::Until(sql) => return vec![statement(sql), "--   repeat until the answer shows it".into()],
        Action::Wire(messages) => {
            return messages.iter().map(|message| format!("-- send {}", json!(message))).collect();
        }
        Action::WaitResult => "its statement ends".into(),
        Action::WaitClosed => "the server closes the session".into(),
        Action::Cancel => "send a cancel request (Ctrl-C in psql)".into(),
        Action::Disconnect => "drop the connection".into(),
        Action::Idle(ms) => format!("wait {ms} ms"),
        Action::Connect(login) => {
            let parts = [
                ("as", &login.user),
                ("with the password", &login.password),
                ("to the database", &login.database),
                ("with the options", &login.options),
            ];
            let parts: String =
                parts.iter().filter_map(|(word, part)| Some(format!(" {word} {}", part.as_ref()?))).collect();
            format!("log in on {}{parts}", place(&login.on))
        }
        Action::Server(node, control) => {
            let (verb, settings) = match control {
                Control::Stop(mode) => (format!("{mode:?} stop of"), None),
                Control::Start(settings) => ("start".into(), Some(settings)),
                Control::Restart(mode, settings) => (format!("{mode:?} restart of"), Some(settings)),
                Control::Reload(settings) => ("reload".into(), Some(settings)),
                Control::Promote => ("promote".into(), None),
                Control::Signal(signal, process) => (format!("send sig{signal:?} to the {process:?} on"), None),
            };
            let settings = settings.into_iter().flatten().map(|(name, value)| format!(", {name} = '{}'", value.0));
            format!("{} {}{}", verb.to_lowercase(), place(node), settings.collect::<String>())
        }
    };
    vec![format!("-- {comment}")]
}
