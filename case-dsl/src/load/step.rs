//! The meaning of one step: its one action, and the keys that go with it.

use super::{
    case::check_settings,
    checks,
    names::Names,
    problem::{Problems, listed, suggest},
    source::join,
};
use crate::{
    VersionRange,
    manifest::{self, ACTIONS, Node, Server, Snippet, StopMode, Verb, Wait},
    plan::{Action, Control, DEFAULT_SESSION, DEFAULT_TIMEOUT_MS, Login, Sql, Step, Until},
    sql::{self, Kind},
    value::{DATA_LIMIT, Data, Param, Scalar},
    wire::Message,
};
use std::{collections::BTreeSet, mem::take};

/// What a step can see of its case.
pub struct Scope<'a> {
    pub case: &'a str,
    pub snippet: Option<(usize, &'a Snippet)>,
    pub server: Option<&'a Server>,
    pub versions: &'a [VersionRange],
    pub names: &'a mut Names,
}

pub fn plan(mut written: manifest::Step, at: &str, scope: &mut Scope, problems: &mut Problems) -> Option<Step> {
    let place = problems.place(at);
    let action = one_action(&written, at, problems).and_then(|key| {
        stray_keys(&written, key, at, problems);
        action(&mut written, at, scope, problems)
    });
    let named = written.connect.take().or(written.cancel.take()).or(written.disconnect.take());
    if let (Some(named), Some(session)) = (&named, &written.session)
        && named != session
    {
        problems.at(
            &format!("{at}/session"),
            format!("the action already names session `{named}`"),
            "remove `session`",
        );
    }
    let (expect, expect_on) = checks::plan(&written, action.as_ref(), at, scope, problems);
    if let Some(name) = &written.capture {
        scope.names.capture(name, &format!("{at}/capture"), problems);
    }
    Some(Step {
        name: written.name,
        place,
        session: named.or(written.session).unwrap_or_else(|| DEFAULT_SESSION.into()),
        action: action?,
        proves: written.proves,
        timeout_ms: written.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS),
        capture: written.capture,
        expect: Box::new(expect),
        expect_on,
    })
}

fn one_action(step: &manifest::Step, at: &str, problems: &mut Problems) -> Option<&'static str> {
    let given = [
        step.sql.is_some(),
        step.statement.is_some(),
        step.wait.is_some(),
        step.connect.is_some(),
        step.cancel.is_some(),
        step.disconnect.is_some(),
        step.until.is_some(),
        step.idle_ms.is_some(),
        step.wire.is_some(),
        step.server.is_some(),
    ];
    let keys: Vec<_> = ACTIONS.into_iter().zip(given).filter(|(_, given)| *given).map(|(key, _)| key).collect();
    match keys[..] {
        [key] => return Some(key),
        [] if problems.lost(at, &ACTIONS) => {}
        [] => problems.at(at, "this step has no action", format!("add one of {}", listed(ACTIONS))),
        [first, second, ..] => {
            let message = format!("a step has one action, and this has both `{first}` and `{second}`");
            problems.at_key(&join(at, second), message, "split it into two steps");
        }
    }
    None
}

fn stray_keys(step: &manifest::Step, action: &str, at: &str, problems: &mut Problems) {
    let sends = (matches!(action, "sql" | "statement"), "`sql` or `statement`");
    let connects = (action == "connect", "`connect`");
    let verb = |verbs: &[Verb]| step.server.is_some_and(|verb| verbs.contains(&verb));
    let signals = (verb(&[Verb::Signal]), "\"server\": \"signal\"");
    let keys = [
        ("bind", step.bind.is_some(), (action == "statement", "`statement`")),
        ("params", step.params.is_some(), sends),
        ("copy_in", step.copy_in.is_some(), sends),
        ("blocks", step.blocks, sends),
        ("background", step.background, sends),
        ("user", step.user.is_some(), connects),
        ("password", step.password.is_some(), connects),
        ("database", step.database.is_some(), connects),
        ("options", step.options.is_some(), connects),
        ("on", step.on.is_some(), (matches!(action, "connect" | "server"), "`connect` or `server`")),
        ("mode", step.mode.is_some(), (verb(&[Verb::Stop, Verb::Restart]), "a stop or restart")),
        ("signal", step.signal.is_some(), signals),
        ("process", step.process.is_some(), signals),
        (
            "settings",
            !step.settings.is_empty(),
            (verb(&[Verb::Start, Verb::Restart, Verb::Reload]), "a start, restart or reload"),
        ),
    ];
    for (key, _, (_, home)) in keys.into_iter().filter(|(_, given, (fits, _))| *given && !fits) {
        problems.at_key(&join(at, key), format!("`{key}` means nothing in this step"), format!("it goes with {home}"));
    }
}

fn action(step: &mut manifest::Step, at: &str, scope: &mut Scope, problems: &mut Problems) -> Option<Action> {
    let node = step.on.unwrap_or(if step.server == Some(Verb::Promote) { Node::Standby } else { Node::Primary });
    if node == Node::Standby
        && !scope.server.is_some_and(|server| server.standby)
        && !problems.lost(scope.case, &["server"])
        && problems.is_new(scope.case, if scope.server.is_some() { "standby" } else { "server" })
    {
        problems.at(&join(at, "on"), "the case has no standby", "give the case \"server\": {\"standby\": true}");
    }
    Some(if let Some(wait) = step.wait {
        if wait == Wait::Result { Action::WaitResult } else { Action::WaitClosed }
    } else if step.connect.is_some() {
        let mut text =
            |key, value: &mut Option<String>| value.take().inspect(|v| scope.names.text(v, &join(at, key), problems));
        Action::Connect(Login {
            user: text("user", &mut step.user),
            password: text("password", &mut step.password),
            database: text("database", &mut step.database),
            options: text("options", &mut step.options),
            on: node,
        })
    } else if step.cancel.is_some() {
        Action::Cancel
    } else if step.disconnect.is_some() {
        Action::Disconnect
    } else if let Some(sql) = step.until.take() {
        scope.names.sql(&sql, &join(at, "until"), problems);
        Action::Until(sql)
    } else if let Some(ms) = step.idle_ms {
        Action::Idle(ms)
    } else if let Some(messages) = step.wire.take() {
        for (index, message) in messages.iter().enumerate() {
            check_message(message, &format!("{at}/wire/{index}"), scope.names, problems);
        }
        Action::Wire(messages)
    } else if let Some(verb) = step.server {
        Action::Server(node, control(verb, node, step, at, scope, problems)?)
    } else {
        Action::Sql(statement(step, at, scope, problems)?)
    })
}

fn control(
    verb: Verb,
    node: Node,
    step: &mut manifest::Step,
    at: &str,
    scope: &mut Scope,
    problems: &mut Problems,
) -> Option<Control> {
    let here = join(at, "server");
    if scope.server.is_none() && !problems.lost(scope.case, &["server"]) && problems.is_new(scope.case, "server") {
        problems.at(&here, "a `server` action needs a server of the case's own", "give the case \"server\": {}");
    }
    check_settings(&step.settings, &join(at, "settings"), scope.names, problems);
    let (mode, settings): (StopMode, _) = (step.mode.unwrap_or_default(), take(&mut step.settings));
    if verb == Verb::Promote && node == Node::Primary {
        problems.at(&join(at, "on"), "only a standby can be promoted", "remove `on`");
    }
    if verb == Verb::Signal && step.signal.is_none() && !problems.lost(at, &["signal"]) {
        problems.at(&here, "this step does not say which signal", "add \"signal\": \"KILL\"");
    }
    Some(match verb {
        Verb::Stop => Control::Stop(mode),
        Verb::Start => Control::Start(settings),
        Verb::Restart => Control::Restart(mode, settings),
        Verb::Reload => Control::Reload(settings),
        Verb::Promote => Control::Promote,
        Verb::Signal => Control::Signal(step.signal?, step.process.unwrap_or_default()),
    })
}

fn statement(step: &mut manifest::Step, at: &str, scope: &mut Scope, problems: &mut Problems) -> Option<Sql> {
    let (text, home) = match &step.statement {
        Some(name) => look_up(name, &join(at, "statement"), scope, problems)?,
        None => (step.sql.take()?, join(at, "sql")),
    };
    scope.names.sql(&text, &home, problems);
    let bind = step.bind.take().filter(|_| step.statement.is_some()).unwrap_or_default();
    let tokens = if bind.is_empty() { Vec::new() } else { sql::tokens_with_bodies(&text) };
    let words: BTreeSet<_> =
        tokens.into_iter().filter(|(kind, _)| *kind == Kind::Word).map(|(_, at)| &text[at]).collect();
    for (word, value) in &bind {
        let at = join(&join(at, "bind"), word);
        if !words.contains(word.as_str()) && !problems.is_full() {
            problems.at_key(
                &at,
                format!("the statement has no word `{word}` outside quotes"),
                suggest(word, words.iter().copied()),
            );
        }
        scope.names.text(value.0.as_deref().unwrap_or_default(), &at, problems);
    }
    check_params(step.params.as_deref().unwrap_or_default(), &join(at, "params"), scope.names, problems);
    if let Some(data) = &step.copy_in {
        check_data(data, &join(at, "copy_in"), problems);
        if step.params.is_some() {
            problems.at_key(&join(at, "params"), "COPY takes no parameters", "remove `params`, or use `wire`");
        }
    }
    if step.blocks && step.background {
        problems.at_key(&join(at, "background"), "a step cannot have both `blocks` and `background`", "keep one");
    }
    let until = match (step.blocks, step.background) {
        (true, _) => Until::Blocked,
        (_, true) => Until::Running,
        _ => Until::Finished,
    };
    Some(Sql { text, bind, params: step.params.take(), copy_in: step.copy_in.take(), until })
}

/// A named statement's text, and the pointer to it.
fn look_up(name: &str, at: &str, scope: &Scope, problems: &mut Problems) -> Option<(String, String)> {
    let Some((index, snippet)) = scope.snippet else {
        if problems.is_new(scope.case, "snippets") && !problems.lost("", &["snippets", "id"]) {
            problems.at(at, "the case has no entry in `snippets`", "add one with its `case_id`, or use `sql`");
        }
        return None;
    };
    let text = snippet.statements.get(name).and_then(|text| text.as_str());
    if text.is_none() && !problems.lost("/snippets", &[]) && problems.is_new(scope.case, &format!("statement {name}")) {
        let known = snippet.statements.keys().map(String::as_str);
        problems.at(at, format!("the case's snippets have no statement `{name}`"), suggest(name, known));
    }
    Some((text?.into(), join(&format!("/snippets/{index}/statements"), name)))
}

fn check_params(params: &[Param], at: &str, names: &mut Names, problems: &mut Problems) {
    for (index, param) in params.iter().enumerate() {
        if let Param::Text(Scalar(Some(text))) = param {
            names.text(text, &format!("{at}/{index}"), problems);
        }
    }
}

fn check_data(data: &Data, at: &str, problems: &mut Problems) {
    if data.size() > DATA_LIMIT {
        problems.at(at, format!("this is more than the limit of {} GiB", DATA_LIMIT >> 30), "lower `repeat`");
    }
}

fn check_message(message: &Message, at: &str, names: &mut Names, problems: &mut Problems) {
    match message {
        Message::Query(sql) => names.sql(sql, &format!("{at}/query"), problems),
        Message::Parse(parse) => names.sql(&parse.sql, &format!("{at}/parse/sql"), problems),
        Message::Bind(bind) => check_params(&bind.params, &format!("{at}/bind/params"), names, problems),
        Message::CopyData(data) => check_data(data, &format!("{at}/copy_data"), problems),
        _ => {}
    }
}
