//! Validation against the generated schema, in an author's words.

use super::{
    problem::{Problems, closest, listed, suggest},
    source::{join, unescape},
};
use crate::{code, field::Field, manifest::ACTIONS, schema::MANIFEST as SCHEMA};
use jsonschema::{ValidationError, Validator, error::ValidationErrorKind as Kind};
use serde_json::{Value, json};
use std::sync::LazyLock;

static VALIDATOR: LazyLock<Validator> =
    LazyLock::new(|| jsonschema::draft7::new(&SCHEMA).expect("the generated schema compiles"));

/// Names that other tools give to our keys.
const ALIASES: [(&str, &str); 5] =
    [("code", "sqlstate"), ("errcode", "sqlstate"), ("query", "sql"), ("timeout", "timeout_ms"), ("sleep", "idle_ms")];

/// Reports what the schema refuses and takes it out of `value`, so that the rest can still be checked.
pub fn check(value: &mut Value, problems: &mut Problems) {
    if VALIDATOR.is_valid(value) {
        return;
    }
    let mut faults = Vec::new();
    for error in VALIDATOR.iter_errors(value) {
        if problems.is_full() {
            break;
        }
        report(&error, problems, &mut faults);
    }
    for pointer in faults {
        remove(value, &pointer);
    }
}

fn keys(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flat_map(|all| all.keys()).map(String::as_str).collect()
}

/// The schema object whose keyword refused.
fn rule(error: &ValidationError) -> &'static Value {
    let path = error.schema_path().as_str();
    let parent = path.split_once("/dependencies").or(path.rsplit_once('/')).map_or("", |(parent, _)| parent);
    SCHEMA.pointer(parent).unwrap_or(&Value::Null)
}

/// The known key that an unknown one of `object` stands for, if any, and the mend.
fn meant<'a>(key: &str, object: &Value, known: &[&'a str]) -> (Option<&'a str>, String) {
    let (in_step, in_expect) = (known.contains(&"expect"), known.contains(&"notices"));
    let is_field = Field::ALL.iter().any(|field| field.name() == key);
    let alias = ALIASES.iter().find(|(other, ours)| *other == key && known.contains(ours)).map(|(_, ours)| *ours);
    match alias.or_else(|| closest(key, known.iter().copied())) {
        _ if in_step && keys(&SCHEMA["definitions"]["Expect"]).contains(&key) => {
            (Some("expect"), "it belongs under `expect`".into())
        }
        _ if in_step && is_field => (Some("expect"), "it belongs under `error`, in `expect`".into()),
        _ if in_expect && is_field => (None, "it belongs under `error`".into()),
        _ if known.contains(&"source_file") && is_field => {
            (None, "logs lack this field; check it under `error`".into())
        }
        Some(ours) => (Some(ours), format!("did you mean `{ours}`?")),
        None => {
            // Its value, or what the step lacks, still tells what it may have been for.
            let lacks_action = || !ACTIONS.iter().any(|action| object.get(action).is_some());
            let stands_for = if object[key].is_object() { Some("expect") } else { lacks_action().then_some("sql") };
            (stands_for.filter(|_| in_step), format!("use one of {}", listed(known.iter().copied())))
        }
    }
}

fn report(error: &ValidationError, problems: &mut Problems, faults: &mut Vec<String>) {
    let (pointer, rule, found) = (error.instance_path().as_str(), rule(error), error.instance().as_ref());
    let mut fault = pointer.to_owned();
    let text = found.as_str().map_or_else(|| brief(found), |text| text.chars().take(60).collect());
    let unknown =
        || found.as_object().into_iter().flat_map(|all| all.keys()).filter(|key| rule["properties"].get(key).is_none());
    match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            let known = keys(rule);
            for key in unexpected {
                if problems.is_full() {
                    break;
                }
                let (meant, help) = meant(key, found, &known);
                problems.at_key(&join(pointer, key), format!("unknown key `{key}`"), help);
                problems.damage(join(pointer, meant.unwrap_or(key)));
                faults.push(join(pointer, key));
            }
            return;
        }
        // The unknown key is the one too many.
        Kind::MaxProperties { .. } if unknown().next().is_some() => {}
        Kind::Required { property } => {
            let key = property.as_str().unwrap_or_default();
            fault = join(pointer, key);
            // A misspelt key is one mistake, and is reported as unknown.
            if !unknown().any(|typed| meant(typed, found, &keys(rule)).0 == Some(key)) {
                let about = rule["properties"][key]["description"].as_str().unwrap_or_default();
                problems.at(pointer, format!("missing key `{key}`"), format!("add it. {about}").trim_end());
            }
        }
        Kind::PropertyNames { error } => {
            let key = error.instance().as_str().unwrap_or_default();
            fault = join(pointer, key);
            let help = self::rule(error)["patternErrorMessage"].as_str().unwrap_or("rename it");
            problems.at_key(&fault, format!("`{key}` is not allowed here"), help);
        }
        // A value that breaks two rules is one mistake.
        _ if !problems.is_new(pointer, "value") => {}
        Kind::Pattern { .. } => {
            let help = match code::named(&text).next().filter(|_| pointer.contains("/sqlstate")) {
                Some(condition) => format!("its code is \"{}\"", condition.code),
                None => rule["patternErrorMessage"].as_str().unwrap_or_default().into(),
            };
            problems.at(pointer, format!("`{text}` is not allowed here"), help);
        }
        Kind::Enum { options } => {
            let known: Vec<_> = options.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            problems.at(pointer, format!("`{text}` is not one of the choices"), suggest(&text, known));
        }
        Kind::Type { .. } => {
            let types = rule["type"].as_array().map_or(std::slice::from_ref(&rule["type"]), Vec::as_slice);
            let types: Vec<_> = types.iter().filter_map(Value::as_str).filter(|name| *name != "null").collect();
            let help = match (types.as_slice(), found) {
                (_, Value::Null) => "leave the key out instead".into(),
                (["array"], _) => "put it in a list: [ ... ]".into(),
                (["boolean"], _) => "write true or false, without quotes".into(),
                (["integer"], _) => "write a whole number, without quotes".into(),
                (["object"], _) if !keys(rule).is_empty() => {
                    format!("write {{ ... }} with keys of {}", listed(keys(rule)))
                }
                _ => format!("write it as a JSON {}", types.join(" or ")),
            };
            problems.at(pointer, format!("expected {}, found {}", types.join(" or "), brief(found)), help);
        }
        Kind::MinProperties { .. } | Kind::MaxProperties { .. } if keys(rule).contains(&"repeat") => {
            problems.at(pointer, "this object is not one kind of data", "give `hex` alone, or `text` and `repeat`");
        }
        Kind::MinProperties { .. } | Kind::MaxProperties { .. } => {
            problems.at(pointer, "this object takes exactly one key", format!("give one of {}", listed(keys(rule))));
        }
        Kind::Constant { expected_value } => {
            problems.at(
                pointer,
                format!("this pgcase does not read {}", brief(found)),
                format!("write {expected_value}"),
            );
        }
        Kind::MinItems { .. } | Kind::MinLength { .. } => problems.at(pointer, "this must not be empty", "fill it in"),
        _ => {
            let help = rule["patternErrorMessage"].as_str().unwrap_or("keep it within that limit");
            problems.at(pointer, error.masked_with(brief(found)).to_string(), help);
        }
    }
    problems.damage(fault.clone());
    faults.push(fault);
}

fn brief(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        scalar => scalar.to_string().chars().take(60).collect(),
    }
}

/// Takes out the key of the manifest, case or step that holds the fault.
fn remove(value: &mut Value, pointer: &str) {
    let segments: Vec<&str> = pointer.split('/').skip(1).collect();
    let depth = match segments[..] {
        [] | ["cases", _] | ["cases", _, "steps", _] => {
            value.pointer_mut(pointer).into_iter().for_each(|whole| *whole = json!({}));
            return;
        }
        ["cases", _, "steps", _, "expect", _, ..] => 6,
        ["cases", _, "steps", _, _, ..] => 5,
        ["cases", _, _, ..] => 3,
        ["targets", _, ..] => 2,
        _ => 1,
    };
    let parent: String = segments[..depth - 1].iter().map(|segment| format!("/{segment}")).collect();
    if let Some(Value::Object(keys)) = value.pointer_mut(&parent) {
        keys.swap_remove(&unescape(segments[depth - 1]));
    }
}
