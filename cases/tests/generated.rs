//! When generated tests start, and when their evidence is stored. Most of these run this very program again.

mod support;

use pgcase_runner::harness;
use serde_json::{Value, json};
use std::process::Command;
use support::{Desk, Ran, divide, manifest, read_json};

case_macros::cases!("tests/fixtures/paced");

fn again(desk: &Desk, arguments: &[&str]) -> Ran {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(arguments).env("PGCASE_OUT", desk.path("evidence")).env("PGCASE_TARGETS", "18");
    command.output().unwrap().into()
}

fn statuses(document: &Value) -> Vec<String> {
    let cases = document["runtime"][0]["result"]["cases"].as_array().unwrap();
    cases.iter().map(|case| format!("{} {}", case["case_id"], case["status"]).replace('"', "")).collect()
}

#[test]
fn a_case_that_declares_time_starts_first() {
    let ran = again(&Desk::new(), &["::holds", "--test-threads", "1"]);
    let order: Vec<_> = ran.exits(0).stdout.lines().filter(|line| line.contains("::holds")).collect();
    let expected = [
        "test ahead::c22012_division_by_zero_paced::unhurried::holds ... ok",
        "test c22012_division_by_zero_paced::brisk::holds ... ok",
    ];
    assert_eq!(order, expected);
}

#[test]
fn the_evidence_of_a_filtered_run_is_stored_and_adds_up() {
    let desk = Desk::new();
    again(&desk, &["brisk::holds"]).exits(0);
    assert_eq!(statuses(&desk.read_json("evidence/paced.json")), ["brisk passed"]);
    again(&desk, &["unhurried::holds"]).exits(0);
    assert_eq!(statuses(&desk.read_json("evidence/paced.json")), ["brisk passed", "unhurried passed"]);
    desk.pgcase(&["verify", "evidence"]).exits(0);
}

#[test]
fn evidence_that_cannot_be_stored_fails_the_run() {
    let damaged = r#"{ "runtime": [{ "format": "pgcase/1" "#;
    for filter in ["brisk::holds", "::holds"] {
        let desk = Desk::new();
        again(desk.write("evidence/paced.json", damaged), &[filter]).exits(101).says("cannot store the evidence");
        assert_eq!(std::fs::read_to_string(desk.path("evidence/paced.json")).unwrap(), damaged);
    }
}

#[test]
fn a_failure_is_stored_at_once() {
    let wrong = json!({ "sql": "SELECT 1", "expect": { "error": { "sqlstate": "22012" } } });
    let cases = json!([{ "id": "right", "steps": [divide()] }, { "id": "wrong", "steps": [wrong] }]);
    let desk = Desk::new();
    let path = desk.write_json("at_once.json", &manifest("22012", cases)).path("at_once.json");
    let (file, plan) = (path.to_str().unwrap(), case_dsl::load_file(&path).unwrap());
    let document = harness::run(file, plan.header.clone(), plan.cases[0].clone()).unwrap().remove(0).document;
    assert!(std::panic::catch_unwind(|| harness::test(file, plan.header.clone(), plan.cases[1].clone())).is_err());
    let stored = read_json(&document);
    std::fs::remove_file(document).unwrap();
    assert_eq!(statuses(&stored), ["right passed", "wrong failed"]);
}
