//! `pgcase verify`: evidence as a run left it, and after each kind of tampering.

mod support;

use case_dsl::document::sha256;
use serde_json::{Value, json};
use std::fs;
use support::{Desk, divide, manifest};

const DOCUMENT: &str = "evidence/m.json";

/// Evidence of a case that passes and one that fails.
fn ran() -> Desk {
    let desk = Desk::new();
    let wrong = json!({ "sql": "SELECT 1", "expect": { "rows": [[2]] } });
    let cases = json!([{ "id": "good", "steps": [divide()] }, { "id": "bad", "steps": [divide(), wrong] }]);
    desk.write_json("m.json", &manifest("22012", cases)).pgcase(&["run", "m.json", "-t", "18"]).exits(1);
    desk
}

fn edit(desk: &Desk, change: impl FnOnce(&mut Value)) {
    let mut document = desk.read_json(DOCUMENT);
    change(&mut document);
    desk.write_json(DOCUMENT, &document);
}

fn named(desk: &Desk, key: &str) -> String {
    format!("evidence/{}", desk.read_json(DOCUMENT)["runtime"][0][key].as_str().unwrap())
}

#[track_caller]
fn refused(desk: &Desk, why: &str) {
    desk.pgcase(&["verify", "evidence"]).exits(1).says("m.json").says(why).never_says("Verified");
}

#[test]
fn untouched_evidence_verifies_whatever_its_layout() {
    let desk = ran();
    desk.pgcase(&["run", "m.json", "57P01", "-t", "17", "--case", "good", "--case", "admin_terminate_backend"])
        .exits(0);
    desk.pgcase(&["verify", "evidence"]).exits(0).says("Verified 2 documents with 3 records").never_says("note");
    desk.write(DOCUMENT, desk.read_json(DOCUMENT).to_string()).write("m.json", desk.read_json("m.json").to_string());
    desk.write("evidence/notes.json", "{}")
        .pgcase(&["verify", "evidence"])
        .exits(0)
        .says("notes.json: it is not evidence");
}

#[test]
fn each_edit_of_the_document_is_found() {
    let desk = ran();
    let original = desk.read_json(DOCUMENT);
    let hash = json!("0".repeat(64));
    for (pointer, value, why) in [
        ("/cases/0/steps/0/sql", json!("SELECT 2 / 0"), "case_manifest.sha256"),
        ("/snippets/0/statements/step_1", json!("SELECT 2 / 0"), "not those that its steps give"),
        ("/cases/0/assertions", json!(["Made up"]), "not a valid manifest"),
        ("/runtime/0/case_manifest/sha256", hash.clone(), "case_manifest.sha256"),
        ("/runtime/0/case_manifest/derived", json!([]), "case_manifest.sha256"),
        ("/runtime/0/snippet_registry/sha256", hash.clone(), "`snippet_registry.sha256`"),
        ("/runtime/0/raw_sha256", hash.clone(), "raw_sha256 is not"),
        ("/runtime/0/summary_sha256", hash, "summary_sha256 is not"),
        ("/runtime/0/format", json!("other"), "no records that pgcase wrote"),
        ("/runtime/0/status", json!("passed"), "`status`"),
        ("/runtime/0/result/status", json!("passed"), "`result.status`"),
        ("/runtime/0/target", json!("pg17"), "summary.json, at /target"),
        ("/runtime/0/run_id", json!("another"), "summary.json, at /run_id"),
        ("/runtime/0/server_version", json!("19.0"), "`server_version`"),
        ("/runtime/0/server_version_num", json!(190000), "`server_version_num`"),
        ("/runtime/0/cases", json!(["good"]), "`cases`"),
        ("/runtime/0/observed/primary", json!("all is well"), "`observed`"),
        ("/runtime/0/result/cases/1/observed/steps/1/rows/0/0", json!("2"), "at /cases/1/observed/steps/1/rows/0/0"),
        ("/runtime/0/result", json!(7), "record 1 is damaged"),
        ("/runtime", json!([original["runtime"][0], original["runtime"][0]]), "two records"),
        ("/runtime", json!([]), "no records that pgcase wrote"),
    ] {
        let mut document = original.clone();
        *document.pointer_mut(pointer).expect(pointer) = value;
        refused(desk.write_json(DOCUMENT, &document), why);
    }
    refused(desk.write(DOCUMENT, &original.to_string()[..100]), "not JSON");
}

#[test]
fn a_changed_or_missing_side_file_is_found() {
    let desk = ran();
    for kind in ["raw", "summary"] {
        let name = named(&desk, &format!("{kind}_path"));
        let original = fs::read_to_string(desk.path(&name)).unwrap();
        let forged = original.replace("failed", "passed");
        refused(desk.write(&name, &forged), &format!("{kind}_sha256 is not the hash"));
        edit(&desk, |document| document["runtime"][0][format!("{kind}_sha256")] = sha256(forged.as_bytes()).into());
        refused(&desk, &format!("{kind}.json, at /status"));
        fs::remove_file(desk.path(&name)).unwrap();
        refused(&desk, &format!("the {kind} file"));
    }
}

#[test]
fn a_pass_that_the_checks_deny_is_found() {
    let desk = ran();
    edit(&desk, |document| document["runtime"][0]["result"]["cases"][1]["status"] = "passed".into());
    refused(&desk, "case `bad` is marked as passed");
}

#[test]
fn a_raw_path_may_not_leave_the_folder() {
    let desk = ran();
    let name = named(&desk, "raw_path");
    fs::rename(desk.path(&name), desk.path("outside.json")).unwrap();
    std::os::unix::fs::symlink(desk.path("outside.json"), desk.path(&name)).unwrap();
    refused(&desk, "outside the folder");
    for path in [json!("../outside.json"), json!("raw/../../outside.json"), json!(desk.path("outside.json"))] {
        edit(&desk, |document| document["runtime"][0]["raw_path"] = path);
        refused(&desk, "outside the folder");
    }
}

#[test]
fn evidence_goes_stale_when_its_manifest_changes() {
    let desk = ran();
    let mut revised = desk.read_json("m.json");
    revised["meaning"] = "Something new".into();
    refused(desk.write_json("m.json", &revised), "has changed since the run");
    refused(desk.write("m.json", "{"), "no longer loads");
    fs::remove_file(desk.path("m.json")).unwrap();
    desk.pgcase(&["verify", "evidence"]).exits(0).says("whether it is stale is not known");
    // As another release's catalogue would have left it.
    edit(&desk, |document| {
        let manifest = &mut document["runtime"][0]["case_manifest"];
        (manifest["path"], manifest["name"]) = (Value::Null, "57P01.json".into());
    });
    refused(&desk, "the catalogue's 57P01.json has changed");
}

#[test]
fn a_folder_without_evidence_is_bad_input() {
    let desk = Desk::new();
    desk.pgcase(&["verify", "nowhere"]).exits(2).says("cannot read nowhere");
    desk.write_json("m.json", &manifest("22012", json!([]))).pgcase(&["verify", "."]).exits(2).says("no evidence");
}
