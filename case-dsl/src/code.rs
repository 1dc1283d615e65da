//! SQLSTATE codes, and the table of those that PostgreSQL defines.

use crate::value::word;
use databake::{Bake, CrateEnv, TokenStream, quote};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{borrow::Cow, fmt, str::FromStr, sync::LazyLock};

/// Five digits or capital letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SqlState([u8; 5]);

/// One row of the code table.
#[derive(Debug)]
pub struct Condition {
    pub code: SqlState,
    pub name: &'static str,
    /// Why the catalogue has no manifest for this code, where it has none.
    pub not_raised: Option<&'static str>,
}

static TABLE: LazyLock<Vec<Condition>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut cells = line.split('\t');
        let (code, name) = (cells.next()?.parse().ok()?, cells.next()?);
        let not_raised = match cells.next()? {
            "raised" => None,
            "unused" => Some("PostgreSQL 18 defines this code, but nothing in its source raises it."),
            "windows" => Some("Only SSPI authentication on Windows raises this code, and only into the server's log."),
            _ => return None,
        };
        Some(Condition { code, name, not_raised })
    };
    include_str!("../data/codes.tsv").lines().map(|line| row(line).expect("a row of codes.tsv")).collect()
});

/// The 262 codes of PostgreSQL 18, and 72000, which 17 removed, in order.
pub fn conditions() -> &'static [Condition] {
    &TABLE
}

/// The codes with this condition name, in either letter case. A few names belong to two classes.
pub fn named(name: &str) -> impl Iterator<Item = &'static Condition> {
    TABLE.iter().filter(move |condition| condition.name.eq_ignore_ascii_case(name))
}

impl SqlState {
    /// For constants. Panics unless the bytes are digits or capital letters.
    pub const fn new(code: &[u8; 5]) -> Self {
        let mut at = 0;
        while at < code.len() {
            assert!(code[at].is_ascii_digit() || code[at].is_ascii_uppercase(), "not a SQLSTATE");
            at += 1;
        }
        Self(*code)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a code is ASCII")
    }

    /// `None` for a code that an application defines.
    pub fn condition(self) -> Option<&'static Condition> {
        TABLE.binary_search_by_key(&self, |condition| condition.code).ok().map(|at| &TABLE[at])
    }

    pub fn class(&self) -> &str {
        &self.as_str()[..2]
    }

    pub fn class_name(self) -> Option<&'static str> {
        include_str!("../data/classes.tsv").lines().find_map(|line| line.strip_prefix(self.class())).map(str::trim)
    }
}

impl Bake for SqlState {
    fn bake(&self, env: &CrateEnv) -> TokenStream {
        let code = self.0.bake(env);
        quote!(case_dsl::SqlState::new(#code))
    }
}

impl Default for SqlState {
    fn default() -> Self {
        Self(*b"00000")
    }
}

impl FromStr for SqlState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match <[u8; 5]>::try_from(text.as_bytes()) {
            Ok(bytes) if bytes.iter().all(u8::is_ascii_alphanumeric) => Ok(Self(bytes.map(|b| b.to_ascii_uppercase()))),
            _ => Err(format!("`{text}` is not a SQLSTATE, which is five digits or letters")),
        }
    }
}

impl fmt::Display for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for SqlState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for SqlState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        word(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for SqlState {
    fn schema_name() -> Cow<'static, str> {
        "SqlState".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "integer"],
            "pattern": "^[0-9A-Za-z]{5}$",
            "patternErrorMessage": "a SQLSTATE is five digits or letters, such as \"23505\"",
            "minimum": 10000,
            "maximum": 99999,
        })
    }
}
