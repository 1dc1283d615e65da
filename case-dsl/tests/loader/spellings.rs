//! Manifests as people save and type them, and as evidence repeats them.

use crate::{FULL, full, load, meaning, problems};
use case_dsl::{
    Version,
    document::canonical_sha256,
    layout,
    load::{manifests_in, parse},
    plan::Plan,
};
use serde_json::{Value, json};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    for text in [FULL.to_owned(), FULL.replace('\n', "\r\n"), FULL.replace('\n', "\r")] {
        let marked = format!("\u{feff}{text}");
        for bytes in [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into(), text.into()] {
            assert_eq!(load(bytes), load(FULL));
        }
    }
}

#[test]
fn errors_keep_their_place_in_any_encoding() {
    let broken = FULL.replace("\"repair\"", "\"repiar\"");
    let saved = utf16(&format!("\u{feff}{}", broken.replace('\n', "\r\n")), u16::to_le_bytes);
    assert_eq!(format!("{:?}", problems(saved)), format!("{:?}", problems(broken)));
}

#[test]
fn other_encodings_are_named_and_not_guessed() {
    let latin1 = b"{\n \"meaning\": \"caf\xe9\" }".to_vec();
    for (bytes, line, column) in [(latin1, 2, 17), (utf16("{}", u16::to_le_bytes), 1, 2)] {
        let [problem] = &problems(bytes)[..] else { panic!("not one problem") };
        assert_eq!((problem.place.line, problem.place.column, &*problem.help), (line, column, "save it as UTF-8"));
    }
}

#[test]
fn codes_in_lower_case_and_numbers_mean_the_same() {
    let typed = FULL.replace("22P02", "22p02").replace("\"22003\"", "22003").replace("[\"10\"", "[10");
    let typed = typed.replace("\"version\": \"10\"", "\"version\": 10").replace("invalid_text", "INVALID_TEXT");
    let (mut typed, clean) = (meaning(load(typed)), meaning(load(FULL)));
    typed.header.document = clean.header.document.clone();
    assert_eq!(typed, clean);
}

#[test]
fn a_number_means_what_was_typed() {
    let plan = load(FULL.replace("\"17.10+\"", "17.10").replace("[[1]]", "[[1.50, 9007199254740993, -0]]"));
    assert!(plan.cases[0].supports(Version { major: 17, minor: 10 }));
    assert!(!plan.cases[0].supports(Version { major: 17, minor: 1 }));
    assert_eq!(json!(plan.cases[1].steps[7].expect.rows), json!([["1.50", "9007199254740993", "-0"]]));
}

#[test]
fn a_count_may_have_a_point_or_an_exponent() {
    let typed = FULL.replace("500", "5e2").replace("[23]", "[23.0]").replace("\"schema\": 1", "\"schema\": 1.0");
    assert_eq!(meaning(load(typed)), meaning(load(FULL)));
    assert!(load(FULL.replace("\"fsync\": false", "\"repeat\": 1.0")).header.document.json.contains("\"1.0\""));
}

fn evidence_of(plan: &Plan) -> Value {
    let document = &plan.header.document;
    let mut evidence: Value = serde_json::from_str(&document.json).unwrap();
    let origin = json!({ "sha256": document.sha256, "derived": document.derived });
    evidence["runtime"] = json!([{ "case_manifest": origin, "seconds": [1.0, 0.000001], "row": "\0" }]);
    evidence
}

#[test]
fn evidence_loads_as_the_manifest_that_it_came_from() {
    let mut without_snippets = full();
    without_snippets.as_object_mut().unwrap().shift_remove("snippets");
    without_snippets["cases"].as_array_mut().unwrap().remove(0);
    for manifest in [full(), without_snippets] {
        let plan = load(manifest.to_string());
        assert_eq!(plan.header.document.sha256, canonical_sha256(&manifest));
        let again = load(evidence_of(&plan).to_string());
        assert_eq!(again.header, plan.header);
        assert_eq!(meaning(again), meaning(plan));
    }
}

#[test]
fn edited_evidence_is_another_manifest() {
    let plan = load(FULL);
    let edited = load(evidence_of(&plan).to_string().replace("pg_sleep(9)", "pg_sleep(8)"));
    assert_ne!(edited.header.document.sha256, plan.header.document.sha256);
}

#[test]
fn evidence_cannot_pass_off_a_written_part_as_derived() {
    let (mut evidence, mut rest) = (full(), full());
    rest["cases"][0].as_object_mut().unwrap().shift_remove("steps");
    let origin = json!({ "sha256": canonical_sha256(&rest), "derived": ["/cases/0/steps"] });
    evidence["runtime"] = json!([{ "case_manifest": origin }]);
    assert_eq!(load(evidence.to_string()).header, load(FULL).header);
}

#[test]
fn layout_leaves_results_as_they_were_recorded() {
    let evidence = evidence_of(&load(FULL));
    let text = layout::format(&parse("m.json", evidence.to_string().as_bytes()).unwrap());
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), evidence);
}

#[test]
fn layout_restores_the_order_of_keys() {
    let mut sorted = full();
    sorted["cases"][1].sort_all_objects();
    sorted.as_object_mut().unwrap().sort_keys();
    assert_eq!(layout::format(&sorted), FULL);
}

#[test]
fn derived_snippets_keep_every_statement() {
    let plan = load(FULL.replace("{ \"until\"", "{ \"name\": \"setup_1\", \"until\""));
    let statements = &evidence_of(&plan)["snippets"][1]["statements"];
    assert_eq!((&statements["setup_1"], &statements["setup_1_"]), (&json!("CREATE TABLE t ()"), &json!("SELECT 1")));
}

#[test]
fn a_folder_holds_its_visible_json_files() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["b.json", "A.JSON", "._b.json", "manifest.schema.json", "b.json~", "notes.md"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    assert_eq!(manifests_in(folder.path()).unwrap(), ["A.JSON", "b.json"].map(|name| folder.path().join(name)));
}
