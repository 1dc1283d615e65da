//! The JSON Schemas of manifests and evidence, generated from the types.

use crate::{editor, evidence::Record, manifest::Manifest};
use schemars::{
    Schema, SchemaGenerator,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Value, json};
use std::sync::LazyLock;

/// The rules alone. The loader compiles these at each start, and has no use for what only helps an editor.
pub(crate) static MANIFEST: LazyLock<Value> = LazyLock::new(|| rules().to_value());

/// Draft-07, which is what VS Code implements in full.
fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().into_generator()
}

pub fn manifest() -> Value {
    editor::equip(rules())
}

fn rules() -> Schema {
    let mut schema = generator().into_root_schema_for::<Manifest>();
    // `null` means something under `expect`, and nowhere else.
    let expect = schema.pointer_mut("/definitions/Expect").map(Value::take).expect("Expect is defined");
    RecursiveTransform(refuse_nulls).transform(&mut schema);
    *schema.pointer_mut("/definitions/Expect").expect("Expect is defined") = expect;
    RecursiveTransform(sharpen).transform(&mut schema);
    schema
}

pub fn evidence() -> Value {
    let mut schema = rules().to_value();
    let mut generator = generator();
    schema["title"] = "pgcase evidence".into();
    schema["description"] = "A manifest, with a record of what its cases did on each target.".into();
    schema["required"] = json!(["schema", "sqlstate", "cases", "snippets", "runtime"]);
    schema["properties"]["runtime"]["items"] = generator.subschema_for::<Record>().to_value();
    schema["properties"]["runtime"]["minItems"] = 1.into();
    for (name, definition) in generator.take_definitions(true) {
        schema["definitions"][name] = definition;
    }
    schema
}

/// Undoes what `Option` adds to a property: a key is left out, not set to `null`.
fn refuse_nulls(schema: &mut Schema) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for property in properties.values_mut().filter_map(Value::as_object_mut) {
        if let Some(Value::Array(mut alternatives)) = property.shift_remove("anyOf") {
            let Value::Object(inner) = alternatives.swap_remove(0) else { continue };
            if inner.contains_key("$ref") {
                property.insert("allOf".into(), json!([inner]));
            } else {
                inner.into_iter().for_each(|(key, value)| _ = property.entry(key).or_insert(value));
            }
        }
        for key in ["type", "enum"] {
            if let Some(Value::Array(items)) = property.get_mut(key) {
                items.retain(|item| item != "null" && !item.is_null());
            }
        }
    }
}

/// Makes each mistake give one precise error, and keeps the editor from offering empty defaults.
fn sharpen(schema: &mut Schema) {
    schema.remove("default");
    if let Some(Value::String(format)) = schema.remove("format")
        && format == "uint32"
    {
        schema.insert("maximum".into(), u32::MAX.into());
    }
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
        schema
            .insert("enumDescriptions".into(), variants.iter().map(|variant| variant["description"].clone()).collect());
    }
    if schema.get("enum").or(schema.get("const")).is_some() {
        for key in ["type", "minimum", "maximum"] {
            schema.remove(key);
        }
    }
}
