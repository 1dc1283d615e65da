//! A case that damages its server is reported, and no other case gets a wrong verdict from it.

use crate::{case, support::Desk, with};
use serde_json::{Value, json};

/// Passes only on a server that is as it was started.
fn witness(id: &str) -> Value {
    let steps = json!([
        { "sql": "SELECT pg_try_advisory_lock(1), current_setting('work_mem'), upper('a')", "expect": { "rows": [[true, "4MB", "A"]] } },
        { "sql": "SELECT count(*) FROM pg_roles WHERE rolname = 'intruder'", "expect": { "rows": [[0]] } },
        { "sql": "CREATE SCHEMA extra; DROP SCHEMA extra; CREATE TEMP TABLE scratch (); PREPARE p AS SELECT 1" },
    ]);
    case(id, steps)
}

#[track_caller]
fn between_witnesses(culprit: Value, status: &str, reason: &str) {
    for options in [&["--jobs", "1"][..], &["--jobs", "1", "--reuse-sessions"], &["--jobs", "3"]] {
        let (ran, results) = Desk::new().run(json!([witness("before"), culprit, witness("after")]), options);
        let statuses: Vec<_> = results.iter().map(|result| result["status"].as_str().unwrap()).collect();
        assert_eq!(statuses, ["passed", status, "passed"], "{options:?}\n{}", ran.text);
        ran.exits(i32::from(status != "passed")).says(reason);
    }
}

fn ordinary(sql: &str) -> Value {
    case("culprit", json!([{ "sql": sql }]))
}

fn superuser(sql: &str) -> Value {
    with(ordinary(sql), json!({ "needs": ["superuser"] }))
}

#[test]
fn a_crash() {
    let steps = json!([{ "sql": "DO $$ BEGIN EXECUTE format('COPY (SELECT 1) TO PROGRAM ''kill -9 %s''', pg_backend_pid()); END $$", "expect": { "closed": true } }]);
    between_witnesses(with(case("culprit", steps), json!({ "needs": ["superuser"] })), "errored", "went down");
}

#[test]
fn locks_and_session_state_go_with_the_case() {
    let held = "SET work_mem = '1MB'; CREATE TEMP TABLE scratch (); PREPARE p AS SELECT 1; SELECT pg_advisory_lock(1); BEGIN; CREATE TABLE t ()";
    between_witnesses(ordinary(held), "passed", "3 passed");
}

#[test]
fn a_lock_that_a_hung_statement_holds() {
    let steps = json!([{ "sql": "SELECT pg_advisory_lock(1); CREATE TABLE t ()" }, { "sql": "SELECT pg_sleep(3600) FROM (SELECT count(*) FROM t) c", "timeout_ms": 50 }]);
    between_witnesses(case("culprit", steps), "failed", "did not finish");
}

#[test]
fn a_role_left_behind() {
    between_witnesses(superuser("CREATE ROLE intruder"), "errored", "role intruder");
}

#[test]
fn teardown_runs_after_a_failure_and_past_its_own_errors() {
    let culprit = with(
        superuser("CREATE ROLE intruder; COMMIT; nonsense_column"),
        json!({ "setup": ["CREATE ROLE intruder"], "teardown": ["SELECT 1/0", "DROP ROLE intruder"] }),
    );
    let (ran, results) = Desk::new().run(json!([culprit]), &[]);
    ran.exits(1).says("teardown 1").never_says("left behind");
    assert_eq!(results[0]["status"], "failed");
}

#[test]
fn a_changed_role() {
    between_witnesses(ordinary("ALTER ROLE ${role} SET work_mem = '1MB'"), "errored", "work_mem");
    between_witnesses(ordinary("ALTER ROLE ${role} PASSWORD 'other'"), "errored", "role pgcase");
}

#[test]
fn what_a_role_owns_or_grants_outside_the_schema() {
    between_witnesses(ordinary("SELECT lo_create(4711)"), "errored", "large object 4711");
    between_witnesses(superuser("GRANT TEMP ON DATABASE postgres TO ${role}"), "errored", "database postgres");
    between_witnesses(superuser("ALTER ROLE pgcase CREATEDB"), "errored", "role pgcase");
    between_witnesses(superuser("ALTER ROLE pgcase CREATEDB; ALTER ROLE pgcase NOCREATEDB"), "passed", "3 passed");
}

#[test]
fn a_case_sees_no_schema_of_another() {
    let others = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|public|information_schema)'";
    let alone = case("culprit", json!([{ "sql": others, "expect": { "rows": [["${schema}"]] } }]));
    for needs in [json!([]), json!(["superuser"]), json!(["database"])] {
        between_witnesses(with(alone.clone(), json!({ "needs": needs })), "passed", "3 passed");
    }
}

#[test]
fn a_case_that_sets_temp_buffers_gets_an_unused_backend() {
    let uses = case("uses", json!([{ "sql": "CREATE TEMP TABLE scratch AS SELECT 1" }]));
    let cases = json!([uses, ordinary("SET temp_buffers = 100")]);
    Desk::new().run(cases, &["--jobs", "1", "--reuse-sessions"]).0.exits(0).says("2 passed");
}

#[test]
fn a_setup_that_fails_midway() {
    let with_setup = |setup: Value| with(case("culprit", json!([])), json!({ "setup": setup }));
    let hangs_later = json!(["CREATE TABLE t ()", "SELECT nope", "BEGIN; LOCK t; SELECT pg_sleep(3600)"]);
    between_witnesses(with_setup(hangs_later), "errored", "setup 2 (`SELECT nope`): ERROR 42703");
    let copies = json!(["CREATE TABLE t ()", "COPY t FROM STDIN", "SELECT 1"]);
    between_witnesses(with_setup(copies), "errored", "setup 2 (`COPY t FROM STDIN`): ERROR 57014");
}

#[test]
fn a_changed_server() {
    between_witnesses(superuser("ALTER SYSTEM SET work_mem = '1MB'"), "errored", "ALTER SYSTEM");
    between_witnesses(superuser("REVOKE EXECUTE ON FUNCTION upper(text) FROM PUBLIC"), "errored", "pg_proc");
}

#[test]
fn a_second_schema_left_behind() {
    between_witnesses(ordinary("CREATE SCHEMA extra"), "errored", "schema extra");
}

#[test]
fn its_own_schema_dropped() {
    between_witnesses(ordinary("DROP SCHEMA ${schema}"), "errored", "cannot drop schema");
}

#[test]
fn a_prepared_transaction_left_behind() {
    let sql = "BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'forgotten'";
    between_witnesses(ordinary(sql), "failed", "prepared transactions are disabled");
    let allowed = json!({ "server": { "settings": { "max_prepared_transactions": 1 } } });
    between_witnesses(with(ordinary(sql), allowed), "errored", "prepared transaction `forgotten`");
}

#[test]
fn sessions_are_fresh_unless_reuse_is_asked_for_and_evidence_says_which() {
    for (options, reused) in [(&["--jobs", "1"][..], false), (&["--jobs", "1", "--reuse-sessions"], true)] {
        let (_, results) = Desk::new().run(json!([witness("first"), witness("second")]), options);
        let pid = |at: usize| results[at]["observed"]["steps"][0]["backend_pid"].as_u64().unwrap();
        assert_eq!((pid(0) == pid(1), &results[1]["reuse_sessions"]), (reused, &json!(reused)));
    }
}
