//! Awkward hosts, and other users on them.

use crate::{
    Ran, binaries, case,
    support::{Desk, PGCASE, manifest, wait_until},
};
use serde_json::json;
use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

pub const NOBODY: u32 = 65534;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Sends every download to a port of the test's own that refuses it.
pub fn offline(command: &mut Command) -> &mut Command {
    static CLOSED: std::sync::LazyLock<(std::net::TcpStream, std::net::TcpListener)> = std::sync::LazyLock::new(|| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        (std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener)
    });
    let proxy = format!("http://{}", CLOSED.0.local_addr().unwrap());
    command
        .envs(["HTTPS_PROXY", "https_proxy", "ALL_PROXY"].map(|name| (name, &proxy)))
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
}

/// A desk with `case.json`, that a server under another account can reach.
pub fn open_desk() -> Desk {
    let desk = Desk::new();
    set_mode(desk.0.path(), 0o777);
    let logged = json!([{ "sql": "SELECT 1/0", "expect": { "error": { "message_primary": "division by zero" }, "log": { "sqlstate": "22012" } } }]);
    desk.write_json("case.json", &manifest("22012", json!([case("one", logged)])));
    fs::create_dir(desk.path("tmp")).unwrap();
    set_mode(&desk.path("tmp"), 0o1777);
    desk
}

/// pgcase as an ordinary user, with an empty environment. Root's build folder may be closed to one, hence the copy.
fn as_user(desk: &Desk, arguments: &[&str]) -> Command {
    // By another process, since a file that this one had open for writing could not be run at once.
    assert!(Command::new("install").args(["-m", "755", PGCASE]).arg(desk.path("pgcase")).status().unwrap().success());
    set_mode(&desk.path("case.json"), 0o644);
    let mut command = Command::new(desk.path("pgcase"));
    command.args(arguments).current_dir(desk.0.path()).env_clear().env("TMPDIR", desk.path("tmp"));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn ran(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

#[test]
fn an_ordinary_user_with_no_home() {
    let desk = open_desk();
    ran(&mut as_user(&desk, &["run", "case.json", "--target", &binaries()])).exits(0);
}

#[test]
fn a_read_only_evidence_folder() {
    let desk = open_desk();
    fs::create_dir_all(desk.path("evidence/raw")).unwrap();
    set_mode(&desk.path("evidence/raw"), 0o555);
    ran(&mut as_user(&desk, &["run", "case.json"])).exits(2).says("Permission denied").says("--out");
}

#[test]
fn odd_paths_locale_umask_and_pg_variables() {
    let desk = open_desk();
    let odd = desk.path("tmp").join("l'été \"à\" $Paris; 100%").join("long ".repeat(40));
    fs::create_dir_all(&odd).unwrap();
    odd.ancestors().take(2).for_each(|folder| set_mode(folder, 0o755));
    fs::rename(desk.path("case.json"), odd.join("cas été.json")).unwrap();
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", "umask 077; exec \"$@\"", "sh", PGCASE, "run", "--target", &binaries()])
        .current_dir(desk.0.path());
    command.arg(odd.join("cas été.json")).arg("--out").arg(odd.join("des preuves"));
    command.env("TMPDIR", &odd).env("PGCASE_CACHE", odd.join("une cache/là")).env_remove("HOME");
    command.envs([("LC_ALL", "tr_TR.ISO-8859-9"), ("LANGUAGE", "de"), ("TZ", "Nowhere/Land")]);
    command.envs(
        ["PGHOST", "PGPORT", "PGUSER", "PGDATA", "PGDATABASE", "PGOPTIONS", "PGPASSWORD", "PGSSLMODE", "PGTZ"]
            .map(|name| (name, "non sense")),
    );
    ran(&mut command).exits(0);
    assert_eq!(fs::read_dir(&odd).unwrap().count(), 3, "only the manifest, the evidence and the cache are left");
}

#[test]
fn a_closed_stdout_loses_neither_evidence_nor_status() {
    let desk = open_desk();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status =
        desk.command(&["run", "case.json"]).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(status.code(), Some(0));
    assert_eq!(desk.read_json("evidence/case.json")["runtime"][0]["status"], "passed");
}

#[test]
fn no_network_matters_only_with_an_empty_cache() {
    let desk = open_desk();
    binaries();
    ran(offline(&mut desk.command(&["run", "case.json"]))).exits(0);
    ran(offline(&mut desk.command(&["run", "case.json"])).env("PGCASE_CACHE", desk.path("cache")))
        .exits(2)
        .says("check the network");
    ran(desk.command(&["targets"]).env("PGCASE_CACHE", desk.path("cache"))).exits(0).says("No version is installed");
}

#[test]
#[ignore = "slow: downloads PostgreSQL"]
fn several_processes_install_at_once_over_a_half_installed_version() {
    let desk = open_desk();
    let cache = desk.path("tmp/la cache é");
    desk.write("tmp/la cache é/postgresql/17.4/bin/postgres", "half");
    let command = |arguments: &[&str]| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "umask 077; exec \"$@\"", "sh", PGCASE]).args(arguments).current_dir(desk.0.path());
        command.env("PGCASE_CACHE", &cache).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let runs = [(); 4].map(|()| command(&["run", "case.json", "--target", "17.4"]));
    let runs = runs.map(|run| Ran::from(run.wait_with_output().unwrap()));
    assert_eq!(runs.iter().filter(|run| run.exits(0).says("on pg17.4").text.contains("Installing")).count(), 1);
    let targets = |arguments: &[&str]| Ran::from(command(arguments).wait_with_output().unwrap());
    targets(&["targets"]).exits(0).says("17.4");
    targets(&["targets", "remove", "17.4"]).exits(0);
    targets(&["targets", "remove", "17.4"]).exits(2);
    assert_eq!(fs::read_dir(cache.join("templates")).unwrap().count(), 0);
}

#[test]
fn binaries_that_lack_a_library() {
    let desk = open_desk();
    fs::create_dir(desk.path("bin")).unwrap();
    set_mode(&desk.path("bin"), 0o755);
    // Away from their folder, they no longer find the libraries beside it.
    let programs = ["postgres", "initdb", "pg_ctl"].map(|name| Path::new(&binaries()).join(name));
    assert!(
        Command::new("install").args(["-m", "755"]).args(programs).arg(desk.path("bin")).status().unwrap().success()
    );
    ran(desk.command(&["run", "case.json", "--target", "bin"]).env("PGCASE_CACHE", desk.path("cache")))
        .exits(2)
        .says("Install any library")
        .says("lib");
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk() {
    let desk = open_desk();
    let target = binaries();
    let with_little_room = |size: &str, setup: &str| {
        let script = format!(
            "mount -t tmpfs -o size={size} tmpfs tmp && {setup} \"$@\"; status=$?; find tmp -type f -name '*.json' -o -name 'pgcase-run-*'; exit $status"
        );
        ran(Command::new("unshare")
            .args(["-m", "sh", "-c", &script, "sh", PGCASE, "run", "case.json", "--target", &target])
            .current_dir(desk.0.path()))
    };
    with_little_room("4k", "PGCASE_OUT=tmp/out")
        .exits(2)
        .says("No space left")
        .says("--out")
        .never_says("tmp/out/raw/");
    with_little_room("1m", "TMPDIR=$PWD/tmp")
        .exits(2)
        .says("No space left")
        .says("TMPDIR")
        .never_says("\ntmp/pgcase-run-");
    with_little_room("1m", "PGCASE_CACHE=$PWD/tmp").exits(2).says("No space left").says("PGCASE_CACHE");
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_local_user_can_neither_log_in_nor_read_a_secret() {
    let desk = open_desk();
    let psql = Path::new(&binaries()).join("psql");
    desk.write_json("case.json", &manifest("22012", json!([case("waits", json!([{ "idle_ms": 600_000 }]))])));
    let mut command = desk.command(&["run", "case.json", "--jobs", "1", "--target", &binaries()]);
    let mut run = command
        .env("TMPDIR", desk.path("tmp"))
        .env("PGCASE_CACHE", desk.path("cache"))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = Vec::new();
    wait_until("the server is ready", || {
        let files =
            fs::read_dir(desk.path("tmp")).unwrap().flatten().map(|entry| entry.path().join("primary/postmaster.pid"));
        lines = files
            .filter_map(|path| fs::read_to_string(path).ok())
            .collect::<String>()
            .lines()
            .map(String::from)
            .collect();
        lines.get(7).is_some_and(|status| status.starts_with("ready"))
    });
    let other = |program: &Path, arguments: &[&str]| {
        ran(Command::new(program).args(arguments).current_dir(desk.0.path()).env_clear().uid(NOBODY).gid(NOBODY))
    };
    assert_eq!((lines[4].as_str(), lines[5].as_str()), ("", "127.0.0.1"), "no Unix socket, and loopback only");
    for role in ["pgcase", "pgcase_super", "pgcase_owner"] {
        other(&psql, &["-w", "-h", "127.0.0.1", "-p", &lines[3], "-U", role, "postgres", "-c", ""])
            .exits(2)
            .says("no password supplied");
    }
    let readable = other(Path::new("/usr/bin/find"), &["tmp", "cache/templates", &lines[1], "-type", "f", "-readable"]);
    assert_eq!(readable.says("Permission denied").stdout, "");
    other(Path::new("/bin/cat"), &[&format!("/proc/{}/environ", lines[0])]).exits(1);
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("the server is gone", || fs::read_dir(desk.path("tmp")).unwrap().count() == 0);
}
