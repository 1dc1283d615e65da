//! The meaning of a step's `expect` and `expect_on`.

use super::{
    problem::{Problems, listed},
    source::join,
    step::Scope,
};
use crate::{
    VersionRange,
    expect::Expect,
    field::Field,
    manifest,
    plan::{Action, Control, Sql, Until},
    template::{self, Part},
    value::{Matcher, Scalar},
    version::RANGE_FORMS,
    wire::Message,
};
use serde::Deserialize;
use serde_json::{Map, Value};

/// The keys that an action can observe. A check that could never fail, or never hold, is refused.
fn observable(action: &Action) -> &'static [&'static str] {
    match action {
        Action::Sql(Sql { until: Until::Finished, .. }) | Action::WaitResult | Action::Wire(_) => {
            &["error", "notices", "rows", "tag", "status", "closed", "replies", "log"]
        }
        Action::Until(_) => &["error", "notices", "rows", "tag", "status", "closed"],
        Action::WaitClosed => &["error", "notices", "closed", "log"],
        Action::Connect(_) => &["error", "notices", "status", "closed", "log"],
        Action::Server(_, Control::Start(_) | Control::Restart(..)) => &["error", "log"],
        Action::Disconnect | Action::Server(..) => &["log"],
        Action::Sql(_) | Action::Cancel | Action::Idle(_) => &[],
    }
}

pub fn plan(
    step: &manifest::Step,
    action: Option<&Action>,
    at: &str,
    scope: &mut Scope,
    problems: &mut Problems,
) -> (Expect, Vec<(VersionRange, Expect)>) {
    let base = format!("{at}/expect");
    let expect = merge(&Map::new(), &step.expect, &base, action, scope, problems);
    let mut expect_on: Vec<(VersionRange, Expect)> = Vec::new();
    for (written, keys) in &step.expect_on {
        let at = join(&format!("{at}/expect_on"), written);
        let merged = merge(&step.expect, keys, &at, action, scope, problems);
        let range: VersionRange = match written.parse() {
            Ok(range) => range,
            Err(message) => {
                problems.at_key(&at, message, RANGE_FORMS);
                problems.damage(at);
                continue;
            }
        };
        if let Some((other, _)) = expect_on.iter().find(|(other, _)| other.overlaps(range)) {
            problems.at_key(&at, format!("the ranges `{other}` and `{range}` overlap"), "give each version one range");
            problems.damage(at);
            continue;
        } else if !scope.versions.is_empty()
            && !scope.versions.iter().any(|runs| runs.overlaps(range))
            && !problems.lost(scope.case, &["versions"])
        {
            problems.at_key(&at, format!("the case never runs on `{range}`"), "remove this, or widen `versions`");
            problems.damage(at);
        }
        expect_on.push((range, merged));
    }
    let Some(action) = action.filter(|_| !problems.lost(at, &["expect", "expect_on"])) else {
        return (expect, expect_on);
    };
    if step.capture.is_some() && !observable(action).contains(&"rows") {
        problems.at_key(
            &join(at, "capture"),
            "this step gives no rows to capture",
            "capture in the step that gets them",
        );
    }
    if !step.proves.is_empty() && matches!(action, Action::Idle(_)) {
        problems.at_key(&join(at, "proves"), "this step checks nothing, so it proves nothing", "move the claim");
    }
    let lacks_replies = expect.replies.is_none() || expect_on.iter().any(|(_, expect)| expect.replies.is_none());
    match action {
        Action::Until(_) if expect == Expect::default() && expect_on.is_empty() => {
            problems.at_key(&join(at, "until"), "`until` has nothing to wait for", "add an `expect`, such as `rows`");
        }
        Action::Wire(messages) if messages.iter().any(|m| matches!(m, Message::Raw(_))) && lacks_replies => {
            let message = "pgcase cannot tell how much answers raw bytes";
            problems.at_key(&join(at, "wire"), message, "list the answer in `expect.replies`");
        }
        _ => {}
    }
    (expect, expect_on)
}

/// `base` with `keys` laid over it. Only `keys` are checked here.
fn merge(
    base: &Map<String, Value>,
    keys: &Map<String, Value>,
    at: &str,
    action: Option<&Action>,
    scope: &mut Scope,
    problems: &mut Problems,
) -> Expect {
    let merged: Map<_, _> = base.iter().chain(keys).map(|(key, value)| (key.clone(), value.clone())).collect();
    let mut expect = Expect::deserialize(Value::Object(merged)).unwrap_or_else(|error| {
        problems.unless_damaged(at, error.to_string());
        Expect::default()
    });
    if let Some(action) = action {
        let allowed = observable(action);
        for (key, _) in keys.iter().filter(|(key, value)| !value.is_null() && !allowed.contains(&key.as_str())) {
            let help = match action {
                Action::Sql(_) | Action::Cancel => "check it in the session's \"wait\": \"result\" step".into(),
                _ if allowed.is_empty() => "check it in the next step".into(),
                _ => format!("it can check {}", listed(allowed.iter().copied())),
            };
            problems.at_key(&join(at, key), format!("this step cannot observe `{key}`"), help);
        }
    }
    for matcher in expect.field_sets().filter_map(|(_, fields)| fields.get_mut(&Field::Sqlstate)) {
        matcher.each_leaf(&mut |leaf| {
            if let Matcher::Is(Scalar(Some(code))) = leaf {
                code.make_ascii_uppercase();
            }
        });
    }
    keys.iter().for_each(|(key, value)| check_texts(value, &join(at, key), scope, problems));
    expect
}

/// Checks the names in each text, and that each regular expression compiles. It follows the JSON, to point at the text.
fn check_texts(value: &Value, at: &str, scope: &mut Scope, problems: &mut Problems) {
    match value {
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| check_texts(item, &format!("{at}/{index}"), scope, problems));
        }
        Value::Object(keys) => keys.iter().for_each(|(key, value)| check_texts(value, &join(at, key), scope, problems)),
        Value::String(text) => {
            scope.names.text(text, at, problems);
            let sample = |(_, part)| if let Part::Text(text) = part { text } else { "x" };
            if at.ends_with("/matches")
                && let Err(error) =
                    regex::Regex::new(&template::parts(text).into_iter().map(sample).collect::<String>())
            {
                let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                problems.at(
                    at,
                    format!("bad regular expression: {cause}"),
                    "escape ( [ . * + ? with \\\\, or use `contains`",
                );
            }
        }
        _ => {}
    }
}
