//! Nothing of the owner's is touched, and nothing of pgcase's stays.

use crate::{
    mock,
    postgres::{Database, SHARED},
    run::{Running, case, plain, run, start},
    support::wait_until,
};
use serde_json::{Value, json};
use std::process::Command;

fn wait_for(database: &Database, activity: &str, count: usize) {
    let sql = format!("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {activity}");
    wait_until(activity, || database.sql(&sql) == count.to_string());
}

/// A step that goes on once the test has called `open_gate`.
fn gate() -> Value {
    json!({ "until": "SELECT to_regnamespace('gate') IS NOT NULL", "timeout_ms": 120_000, "expect": { "rows": [[true]] } })
}

const AT_GATE: &str = "query LIKE 'SELECT to_regnamespace%'";

fn open_gate(database: &Database, runs: [Running; 2]) {
    database.sql("CREATE SCHEMA gate");
    for running in runs {
        running.finish().exits(0);
    }
    assert_eq!(database.contents(), "gate");
}

#[test]
fn a_database_with_tables_needs_consent() {
    let database = SHARED.database();
    database.sql("CREATE SCHEMA pgcase_app; CREATE TABLE pgcase_app.t AS SELECT 1");
    let cases = json!([case("own_t", json!([{ "sql": "CREATE TABLE t (); DROP TABLE t" }]))]);
    run(&database.url(), cases.clone(), &[]).exits(2).says("such as pgcase_app.t").says("--shared-database");
    database.sql("CREATE TABLE t AS SELECT 1; ALTER TABLE t OWNER TO app");
    run(&database.url(), cases, &["--shared-database"]).exits(0);
    assert_eq!(database.contents(), "pgcase_app\npgcase_app.t\nt");
}

#[test]
fn a_schema_that_has_the_name_already_survives() {
    let database = SHARED.database();
    let name = database.name.clone();
    let get_there_first = move |sql: &str| {
        if sql.starts_with("CREATE SCHEMA") {
            SHARED.admin(&name, &format!("{sql} AUTHORIZATION app CREATE VIEW precious AS SELECT 1"));
        }
    };
    let url = database.url_at("app", &mock::proxy(SHARED.port(), get_there_first, |_, _| None)) + "?sslmode=disable";
    run(&url, plain(), &[]).has("plain", "errored", "already exists");
    assert!(database.contents().ends_with("_c22012_plain.precious"));
}

#[test]
fn sql_that_reaches_past_the_schema_is_skipped() {
    let database = SHARED.database();
    let table = [
        ("role", "ALTER ROLE ${role} SET work_mem = 99", "`alter role`"),
        ("database", "DO $$ BEGIN EXECUTE 'ALTER DATABASE ${database} SET work_mem = 99'; END $$", "`alter database`"),
        ("grant", "REVOKE CONNECT ON DATABASE ${database} FROM PUBLIC", "on database`"),
        ("schema", "DROP SCHEMA IF EXISTS ${schema}_more, app CASCADE", "drops a schema"),
        ("extension", "DROP EXTENSION plpgsql", "`drop extension`"),
        ("owned", "DROP OWNED BY CURRENT_USER", "`drop owned`"),
        ("public", "CREATE TABLE \"public\" . t ()", "`public`"),
        ("path", "SET search_path = public; CREATE TABLE t ()", "`public`"),
        ("signal", "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE false", "someone else's"),
    ];
    let ran = run(&database.url(), table.iter().map(|(id, sql, _)| case(id, json!([{ "sql": sql }]))).collect(), &[]);
    for (id, _, reason) in table {
        ran.has(id, "skipped", reason);
    }
    assert_eq!(database.contents(), "");
}

#[test]
fn a_superuser_is_not_asked_to_do_what_should_be_denied() {
    let database = SHARED.database();
    let denied = json!([{ "sql": "SELECT FROM pg_authid", "expect": { "error": { "sqlstate": "42501" } } }]);
    let cases = json!([case("denied", denied)]);
    run(&database.url(), cases.clone(), &[]).exits(0);
    for user in ["admin", "exempt"] {
        run(&database.url_as(user), cases.clone(), &[]).has("denied", "skipped", "is a superuser or has BYPASSRLS");
    }
}

#[test]
fn another_runs_tables_are_not_someones_and_hide_none() {
    let database = SHARED.database();
    let many = "DO $$ BEGIN FOR n IN 1..1100 LOOP EXECUTE format('CREATE TABLE t%s ()', n); END LOOP; END $$";
    let same = |sql| {
        start(&database.url(), json!([case("same", json!([{ "sql": sql, "timeout_ms": 120_000 }, gate()]))]), &[])
    };
    let first = same(many);
    wait_for(&database, AT_GATE, 1);
    let second = same("CREATE TABLE t1 ()");
    wait_for(&database, AT_GATE, 2);
    database.sql("CREATE TABLE precious ()");
    run(&database.url(), plain(), &[]).exits(2).says("such as public.precious");
    database.sql("DROP TABLE precious");
    open_gate(&database, [first, second]);
}

#[test]
fn two_runs_take_turns_with_advisory_locks() {
    let database = SHARED.database();
    let lock = json!({ "sql": "SELECT pg_try_advisory_lock(1)", "expect": { "rows": [[true]] } });
    let cases = json!([case("locks", json!([lock, gate()]))]);
    let first = start(&database.url(), cases.clone(), &[]);
    wait_for(&database, AT_GATE, 1);
    let mut second = start(&database.url(), cases.clone(), &[]);
    wait_until("the second run waits or ends", || {
        let waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
        database.sql(&format!("SELECT EXISTS ({waiting})")) == "t" || second.1.try_wait().unwrap().is_some()
    });
    open_gate(&database, [first, second]);
    run(&database.url(), cases, &["--shared-database"]).has("locks", "skipped", "advisory locks");
}

#[test]
fn an_interrupt_keeps_the_results_so_far_and_clears_up() {
    let database = SHARED.database();
    let sleeps = json!([{ "sql": "CREATE TABLE t ()" }, { "sql": "SELECT pg_sleep(600) FROM t RIGHT JOIN (SELECT) AS one ON true", "timeout_ms": 600_000 }]);
    let cases = json!([case("first", json!([])), case("sleeps", sleeps), case("never", json!([]))]);
    let running = start(&database.url(), cases, &["-j1"]);
    wait_for(&database, "wait_event = 'PgSleep'", 1);
    assert!(
        Command::new("/bin/sh").args(["-c", &format!("kill -s INT {}", running.1.id())]).status().unwrap().success()
    );
    let ran = running.finish();
    ran.has("first", "passed", "").exits(130);
    assert_eq!((ran.cases().len(), database.contents()), (1, String::new()));
    wait_for(&database, "usename = 'app'", 0);
}
