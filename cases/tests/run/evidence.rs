//! What a run stores, and what it leaves alone.

use crate::{
    case,
    support::{CATALOGUE, Desk, manifest, read_json},
    with,
};
use case_dsl::document::{canonical_sha256, sha256};
use serde_json::{Value, json};
use std::{fs, process::Stdio};

fn stored(desk: &Desk, name: &str) -> Vec<String> {
    let document = desk.read_json(&format!("evidence/{name}"));
    let ids = |record: &Value| {
        format!("{}: {}", record["target"].as_str().unwrap(), record["cases"].to_string().replace('"', ""))
    };
    document["runtime"].as_array().unwrap().iter().map(ids).collect()
}

fn plain(ids: &[&str]) -> Value {
    manifest("22012", ids.iter().map(|id| case(id, json!([]))).collect())
}

#[test]
fn evidence_of_every_status_is_valid_and_its_hashes_are_right() {
    let logged = json!([{ "sql": "SELECT 1/0", "proves": ["It is logged"], "expect": { "error": {}, "log": { "sqlstate": "22012" } } }]);
    let skipped = with(case("skipped", json!([])), json!({ "versions": ["10"] }));
    let desk = Desk::new();
    desk.run(
        json!([case("passed", logged), case("failed", json!([{ "sql": "x" }])), { "id": "errored" }, skipped]),
        &[],
    )
    .0
    .exits(1);
    let document = desk.read_json("evidence/case.json");
    let validator = jsonschema::draft7::new(&case_dsl::schema::evidence()).unwrap();
    validator.validate(&document).unwrap();
    assert!(!validator.is_valid(&desk.read_json("case.json")));

    let record = &document["runtime"][0];
    for kind in ["raw", "summary"] {
        let bytes = fs::read(desk.path("evidence").join(record[format!("{kind}_path")].as_str().unwrap())).unwrap();
        assert_eq!(record[format!("{kind}_sha256")], sha256(&bytes));
    }
    assert_eq!(record["case_manifest"]["sha256"], canonical_sha256(&desk.read_json("case.json")));
    assert_eq!(record["snippet_registry"]["sha256"], canonical_sha256(&document["snippets"]));
    assert_eq!(document["cases"][0]["assertions"], json!(["It is logged"]));
    assert_eq!(document["snippets"][0]["statements"]["step_2"], "SELECT 1/0");
    for result in record["result"]["cases"].as_array().unwrap() {
        assert_eq!(result["status"], result["case_id"]);
        assert_eq!(result["reason"].is_string(), result["status"] != "passed");
    }
    let passed = &record["result"]["cases"][0];
    assert_eq!(passed["observed"]["collector"]["json"][0]["state_code"], "22012");
    assert_eq!(passed["cleanup"]["done"], json!(["dropped schema c22012_passed"]));
}

#[test]
fn a_run_replaces_only_what_it_ran_and_drops_other_revisions() {
    let desk = Desk::new();
    desk.write_json("case.json", &plain(&["a", "b"]));
    for (id, target) in [("b", "18"), ("a", "10"), ("a", "18"), ("b", "18")] {
        desk.pgcase(&["run", "case.json", "--case", id, "--target", target]).exits(0);
    }
    assert_eq!(stored(&desk, "case.json"), ["pg10: [a]", "pg18: [a,b]"]);
    desk.write("case.json", plain(&["a", "b"]).to_string()).pgcase(&["run", "case.json", "--case", "a"]).exits(0);
    assert_eq!(stored(&desk, "case.json"), ["pg10: [a]", "pg18: [a,b]"], "a new layout is no new revision");
    desk.pgcase(&["run", "evidence/case.json", "--case", "b", "--target", "10"]).exits(0);
    assert_eq!(stored(&desk, "case.json"), ["pg10: [a,b]", "pg18: [a,b]"], "evidence runs as its manifest");
    desk.write_json("case.json", &plain(&["a", "b", "c"])).pgcase(&["run", "case.json", "--case", "c"]).exits(0);
    assert_eq!(stored(&desk, "case.json"), ["pg18: [c]"]);
    assert_eq!(fs::read_dir(desk.path("evidence/raw")).unwrap().count(), 2);
}

#[test]
fn results_from_another_server_do_not_stay_under_the_same_label() {
    let desk = Desk::new();
    desk.write_json("case.json", &plain(&["a", "b"])).pgcase(&["run", "case.json", "--target", "db=10"]).exits(0);
    desk.pgcase(&["run", "case.json", "--case", "b", "--target", "db=18"]).exits(0);
    assert_eq!(stored(&desk, "case.json"), ["db: [b]"]);
}

#[test]
fn a_file_that_is_not_its_evidence_is_never_written_over() {
    let desk = Desk::new();
    desk.write_json("case.json", &plain(&["a"]))
        .pgcase(&["run", "case.json", "--out", "."])
        .exits(2)
        .says("will not be written over");
    assert_eq!(desk.read_json("case.json"), plain(&["a"]));
    let lookalike = json!({ "note": "pgcase/1" });
    desk.write_json("evidence/case.json", &lookalike).pgcase(&["run", "case.json"]).exits(2).says("is not evidence");
    assert_eq!(desk.read_json("evidence/case.json"), lookalike);
}

#[test]
fn two_manifests_with_one_file_name_both_keep_their_evidence() {
    let desk = Desk::new();
    desk.write_json("x/case.json", &plain(&["x"])).write_json("y/case.json", &plain(&["y"]));
    for words in [&["x", "y"][..], &["y"], &["x"]] {
        desk.pgcase(&[&["run"], words].concat()).exits(0);
        let documents = case_dsl::load::manifests_in(&desk.path("evidence")).unwrap();
        let mut all: Vec<_> =
            documents.iter().flat_map(|path| stored(&desk, path.file_name().unwrap().to_str().unwrap())).collect();
        all.sort();
        assert_eq!(all, ["pg18: [x]", "pg18: [y]"]);
    }
}

#[test]
fn eight_runs_at_once_on_one_empty_cache_and_one_folder_lose_no_result() {
    let (desk, ids) = (Desk::new(), ["a", "b", "c", "d", "e", "f", "g", "h"]);
    let target = format!("db={}", crate::binaries());
    desk.write_json("case.json", &plain(&ids));
    let start = |id| {
        let mut command = desk.command(&["run", "case.json", "--case", id, "--target", &target]);
        command.env("PGCASE_CACHE", desk.path("cache")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for run in ids.map(start) {
        crate::Ran::from(run.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(stored(&desk, "case.json"), ["db: [a,b,c,d,e,f,g,h]"]);
    assert_eq!(fs::read_dir(desk.path("evidence/raw")).unwrap().count(), 2);
}

#[test]
fn the_password_of_a_server_is_masked() {
    let steps = json!([
        { "sql": "SELECT 'a' || '${password}' || 'b'", "capture": "secret" },
        { "sql": "SELECT ${secret}::int", "expect": { "error": { "sqlstate": "22012" }, "log": { "sqlstate": "22P02" } } },
    ]);
    let desk = Desk::new();
    let (ran, results) = desk.run(json!([case("tells", steps)]), &[]);
    assert_eq!(results[0]["observed"]["values"]["secret"], "a********b");
    let raw = desk.read_json("evidence/case.json")["runtime"][0]["raw_path"].as_str().unwrap().to_owned();
    let everything = fs::read_to_string(desk.path("evidence").join(raw)).unwrap() + &ran.exits(1).text;
    assert!(!everything.split(|c: char| !c.is_ascii_hexdigit()).any(|word| word.len() >= 48), "{everything}");
}

#[test]
fn stored_evidence_of_each_format_opens_whole_verifies_and_runs() {
    for folder in fs::read_dir(format!("{CATALOGUE}/tests/stored")).unwrap() {
        let evidence = folder.unwrap().path().join("evidence");
        let document = evidence.join("22012.json");
        assert_eq!(json!(pgcase_runner::evidence::read(&document).unwrap()), read_json(&document));
        let desk = Desk::new();
        desk.pgcase(&["verify", evidence.to_str().unwrap()]).exits(0);
        desk.pgcase(&["run", document.to_str().unwrap()]).exits(0);
    }
}
