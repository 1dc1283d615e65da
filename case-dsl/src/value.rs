//! The values that a manifest writes: scalars, matchers and bytes.

use crate::version::{OLDEST_MAJOR, RANGE_FORMS, RANGE_PATTERN};
use databake::Bake;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use std::borrow::Cow;

/// The most bytes that one piece of [`Data`] may repeat to.
pub const DATA_LIMIT: u64 = 1 << 30;

/// Implements `JsonSchema` for a type that takes several JSON shapes. One schema with a list of types gives one
/// precise error, where the derived `anyOf` says only that no alternative fits.
macro_rules! shapes {
    ($type:ident, |$generator:pat_param| $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}
pub(crate) use shapes;

/// Reads a string, or a number as its text.
pub(crate) fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Scalar::deserialize(deserializer)?.0.ok_or_else(|| de::Error::custom("expected text, found null"))
}

/// A value in PostgreSQL's text form, or NULL.
#[derive(Clone, Debug, PartialEq, Serialize, Bake)]
#[databake(path = case_dsl::value)]
pub struct Scalar(pub Option<String>);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Null => Ok(Self(None)),
            Value::Bool(yes) => Ok(Self(Some(if yes { "t" } else { "f" }.into()))),
            Value::Number(number) => Ok(Self(Some(number.to_string()))),
            Value::String(text) => Ok(Self(Some(text))),
            _ => Err(de::Error::custom("expected a string, number, boolean or null")),
        }
    }
}

shapes!(Scalar, |_| { "type": ["string", "number", "boolean", "null"] });

/// The value of a server setting.
#[derive(Clone, Debug, PartialEq, Bake)]
#[databake(path = case_dsl::value)]
pub struct Setting(pub String);

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bool(on) => Ok(Self(if on { "on" } else { "off" }.into())),
            other => word(other).map(Self).map_err(de::Error::custom),
        }
    }
}

shapes!(Setting, |_| { "type": ["string", "number", "boolean"] });

/// A version range as written. The loader parses it, so that it can point at a bad one.
#[derive(Clone, Debug, Deserialize)]
pub struct Versions(#[serde(deserialize_with = "word")] pub String);

shapes!(Versions, |_| {
    "type": ["string", "number"],
    "pattern": RANGE_PATTERN,
    "patternErrorMessage": RANGE_FORMS,
    "minimum": OLDEST_MAJOR,
    "exclusiveMaximum": 1000,
});

/// What a value must be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Bake)]
#[serde(rename_all = "snake_case")]
#[databake(path = case_dsl::value)]
pub enum Matcher {
    Contains(String),
    Matches(String),
    Not(Box<Matcher>),
    OneOf(Vec<Matcher>),
    #[serde(untagged)]
    Is(Scalar),
}

impl JsonSchema for Matcher {
    fn schema_name() -> Cow<'static, str> {
        "Matcher".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        matcher_schema(generator.subschema_for::<Self>())
    }
}

/// The schema of a matcher whose `not` and `one_of` hold `inner`.
pub(crate) fn matcher_schema(inner: Schema) -> Schema {
    json_schema!({
        "type": ["string", "number", "boolean", "null", "object"],
        "properties": {
            "contains": { "description": "The value holds this text.", "type": "string", "minLength": 1 },
            "matches": {
                "description": "This regular expression (Rust syntax) finds a match in the value. Anchor it with ^ and $.",
                "type": "string",
                "minLength": 1,
            },
            "not": {
                "description": "The value is anything else. {\"not\": null} means that it is present.",
                "allOf": [inner],
            },
            "one_of": { "description": "The value is one of these.", "type": "array", "minItems": 1, "items": inner },
        },
        "additionalProperties": false,
        "minProperties": 1,
        "maxProperties": 1,
    })
}

impl Matcher {
    /// Calls `visit` on each literal, `contains` and `matches` inside.
    pub fn each_leaf(&mut self, visit: &mut impl FnMut(&mut Matcher)) {
        match self {
            Self::Not(inner) => inner.each_leaf(visit),
            Self::OneOf(all) => all.iter_mut().for_each(|inner| inner.each_leaf(visit)),
            leaf => visit(leaf),
        }
    }

    /// Whether it asks for exactly this text, alone or as one of several.
    pub fn names(&self, text: &str) -> bool {
        match self {
            Self::Is(value) => value.0.as_deref() == Some(text),
            Self::OneOf(all) => all.iter().any(|inner| inner.names(text)),
            _ => false,
        }
    }
}

/// Bytes to send: text, text repeated, or hexadecimal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Bake)]
#[serde(untagged)]
#[databake(path = case_dsl::value)]
pub enum Data {
    Text(String),
    Hex { hex: String },
    Repeat { text: String, repeat: u64 },
    List(Vec<Data>),
}

pub(crate) fn hex_schema() -> Schema {
    json_schema!({
        "description": "Bytes as pairs of hexadecimal digits. Spaces between the pairs are allowed.",
        "type": "string",
        "pattern": "^ *([0-9a-fA-F]{2} *)*$",
        "patternErrorMessage": "write bytes as pairs of hexadecimal digits, such as \"ff 00\"",
    })
}

/// The bytes of hexadecimal text that the schema has accepted.
pub fn unhex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap_or_default()
}

shapes!(Data, |generator| {
    "type": ["string", "object", "array"],
    "items": generator.subschema_for::<Data>(),
    "properties": {
        "hex": hex_schema(),
        "text": { "description": "Text to repeat.", "type": "string" },
        "repeat": { "description": "How many times `text` is sent.", "type": "integer", "minimum": 1, "maximum": DATA_LIMIT },
    },
    "additionalProperties": false,
    "minProperties": 1,
    "dependencies": { "hex": { "maxProperties": 1 }, "text": ["repeat"], "repeat": ["text"] },
});

impl Data {
    /// Each run of bytes, with the number of times it comes.
    pub fn runs(&self) -> Vec<(Vec<u8>, u64)> {
        match self {
            Self::Text(text) => vec![(text.clone().into(), 1)],
            Self::Hex { hex } => vec![(unhex(hex), 1)],
            Self::Repeat { text, repeat } => vec![(text.clone().into(), *repeat)],
            Self::List(all) => all.iter().flat_map(Self::runs).collect(),
        }
    }

    pub fn size(&self) -> u64 {
        self.runs().iter().fold(0, |sum, (bytes, times)| sum.saturating_add(times.saturating_mul(bytes.len() as u64)))
    }
}

/// A parameter of a statement: a value in text format, or bytes in binary format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Bake)]
#[serde(untagged)]
#[databake(path = case_dsl::value)]
pub enum Param {
    Text(Scalar),
    Binary { hex: String },
}

shapes!(Param, |_| {
    "type": ["string", "number", "boolean", "null", "object"],
    "properties": { "hex": hex_schema() },
    "additionalProperties": false,
    "minProperties": 1,
});
