//! `pgcase explain`, on the built-in catalogue and with no server.

mod support;

use case_dsl::code;
use serde_json::Value;
use std::{io::Write, process::Stdio};
use support::{CATALOGUE, Desk, Ran, read_json};

fn explain(text: &str) -> Ran {
    let desk = Desk::new();
    desk.command(&["explain", text]).env("PGCASE_TARGETS", "no-such-target").output().unwrap().into()
}

/// The code that the answer explains first.
#[track_caller]
fn answer(text: &str) -> String {
    let ran = explain(text);
    ran.exits(0).stdout.lines().find(|line| line.contains("  (class ")).expect("a heading")[..5].to_owned()
}

#[test]
fn every_code_answers() {
    assert_eq!(code::conditions().len(), 263);
    for condition in code::conditions() {
        let ran = explain(&condition.code.as_str().to_lowercase());
        ran.exits(0).says(&format!("{} {}", condition.code, condition.name));
        if let Some(reason) = condition.not_raised {
            ran.says(reason);
            continue;
        }
        let manifest = read_json(format!("{CATALOGUE}/{}.json", condition.code));
        ran.says(manifest["meaning"].as_str().unwrap()).says("\nVersions: 1").says("Reproduce");
        for repair in manifest["cases"].as_array().unwrap().iter().map(|case| &case["repair"]).filter_map(Value::as_str)
        {
            ran.says(repair);
        }
    }
}

#[test]
fn a_name_gives_each_of_its_codes() {
    assert_eq!(explain("ADMIN_SHUTDOWN").exits(0).stdout, explain("57P01").stdout);
    explain("string_data_right_truncation").exits(0).says("two codes").says("01004 string").says("22001 string");
}

#[test]
fn versions_tell_what_the_others_give() {
    explain("23001").exits(0).says("\nVersions: 18+\n").says("10-17: 23503 foreign_key_violation, 18+: 23001");
    explain("72000").exits(0).says("\nVersions: 10-16\n");
    explain("57P01").exits(0).says("\nVersions: 10+\n").says("-- session victim").says("FATAL 57P01: terminating");
}

#[test]
fn a_code_or_a_name_in_pasted_text_decides() {
    for (text, code) in [
        ("ERROR:  23505: doppelter Schlüsselwert", "23505"),
        ("SQLSTATE[42P01]: Undefined table: 7", "42P01"),
        ("ERROR: algo salió mal (SQLSTATE 40001)", "40001"),
        ("error: nope\n  severity: 'ERROR',\n  code: '23502',", "23502"),
        ("DbError { severity: \"ERROR\", code: SqlState(E22012), message: \"x\" }", "22012"),
        ("Npgsql.PostgresException (0x80004005): 23514: something", "23514"),
        ("** (Postgrex.Error) ERROR 23503 (foreign_key_violation) something", "23503"),
        ("psycopg2.errors.UniqueViolation: something", "23505"),
        ("asyncpg.exceptions.DeadlockDetectedError: something", "40P01"),
        ("PG::InFailedSqlTransaction: something", "25P02"),
        ("what is 57p01?", "57P01"),
        ("we got 22012 again", "22012"),
    ] {
        assert_eq!(answer(text), code, "{text}");
    }
}

#[test]
fn a_message_alone_is_ranked_against_the_catalogue() {
    for (text, code) in [
        ("ERROR:  duplicate key value violates unique constraint \"users_email_key\"", "23505"),
        ("ERROR:  relation \"invoices\" does not exist\nLINE 1: SELECT 22012 FROM invoices", "42P01"),
        ("ERROR:  column \"emial\" does not exist", "42703"),
        ("pq: function frobnicate(integer, text) does not exist", "42883"),
        ("org.postgresql.util.PSQLException: ERROR: deadlock detected\n  Detail: Process 23505 waits", "40P01"),
        ("2026-01-05 10:00:00.123 UTC [23505] FATAL:  terminating connection due to administrator command", "57P01"),
        ("ERROR:  value too long for type character varying(255)", "22001"),
        ("ERROR:  permission denied for table salaries", "42501"),
        ("ERROR:  invalid input syntax for type integer: \"unique_violation\"", "22P02"),
        ("ERROR:  syntax error at or near \"FORM\"", "42601"),
        (
            "psycopg2.InternalError: current transaction is aborted, commands ignored until end of transaction block",
            "25P02",
        ),
        (
            "psql: error: connection to server at \"db\", port 22012 failed: FATAL:  password authentication failed for user \"ann\"",
            "28P01",
        ),
    ] {
        assert_eq!(answer(text), code, "{text}");
    }
}

#[test]
fn text_can_come_from_stdin() {
    let desk = Desk::new();
    let mut child = desk.command(&["explain", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\xff noise\nERROR:  division by zero\n").unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(0).says("22012 division_by_zero");
}

#[test]
fn what_fits_nothing_is_bad_input() {
    for text in ["the kettle is not on the table", "Segmentation fault (core dumped)", "does not exist", "hello", "é"]
    {
        explain(text).exits(2).says("no code, condition name or message");
    }
    explain(" ").exits(2);
    explain("23999").exits(2).says("does not define 23999").says("Integrity Constraint Violation");
    explain("uniqe_violation").exits(2).says("did you mean `unique_violation`?");
}
