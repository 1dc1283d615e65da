//! The language page, and values on their way through SQL.

use crate::{
    case,
    support::{CATALOGUE, Desk, manifest},
};
use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use serde_json::{Value, json};

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{CATALOGUE}/../{name}")).unwrap()
}

#[test]
fn every_example_of_the_language_page_and_the_readme_passes() {
    let (desk, text) = (Desk::new(), page("docs/language.md") + &page("README.md"));
    let examples: Vec<_> = text.split("```json\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    for (number, example) in examples.iter().enumerate() {
        desk.write(&format!("examples/{number}.json"), example);
    }
    desk.pgcase(&["run", "examples", "--target", "10,18"])
        .exits(0)
        .says(&format!("{} passed, 0 failed, 0 errored, 0 skipped", 2 * examples.len()));
}

#[test]
fn the_language_page_names_every_key() {
    fn check(schema: &Value, page: &str) {
        for key in schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys()) {
            assert!(
                page.contains(&format!("`{key}`")) || page.contains(&format!("\"{key}\"")),
                "the page lacks `{key}`"
            );
        }
        let inner = schema
            .as_object()
            .into_iter()
            .flat_map(|keys| keys.values())
            .chain(schema.as_array().into_iter().flatten());
        inner.for_each(|inner| check(inner, page));
    }
    check(&case_dsl::schema::manifest(), &page("docs/language.md"));
}

#[test]
fn any_captured_value_comes_back_unchanged_through_sql() {
    let pieces = prop::sample::select(
        &["'", "\\", "$$", "${schema}", "$tag$", "--", "/*", "\"", ";", "\n", "\r", "é", "E'", "\\x24"][..],
    );
    let strategy = prop::collection::vec(prop_oneof![pieces.prop_map(String::from), "[^\0\u{FFFD}]{1,3}"], 0..8);
    let mut runner = TestRunner::new_with_rng(Default::default(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let mut round_trip = |number: usize| {
        let text = strategy.new_tree(&mut runner).unwrap().current().concat();
        let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        let same = json!({ "rows": [[hex]] });
        let steps = json!([
            { "sql": format!("SET escape_string_warning = off; SET standard_conforming_strings = {}", number % 2) },
            { "sql": format!("SELECT convert_from(decode('{hex}', 'hex'), 'UTF8')"), "capture": "value" },
            { "sql": "SELECT encode(convert_to(${value}, 'UTF8'), 'hex')", "expect": same },
            { "sql": "SELECT encode(convert_to($1, 'UTF8'), 'hex')", "params": ["${value}"], "expect": same },
            { "statement": "bound", "bind": { "word": "${value}" }, "expect": same },
            { "sql": "CREATE FUNCTION f() RETURNS text LANGUAGE sql AS $$ SELECT ${value}::text $$; SELECT f()", "expect": { "rows": [["${value}"]] } },
        ]);
        case(&format!("value_{number}"), steps)
    };
    let mut document = manifest("22012", (0..100).map(&mut round_trip).collect());
    let snippet = |number| json!({ "id": format!("value_{number}"), "statements": { "bound": "SELECT encode(convert_to(word, 'UTF8'), 'hex')" } });
    document["snippets"] = (0..100).map(snippet).collect();
    Desk::new()
        .write_json("case.json", &document)
        .pgcase(&["run", "case.json", "--reuse-sessions"])
        .exits(0)
        .says("100 passed");
}

#[test]
fn null_is_captured_as_null() {
    let steps = json!([
        { "sql": "SELECT NULL", "capture": "nothing" },
        { "sql": "SELECT ${nothing} IS NULL, $1::text", "params": ["${nothing}"], "expect": { "rows": [[true, "${nothing}"]] } },
    ]);
    Desk::new().run(json!([case("null", steps)]), &[]).0.exits(0);
}

#[test]
fn bytes_that_are_not_utf8_stay_visible_in_rows_errors_and_both_logs() {
    let latin = json!({ "message_primary": "caf\u{FFFD}E9" });
    let steps = json!([
        { "sql": "CREATE DATABASE ${unique} ENCODING 'LATIN1' TEMPLATE template0" },
        { "connect": "latin", "database": "${unique}" },
        { "session": "latin", "sql": "SET client_encoding = 'LATIN1'; SELECT chr(233)", "expect": { "rows": [["\u{FFFD}E9"]] } },
        { "session": "latin", "sql": "DO $$ BEGIN RAISE 'caf%', chr(233); END $$", "expect": { "error": latin, "log": latin } },
    ]);
    let needs = json!({ "needs": ["superuser"], "teardown": ["DROP DATABASE ${unique}"] });
    Desk::new().run(json!([crate::with(case("latin", steps), needs)]), &[]).0.exits(0);
}
