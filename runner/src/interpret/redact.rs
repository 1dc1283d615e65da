//! Takes a password out of whatever is shown or stored. Checks have been made by then, on the real text.

use crate::text::hide;
use case_dsl::{evidence::CaseResult, sql::literal};
use serde_json::Value;

fn hide_in(value: &mut Value, secret: &str) {
    match value {
        Value::String(text) => hide(text, secret),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_in(item, secret)),
        Value::Object(keys) => keys.values_mut().for_each(|item| hide_in(item, secret)),
        _ => {}
    }
}

/// A password that a server echoes can be captured, and then comes back quoted for SQL, JSON or a pattern.
fn spellings(secret: &str) -> [String; 5] {
    let unquoted = |text: String, quote| text[text.find(quote).map_or(0, |at| at + 1)..text.len() - 1].to_owned();
    let json = |text: &str| unquoted(Value::from(text).to_string(), '"');
    let sql = unquoted(literal(Some(secret)), '\'');
    [json(&sql), sql, json(secret), regex::escape(secret), secret.into()]
}

pub fn result(result: CaseResult, secret: Option<&str>) -> CaseResult {
    let mut all = Vec::from_iter(secret.into_iter().flat_map(spellings));
    all.dedup();
    all.iter().fold(result, |result, spelling| without(result, spelling))
}

fn without(mut result: CaseResult, secret: &str) -> CaseResult {
    let observed = &mut result.observed;
    let mut texts: Vec<&mut String> = result.reason.iter_mut().chain(&mut result.cleanup.errors).collect();
    texts.extend(observed.values.values_mut().flatten());
    if let Some(found) = &mut observed.driver_diagnostic {
        texts.extend(found.fields.values_mut().flatten().chain([&mut found.text]));
    }
    for step in &mut observed.steps {
        let answer = &mut step.answer;
        texts.extend(answer.errors.iter_mut().chain(&mut answer.notices).flat_map(|found| found.fields.values_mut()));
        texts.extend(
            answer.rows.iter_mut().flatten().flatten().flatten().chain(&mut answer.tag).chain([&mut step.sent]),
        );
    }
    texts.into_iter().for_each(|text| hide(text, secret));
    let records = observed.collector.iter_mut().flat_map(|records| records.csv.iter_mut().chain(&mut records.json));
    let checks = result.assertions.iter_mut().flat_map(|check| [&mut check.expected, &mut check.observed]);
    records.flat_map(|record| record.values_mut()).chain(checks).for_each(|value| hide_in(value, secret));
    result
}
