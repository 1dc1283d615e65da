//! PostgreSQL itself by URL, as a user who is no superuser.

use crate::{
    daemon::free_port,
    mock,
    postgres::{PASSWORD, SHARED, encoded, psql},
    run::{case, catalogue, plain, run},
};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

/// Cases that use each thing that a pooler makes hard.
pub fn assorted() -> Value {
    let table = |mut case: Value| {
        case["setup"] = json!(["CREATE TABLE t (n int PRIMARY KEY)"]);
        case["teardown"] = json!(["CREATE TABLE made_in_teardown ()"]);
        case
    };
    let own_schema = json!({ "rows": [["${schema}"]] });
    json!([
        table(case(
            "blocks",
            json!([
                { "session": "holder", "sql": "BEGIN; LOCK t" },
                { "sql": "SELECT count(*) FROM t", "blocks": true },
                { "session": "holder", "sql": "COMMIT" },
                { "wait": "result", "expect": { "rows": [[0]], "status": "IDLE" } },
                { "sql": "SELECT nope, $1", "params": [1], "expect": { "error": { "statement_position": 8 } } },
                { "sql": "SELECT nope", "expect": { "error": { "statement_position": 8 }, "replies": ["ErrorResponse", "ReadyForQuery"] } },
            ])
        )),
        case(
            "cancel",
            json!([
                { "sql": "SELECT pg_sleep(60)", "background": true },
                { "cancel": "main" },
                { "wait": "result", "expect": { "error": { "sqlstate": "57014" }, "closed": false } },
            ])
        ),
        table(case(
            "protocols",
            json!([
                { "sql": "SELECT current_schema WHERE $1", "params": [true], "expect": own_schema },
                { "sql": "SELECT 'é', nope", "expect": { "error": { "statement_position": 13 }, "replies": ["ErrorResponse", "ReadyForQuery"] } },
                { "sql": "SELEC", "expect": { "error": { "statement_position": 1 } } },
                { "sql": "COPY t FROM STDIN", "copy_in": "1\n", "expect": { "tag": "COPY 1" } },
                { "sql": "UPDATE t\nSET n = 2", "expect": { "replies": ["CommandComplete", "ReadyForQuery"] } },
                { "sql": "BEGIN ISOLATION LEVEL SERIALIZABLE", "expect": { "tag": "BEGIN", "notices": [] } },
                { "sql": "SELECT current_schema", "expect": own_schema },
                { "sql": "VACUUM", "expect": { "error": { "sqlstate": "25001" }, "status": "INERROR" } },
                { "sql": "COMMIT", "expect": { "tag": "ROLLBACK" } },
                { "sql": "SELECT current_schema", "expect": own_schema },
            ])
        )),
        table(case(
            "left_open",
            json!([
                { "session": "open", "sql": "BEGIN; SET LOCAL work_mem = 99; INSERT INTO t VALUES (1)" },
                { "session": "dropped", "sql": "SELECT" },
                { "disconnect": "dropped" },
            ])
        )),
        case(
            "sets",
            json!([{ "sql": "SET work_mem = 99" }, { "sql": "SHOW work_mem", "expect": { "rows": [["99kB"]] } }])
        ),
    ])
}

#[test]
fn cases_run_and_leave_nothing() {
    let database = SHARED.database();
    run(&database.url(), assorted(), &[]).exits(0).says("5 passed");
    assert_eq!(database.contents(), "");
}

#[test]
fn the_catalogue_holds_and_leaves_nothing() {
    let database = SHARED.database();
    println!("{}", catalogue(&database.url(), &[]).exits(0).stdout.lines().last().unwrap());
    catalogue(&database.url_as("admin"), &["--reuse-sessions"]).exits(0);
    assert_eq!(database.contents(), "");
}

#[test]
fn a_reused_session_is_reset() {
    let database = SHARED.database();
    let steps = json!([
        { "sql": "SELECT current_setting('work_mem'), current_schema", "expect": { "rows": [["4MB", "${schema}"]] } },
        { "sql": "SET work_mem = 99; CREATE TABLE t (); CREATE TEMP TABLE u ()" },
    ]);
    let ran = run(&database.url(), json!([case("a", steps.clone()), case("b", steps)]), &["--reuse-sessions", "-j1"]);
    ran.exits(0).says("2 passed");
    let pids =
        Vec::from_iter(ran.cases().iter().map(|case| case["observed"]["steps"][0]["backend_pid"].as_i64().unwrap()));
    assert_eq!(pids[0], pids[1]);
}

#[test]
fn what_needs_more_than_a_login_is_skipped() {
    let with = |id, key: &str, value| {
        let mut case = case(id, json!([]));
        case[key] = value;
        case
    };
    let cases = json!([
        with("superuser", "needs", json!(["superuser"])),
        with("database", "needs", json!(["database"])),
        with("extension", "extensions", json!(["citext"])),
        with("server", "server", json!({})),
        case("password", json!([{ "sql": "SELECT '${password}'" }])),
        case("user", json!([{ "connect": "other", "user": "admin" }])),
        { "id": "logged", "steps": [{ "sql": "SELECT 1 / 0", "expect": { "error": { "severity": "ERROR" }, "log": { "sqlstate": "22012" } } }] },
    ]);
    let ran = run(&SHARED.database().url(), cases, &[]);
    ran.exits(2).says("nothing ran");
    ran.has("superuser", "skipped", "a superuser").has("server", "skipped", "a server of its own");
    ran.has("database", "skipped", "a database of its own").has("extension", "skipped", "a database of its own");
    ran.has("password", "skipped", "${password}").has("user", "skipped", "someone else");
    ran.has("logged", "skipped", "only in the server's log");
}

#[test]
fn urls_mean_what_they_do_to_libpq() {
    let database = SHARED.database();
    let (name, port, password) = (&database.name, SHARED.port(), encoded(PASSWORD));
    let folder = SHARED.daemon.home.path().display();
    let sql =
        "SELECT concat_ws(' ', current_user, current_database(), inet_server_port(), current_setting('work_mem'))";
    for url in [
        format!("postgresql://?host=127.0.0.1&port={port}&user=app&password={password}&dbname={name}"),
        format!(
            "postgres://x:y@replaced.invalid:1/z?host=127.0.0.1&port={port}&user=app&password={password}&dbname={name}"
        ),
        database.url_at("app", &format!(":{port}")) + "?hostaddr=127.0.0.1",
        database.url_at("app", &format!("[::ffff:127.0.0.1]:{port}")),
        database.url_at("app", &format!(":{port}")) + &format!("?host={folder}"),
        database.url_at("%61pp", &SHARED.socket()) + "?sslmode=require",
        database.url() + "?options=-c%20work_mem%3D99%20-c%20search_path%3Dpublic,other&application_name=a+b",
        database.url()
            + "?ssl=true&connect_timeout=5&keepalives_count=1&target_session_attrs=primary&sslsni=0&sslcert=",
    ] {
        let steps = json!([
            { "sql": sql, "expect": { "rows": [[psql(&url, sql)]] } },
            { "sql": "SELECT current_schema", "expect": { "rows": [["${schema}"]] } },
        ]);
        run(&url, json!([case("same", steps)]), &[]).exits(0);
    }
}

#[test]
fn a_url_that_cannot_be_used_fails_the_run() {
    let url = SHARED.database().url();
    for (url, reason) in [
        (format!("postgres://app@127.0.0.1:{}/db", free_port()), "cannot connect to 127.0.0.1"),
        (format!("{url}?password=hunter3"), "28P01"),
        (format!("{url}?password="), "password missing"),
        (format!("{url}x"), "3D000"),
        (format!("{url}?sslcrl=revoked.pem"), "does not support the URL parameter `sslcrl`"),
        (format!("{url}?sslmode=requir"), "sslmode is one of disable, allow"),
        (url.replace("@127.0.0.1", "@127.0.0.1:1,127.0.0.1"), "several hosts"),
        (url.replace("@127.0.0.1", "@"), "names no host"),
    ] {
        run(&url, plain(), &[]).exits(2).says(reason);
    }
}

#[test]
fn the_runner_asks_only_what_the_manual_lists() {
    let (database, asked) = (SHARED.database(), Arc::new(Mutex::new(Vec::new())));
    let record = asked.clone();
    let proxy = mock::proxy(SHARED.port(), move |sql| record.lock().unwrap().push(sql.to_owned()), |_, _| None);
    run(&(database.url_at("app", &proxy) + "?sslmode=disable"), plain(), &[]).exits(0);
    let starts = [
        "SELECT nspname",
        "SELECT rolsuper",
        "SELECT pg_backend_pid()",
        "SHOW search_path",
        "CREATE SCHEMA",
        "SELECT 1 / 0",
        "DROP SCHEMA",
    ];
    let asked = asked.lock().unwrap();
    assert!(
        asked.len() == starts.len() && asked.iter().zip(starts).all(|(sql, start)| sql.starts_with(start)),
        "{asked:?}"
    );
}
