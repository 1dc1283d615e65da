//! Validation against the generated schema, in an author's words.

use super::{
    problem::{Problems, closest, listed, suggest},
    source::{join, unescape},
};
use crate::{code, schema::MANIFEST as SCHEMA};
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
    let parent = error.schema_path().as_str().rsplit_once('/').map_or("", |(parent, _)| parent);
    SCHEMA.pointer(parent).unwrap_or(&Value::Null)
}

fn report(error: &ValidationError, problems: &mut Problems, faults: &mut Vec<String>) {
    let (pointer, rule, found) = (error.instance_path().as_str(), rule(error), error.instance().as_ref());
    let mut fault = pointer.to_owned();
    let text = found.as_str().map_or_else(|| brief(found), |text| text.chars().take(60).collect());
    match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            for key in unexpected {
                let known = keys(rule);
                let alias =
                    ALIASES.iter().find(|(other, ours)| other == key && known.contains(ours)).map(|pair| pair.1);
                let (meant, help) = match alias {
                    _ if known.contains(&"expect")
                        && keys(&SCHEMA["definitions"]["Expect"]).contains(&key.as_str()) =>
                    {
                        (Some("expect"), "it belongs under `expect`".into())
                    }
                    _ if known.contains(&"notices") && crate::field::Field::ALL.iter().any(|f| f.name() == key) => {
                        (None, "it belongs under `error`".into())
                    }
                    Some(ours) => (alias, format!("did you mean `{ours}`?")),
                    None => (closest(key, known.clone()), suggest(key, known)),
                };
                problems.at_key(&join(pointer, key), format!("unknown key `{key}`"), help);
                problems.damage(join(pointer, meant.unwrap_or(key)));
                faults.push(join(pointer, key));
            }
            return;
        }
        Kind::Required { property } => {
            let key = property.as_str().unwrap_or_default();
            fault = join(pointer, key);
            // A misspelt key is one mistake, and is reported as unknown.
            let mut typed = found.as_object().into_iter().flat_map(|all| all.keys());
            if !typed.any(|typed| typed != key && closest(typed, keys(rule)) == Some(key)) {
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
        Kind::Pattern { .. } => {
            let help = match code::named(&text).next().filter(|_| pointer.ends_with("/sqlstate")) {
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
        Kind::MinProperties { .. } | Kind::MaxProperties { .. } => {
            let help =
                if keys(rule).is_empty() { "keep one".into() } else { format!("give one of {}", listed(keys(rule))) };
            problems.at(pointer, "this object takes exactly one key", help);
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
        _ => 1,
    };
    let parent: String = segments[..depth - 1].iter().map(|segment| format!("/{segment}")).collect();
    if let Some(Value::Object(keys)) = value.pointer_mut(&parent) {
        keys.shift_remove(&unescape(segments[depth - 1]));
    }
}
