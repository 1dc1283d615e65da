//! TLS, with libpq as the judge of what each URL should do.

use crate::{
    authority::{Authority, Identity, subject},
    postgres::{Postgres, SHARED, try_psql},
    run::{Outcome, add_cases, case, plain, run, start_with},
    support::Desk,
};
use serde_json::json;

const ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

fn expecting(url: &str, encrypted: bool) -> Outcome {
    run(url, json!([case("tls", json!([{ "sql": ENCRYPTED, "expect": { "rows": [[encrypted]] } }]))]), &[])
}

#[track_caller]
fn connects(url: &str, encrypted: bool) {
    assert_eq!(try_psql(url, ENCRYPTED).exits(0).stdout == "t\n", encrypted, "libpq differs on {url}");
    let ran = expecting(url, encrypted);
    ran.exits(0);
    assert_eq!(ran.scope().ends_with("by TLS"), encrypted);
}

#[track_caller]
fn refuses(url: &str, reason: &str) {
    try_psql(url, ENCRYPTED).exits(2);
    run(url, plain(), &[]).exits(2).says(reason);
}

fn file(desk: &Desk, name: &str, text: &str) -> String {
    use std::{fs, os::unix::fs::PermissionsExt};
    fs::set_permissions(desk.write(name, text).path(name), fs::Permissions::from_mode(0o600)).unwrap();
    desk.path(name).display().to_string()
}

#[test]
fn each_mode_encrypts_or_falls_back() {
    let database = SHARED.database();
    let url = |user, mode| format!("{}?sslmode={mode}", database.url_as(user));
    connects(&database.url(), true);
    for (mode, encrypted) in [("disable", false), ("allow", false), ("prefer", true), ("require", true)] {
        connects(&url("app", mode), encrypted);
    }
    connects(&url("encrypted", "allow"), true);
    connects(&url("plain", "prefer"), false);
    connects(&url("app", "require&sslnegotiation=direct"), true);
    refuses(&url("encrypted", "disable"), "28000");
    refuses(&url("plain", "require"), "28000");
    refuses(&url("app", "prefer&sslnegotiation=direct"), "needs sslmode=require");
}

#[test]
fn the_root_and_the_host_name_are_checked() {
    let (database, desk) = (SHARED.database(), Desk::new());
    let right = file(&desk, "right", &SHARED.authority.certificate());
    // It has the right one's name, and another key.
    let wrong = file(&desk, "wrong", &Authority::new("test root").certificate());
    let url = |host, mode, root: &str| {
        let base = database.url_at("app", &format!("{host}:{}", SHARED.port()));
        format!("{base}?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={root}")
    };
    connects(&url("127.0.0.1", "verify-full", &right), true);
    connects(&url("DB.test", "verify-full", &right), true);
    connects(&url("other.test", "verify-ca", &right), true);
    refuses(&url("other.test", "verify-full", &right), "not for other.test");
    // That is its Common Name, which its alternative names overrule.
    refuses(&url("server", "verify-full", &right), "not for server");
    for mode in ["require", "verify-ca", "verify-full"] {
        refuses(&url("db.test", mode, &wrong), "not signed by a trusted root");
    }
    connects(&url("db.test", "prefer", &wrong), false);
    refuses(&url("db.test", "verify-ca", ""), "needs sslrootcert");
    refuses(&url("db.test", "verify-full", "missing.pem"), "cannot read certificates from missing.pem");
    refuses(&url("db.test", "require", "system"), "needs sslmode=verify-full");
}

#[test]
fn roots_come_from_the_system_or_the_home_folder() {
    let database = SHARED.database();
    for (query, name) in [
        ("sslrootcert=system", "system.pem"),
        ("sslmode=verify-full", "system.pem"),
        ("sslmode=verify-ca", ".postgresql/root.crt"),
    ] {
        for (root, status) in [(SHARED.authority.certificate(), 0), (Authority::new("other").certificate(), 2)] {
            let running = start_with(&format!("{}?{query}", database.url()), |desk, command| {
                add_cases(desk.write(name, root), command, plain());
                command.env("SSL_CERT_FILE", desk.path("system.pem")).env_remove("SSL_CERT_DIR");
            });
            running.finish().exits(status).says(if status == 0 { "1 passed" } else { "not signed by a trusted root" });
        }
    }
}

#[test]
fn channel_binding_can_be_required() {
    let url = SHARED.database().url() + "?channel_binding=require";
    connects(&url, true);
    refuses(&format!("{url}&sslmode=disable"), "did not use channel binding");
}

#[test]
fn a_client_certificate_logs_in() {
    let (database, desk) = (SHARED.database(), Desk::new());
    let url = |identity: Identity| {
        let (certificate, key) = (file(&desk, "crt", &identity.certificate), file(&desk, "key", &identity.key));
        format!("{}?password=&sslmode=require&sslcert={certificate}&sslkey={key}", database.url_as("certified"))
    };
    let issue = || SHARED.authority.issue("certified", &[]);
    connects(&url(issue()), true);
    connects(&url(SHARED.authority.issue_v1("certified")), true);
    refuses(&url(SHARED.authority.issue("someone else", &[])), "certificate authentication failed");
    refuses(&url(Identity { key: issue().key, ..issue() }), "is not the key of");
    refuses(&format!("{}?sslmode=require", database.url_as("certified")), "requires a valid client certificate");
}

#[test]
fn certificates_that_people_have_work_or_name_the_cause() {
    let (server, desk) = (Postgres::start(), Desk::new());
    let (database, authority) = (server.database(), &server.authority);
    let url = |query: &str| format!("{}?{query}", database.url());
    let full = |root: &str| url(&format!("sslmode=verify-full&sslrootcert={}", file(&desk, "root", root)));
    let root = authority.certificate();

    let own = Authority::new("127.0.0.1");
    server.present(&own.identity());
    connects(&url("sslmode=require"), true);
    connects(&full(&own.certificate()), true);
    refuses(&full(&Authority::new("127.0.0.1").certificate()), "self-signed");
    refuses(&(full(&own.certificate()) + "&host=db.test&hostaddr=127.0.0.1"), "not for db.test");

    server.present(&authority.issue("127.0.0.1", &[]));
    connects(&full(&root), true);

    let intermediate = authority.intermediate();
    let leaf = intermediate.issue("leaf", &["*.db.test"]);
    server.present(&Identity { certificate: leaf.certificate + &intermediate.certificate(), ..leaf });
    connects(&(full(&root) + "&host=a.db.test&hostaddr=127.0.0.1"), true);
    refuses(&full(&root), "not for 127.0.0.1");

    let mut expired = subject("127.0.0.1", &[]);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    server.present(&authority.sign(expired));
    connects(&url("sslmode=require"), true);
    refuses(&full(&root), "to 2001-01-01");

    for version in ["TLSv1.3", "TLSv1.2"] {
        server.set("ssl_max_protocol_version", version);
        server.present(&authority.issue_v1("127.0.0.1"));
        connects(&url("sslmode=prefer"), true);
        connects(&url("sslmode=require&channel_binding=require"), true);
        run(&full(&root), plain(), &[]).exits(2).says("X.509 v1");
    }

    server.set("ssl", "off");
    server.present(&own.identity());
    connects(&url("sslmode=prefer"), false);
    refuses(&url("sslmode=require"), "does not offer TLS");
}
