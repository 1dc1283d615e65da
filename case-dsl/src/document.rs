//! The manifest as its evidence repeats it, and the hashes that identify it.

use crate::{
    manifest::Snippet,
    plan::{Action, Case},
};
use databake::Bake;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use std::collections::HashSet;

#[derive(Clone, Debug, Default, PartialEq, Bake)]
#[databake(path = case_dsl::document)]
pub struct Document {
    /// The manifest with its derived parts and without `runtime`, as indented JSON.
    pub json: String,
    /// Over the manifest as written, in canonical form.
    pub sha256: String,
    pub snippets_sha256: String,
    /// JSON pointers to the parts that were derived from the steps.
    pub derived: Vec<String>,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of a value's canonical JSON (RFC 8785).
pub fn canonical_sha256(value: &impl Serialize) -> String {
    sha256(&serde_json_canonicalizer::to_vec(value).expect("JSON values have a canonical form"))
}

/// Takes `runtime` out of a document. From pgcase's own evidence, also takes out what was derived, which gives back
/// the manifest that it was made from, so that running the evidence adds to the same results.
fn as_written(mut document: Value) -> Value {
    let runtime = document.as_object_mut().and_then(|keys| keys.shift_remove("runtime"));
    let Some(origin) = runtime.as_ref().and_then(|runtime| runtime.pointer("/0/case_manifest")) else {
        return document;
    };
    let mut original = document.clone();
    for pointer in Vec::<&str>::deserialize(&origin["derived"]).unwrap_or_default().into_iter().rev() {
        let derivable =
            |(parent, key): &(&str, &str)| matches!(*key, "snippets" | "assertions") || *parent == "/snippets";
        let Some((parent, key)) = pointer.rsplit_once('/').filter(derivable) else { continue };
        match original.pointer_mut(parent) {
            Some(Value::Object(keys)) => drop(keys.shift_remove(key)),
            Some(Value::Array(items)) if parent == "/snippets" => drop(items.pop()),
            _ => {}
        }
    }
    if origin["sha256"] == canonical_sha256(&original) { original } else { document }
}

impl Document {
    pub(crate) fn new(value: Value, cases: &[Case]) -> Self {
        let mut value = as_written(value);
        let sha256 = canonical_sha256(&value);
        let mut derived = Vec::new();
        if value.get("snippets").is_none() {
            value["snippets"] = json!([]);
            derived.push("/snippets".to_owned());
        }
        let owner = |entry: &Value| entry.get("case_id").unwrap_or(&entry["id"]).as_str().map(str::to_owned);
        let written: HashSet<String> = value["snippets"].as_array().into_iter().flatten().filter_map(owner).collect();
        let whole = !derived.is_empty();
        for (index, case) in cases.iter().enumerate() {
            if value["cases"][index].get("assertions").is_none() {
                value["cases"][index]["assertions"] = json!(claims(case));
                derived.push(format!("/cases/{index}/assertions"));
            }
            let Value::Array(snippets) = &mut value["snippets"] else { continue };
            if !written.contains(&case.id) {
                derived.extend((!whole).then(|| format!("/snippets/{}", snippets.len())));
                snippets.push(json!(snippet(case)));
            }
        }
        Self { json: format!("{value:#}"), sha256, snippets_sha256: canonical_sha256(&value["snippets"]), derived }
    }
}

fn claims(case: &Case) -> Vec<&str> {
    let mut seen = HashSet::new();
    case.steps.iter().flat_map(|step| &step.proves).map(String::as_str).filter(|claim| seen.insert(*claim)).collect()
}

fn snippet(case: &Case) -> Snippet {
    let mut statements = Map::new();
    // A step may be named `setup_1` or `step_2` by its author.
    let mut add = |mut name: String, sql: &str| {
        while statements.contains_key(&name) {
            name.push('_');
        }
        statements.insert(name, sql.into());
    };
    for (index, sql) in case.setup.iter().enumerate() {
        add(format!("setup_{}", index + 1), sql);
    }
    for (index, step) in case.steps.iter().enumerate() {
        let name = step.name.clone().unwrap_or_else(|| format!("step_{}", index + 1));
        match &step.action {
            Action::Sql(sql) => add(name, &sql.text),
            Action::Until(sql) => add(name, sql),
            _ => {}
        }
    }
    Snippet { id: case.id.clone(), case_id: Some(case.id.clone()), language: Some("sql".into()), statements }
}
