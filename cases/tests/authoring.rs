//! The commands for writing manifests: `validate`, `new`, `fmt`, `schema` and `completions`.

mod support;

use case_dsl::{code, load_file, schema};
use serde_json::{Value, json};
use std::{fs, os::unix::fs::PermissionsExt};
use support::{Desk, divide, manifest};

fn clean() -> Value {
    manifest("22012", json!([{ "id": "divide", "steps": [divide()] }]))
}

#[test]
fn validate_counts_what_it_checked() {
    let desk = Desk::new();
    desk.write_json("cases/a.json", &clean())
        .write_json("cases/b.json", &manifest("22012", json!([{ "id": "prose" }])));
    desk.write("cases/.hidden.json", "{").write("cases/manifest.schema.json", "{").write("cases/notes.txt", "{");
    desk.pgcase(&["validate", "cases", "cases/a.json"]).exits(0).says("valid: 2 manifests, 2 cases (1 without steps");
}

#[test]
fn validate_reports_every_problem_of_every_file() {
    let desk = Desk::new();
    let text = format!("{:#}", clean());
    desk.write("a.json", text.replace("\"sql\"", "\"sqll\"").replace("\"schema\": 1,", "\"schema\": 1, // one"));
    desk.write("b.json", "").write_json("c.json", &clean());
    let ran = desk.pgcase(&["validate", "a.json", "b.json", "c.json"]);
    ran.exits(2).says("a.json:2:16: JSON has no comments").says("a.json:9:11: unknown key `sqll`");
    ran.says("did you mean `sql`?").says("b.json:1:1: the file is empty").says("3 problems in 2 manifests");
    assert_eq!(ran.stdout, "");
}

#[test]
fn validating_nothing_is_an_error() {
    let desk = Desk::new();
    desk.pgcase(&["validate", "."]).exits(2).says("holds no manifests");
    desk.pgcase(&["validate", "gone.json"]).exits(2).says("gone.json");
}

#[test]
fn a_manifest_cannot_send_escape_codes_to_the_terminal() {
    let desk = Desk::new();
    desk.write_json("a.json", &json!({ "\u{1b}]0;title\u{7}": 1 }));
    for command in ["validate", "fmt"] {
        let ran: support::Ran = desk.command(&[command, "a.json"]).env("CLICOLOR_FORCE", "1").output().unwrap().into();
        ran.exits(2).says("unknown key").never_says("\u{1b}]");
    }
}

#[test]
fn a_manifest_saved_on_windows_runs_and_its_evidence_is_the_same_manifest() {
    let desk = Desk::new();
    let step =
        json!({ "sql": "SELECT 'é'::int", "proves": ["It fails"], "expect": { "error": { "sqlstate": "22p02" } } });
    let text = format!("\u{feff}{:#}", manifest("22p02", json!([{ "id": "cast", "versions": [18], "steps": [step] }])));
    desk.write("a.json", Vec::from_iter(text.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes)));
    desk.pgcase(&["run", "a.json"]).exits(0).says("1 passed");

    let [written, evidence] = ["a.json", "evidence/a.json"].map(|name| load_file(&desk.path(name)).unwrap());
    assert_eq!(evidence.header, written.header);
    assert_eq!(evidence.cases[0].steps[0].expect, written.cases[0].steps[0].expect);
    desk.pgcase(&["run", "evidence/a.json", "--out", "again"]).exits(0).says("1 passed");
    let recorded = &desk.read_json("again/a.json")["runtime"][0]["case_manifest"]["sha256"];
    assert_eq!(*recorded, written.header.document.sha256);
}

#[test]
fn new_writes_a_manifest_that_runs_for_each_kind_of_code() {
    let desk = Desk::new();
    let never_raised = code::conditions().iter().find(|condition| condition.not_raised.is_some()).unwrap().code;
    for (word, code) in
        [("Admin_Shutdown", "57P01"), (never_raised.as_str(), never_raised.as_str()), ("ab123", "AB123")]
    {
        desk.pgcase(&["new", word]).exits(0).says(&format!("pgcase run {code}.json"));
        assert_eq!(desk.read_json(&format!("{code}.json"))["sqlstate"], code);
    }
    desk.pgcase(&["fmt", "--check", "."]).exits(0);
    desk.pgcase(&["run", "."]).exits(0).says("3 passed");
}

#[test]
fn new_writes_a_valid_manifest_for_every_code() {
    let desk = Desk::new();
    for condition in code::conditions() {
        desk.pgcase(&["new", condition.code.as_str()]).exits(0);
    }
    desk.pgcase(&["validate", "."]).exits(0).says(&format!("{0} manifests, {0} cases\n", code::conditions().len()));
}

#[test]
fn new_puts_the_schema_where_the_manifest_looks_for_it() {
    let desk = Desk::new();
    desk.pgcase(&["new", "AB123", "--out", "my cases/stock/a.json"]).exits(0);
    let written = desk.read_json("my cases/stock/a.json");
    assert_eq!(desk.read_json(&format!("my cases/stock/{}", written["$schema"].as_str().unwrap())), schema::manifest());
}

#[test]
fn new_never_overwrites() {
    let desk = Desk::new();
    let old_schema = r#"{ "title": "pgcase manifest" }"#;
    desk.write("AB123.json", "mine").write("manifest.schema.json", old_schema);
    std::os::unix::fs::symlink("elsewhere", desk.path("AB124.json")).unwrap();
    desk.pgcase(&["new", "AB123"]).exits(2).says("already exists").says("--out");
    desk.pgcase(&["new", "AB124"]).exits(2).says("already exists");
    desk.pgcase(&["new", "AB125"]).exits(0).says("pgcase schema > manifest.schema.json");
    let read = |name| fs::read_to_string(desk.path(name)).ok();
    assert_eq!(
        ["AB123.json", "manifest.schema.json", "elsewhere"].map(read),
        [Some("mine".into()), Some(old_schema.into()), None]
    );
}

#[test]
fn new_refuses_what_is_no_code() {
    let desk = Desk::new();
    desk.pgcase(&["new", "2350"]).exits(2).says("five digits or letters");
    desk.pgcase(&["new", "uniqe_violation"]).exits(2).says("did you mean `unique_violation`?");
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 0);
}

#[test]
fn fmt_checks_then_rewrites_through_a_link_and_keeps_the_mode() {
    let desk = Desk::new();
    desk.write("real/a.json", clean().to_string());
    let (real, link) = (desk.path("real/a.json"), desk.path("a.json"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();

    desk.pgcase(&["fmt", "--check", "a.json"]).exits(1).says("a.json is not in the layout");
    assert_eq!(fs::read_to_string(&real).unwrap(), clean().to_string());
    desk.pgcase(&["fmt", "a.json"]).exits(0);
    desk.pgcase(&["fmt", "--check", "real"]).exits(0);
    assert_eq!(desk.read_json("a.json"), clean());
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn fmt_leaves_broken_files_alone_and_goes_on() {
    let desk = Desk::new();
    let commented = format!("// mine\n{}", clean());
    desk.write("a.json", &commented).write("b.json", "[").write("c.json", clean().to_string());
    desk.pgcase(&["fmt", "."]).exits(2).says("a.json:1:1: JSON has no comments").says("b.json:1:1").says("2 manifests");
    assert_eq!(fs::read_to_string(desk.path("a.json")).unwrap(), commented);
    desk.pgcase(&["fmt", "--check", "c.json"]).exits(0);
}

#[test]
fn schema_prints_either_schema() {
    let printed = |arguments| serde_json::from_str::<Value>(&Desk::new().pgcase(arguments).exits(0).stdout).unwrap();
    assert_eq!(printed(&["schema"]), schema::manifest());
    assert_eq!(printed(&["schema", "--evidence"]), schema::evidence());
}

#[test]
fn completions_know_the_commands_and_their_options() {
    let desk = Desk::new();
    for shell in ["bash", "zsh", "fish"] {
        desk.pgcase(&["completions", shell]).exits(0).says("validate").says("reuse-sessions");
    }
    desk.pgcase(&["completions", "cmd"]).exits(2).says("bash");
}
