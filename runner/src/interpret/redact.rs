//! Takes a password out of whatever is shown or stored. Checks have been made by then, on the real text.

use crate::text::hide;
use case_dsl::evidence::CaseResult;
use serde_json::Value;

fn hide_in(value: &mut Value, secret: &str) {
    match value {
        Value::String(text) => hide(text, secret),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_in(item, secret)),
        Value::Object(keys) => keys.values_mut().for_each(|item| hide_in(item, secret)),
        _ => {}
    }
}

pub fn result(mut result: CaseResult, secret: Option<&str>) -> CaseResult {
    let Some(secret) = secret else { return result };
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
