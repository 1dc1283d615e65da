//! A server that is wrong, silent or no PostgreSQL gives each case a result, and never a pass that it has not earned.

use crate::{
    mock::{self, LOGIN, Reply::*, diagnostic, done, error, message, ready, rows, welcome},
    postgres::SHARED,
    run::{case, plain, run, start},
};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A case whose one step sends its id, and expects 22012.
fn sends(id: &str) -> Value {
    json!({ "id": id, "steps": [{ "sql": id, "expect": { "error": { "sqlstate": "22012" } } }] })
}

#[test]
fn each_wrong_answer_costs_one_case() {
    let right = || diagnostic(b'E', "ERROR", "22012", "no");
    let table = [
        ("right", error("22012"), false, "passed", ""),
        ("wrong_code", error("22003"), false, "failed", "error"),
        ("no_error", rows(&["1"]), false, "failed", "error"),
        ("as_notice", [diagnostic(b'N', "ERROR", "22012", "no"), done()].concat(), false, "failed", "error"),
        ("two_errors", [right(), error("XX000")].concat(), false, "failed", "further error"),
        ("only_ready", ready(), false, "errored", "without answering"),
        ("garbage", b"?what is this?".to_vec(), false, "errored", "unknown type 0x3f"),
        ("bad_length", b"E\xff\xff\xff\xff".to_vec(), false, "errored", "impossible length"),
        ("bad_error", [message(b'E', "C22012"), ready()].concat(), false, "errored", "malformed ErrorResponse"),
        (
            "bad_row",
            [message(b'D', b"\0\x01\0\0\0\x09a"), error("22012")].concat(),
            false,
            "errored",
            "malformed DataRow",
        ),
        ("bad_status", [right(), message(b'Z', "?")].concat(), false, "errored", "malformed ReadyForQuery"),
        ("logs_in_again", [message(b'R', [0; 4]), error("22012")].concat(), false, "errored", "after the login"),
        ("closes", right(), true, "failed", "closed"),
        ("closes_midway", error("22012")[..9].to_vec(), true, "errored", "in the middle of a message"),
    ];
    let script = table.clone();
    let url = mock::server(move |sql| {
        let (_, bytes, closes, ..) = script.iter().find(|row| row.0 == sql)?.clone();
        Some(if closes { ThenClose(bytes) } else { Bytes(bytes) })
    });
    let ran = run(&url, table.iter().map(|row| sends(row.0)).collect(), &[]);
    ran.exits(1);
    for (id, _, _, status, reason) in table {
        ran.has(id, status, reason);
    }
}

#[test]
fn a_surplus_reply_is_noticed_wherever_it_comes() {
    let url = mock::server(|sql| match sql {
        "last" | "counted" | "midway" => Some(Bytes([error("22012"), ready()].concat())),
        "doubled" => Some(Bytes(error("22012").repeat(2))),
        _ => None,
    });
    let mut counted = sends("counted");
    counted["steps"][0]["expect"]["replies"] = json!(["ErrorResponse", "ReadyForQuery"]);
    // The second step gets no error, but the first one's double would pass for it.
    let doubled = json!({ "id": "doubled", "steps": [sends("doubled")["steps"][0], sends("succeeds")["steps"][0]] });
    let cases = json!([sends("last"), counted, case("midway", sends("midway")["steps"].clone()), doubled]);
    for options in [&[][..], &["--reuse-sessions"]] {
        let ran = run(&url, cases.clone(), options);
        ran.has("counted", "errored", "ReadyForQuery").has("midway", "errored", "ReadyForQuery");
        ran.has("last", "errored", "the server sent").has("doubled", "errored", "the server sent");
    }
}

#[test]
fn a_step_that_never_ends_fails_at_its_deadline() {
    let url = mock::server(|sql| match sql {
        "silent" => Some(Bytes(Vec::new())),
        "never_ready" => Some(Bytes(diagnostic(b'E', "ERROR", "22012", "no"))),
        "endless" => Some(Forever(diagnostic(b'N', "NOTICE", "00000", &"more ".repeat(200)))),
        _ => None,
    });
    let ids = ["silent", "never_ready", "endless"];
    let mut cases = ids.map(sends).to_vec();
    cases.iter_mut().for_each(|case| case["steps"][0]["timeout_ms"] = json!(300));
    cases.push(case("plain", json!([])));
    let ran = run(&url, cases.into(), &[]);
    ran.has("plain", "passed", "").exits(1);
    for id in ids {
        ran.has(id, "failed", "did not finish within 300 ms");
    }
}

#[test]
fn trouble_outside_the_steps_is_each_cases_error() {
    type Script = fn() -> mock::Reply;
    let table: [(&str, Script, &str); 9] = [
        (LOGIN, || Bytes(Vec::new()), "logging in took more than"),
        (LOGIN, || ThenClose(Vec::new()), "cannot log in"),
        (LOGIN, || ThenClose(b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec()), "cannot log in"),
        (LOGIN, || Bytes(done()), "unexpected message"),
        ("SELECT nspname", || Bytes(Vec::new()), "took more than"),
        ("SELECT pg_backend_pid", || ThenClose(Vec::new()), "closed the connection"),
        ("CREATE SCHEMA", || Bytes(Vec::new()), "cannot create the case's schema"),
        ("CREATE SCHEMA", || Bytes(error("42501")), "cannot create the case's schema"),
        ("DROP SCHEMA", || Bytes(Vec::new()), "cannot drop schema"),
    ];
    // All at once, since four of them wait out the runner's patience.
    let runs = table.map(|(at, reply, reason)| {
        let url = mock::server(move |sql| sql.starts_with(at).then(reply));
        (start(&url, json!([case("a", json!([])), case("b", json!([]))]), &[]), reason)
    });
    for (running, reason) in runs {
        running.finish().has("a", "errored", reason).has("b", "errored", reason).exits(1);
    }
}

#[test]
fn a_broken_target_does_not_stop_the_others() {
    let broken = mock::server(|sql| (sql == LOGIN).then(|| ThenClose(Vec::new())));
    run(&format!("broken={broken}, sound={}", mock::server(|_| None)), plain(), &[])
        .exits(1)
        .says("1 passed, 0 failed, 1 errored");
}

#[test]
fn an_engine_needs_no_catalogs_functions_or_version() {
    let url = mock::server(|sql| match sql {
        LOGIN => Some(Bytes(welcome("Engine"))),
        "SELECT waits" => Some(Bytes(Vec::new())),
        _ if sql.contains("pg_") => Some(Bytes(error("42883"))),
        _ => None,
    });
    let mut versioned = case("versioned", json!([]));
    versioned["versions"] = json!(["14+"]);
    let blocks = case(
        "blocks",
        json!([{ "session": "b", "sql": "SELECT waits", "blocks": true }, { "session": "b", "wait": "result" }]),
    );
    let ran = run(&url, json!([case("plain", json!([])), versioned, blocks]), &[]);
    ran.has("plain", "passed", "").has("versioned", "skipped", "reported none").has(
        "blocks",
        "errored",
        "cannot ask the server",
    );
}

#[test]
fn an_engine_need_not_be_able_to_reset_a_session() {
    let no_close = mock::server(|sql| (sql == mock::CLOSE).then(|| Bytes(diagnostic(b'E', "ERROR", "0A000", "no"))));
    let no_discard = mock::server(|sql| (sql == "DISCARD ALL").then(|| Bytes(error("0A000"))));
    for url in [no_close, no_discard] {
        let cases = json!([case("first", json!([])), case("second", json!([]))]);
        run(&url, cases, &["--reuse-sessions", "--jobs", "1"]).exits(0).says("2 passed");
    }
}

#[test]
fn a_doubled_answer_to_a_reset_is_noticed() {
    let url = mock::server(|sql| (sql == mock::CLOSE).then(|| Bytes(mock::message(b'3', "").repeat(2))));
    run(&url, plain(), &["--reuse-sessions"]).has("plain", "errored", "CloseComplete, which nothing had asked for");
}

#[test]
fn nothing_is_sent_after_a_setup_statement_that_failed() {
    static SENT: AtomicBool = AtomicBool::new(false);
    let url = mock::server(|sql| {
        SENT.fetch_or(sql == "DELETE", SeqCst);
        (sql == "SET ROLE").then(|| Bytes(error("42501")))
    });
    let mut cases = plain();
    cases[0]["setup"] = json!(["SET ROLE", "DELETE"]);
    run(&url, cases, &[]).has("plain", "errored", "setup 1");
    assert!(!SENT.load(SeqCst));
}

#[test]
fn what_cannot_be_shown_safe_needs_consent() {
    let no_catalog = mock::server(|sql| sql.contains("GROUP BY").then(|| Bytes(error("42P01"))));
    let deaf = mock::server(|sql| sql.contains("SHOW").then(|| Bytes(rows(&["public"]))));
    for (url, reason) in [(no_catalog, "no catalog"), (deaf, "does not show that it takes a search path")] {
        run(&url, plain(), &[]).has("plain", "errored", reason).says("--shared-database");
        run(&url, plain(), &["--shared-database"]).exits(0);
    }
}

#[test]
fn a_proxy_that_drops_a_field_fails_only_the_case_that_checks_it() {
    let database = SHARED.database();
    let without_hint = |tag, body: &[u8]| {
        let kept = body.split_inclusive(|byte| *byte == 0).filter(|field| field[0] != b'H');
        (tag == b'E').then(|| Bytes(message(tag, kept.collect::<Vec<_>>().concat())))
    };
    let url = database.url_at("app", &mock::proxy(SHARED.port(), |_| (), without_hint)) + "?sslmode=disable";
    let hinted =
        case("hinted", json!([{ "sql": "SELECT nope()", "expect": { "error": { "message_hint": { "not": null } } } }]));
    let cases = json!([hinted, case("plain", json!([]))]);
    run(&database.url(), cases.clone(), &[]).exits(0);
    run(&url, cases, &[]).has("hinted", "failed", "error").has("plain", "passed", "").says("message_hint");
    assert_eq!(database.contents(), "");
}
