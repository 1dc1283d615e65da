//! What a step must observe.

use crate::{
    SqlState,
    field::{self, Field, Fields},
    value::Matcher,
    wire::Reply,
};
use databake::Bake;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The checks of one step. A key that is `null` is not checked, except `error`, which then means no error.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema, Bake)]
#[serde(default, deny_unknown_fields)]
#[databake(path = case_dsl::expect)]
pub struct Expect {
    /// The step gets an error with these fields. Without this key, any error fails the case.
    #[schemars(schema_with = "error_schema")]
    pub error: Option<Fields>,
    /// These notices arrive, in this order, among the step's notices. `[]` means none at all.
    #[schemars(schema_with = "notices_schema")]
    pub notices: Option<Vec<Fields>>,
    /// The last statement's rows, compared as text: `1` is "1", `true` is "t", `null` is NULL.
    pub rows: Option<Vec<Vec<Matcher>>>,
    /// The last statement's command tag, such as "INSERT 0 1".
    #[schemars(with = "Matcher")]
    pub tag: Option<Matcher>,
    /// The transaction status that ReadyForQuery gives.
    pub status: Option<TxStatus>,
    /// Whether the server closes the session.
    pub closed: Option<bool>,
    /// The protocol messages that come back, all of them and in order, notices and parameter changes aside.
    pub replies: Option<Vec<Reply>>,
    /// Every log format of the server holds such a record for this session, written since its previous step.
    #[schemars(schema_with = "log_schema")]
    pub log: Option<Fields>,
}

fn error_schema(generator: &mut SchemaGenerator) -> Schema {
    field::schema(generator, false)
}

fn log_schema(generator: &mut SchemaGenerator) -> Schema {
    field::schema(generator, true)
}

fn notices_schema(generator: &mut SchemaGenerator) -> Schema {
    let mut notice = error_schema(generator);
    notice.insert("type".into(), "object".into());
    json_schema!({ "type": ["array", "null"], "items": notice })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Bake)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(inline)]
#[databake(path = case_dsl::expect)]
pub enum TxStatus {
    Idle,
    InTrans,
    InError,
}

impl Expect {
    /// Whether the client must be sent this code, as an error or a notice.
    pub fn client_gets(&self, code: SqlState) -> bool {
        self.error.iter().chain(self.notices.iter().flatten()).any(|fields| asks_for(fields, code))
    }

    pub fn log_gets(&self, code: SqlState) -> bool {
        self.log.as_ref().is_some_and(|fields| asks_for(fields, code))
    }

    /// Every set of fields, with the key that holds it.
    pub(crate) fn field_sets(&mut self) -> impl Iterator<Item = (&'static str, &mut Fields)> {
        let notices = self.notices.iter_mut().flatten().map(|fields| ("notices", fields));
        self.error.iter_mut().map(|f| ("error", f)).chain(notices).chain(self.log.iter_mut().map(|f| ("log", f)))
    }

    /// Calls `visit` on every literal, `contains` and `matches`, with the key that holds it.
    pub fn each_leaf(&mut self, mut visit: impl FnMut(&'static str, &mut Matcher)) {
        let mut each = |key, matcher: &mut Matcher| matcher.each_leaf(&mut |leaf| visit(key, leaf));
        self.field_sets().for_each(|(key, fields)| fields.values_mut().for_each(|matcher| each(key, matcher)));
        self.rows.iter_mut().flatten().flatten().for_each(|matcher| each("rows", matcher));
        self.tag.iter_mut().for_each(|matcher| each("tag", matcher));
    }
}

fn asks_for(fields: &Fields, code: SqlState) -> bool {
    fields.get(&Field::Sqlstate).is_some_and(|matcher| matcher.names(code.as_str()))
}
