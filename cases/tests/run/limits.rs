//! Answers too large to keep: memory stays bounded, evidence says so, and no cut comparison passes.

use crate::{
    case,
    support::{Desk, manifest},
};
use serde_json::{Value, json};
use std::process::Stdio;

/// Runs one step, and returns its status and what its evidence says was cut.
fn run(sql: &str, expect: Value) -> (String, Value) {
    let desk = Desk::new();
    let step = json!({ "sql": sql, "timeout_ms": 600_000, "expect": expect });
    crate::binaries();
    desk.write_json("case.json", &manifest("22012", json!([case("flood", json!([step]))])));
    let mut run = desk.command(&["run", "case.json"]).stdout(Stdio::null()).spawn().unwrap();
    let mut peak_kb = 0;
    while run.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap_or_default();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak_kb = peak.unwrap_or(peak_kb);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(peak_kb < 100_000, "it took {peak_kb} kB");
    let result = &desk.read_json("evidence/case.json")["runtime"][0]["result"]["cases"][0];
    (result["status"].as_str().unwrap().into(), result["observed"]["steps"][1]["cut"].clone())
}

#[test]
#[ignore = "slow"]
fn ten_million_rows() {
    let outcome = run("SELECT generate_series(1, 10000000)", json!({ "tag": "SELECT 10000000" }));
    assert_eq!(outcome, ("passed".into(), json!(["rows", "replies"])));
}

#[test]
fn the_rows_that_were_kept_do_not_stand_for_all() {
    let kept = json!({ "rows": vec![[1]; 1000] });
    assert_eq!(run("SELECT 1 FROM generate_series(1, 1000)", kept.clone()), ("passed".into(), Value::Null));
    assert_eq!(run("SELECT 1 FROM generate_series(1, 1001)", kept), ("failed".into(), json!(["rows"])));
    assert_eq!(run("SELECT repeat('x', 150000000)", json!({ "rows": [] })), ("failed".into(), json!(["rows"])));
}

#[test]
fn a_flood_of_notices() {
    let flood = "DO $$ BEGIN FOR n IN 1..100000 LOOP RAISE NOTICE '% %', n, repeat('x', 1500); END LOOP; END $$";
    let outcome = run(flood, json!({ "notices": [{ "message_primary": { "matches": "^100000 " } }] }));
    assert_eq!(outcome, ("failed".into(), json!(["notices"])));
}

#[test]
fn a_huge_message_cannot_be_said_to_lack_anything() {
    let huge = "DO $$ BEGIN RAISE '%needle', repeat('x', 3000000) USING HINT = 'there'; END $$";
    assert_eq!(run(huge, json!({ "error": { "sqlstate": "P0001" } })), ("passed".into(), json!(["errors"])));
    for lacks in [json!({ "message_primary": { "not": { "contains": "needle" } } }), json!({ "message_hint": null })] {
        assert_eq!(run(huge, json!({ "error": lacks })).0, "failed");
    }
    let outcome = run(huge, json!({ "error": {}, "log": { "message_hint": null } }));
    assert_eq!(outcome, ("failed".into(), json!(["errors", "log"])));
}
