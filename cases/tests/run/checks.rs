//! Each kind of check, made to fail.

use crate::{case, support::Desk, with};
use serde_json::{Value, json};

/// The case must fail with status 1, in its last step, by this check.
#[track_caller]
fn fails(key: &str, case: Value) -> crate::Ran {
    let steps = case["steps"].as_array().unwrap();
    let last = steps.iter().position(|step| step["name"] == "wrong").map_or(steps.len(), |at| at + 1);
    let (ran, results) = Desk::new().run(json!([case]), &[]);
    ran.exits(1);
    assert_eq!(results[0]["status"], "failed", "{}", ran.text);
    let mut failed = results[0]["assertions"].as_array().unwrap().iter().filter(|check| check["passed"] == false);
    assert!(
        failed.any(|check| check["step"] == last && check["name"].as_str().unwrap().ends_with(key)),
        "{}",
        ran.text
    );
    assert_eq!(results[0]["cleanup"]["passed"], true, "{}", ran.text);
    ran
}

macro_rules! must_fail {
    ($($name:ident: $key:literal $steps:tt;)*) => {
        $(#[test]
        fn $name() {
            fails($key, case("wrong", json!($steps)));
        })*
    };
}

const TWO_NOTICES: &str = "DO $$ BEGIN RAISE NOTICE 'a'; RAISE NOTICE 'b'; END $$";
const SUICIDE: &str = "SELECT pg_terminate_backend(pg_backend_pid())";

must_fail! {
    an_error_that_never_comes: "error" [{ "sql": "SELECT 1", "expect": { "error": {} } }];
    an_error_that_was_not_expected: "error" [{ "sql": "SELECT nonsense" }];
    another_code: "error" [{ "sql": "SELECT nonsense", "expect": { "error": { "sqlstate": "22012" } } }];
    another_severity: "error" [{ "sql": "SELECT 1/0", "expect": { "error": { "severity": "FATAL" } } }];
    a_field_that_is_present: "error" [{ "sql": "SELECT 1/0", "expect": { "error": { "message_primary": null } } }];
    a_field_that_is_absent: "error" [{ "sql": "SELECT 1/0", "expect": { "error": { "table_name": { "not": null } } } }];
    text_that_is_not_contained: "error" [{ "sql": "SELECT 1/0", "expect": { "error": { "message_primary": { "contains": "one" } } } }];
    a_pattern_that_does_not_match: "error" [{ "sql": "SELECT 1/0", "expect": { "error": { "message_primary": { "matches": "^zero" } } } }];
    none_of_several: "error" [{ "sql": "SELECT 1/0", "expect": { "error": { "sqlstate": { "one_of": ["22011", "22013"] } } } }];
    the_override_for_this_version: "error" [{ "sql": "SELECT 1/0", "expect": { "error": {} }, "expect_on": { "18+": { "error": null } } }];
    a_notice_is_not_an_error: "error" [{ "sql": TWO_NOTICES, "expect": { "error": { "message_primary": "a" } } }];
    a_second_error: "further error" [{ "wire": [{ "query": "SELECT 1/0" }, { "query": "SELECT 1/0" }], "expect": { "error": {} } }];
    a_notice_that_never_comes: "notices" [{ "sql": "SELECT 1", "expect": { "notices": [{}] } }];
    notices_out_of_order: "notices" [{ "sql": TWO_NOTICES, "expect": { "notices": [{ "message_primary": "b" }, { "message_primary": "a" }] } }];
    a_notice_where_none_may_be: "notices" [{ "sql": TWO_NOTICES, "expect": { "notices": [] } }];
    a_notice_of_an_earlier_step: "notices" [{ "sql": TWO_NOTICES }, { "sql": "SELECT 1", "expect": { "notices": [{}] } }];
    another_value: "rows" [{ "sql": "SELECT 1", "expect": { "rows": [[2]] } }];
    a_row_too_many: "rows" [{ "sql": "VALUES (1), (1)", "expect": { "rows": [[1]] } }];
    a_column_too_many: "rows" [{ "sql": "SELECT 1, 2", "expect": { "rows": [[1]] } }];
    null_is_not_empty_text: "rows" [{ "sql": "SELECT NULL", "expect": { "rows": [[""]] } }];
    rows_of_an_earlier_statement: "rows" [{ "sql": "SELECT 1; SET work_mem = '1MB'", "expect": { "rows": [[1]] } }];
    no_result_is_not_an_empty_one: "rows" [{ "sql": "SET work_mem = '1MB'", "expect": { "rows": [] } }];
    a_captured_value_is_no_pattern: "rows" [{ "sql": "SELECT '.'", "capture": "dot" }, { "sql": "SELECT 'x'", "expect": { "rows": [[{ "matches": "${dot}" }]] } }];
    another_tag: "tag" [{ "sql": "SELECT 1", "expect": { "tag": "SELECT 2" } }];
    another_status: "status" [{ "sql": "BEGIN", "expect": { "status": "IDLE" } }];
    the_status_of_a_closed_session: "status" [{ "sql": SUICIDE, "expect": { "error": {}, "status": "IDLE" } }];
    a_session_that_stays_open: "closed" [{ "sql": "SELECT 1", "expect": { "closed": true } }];
    a_session_that_is_closed: "closed" [{ "sql": SUICIDE, "expect": { "error": {}, "closed": false } }];
    sending_to_a_closed_session: "closed" [{ "sql": SUICIDE, "expect": { "error": {} } }, { "sql": "SELECT 1" }];
    a_reply_too_many: "replies" [{ "wire": [{ "parse": { "sql": "" } }, "sync"], "expect": { "replies": ["ParseComplete"] } }];
    a_reply_too_few: "replies" [{ "wire": ["sync"], "expect": { "replies": ["ReadyForQuery", "ReadyForQuery"] } }];
    a_surplus_reply_to_raw_bytes: "replies" [{ "wire": [{ "raw": "50 00000008 00000000 50 00000008 00000000 48 00000004" }], "expect": { "replies": ["ParseComplete"] } }];
    another_log_record: "log" [{ "sql": "SELECT 1/0", "expect": { "error": {}, "log": { "sqlstate": "22013" } } }];
    the_log_record_of_an_earlier_step: "log" [{ "sql": "SELECT 1", "expect": { "log": { "sqlstate": "22012" } } }];
    the_log_record_of_another_session: "log" [{ "session": "other", "sql": "SELECT 1", "expect": { "log": { "sqlstate": "22012" } } }];
    a_log_record_after_a_disconnect: "log" [{ "disconnect": "main", "timeout_ms": 300, "expect": { "log": { "sqlstate": "22013" } } }];
    nothing_to_capture: "capture" [{ "sql": "SELECT 1 WHERE false", "capture": "one" }];
    a_statement_that_does_not_block: "blocks" [{ "name": "wrong", "sql": "SELECT pg_sleep(0.05)", "blocks": true }, { "wait": "result" }];
    an_error_in_the_background: "error" [{ "sql": "SELECT 1/0", "background": true }, { "wait": "result" }];
    a_login_that_is_accepted: "error" [{ "connect": "other", "expect": { "error": {} } }];
    a_login_that_is_refused: "error" [{ "connect": "other", "password": "wrong" }];
    a_copy_without_data: "error" [{ "sql": "CREATE TABLE t (n int); COPY t FROM STDIN" }];
    a_hang: "deadline" [{ "sql": "SELECT pg_sleep(3600)", "timeout_ms": 100 }];
    a_close_that_never_comes: "deadline" [{ "wait": "closed", "timeout_ms": 100 }];
    a_condition_that_never_holds: "deadline" [{ "until": "SELECT 1", "timeout_ms": 100, "expect": { "rows": [[2]] } }];
}

#[test]
fn a_server_that_starts_or_does_not() {
    let own = |steps| with(case("wrong", steps), json!({ "server": {} }));
    fails("error", own(json!([{ "server": "restart", "expect": { "error": {} } }])));
    fails("error", own(json!([{ "server": "restart", "settings": { "wal_level": "nonsense" } }])));
    fails(
        "log",
        own(json!([{ "server": "reload", "timeout_ms": 2000, "expect": { "log": { "sqlstate": "22012" } } }])),
    );
}

#[test]
fn a_failure_shows_the_step_its_place_and_both_values() {
    let ran = fails(
        "error",
        case(
            "wrong",
            json!([{ "name": "wrong", "sql": "SELECT nonsense", "expect": { "error": { "sqlstate": "22012" } } }]),
        ),
    );
    ran.says("step 2 (wrong)")
        .says("--> case.json:16:9")
        .says("main> SELECT nonsense")
        .says(r#"error.sqlstate  "22012"   "42703""#);
}

#[test]
fn the_code_in_setup_proves_nothing() {
    let (ran, results) =
        Desk::new().run(json!([with(case("early", json!([])), json!({ "setup": ["SELECT 1/0"] }))]), &[]);
    ran.exits(1).says("setup 1");
    assert_eq!(results[0]["status"], "errored");
}
