//! The loader, from a file's bytes to a plan or to its problems.

mod errors;
mod lexing;
mod limits;
mod properties;
mod spellings;

use case_dsl::{
    load::{Problem, load_bytes},
    plan::{Place, Plan},
};
use serde_json::Value;

/// A valid manifest that uses every part of the language.
const FULL: &str = include_str!("full.json");

fn full() -> Value {
    serde_json::from_str(FULL).unwrap()
}

#[track_caller]
fn load(text: impl AsRef<[u8]>) -> Plan {
    load_bytes("m.json", text.as_ref()).unwrap_or_else(|error| panic!("{error}"))
}

fn problems(text: impl AsRef<[u8]>) -> Vec<Problem> {
    load_bytes("m.json", text.as_ref()).err().map_or_else(Vec::new, |error| error.problems)
}

/// A plan without what depends on its file's layout.
fn meaning(mut plan: Plan) -> Plan {
    plan.header.document.json.clear();
    for case in &mut plan.cases {
        case.place = Place::default();
        case.steps.iter_mut().for_each(|step| step.place = Place::default());
    }
    plan
}

/// The JSON pointer of every value but the root.
fn pointers(value: &Value) -> Vec<String> {
    let members: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Value::Object(keys) => {
            keys.iter().map(|(key, item)| (key.replace('~', "~0").replace('/', "~1"), item)).collect()
        }
        _ => Vec::new(),
    };
    let below = |(key, item): (String, &Value)| {
        [String::new()].into_iter().chain(pointers(item)).map(move |rest| format!("/{key}{rest}"))
    };
    members.into_iter().flat_map(below).collect()
}
