//! Judges what a step observed against what it expects. Nothing here touches a server.

use crate::logs::{Format, Record, Window};
use case_dsl::{
    evidence::{Answer, Cut, Diagnostic},
    expect::Expect,
    field::{Field, Fields},
    value::Matcher,
};
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

pub struct Verdict {
    pub key: &'static str,
    pub expected: Value,
    pub observed: Value,
    pub differing: Vec<Field>,
    /// `None` where the check is not applicable.
    pub passed: Option<bool>,
}

impl Verdict {
    pub fn new(key: &'static str, expected: impl Serialize, observed: impl Serialize, passed: bool) -> Self {
        Self { key, expected: json!(expected), observed: json!(observed), differing: Vec::new(), passed: Some(passed) }
    }

    pub fn failed(&self) -> bool {
        self.passed == Some(false)
    }
}

/// `None` where the matcher cannot be applied, which `not` must not turn into a pass.
fn test(matcher: &Matcher, value: Option<&str>) -> Option<bool> {
    Some(match matcher {
        Matcher::Is(wanted) => wanted.0.as_deref() == value,
        Matcher::Contains(part) => value.is_some_and(|text| text.contains(part)),
        Matcher::Matches(pattern) => {
            Regex::new(pattern).map(|regex| value.is_some_and(|text| regex.is_match(text))).ok()?
        }
        Matcher::Not(inner) => !test(inner, value)?,
        Matcher::OneOf(all) => all.iter().map(|inner| test(inner, value)).collect::<Option<Vec<_>>>()?.contains(&true),
    })
}

fn holds(matcher: &Matcher, value: Option<&str>) -> bool {
    test(matcher, value) == Some(true)
}

/// The fields that are not as wanted. One that was cut short, or lost in a cut, is never as wanted.
fn differing(wanted: &Fields, found: &Diagnostic) -> Vec<Field> {
    let known = |field| found.cut_in.is_none_or(|cut| cut != field && found.get(field).is_some());
    wanted
        .iter()
        .filter(|(field, matcher)| !known(**field) || !holds(matcher, found.get(**field)))
        .map(|(f, _)| *f)
        .collect()
}

/// The verdict on each key of `expect` but `log`, and on the two things that every step expects unless it says
/// otherwise: no error, and a session that stays open.
pub fn answer(expect: &Expect, answer: &Answer) -> Vec<Verdict> {
    let whole = |part| !answer.cut.contains(&part);
    let or_cut =
        |part, value: Value| if whole(part) { value } else { json!("more than pgcase keeps: the comparison is cut") };
    let mut verdicts = Vec::new();
    match (&expect.error, answer.errors.first()) {
        (Some(wanted), Some(found)) => {
            let differing = differing(wanted, found);
            let passed = differing.is_empty();
            verdicts.push(Verdict { differing, ..Verdict::new("error", wanted, found, passed) });
        }
        (None, None) => {}
        (wanted, found) => verdicts.push(Verdict::new("error", wanted, found, false)),
    }
    // A further error must be accounted for: by the list of replies, or as the FATAL of an expected close.
    let accounted = |error: &Diagnostic| expect.replies.is_some() || (error.is_fatal() && expect.closed == Some(true));
    if let Some(further) = answer.errors.iter().skip(1).find(|error| !accounted(error)) {
        verdicts.push(Verdict::new("further error", Value::Null, further, false));
    }
    if let Some(wanted) = &expect.notices {
        let mut left = answer.notices.iter();
        let in_order = wanted.iter().all(|fields| left.any(|found| differing(fields, found).is_empty()));
        let passed = if wanted.is_empty() { answer.notices.is_empty() } else { in_order };
        verdicts.push(Verdict::new("notices", wanted, &answer.notices, passed));
    }
    if let Some(wanted) = &expect.rows {
        let same = |(wanted, found): (&Vec<Matcher>, &Vec<Option<String>>)| {
            wanted.len() == found.len()
                && wanted.iter().zip(found).all(|(matcher, value)| holds(matcher, value.as_deref()))
        };
        let passed =
            answer.rows.as_ref().is_some_and(|rows| rows.len() == wanted.len() && wanted.iter().zip(rows).all(same));
        verdicts.push(Verdict::new("rows", wanted, or_cut(Cut::Rows, json!(answer.rows)), passed && whole(Cut::Rows)));
    }
    if let Some(wanted) = &expect.tag {
        let passed = whole(Cut::Tag) && holds(wanted, answer.tag.as_deref());
        verdicts.push(Verdict::new("tag", wanted, or_cut(Cut::Tag, json!(answer.tag)), passed));
    }
    if let Some(wanted) = expect.status {
        verdicts.push(Verdict::new("status", wanted, answer.status, answer.status == Some(wanted) && !answer.closed));
    }
    if let Some(wanted) = &expect.replies {
        let passed = whole(Cut::Replies) && *wanted == answer.replies;
        verdicts.push(Verdict::new("replies", wanted, or_cut(Cut::Replies, json!(answer.replies)), passed));
    }
    let explained = answer.errors.iter().any(Diagnostic::is_fatal);
    match expect.closed {
        Some(wanted) => verdicts.push(Verdict::new("closed", wanted, answer.closed, wanted == answer.closed)),
        None if answer.closed && !explained => verdicts.push(Verdict::new("closed", false, true, false)),
        None => {}
    }
    verdicts
}

/// `window` is `None` where the target has no logs to read.
pub fn log(wanted: &Fields, window: Option<&Window>) -> Verdict {
    let Some(window) = window else {
        return Verdict { passed: None, ..Verdict::new("log", wanted, "not applicable: no logs to read", false) };
    };
    let has = |format: Format, records: &[Record]| {
        records.iter().any(|record| differing(wanted, &format.diagnostic(record)).is_empty())
    };
    let passed = has(Format::Csv, &window.records.csv) && (!window.has_json || has(Format::Json, &window.records.json));
    Verdict::new("log", wanted, &window.records, passed)
}
