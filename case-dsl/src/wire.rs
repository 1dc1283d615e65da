//! Protocol messages that a `wire` step sends, and the names of those that come back.

use crate::value::{Data, Param, hex_schema, shapes};
use databake::Bake;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Bake)]
#[serde(rename_all = "snake_case")]
#[databake(path = case_dsl::wire)]
pub enum Message {
    Query(String),
    Parse(Parse),
    Bind(Bind),
    Describe(Named),
    Execute(Execute),
    Close(Named),
    Sync,
    Flush,
    CopyData(Data),
    CopyDone,
    CopyFail(String),
    Raw(String),
}

fn about(mut schema: Schema, description: &str) -> Schema {
    schema.insert("description".into(), description.into());
    schema
}

shapes!(Message, |generator| {
    "type": ["string", "object"],
    "if": { "type": "string" },
    "then": { "enum": ["sync", "flush", "copy_done"] },
    "examples": ["sync", "flush", "copy_done"],
    "properties": {
        "query": { "description": "Query: SQL by the simple protocol.", "type": "string" },
        "parse": generator.subschema_for::<Parse>(),
        "bind": generator.subschema_for::<Bind>(),
        "describe": about(generator.subschema_for::<Named>(), "Describe a statement or a portal."),
        "execute": generator.subschema_for::<Execute>(),
        "close": about(generator.subschema_for::<Named>(), "Close a statement or a portal."),
        "copy_data": about(generator.subschema_for::<Data>(), "CopyData: data for a COPY FROM STDIN."),
        "copy_fail": { "description": "CopyFail: gives up a COPY, with this reason.", "type": "string" },
        "raw": about(hex_schema(), "Bytes in hexadecimal, sent as they are: type byte, length and body."),
    },
    "additionalProperties": false,
    "minProperties": 1,
    "maxProperties": 1,
});

/// Parse: prepares a statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Bake)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
#[databake(path = case_dsl::wire)]
pub struct Parse {
    /// The statement's name. Default: the unnamed statement.
    #[serde(default)]
    pub name: String,
    /// The statement's text.
    pub sql: String,
    /// The type OIDs of its parameters. Default: the server infers them.
    #[serde(default)]
    pub types: Vec<u32>,
}

/// Bind: makes a portal from a statement and values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Bake)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
#[databake(path = case_dsl::wire)]
pub struct Bind {
    /// The prepared statement. Default: the unnamed one.
    pub statement: String,
    /// The portal to make. Default: the unnamed one.
    pub portal: String,
    /// Values in text format, or {"hex": ...} in binary format.
    pub params: Vec<Param>,
}

/// Execute: runs a portal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Bake)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
#[databake(path = case_dsl::wire)]
pub struct Execute {
    /// The portal to run. Default: the unnamed one.
    pub portal: String,
    /// Suspends the portal after this many rows. Default: no limit.
    pub max_rows: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Bake)]
#[serde(rename_all = "snake_case")]
#[databake(path = case_dsl::wire)]
pub enum Named {
    Statement(String),
    Portal(String),
}

shapes!(Named, |_| {
    "type": "object",
    "properties": {
        "statement": { "description": "A prepared statement's name; \"\" is the unnamed one.", "type": "string" },
        "portal": { "description": "A portal's name; \"\" is the unnamed one.", "type": "string" },
    },
    "additionalProperties": false,
    "minProperties": 1,
    "maxProperties": 1,
});

/// A message from the server, by its name in the protocol's documentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Bake)]
#[databake(path = case_dsl::wire)]
pub enum Reply {
    ParseComplete,
    BindComplete,
    CloseComplete,
    ParameterDescription,
    RowDescription,
    NoData,
    DataRow,
    CommandComplete,
    EmptyQueryResponse,
    PortalSuspended,
    CopyInResponse,
    CopyOutResponse,
    CopyBothResponse,
    CopyData,
    CopyDone,
    FunctionCallResponse,
    ErrorResponse,
    ReadyForQuery,
}
