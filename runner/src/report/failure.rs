//! Why a case did not pass, in words: the step, its place, and expected beside observed.

use super::printable;
use case_dsl::{
    evidence::{Assertion, CaseResult},
    plan::Place,
};
use serde_json::Value;
use std::fmt::Write;

/// The widest that the column of expected values grows before a pair goes on two lines.
const COLUMN: usize = 44;
const LONGEST: usize = 600;

/// `place` is the case's own, for a result that no step is to blame for.
pub fn describe(file: &str, place: Place, result: &CaseResult) -> String {
    let mut text = format!("{}\n", result.reason.as_deref().unwrap_or_default());
    let at_fault = result
        .observed
        .steps
        .last()
        .filter(|_| result.reason.as_ref().is_some_and(|reason| reason.starts_with("step ")));
    let place = at_fault.map_or(place, |step| step.place);
    _ = writeln!(text, "  --> {file}:{}:{}", place.line, place.column);
    if let Some(step) = at_fault {
        let session = step.session.as_ref().map(|name| format!("{name}> ")).unwrap_or_default();
        _ = writeln!(text, "  {session}{}", shorten(&step.sent).replace('\n', "\n    "));
        let failed = result.assertions.iter().filter(|check| check.passed == Some(false));
        table(&mut text, failed.flat_map(rows).collect());
        for error in &step.answer.errors {
            _ = writeln!(text, "  the server said: {}", shorten(&error.to_string()));
        }
    }
    if !result.reason.as_ref().is_some_and(|reason| reason.starts_with("cleanup")) {
        result.cleanup.errors.iter().for_each(|error| _ = writeln!(text, "  cleanup: {error}"));
    }
    printable(text.trim_end())
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}... (the evidence has the rest)", &text[..end]),
        None => text.into(),
    }
}

/// What was checked, what was expected, and what was observed.
fn rows(check: &Assertion) -> Vec<[String; 3]> {
    let key = check.name.rsplit(": ").next().unwrap_or_default();
    let brief = |found: &Value, [severity, code, message]: [&str; 3]| {
        let text = |key: &str| found[key].as_str().unwrap_or("?").to_owned();
        format!("{} {}: {}", text(severity), text(code), text(message))
    };
    let list = |found: &Value, keys| match found.as_array().map(Vec::as_slice) {
        None | Some([]) => "none".to_owned(),
        Some(all) => all.iter().map(|one| brief(one, keys)).collect::<Vec<_>>().join("; "),
    };
    let sent = ["severity", "sqlstate", "message_primary"];
    let show = |value: &Value| if value.is_null() { "none".into() } else { value.to_string() };
    let observed = match key {
        "error" if !check.differing.is_empty() => {
            let row = |name: &str| [format!("error.{name}"), show(&check.expected[name]), show(&check.observed[name])];
            return check.differing.iter().map(|field| row(field.name())).collect();
        }
        "error" | "further error" if !check.observed.is_null() => brief(&check.observed, sent),
        "error" => "no error".into(),
        "notices" => list(&check.observed, sent),
        "log" => list(&check.observed["csv"], ["error_severity", "sql_state_code", "message"]),
        _ => show(&check.observed),
    };
    vec![[key.into(), show(&check.expected), observed]]
}

fn table(text: &mut String, rows: Vec<[String; 3]>) {
    if rows.is_empty() {
        return;
    }
    let rows: Vec<_> = [["check", "expected", "observed"].map(String::from)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= COLUMN).max();
    let (first, second) = (width(0).unwrap_or(0), width(1).unwrap_or(0));
    for [key, expected, observed] in &rows {
        let (expected, observed) = (shorten(expected), shorten(observed));
        _ = if expected.chars().count() > COLUMN {
            writeln!(text, "    {key:first$}  {expected}\n    {:first$}  {:second$}  {observed}", "", "")
        } else {
            writeln!(text, "    {key:first$}  {expected:second$}  {observed}")
        };
    }
}
