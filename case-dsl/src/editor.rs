//! What the published manifest schema adds for VS Code's JSON language service.

use crate::{
    code::{self, Condition},
    manifest::ACTIONS,
};
use schemars::{
    Schema,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value, json};

pub fn equip(mut schema: Schema) -> Value {
    RecursiveTransform(count_only_known_keys).transform(&mut schema);
    let mut schema = schema.to_value();
    let definitions = &mut schema["definitions"];
    definitions["Step"]["if"] = only_known_keys(&definitions["Step"]["properties"]);
    // A bare `oneOf` would say only that several schemas match, or ask for the first action.
    definitions["Step"]["then"] = json!({
        "if": { "oneOf": ACTIONS.map(|action| json!({ "required": [action] })) },
        "else": { "not": { "type": "object" }, "errorMessage": format!("A step has exactly one action: {}.", ACTIONS.join(", ")) },
    });
    // Snippets offer the known codes without forbidding an application's own.
    definitions["KnownCodes"] = json!({ "defaultSnippets": Value::from_iter(code::conditions().iter().map(snippet)) });
    for name in ["SqlState", "CodeMatcher"] {
        definitions[name]["allOf"] = json!([{ "$ref": "#/definitions/KnownCodes" }]);
    }
    schema
}

/// The editor matches what is typed against a snippet's text, not its label. So the name is in the text, inside a
/// substitution that always comes out empty.
fn snippet(Condition { code, name, .. }: &Condition) -> Value {
    json!({ "label": format!("{code} {name}"), "bodyText": format!("\"{code}\"${{TM_SELECTED_TEXT/{name}|.*//gs}}") })
}

fn only_known_keys(properties: &Value) -> Value {
    let keys: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).map(|key| regex::escape(key)).collect();
    json!({ "propertyNames": { "pattern": format!("^({})$", keys.join("|")) } })
}

/// A misspelt key is one mistake: while an object has an unknown key, none is called missing or one too many.
fn count_only_known_keys(schema: &mut Schema) {
    let Some(condition) = schema.get("properties").map(only_known_keys) else { return };
    let take = |key: &str| schema.as_object_mut()?.shift_remove_entry(key);
    let mut counts: Map<_, _> = ["required", "maxProperties", "dependencies"].into_iter().filter_map(take).collect();
    if counts.is_empty() {
        return;
    }
    if let (Some(condition), Some(then)) = (schema.remove("if"), schema.remove("then")) {
        counts.extend([("if".into(), condition), ("then".into(), then)]);
    }
    schema.insert("if".into(), condition);
    schema.insert("then".into(), counts.into());
}
