//! One readable layout for manifests: keys in the schema's order, and on one line whatever fits on one.

use crate::schema::MANIFEST;
use serde_json::Value;

const WIDTH: usize = 120;

pub fn format(manifest: &Value) -> String {
    let mut manifest = manifest.clone();
    order(&mut manifest, &MANIFEST);
    let mut text = String::new();
    write(&manifest, 0, 0, &mut text);
    text + "\n"
}

fn order(value: &mut Value, schema: &Value) {
    let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    let schema = reference.and_then(|reference| MANIFEST.pointer(&reference[1..])).unwrap_or(schema);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| order(item, &schema["items"])),
        Value::Object(keys) => {
            let rank =
                |key: &String| schema["properties"].as_object().and_then(|known| known.keys().position(|k| k == key));
            let mut entries: Vec<_> = std::mem::take(keys).into_iter().collect();
            entries.sort_by_key(|(key, _)| rank(key));
            for (key, mut value) in entries {
                order(&mut value, schema["properties"].get(&key).unwrap_or(&schema["additionalProperties"]));
                keys.insert(key, value);
            }
        }
        _ => {}
    }
}

/// Each member of a list or an object, after its key if it has one.
fn members(value: &Value) -> Vec<(String, &Value)> {
    match value {
        Value::Array(items) => items.iter().map(|item| (String::new(), item)).collect(),
        Value::Object(keys) => {
            keys.iter().map(|(key, value)| (format!("{}: ", Value::from(key.as_str())), value)).collect()
        }
        _ => Vec::new(),
    }
}

fn one_line(value: &Value) -> String {
    let inside: Vec<_> = members(value).into_iter().map(|(key, value)| key + &one_line(value)).collect();
    match value {
        _ if inside.is_empty() => value.to_string(),
        Value::Array(_) => format!("[{}]", inside.join(", ")),
        _ => format!("{{ {} }}", inside.join(", ")),
    }
}

fn write(value: &Value, indent: usize, used: usize, text: &mut String) {
    let (line, members) = (one_line(value), members(value));
    // The manifest, its cases and their lists of steps always open up, however short they are.
    let opens = indent == 0
        || value.get("steps").is_some()
        || (indent <= 6 && members.iter().any(|(key, item)| key.is_empty() && item.is_object()));
    if members.is_empty() || (!opens && used + line.chars().count() < WIDTH) {
        return text.push_str(&line);
    }
    let (open, close) = if value.is_array() { ('[', ']') } else { ('{', '}') };
    text.push(open);
    for (index, (key, member)) in members.iter().enumerate() {
        *text += &format!("{}\n{:width$}{key}", if index == 0 { "" } else { "," }, "", width = indent + 2);
        write(member, indent + 2, indent + 2 + key.chars().count(), text);
    }
    *text += &format!("\n{:indent$}{close}", "");
}
