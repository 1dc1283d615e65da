//! The fields of an error, a notice or a log record.

use crate::{
    SqlState,
    value::{Matcher, matcher_schema},
};
use databake::Bake;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use std::{borrow::Cow, collections::BTreeMap};

macro_rules! fields {
    ($($variant:ident $name:literal $tag:literal $logged:literal $about:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, Bake)]
        #[databake(path = case_dsl::field)]
        pub enum Field {
            $(#[doc = $about] #[serde(rename = $name)] $variant,)*
        }

        impl Field {
            pub const ALL: &[Field] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The field that this byte stands for in an ErrorResponse or a NoticeResponse.
            pub fn from_tag(tag: u8) -> Option<Self> {
                match tag { $($tag => Some(Self::$variant),)* _ => None }
            }

            /// Whether csvlog and jsonlog hold it.
            pub fn is_logged(self) -> bool {
                match self { $(Self::$variant => $logged,)* }
            }

            fn about(self) -> &'static str {
                match self { $(Self::$variant => $about,)* }
            }
        }
    };
}

fields! {
    Sqlstate "sqlstate" b'C' true "The five-character code.",
    Severity "severity" b'S' true "ERROR, FATAL, PANIC, WARNING, NOTICE, INFO, LOG or DEBUG, in the server's language.",
    SeverityNonlocalized "severity_nonlocalized" b'V' false "The severity, never translated.",
    MessagePrimary "message_primary" b'M' true "The main message.",
    MessageDetail "message_detail" b'D' true "The DETAIL line.",
    MessageHint "message_hint" b'H' true "The HINT line.",
    StatementPosition "statement_position" b'P' true "Where in the statement the fault is, in characters from 1.",
    InternalPosition "internal_position" b'p' true "Where in `internal_query` the fault is.",
    InternalQuery "internal_query" b'q' true "A statement that the server itself issued, as from a function.",
    Context "context" b'W' true "The CONTEXT lines: the call stack, or the line of COPY data.",
    SchemaName "schema_name" b's' false "The schema of the object at fault.",
    TableName "table_name" b't' false "The table at fault.",
    ColumnName "column_name" b'c' false "The column at fault.",
    DatatypeName "datatype_name" b'd' false "The data type at fault.",
    ConstraintName "constraint_name" b'n' false "The constraint or index at fault.",
    SourceFile "source_file" b'F' true "The file of PostgreSQL's source that raised it.",
    SourceLine "source_line" b'L' true "The line in `source_file`. It differs between builds of one version.",
    SourceFunction "source_function" b'R' true "The function of PostgreSQL's source that raised it.",
}

/// What the named fields must be. Other fields may be anything.
pub type Fields = BTreeMap<Field, Matcher>;

/// A matcher whose literals are codes.
struct CodeMatcher;

impl JsonSchema for CodeMatcher {
    fn schema_name() -> Cow<'static, str> {
        "CodeMatcher".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = matcher_schema(generator.subschema_for::<Self>());
        schema.ensure_object().append(SqlState::json_schema(generator).ensure_object());
        schema.insert("type".into(), json!(["string", "integer", "null", "object"]));
        schema
    }
}

/// The schema of [`Fields`], with every field or only those of a log record.
pub(crate) fn schema(generator: &mut SchemaGenerator, logged_only: bool) -> Schema {
    let property = |field: &Field| {
        let matcher = match field {
            Field::Sqlstate => generator.subschema_for::<CodeMatcher>(),
            _ => generator.subschema_for::<Matcher>(),
        };
        (field.name().to_owned(), json!({ "description": field.about(), "allOf": [matcher] }))
    };
    let properties: Map<_, _> = Field::ALL.iter().filter(|f| f.is_logged() || !logged_only).map(property).collect();
    json_schema!({ "type": ["object", "null"], "properties": properties, "additionalProperties": false })
}
