//! `pgcase diff`: what it ignores, what it does not, and in which order it speaks.

mod support;

use serde_json::{Value, json};
use support::{Desk, divide, manifest};

/// A case that sends these statements and checks nothing about their answers.
fn case(id: &str, statements: &[&str]) -> Value {
    let steps = statements.iter().map(|sql| json!({ "sql": sql })).chain([divide()]);
    json!({ "id": id, "steps": steps.collect::<Vec<_>>() })
}

fn desk(cases: Value) -> Desk {
    let desk = Desk::new();
    desk.write_json("m.json", &manifest("22012", cases));
    desk
}

fn run(desk: &Desk, more: &[&str]) {
    desk.pgcase(&[&["run", "m.json"], more].concat()).exits(0);
}

/// A notice whose options are SQL expressions, in which `v` is the server's major.
fn notice(options: &str) -> String {
    format!("DO $$ DECLARE v int := current_setting('server_version_num')::int / 10000; BEGIN {options}; END $$")
}

#[test]
fn two_runs_agree_despite_all_that_changes_from_run_to_run() {
    let mut noisy = case(
        "noisy",
        &[
            "CREATE TABLE ${unique} (a int)",
            "SELECT pg_backend_pid(), txid_current(), '${unique}'::regclass::oid, now(), inet_server_port(), current_schema",
            "SELECT pg_relation_filepath('${unique}'), pg_current_wal_lsn()",
            &notice(
                "RAISE NOTICE 'worker % at % in ${unique}, transaction %', pg_backend_pid(), now(), txid_current()",
            ),
        ],
    );
    let steps = noisy["steps"].as_array_mut().unwrap();
    steps.push(json!({ "sql": "SELECT (random() * 1e9)::int", "capture": "drawn" }));
    steps.push(json!({ "sql": "SELECT 'got ' || ${drawn}" }));
    let desk = desk(json!([noisy]));
    run(&desk, &["57P01", "40P01", "23505", "-t", "18", "--out", "a"]);
    run(&desk, &["57P01", "40P01", "23505", "-t", "18", "--out", "b"]);
    assert_ne!(
        desk.read_json("a/m.json")["runtime"][0]["raw_sha256"],
        desk.read_json("b/m.json")["runtime"][0]["raw_sha256"]
    );
    desk.pgcase(&["diff", "a", "b"]).exits(0).says("0 differ, 0 not compared").never_says("Conformance");
}

#[test]
fn real_differences_in_numbers_show() {
    let major = "current_setting('server_version_num')::int / 10000";
    let captured =
        json!({ "id": "captured", "steps": [{ "sql": format!("SELECT {major}"), "capture": "n" }, divide()] });
    let desk = desk(json!([
        captured,
        case("beside_a_pid", &[&format!("SELECT pg_backend_pid(), 1000 * ({major})")]),
        case("counted", &[&format!("SELECT count(pg_backend_pid()) FROM generate_series(1, {major})")]),
        case("dated", &[&format!("SELECT make_timestamp(2001, 1, {major}, 0, 0, 0)")]),
        case("after_a_verb", &[&notice("RAISE NOTICE 'could not process % rows', v")]),
        case("worded", &[&notice("RAISE NOTICE 'the limit is %', v * 1000")]),
    ]));
    run(&desk, &["-t", "17-18"]);
    desk.pgcase(&["diff", "evidence"]).exits(1).says("0 agree, 6 differ").says("the limit is 17000").says("2001-01-18");
}

#[test]
fn differences_are_ranked_and_scored() {
    let on_18 = |then: &str, otherwise: &str| notice(&format!("IF v = 18 THEN {then}; ELSE {otherwise}; END IF"));
    let desk = desk(json!([
        case("a_wording", &[&notice("RAISE NOTICE 'version %', v")]),
        case("b_notice", &[&on_18("RAISE NOTICE 'one'; RAISE NOTICE 'two'", "RAISE NOTICE 'two'")]),
        case("c_field", &[&on_18("RAISE NOTICE 'x' USING HINT = 'try'", "RAISE NOTICE 'x'")]),
        case(
            "d_severity",
            &[&on_18("RAISE WARNING 'x' USING ERRCODE = '01000'", "RAISE NOTICE 'x' USING ERRCODE = '01000'")]
        ),
        case(
            "e_code",
            &[&on_18("RAISE NOTICE 'x' USING ERRCODE = '01004'", "RAISE NOTICE 'x' USING ERRCODE = '01003'")]
        ),
        case("f_same", &[]),
    ]));
    run(&desk, &["-t", "17-18"]);
    let ran = desk.pgcase(&["diff", "evidence", "-t", "18", "-t", "pg17"]);
    ran.exits(1).says("Conformance score of pg17 against PostgreSQL 18").says("16.6% (1 of the 6");
    let order = [
        "Changed code",
        "e_code",
        "d_severity",
        "Missing field",
        "c_field",
        "b_notice",
        "Changed wording",
        "a_wording",
    ];
    assert!(order.map(|part| ran.text.find(part).expect(part)).is_sorted(), "{}", ran.text);
    ran.never_says("f_same").never_says("two");

    // Had 17 been reached by URL, it would be the one to be scored, though it comes first.
    let mut document = desk.read_json("evidence/m.json");
    document["runtime"][0]["result"]["environment"]["target_kind"] = "url".into();
    let ran = desk.write_json("evidence/m.json", &document).pgcase(&["diff", "evidence", "-t", "17", "-t", "18"]);
    ran.exits(1).says("To fix for pg17").says("score of pg17 against PostgreSQL 18");
}

#[test]
fn each_part_of_an_answer_is_compared() {
    let desk = desk(json!([case("one", &["SELECT 1"])]));
    run(&desk, &["-t", "18"]);
    for (pointer, value, says) in [
        ("/observed/steps/0/tag", json!("SELECT 2"), "step 1: tag"),
        ("/observed/steps/0/rows/0/0", Value::Null, "step 1: rows"),
        ("/observed/steps/0/status", json!("INTRANS"), "step 1: transaction status"),
        ("/observed/steps/0/closed", json!(true), "step 1: closed"),
        ("/observed/steps/0/replies", json!([]), "step 1: replies"),
        ("/observed/steps/1/errors", json!([]), "Changed code"),
        ("/observed/steps", json!([]), "Changed outcome"),
        ("/status", json!("failed"), "Changed outcome"),
    ] {
        let mut document = desk.read_json("evidence/m.json");
        *document["runtime"][0]["result"]["cases"][0].pointer_mut(pointer).expect(pointer) = value;
        desk.write_json("other/m.json", &document).pgcase(&["diff", "evidence", "other"]).exits(1).says(says);
    }
}

#[test]
fn a_case_that_fails_over_its_wording_is_ranked_as_wording() {
    let step =
        json!({ "sql": notice("RAISE NOTICE 'on %', v"), "expect": { "notices": [{ "message_primary": "on 18" }] } });
    let desk = desk(json!([{ "id": "worded", "steps": [step, divide()] }]));
    desk.pgcase(&["run", "m.json", "-t", "17-18"]).exits(1);
    desk.pgcase(&["diff", "evidence"]).exits(1).says("Changed wording").says("(failed / passed)").never_says("outcome");
}

#[test]
fn a_case_that_ran_on_one_side_does_not_agree() {
    let mut new = case("new", &[]);
    new["versions"] = json!(["18+"]);
    let desk = desk(json!([case("both", &[]), new]));
    run(&desk, &["-t", "17-18"]);
    let ran = desk.pgcase(&["diff", "evidence", "-t", "18", "-t", "17"]);
    ran.exits(1).says("Ran only on pg18").says("it is for PostgreSQL 18+").says("50.0% (1 of the 2");
    run(&desk, &["-t", "18", "--out", "only18"]);
    desk.pgcase(&["diff", "evidence", "only18"]).exits(1).says("Ran only on pg17 in evidence");
    desk.pgcase(&["diff", "evidence", "only18", "-t", "18"]).exits(0).says("2 agree");
    desk.pgcase(&["diff", "evidence", "only18", "-t", "17", "-t", "18"]).exits(1).says("Ran only on pg18 (1)");
}

#[test]
fn another_revision_does_not_agree() {
    let desk = desk(json!([case("one", &[])]));
    run(&desk, &["-t", "18", "--out", "a"]);
    desk.write_json("m.json", &manifest("22012", json!([case("one", &["SELECT 1"])])));
    run(&desk, &["-t", "18", "--out", "b"]);
    desk.pgcase(&["diff", "a", "b"]).exits(2).says("different revisions").says("1 case: 0 agree");
    for out in ["a", "b"] {
        desk.pgcase(&["run", "57P01", "-t", "18", "--out", out]).exits(0);
    }
    desk.pgcase(&["diff", "a", "b"]).exits(1).says("0 differ, 1 not compared");
}

#[test]
fn nothing_to_compare_is_bad_input() {
    let mut broken = case("broken", &[]);
    broken["setup"] = json!(["SELECT no_such_column"]);
    let desk = desk(json!([broken]));
    desk.pgcase(&["diff", "."]).exits(2).says("no evidence");
    desk.pgcase(&["run", "m.json", "-t", "18"]).exits(1);
    desk.pgcase(&["diff", "evidence"]).exits(2).says("has only pg18");
    desk.pgcase(&["diff", "evidence", "-t", "18", "-t", "pg18"]).exits(2).says("both targets are pg18");
    desk.pgcase(&["diff", "evidence", "-t", "18", "-t", "12"]).exits(2).says("no target `12`; it has pg18");
    desk.pgcase(&["run", "m.json", "-t", "17"]).exits(1);
    desk.pgcase(&["diff", "evidence"]).exits(2).says("Errored on both sides");
    desk.write("evidence/cut.json", "{ \"schema\": 1,")
        .pgcase(&["diff", "evidence"])
        .exits(2)
        .says("cut.json is damaged");
}
