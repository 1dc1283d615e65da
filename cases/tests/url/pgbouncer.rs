//! A real PgBouncer, in session and in transaction mode.

use crate::{
    daemon::Daemon,
    direct::assorted,
    postgres::{Database, SHARED, psql},
    run::{case, catalogue, plain, run, start_with},
};
use serde_json::{Value, json};

const SESSION: &str = "pool_mode = session";
const TRANSACTION: &str = "pool_mode = transaction";

struct Pooled {
    database: Database<'static>,
    url: String,
    _pooler: Daemon,
}

impl Pooled {
    fn new(settings: &str) -> Self {
        let pooler = Daemon::start("TERM", "process up", |home| {
            let secret = SHARED.admin("postgres", "SELECT rolpassword FROM pg_authid WHERE rolname = 'app'");
            home.write("users", &format!("\"app\" \"{secret}\"\n"));
            let configuration = format!(
                "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
                 unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n{settings}\n",
                SHARED.port(),
                home.port
            );
            home.write("pgbouncer.ini", &configuration);
            vec!["pgbouncer".into(), "pgbouncer.ini".into()]
        });
        let database = SHARED.database();
        Self { url: database.url_at("app", &format!("127.0.0.1:{}", pooler.home.port)), database, _pooler: pooler }
    }

    /// What another client finds on the backends of the pool.
    fn leaks(&self) -> String {
        let state = "SELECT pg_backend_pid() || ' ' || array_to_string(ARRAY(\
            SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name' \
            UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_cursors \
            UNION ALL SELECT pg_listening_channels() UNION ALL SELECT current_user WHERE current_user <> 'app' \
            UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()), ',') || ';'";
        let backends = || {
            self.database.sql("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = 'app'")
        };
        let (before, mut leaks) = (backends(), String::new());
        assert_ne!(before, "", "the pool kept no backend to look at");
        // Ending each backend that has been seen makes the pooler hand out the next.
        while backends().lines().any(|pid| before.lines().any(|old| old == pid)) {
            let found = psql(&self.url, state);
            let (pid, state) = found.split_once(' ').unwrap();
            leaks += state.trim_start_matches(';');
            self.database.sql(&format!("SELECT pg_terminate_backend({pid}, 60000)"));
        }
        leaks
    }

    #[track_caller]
    fn is_untouched(&self) {
        assert_eq!((self.database.contents(), self.leaks()), Default::default());
    }
}

#[test]
#[ignore = "needs pgbouncer"]
fn a_leak_would_be_seen() {
    let pooled = Pooled::new(TRANSACTION);
    psql(&pooled.url, "SET search_path = leaked");
    assert_eq!(pooled.leaks(), "search_path;");
}

#[test]
#[ignore = "needs pgbouncer"]
fn in_session_mode_every_case_runs() {
    let pooled = Pooled::new(SESSION);
    for options in [&[][..], &["--reuse-sessions"]] {
        let ran = run(&pooled.url, assorted(), options);
        ran.exits(0).says("5 passed");
        assert!(ran.scope().ends_with("in session mode"));
    }
    let resets = json!([case("resets", json!([{ "sql": "RESET ALL; CREATE TABLE t ()" }]))]);
    run(&pooled.url, resets, &[]).has("resets", "skipped", "resets the search path");
    pooled.is_untouched();
}

#[test]
#[ignore = "needs pgbouncer"]
fn a_pooler_that_resets_nothing_gets_its_backends_back_clean() {
    let pooled = Pooled::new(&format!("{SESSION}\nserver_reset_query ="));
    for options in [&[][..], &["--reuse-sessions"]] {
        let sets = case("sets", json!([{ "sql": "SET work_mem = 99; PREPARE p AS SELECT; LISTEN c" }]));
        run(&pooled.url, json!([sets]), options).exits(0);
        pooled.is_untouched();
    }
}

#[test]
#[ignore = "needs pgbouncer"]
fn in_transaction_mode_cases_run_unless_they_would_leak() {
    for order in [0, 1] {
        let pooled = Pooled::new(&format!("{TRANSACTION}\nserver_round_robin = {order}"));
        // The second run meets a pool that has several backends.
        for options in [&[][..], &["--reuse-sessions"]] {
            let ran = run(&pooled.url, assorted(), options);
            ran.has("sets", "skipped", "`set`").exits(0).says("4 passed");
            assert!(ran.scope().ends_with("through a pooler in transaction mode"));
        }
        let copies = json!([{ "sql": "COPY t FROM STDIN", "copy_in": { "text": "1\n", "repeat": 2000 } }]);
        run(&pooled.url, json!([case("copies", copies)]), &[]).has("copies", "skipped", "a long COPY");
        // psql sends a name of its own, so it could not see the one that marks a blocked session.
        let unnamed = |session| json!({ "session": session, "sql": "BEGIN; SHOW application_name", "expect": { "rows": [[""]] } });
        let ends = |session| json!({ "session": session, "sql": "COMMIT" });
        let sessions = ["a", "b", "c", "d"];
        run(&pooled.url, json!([case("unnamed", json!([sessions.map(unnamed), sessions.map(ends)].concat()))]), &[])
            .exits(0);
        pooled.is_untouched();
    }
}

#[test]
#[ignore = "needs pgbouncer"]
fn a_pooler_that_cannot_be_seen_gets_no_set() {
    let pooled = Pooled::new(TRANSACTION);
    pooled.database.sql("REVOKE EXECUTE ON FUNCTION pg_backend_pid FROM PUBLIC");
    let ran = run(&pooled.url, plain(), &[]);
    ran.exits(0);
    assert!(ran.scope().ends_with("treated as a pooler in transaction mode"));
    pooled.database.sql("GRANT EXECUTE ON FUNCTION pg_backend_pid TO PUBLIC");
    pooled.is_untouched();
}

/// All that PgBouncer says for itself in a case of the catalogue, where PostgreSQL would have said something else.
const OWN_ERRORS: [&str; 3] = ["server conn crashed?", "unknown pkt", "unsupported startup parameter: options"];

#[test]
#[ignore = "needs pgbouncer"]
fn the_catalogue_fails_only_where_pgbouncer_differs() {
    for mode in [SESSION, TRANSACTION] {
        let pooled = Pooled::new(mode);
        let ran = catalogue(&pooled.url, &[]);
        println!("{mode}:\n{}", ran.stdout.rsplit("\n\n").next().unwrap());
        let held = |case: &Value| case["status"] == "passed" || case["status"] == "skipped";
        let known = |case: &Value| {
            let last = case["observed"]["steps"].as_array().and_then(|steps| steps.last()).map(Value::to_string);
            case["status"] == "failed" && last.is_some_and(|step| OWN_ERRORS.iter().any(|error| step.contains(error)))
        };
        let unsettled =
            Vec::from_iter(ran.text.lines().filter(|line| !line.starts_with("passed") && !line.starts_with("skipped")));
        assert!(ran.cases().iter().all(|case| held(case) || known(case)), "{}", unsettled.join("\n"));
        assert!(ran.cases().iter().any(|case| case["status"] == "passed"));
        pooled.is_untouched();
    }
}

#[test]
#[ignore = "needs pgbouncer"]
fn the_manuals_example_shows_the_difference_that_it_claims() {
    let manual = include_str!("../../../docs/targets.md");
    let block = |fence| manual.split(fence).nth(1).unwrap().split("```").next().unwrap();
    let on = |url: &str| {
        start_with(url, |desk, command| {
            desk.write("57P01.json", block("```json\n"));
            command.arg("57P01.json");
        })
        .finish()
    };
    for mode in [SESSION, TRANSACTION] {
        let pooled = Pooled::new(mode);
        on(&pooled.database.url()).exits(0);
        let ran = on(&format!("pooled={}", pooled.url));
        ran.exits(1).says(if mode == SESSION { block("```text\n") } else { "FATAL 08P01: server conn crashed?" });
    }
}
