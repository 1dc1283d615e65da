//! What runs, where, and the exit status that says how it went.

use crate::{
    binaries, case,
    support::{CATALOGUE, Desk, manifest},
    with,
};
use serde_json::{Value, json};
use std::{fs, os::unix::fs::PermissionsExt};

fn labels(desk: &Desk) -> Vec<(String, u64)> {
    let label = |record: &Value| {
        (record["target"].as_str().unwrap().into(), record["server_version_num"].as_u64().unwrap() / 10000)
    };
    desk.read_json("evidence/case.json")["runtime"].as_array().unwrap().iter().map(label).collect()
}

#[test]
fn a_selection_of_nothing_is_status_2() {
    let desk = Desk::new();
    desk.write("empty/notes.txt", "").pgcase(&["run", "empty"]).exits(2).says("holds no manifests");
    desk.pgcase(&["run", "missing.json"]).exits(2).says("is not a file");
    desk.pgcase(&["run", "25P03", "--case", "idle_in_transaction_timout"]).exits(2).says("did you mean");
    desk.pgcase(&["run", "0B000"]).exits(2).says("nothing in its source raises it");
    desk.pgcase(&["run", "25P03", "--target", "9"]).exits(2).says("from 10 up");
    desk.run(json!([with(case("old", json!([])), json!({ "versions": ["10-17"] }))]), &[])
        .0
        .exits(2)
        .says("nothing ran");
}

#[test]
fn the_catalogue_is_built_in_and_selected_by_code_or_name() {
    for word in ["25p03", "idle_in_transaction_session_timeout"] {
        Desk::new().pgcase(&["run", word]).exits(0).says("passed  25P03 idle_in_transaction_timeout on pg18");
    }
}

#[test]
fn a_failure_does_not_stop_the_rest() {
    let cases = json!([case("bad", json!([{ "sql": "nonsense" }])), { "id": "empty" }, case("good", json!([]))]);
    let desk = Desk::new();
    let (ran, results) = desk.run(cases, &["--jobs", "1", "--junit", "out/junit.xml"]);
    ran.exits(1).says("has no steps").never_says("\u{1b}");
    assert_eq!(
        results.iter().map(|result| result["status"].as_str().unwrap()).collect::<Vec<_>>(),
        ["failed", "errored", "passed"]
    );
    let xml = fs::read_to_string(desk.path("out/junit.xml")).unwrap();
    assert_eq!(["<testcase ", "<failure ", "<error "].map(|tag| xml.matches(tag).count()), [3, 1, 1], "{xml}");
}

#[test]
fn text_from_a_server_stays_text_on_the_terminal_and_in_junit() {
    let desk = Desk::new();
    let hostile = r"DO $$ BEGIN RAISE EXCEPTION E'</failure><x>\033[2J'; END $$";
    desk.run(json!([case("bad", json!([{ "sql": hostile }]))]), &["--junit", "junit.xml"])
        .0
        .exits(1)
        .never_says("\u{1b}");
    let xml = fs::read_to_string(desk.path("junit.xml")).unwrap();
    assert!(xml.contains("&lt;/failure&gt;&lt;x&gt;") && !xml.contains("<x>") && !xml.contains('\u{1b}'), "{xml}");
}

#[test]
fn cases_run_in_parallel() {
    let (desk, meeting) = (Desk::new(), Desk::new());
    fs::set_permissions(meeting.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let folder = meeting.0.path().display();
    // Each case ends only once all five have begun.
    let meet = |number: usize| {
        let steps = json!([
            { "sql": format!("COPY (SELECT 1) TO '{folder}/{number}'") },
            { "until": format!("SELECT count(*) FROM pg_ls_dir('{folder}')"), "timeout_ms": 60000, "expect": { "rows": [[5]] } },
        ]);
        with(case(&format!("meet_{number}"), steps), json!({ "needs": ["superuser"] }))
    };
    desk.run((0..5).map(meet).collect(), &["--jobs", "5"]).0.exits(0).says("5 passed");
}

#[test]
fn targets_come_from_the_option_then_the_environment_then_the_manifest_then_the_case() {
    let old = manifest("22012", json!([with(case("old", json!([])), json!({ "versions": [10] }))]));
    let named = with(old.clone(), json!({ "targets": { "ancient": { "image": "postgres:10" } } }));
    let run = |manifest: &Value, variable: &str, options: &[&str]| {
        let desk = Desk::new();
        let mut command = desk.write_json("case.json", manifest).command(&[&["run", "case.json"], options].concat());
        crate::Ran::from(command.env("PGCASE_TARGETS", variable).output().unwrap()).exits(0);
        labels(&desk)
    };
    assert_eq!(run(&old, "", &[]), [("pg10".into(), 10)]);
    assert_eq!(run(&named, "", &[]), [("ancient".into(), 10)]);
    assert_eq!(run(&named, "latest, mine=10", &[]), [("mine".into(), 10), ("pg18".into(), 18)]);
    assert_eq!(run(&named, "18", &["--target", "10"]), [("pg10".into(), 10)]);
}

#[test]
fn a_folder_of_binaries_is_a_target() {
    let desk = Desk::new();
    desk.write_json("case.json", &manifest("22012", json!([case("one", json!([]))])));
    desk.pgcase(&["run", "case.json", "--target", &format!("patched={}", binaries())]).exits(0);
    assert_eq!(labels(&desk), [("patched".into(), 18)]);
}

#[test]
fn a_missing_target_is_status_2_and_the_others_still_run() {
    let desk = Desk::new();
    let (ran, results) = desk.write("bin/psql", "").run(json!([case("one", json!([]))]), &["--target", "bin"]);
    ran.exits(2).says("has no postgres, initdb and pg_ctl");
    assert_eq!(results[0]["status"], "passed");
}

#[test]
fn a_target_that_is_not_required_may_be_missing() {
    let run = |required| {
        let targets =
            json!({ "targets": { "now": { "version": 18 }, "never": { "version": "10.999", "required": required } } });
        let desk = Desk::new();
        desk.write_json("case.json", &with(manifest("22012", json!([case("one", json!([]))])), targets));
        crate::host::offline(&mut desk.command(&["run", "case.json"])).output().unwrap().status.code()
    };
    binaries();
    assert_eq!((run(false), run(true)), (Some(0), Some(2)));
}

#[test]
fn probe_groups_equal_answers() {
    let desk = Desk::new();
    let ran = desk.pgcase(&["probe", "SELECT 'a.b'::regclass", "SELECT '${x}', current_schema", "--target", "10,18"]);
    ran.exits(0).says("10: 3F000").says("18: 42P01").says("10, 18: SELECT 1").says("${x} | ${schema}");
    let ran = desk.pgcase(&["probe", "--json", "--superuser", "CREATE ROLE someone", "SELECT 1/0"]);
    let answers: Value = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    assert_eq!(answers[0]["steps"][0]["tag"], "CREATE ROLE");
    assert_eq!(answers[0]["steps"][1]["errors"][0]["sqlstate"], "22012");
}

#[test]
fn every_code_has_a_manifest_or_a_reason() {
    for condition in case_dsl::code::conditions() {
        let exists = std::path::Path::new(CATALOGUE).join(format!("{}.json", condition.code)).exists();
        assert_eq!(exists, condition.not_raised.is_none(), "{}", condition.code);
    }
    Desk::new().pgcase(&["fmt", "--check", CATALOGUE]).exits(0);
}
