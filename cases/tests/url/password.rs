//! A URL's password appears nowhere. Every password here holds `hunter2`, which no kind of quoting changes.

use crate::{
    mock::{self, LOGIN, Reply::*, diagnostic, message, ready, rows, welcome},
    postgres::{PASSWORD, SHARED, encoded},
    run::{case, plain, run},
    support::Desk,
};
use serde_json::json;

#[test]
fn not_after_a_pass_or_a_failure() {
    let database = SHARED.database();
    let in_query =
        format!("postgres://app@127.0.0.1:{}/{}?password={}", SHARED.port(), database.name, encoded(PASSWORD));
    let cases = json!([case("passes", json!([])), case("fails", json!([{ "sql": "SELECT nope" }]))]);
    for url in [database.url(), in_query] {
        run(&url, cases.clone(), &[]).has("passes", "passed", "").has("fails", "failed", "").nowhere_has("hunter2");
    }
}

#[test]
fn not_when_the_server_echoes_it() {
    let said = |tag, severity| diagnostic(tag, severity, "22012", &format!("you said {PASSWORD}"));
    let echo = move |at: &'static str| {
        let url = mock::server(move |sql| match sql {
            LOGIN if at == LOGIN => Some(ThenClose(said(b'E', "FATAL"))),
            LOGIN => Some(Bytes(welcome(&format!("18.0 {PASSWORD}")))),
            "value" => Some(Bytes(rows(&[PASSWORD]))),
            _ if sql.starts_with(at) => Some(Bytes(
                [said(b'N', "NOTICE"), message(b'C', format!("{PASSWORD}\0")), said(b'E', "ERROR"), ready()].concat(),
            )),
            _ => None,
        });
        url.replace("hunter2", &encoded(PASSWORD))
    };
    let steps = json!([
        { "sql": "value", "capture": "word" },
        { "sql": "SELECT ${word}" },
        { "sql": "echo", "expect": { "tag": { "matches": "x${word}" }, "notices": [], "rows": [["${word}"]] } },
    ]);
    for at in [LOGIN, "CREATE SCHEMA", "echo", "DROP SCHEMA"] {
        run(&echo(at), json!([case("echoes", steps.clone())]), &[]).nowhere_has("hunter2").says("********");
    }
    let (desk, url) = (Desk::new(), echo("echo"));
    for format in [&[][..], &["--json"]] {
        desk.pgcase(&[&["probe", "echo", "value", "-t", &url], format].concat()).says("********").never_says("hunter2");
    }
}

#[test]
fn not_when_the_url_is_mistyped() {
    let at = format!("127.0.0.1:{}", SHARED.port());
    for url in [
        format!("postgress://app:hunter2@{at}/db"),
        format!("postgres:/app:hunter2@{at}/db"),
        format!("postgres//app:a,hunter2@{at}/db"),
        format!("app:hunter2@{at}/db"),
        format!("host=127.0.0.1 port={} password=hunter2", SHARED.port()),
        "postgres://app:hunter2/db".into(),
        format!("postgres://app:a@hunter2@{at}/db"),
        format!("postgres://app:a/hunter2@{at}/db"),
        format!("postgres://app:a,18,hunter2@{at}/db"),
        format!("postgres://app:hunter2%@{at}/db"),
        format!("postgres://app:hunter2%ff@{at}/db"),
        format!("postgres://{at}?password=a@hunter2.invalid"),
        format!("postgres://app@{at}/db&password=hunter2"),
        format!("postgres://app@{at}/db?user=app?password=hunter2"),
        format!("postgres://app@{at}/db?password=a&hunter2"),
        format!("postgres://app@{at}/db?password=a&hunter2=b"),
        format!("postgres://app@{at}/db?password=a,hunter2"),
        format!("postgres://app@{at}/db?password=a,18,hunter2"),
        format!("postgres://app@{at}/db?pasword=hunter2"),
    ] {
        run(&url, plain(), &[]).nowhere_has("hunter2").exits(2);
    }
    let (desk, url) = (Desk::new(), format!("postgres://app:hunter2@{at}/db"));
    for arguments in [&["run", &url][..], &[&url], &["run", "--jobs", &url], &["targets", "install", &url]] {
        desk.pgcase(arguments).exits(2).never_says("hunter2");
    }
}
