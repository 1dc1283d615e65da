//! Documents in the published format that pgcase takes over, whose checks are only prose.

use crate::support::{CATALOGUE, Desk, read_json};
use serde_json::{Value, json};
use std::path::PathBuf;

/// Keys about the driver that the published documents were made with.
const THEIR_DRIVER: [&str; 3] = ["psycopg_version", "python_version", "libpq_version"];

fn document(code: &str) -> (String, Value) {
    let folder = PathBuf::from(std::env::var_os("PGCASE_PUBLISHED").expect("PGCASE_PUBLISHED names their folder"));
    let path = folder.join(format!("{code}.json"));
    (path.display().to_string(), read_json(path))
}

/// Steps that use only the document's own statements, and prove its own claims.
fn steps(code: &str, claims: &Value) -> Value {
    let fatal = json!({ "sqlstate": code, "severity": "FATAL" });
    let works = json!({ "rows": [[1]], "status": "IDLE" });
    match code {
        "57P01" => json!([
            { "session": "victim", "statement": "victim_pid", "capture": "pid" },
            { "session": "victim", "statement": "victim_probe", "expect": works },
            { "statement": "admin_pid", "expect": { "rows": [[{ "not": "${pid}" }]] } },
            { "statement": "identify", "bind": { "backend_pid": "${pid}" }, "proves": [claims[1]], "expect": { "rows": [["${pid}", "client backend"]] } },
            { "statement": "terminate", "bind": { "backend_pid": "${pid}" }, "expect": { "rows": [[true]] } },
            { "session": "victim", "wait": "closed", "proves": [claims[0], claims[2]], "expect": { "error": fatal } },
            { "session": "fresh", "statement": "fresh_probe", "proves": [claims[3]], "expect": works },
        ]),
        _ => json!([
            { "statement": "set_timeout" },
            { "statement": "backend_pid" },
            { "statement": "begin", "expect": { "status": "INTRANS" } },
            { "wait": "closed", "proves": [claims[0], claims[1]], "expect": { "error": fatal, "log": fatal } },
            { "session": "fresh", "statement": "probe", "proves": [claims[2]], "expect": works },
        ]),
    }
}

#[test]
#[ignore = "needs the published documents"]
fn they_validate_unchanged_and_pass_with_only_steps_added() {
    for code in ["57P01", "25P03"] {
        let (desk, (path, mut published)) = (Desk::new(), document(code));
        desk.pgcase(&["validate", &path]).exits(0);
        desk.pgcase(&["run", &path, "--out", "unchanged"]).exits(1).says("has no steps");
        published["cases"][0]["steps"] = steps(code, &published["cases"][0]["assertions"]);
        desk.write_json("case.json", &published)
            .pgcase(&["run", "case.json"])
            .exits(0)
            .says("on latest")
            .says("on pg10");
    }
}

fn keys(value: &Value) -> Vec<&String> {
    let mut keys: Vec<_> = value.as_object().into_iter().flat_map(|keys| keys.keys()).collect();
    keys.sort();
    keys
}

#[test]
#[ignore = "needs the published documents"]
fn the_catalogue_gives_the_same_keys_diagnostics_and_log_records() {
    let both = [document("57P01").1, document("25P03").1];
    for published in &both {
        let (desk, code) = (Desk::new(), published["sqlstate"].as_str().unwrap());
        let id = published["cases"][0]["id"].as_str().unwrap();
        desk.pgcase(&["run", &format!("{CATALOGUE}/{code}.json"), "--case", id, "--target", "10,18"]).exits(0);
        let evidence = desk.read_json(&format!("evidence/{code}.json"));
        for (ours, theirs) in
            evidence["runtime"].as_array().unwrap().iter().rev().zip(published["runtime"].as_array().unwrap())
        {
            for level in [
                "",
                "/snippet_registry",
                "/result",
                "/result/environment",
                "/result/cases/0",
                "/result/cases/0/assertions/0",
                "/result/cases/0/cleanup",
            ] {
                let shared =
                    |key: &&String| both.iter().all(|one| one["runtime"][0].pointer(level).unwrap().get(key).is_some());
                for key in keys(theirs.pointer(level).unwrap()).into_iter().filter(shared) {
                    assert!(
                        ours.pointer(level).unwrap().get(key).is_some() || THEIR_DRIVER.contains(&key.as_str()),
                        "{level}/{key}"
                    );
                }
            }
            let [ours, theirs] = [ours, theirs].map(|record| record["result"]["cases"][0].clone());
            assert_eq!(ours["schema"], theirs["schema"]);
            let [mut ours, mut theirs] = [ours, theirs].map(|mut result| result["observed"].take());
            theirs["driver_diagnostic"]["source_line"] = ours["driver_diagnostic"]["source_line"].clone();
            assert_eq!(ours["driver_diagnostic"], theirs["driver_diagnostic"]);
            for (format, fields) in [
                ("csv", ["sql_state_code", "error_severity", "message", "command_tag"]),
                ("json", ["state_code", "error_severity", "message", "ps"]),
            ] {
                let [ours, theirs] = [&mut ours, &mut theirs].map(|observed| observed["collector"][format][0].clone());
                for field in fields.into_iter().filter(|_| !theirs.is_null()) {
                    assert_eq!(ours[field], theirs[field]);
                    assert!(keys(&ours).iter().all(|key| theirs.get(key).is_some()), "{ours} {theirs}");
                }
            }
        }
    }
}
