//! However a run ends, it leaves no server, data folder or shared memory, and its evidence is whole.
#![cfg(target_os = "linux")]

use crate::{
    Ran, binaries, case,
    host::open_desk,
    support::{Desk, manifest, wait_until},
    with,
};
use case_dsl::document::sha256;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;
use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Instant,
};

fn command(desk: &Desk, arguments: &[&str]) -> Command {
    let mut command = desk.command(arguments);
    command.env("TMPDIR", desk.path("tmp")).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn send(run: &Child, signal: Signal, to_group: bool) {
    kill(Pid::from_raw(if to_group { -1 } else { 1 } * run.id() as i32), signal).unwrap();
}

/// The System V segments that no process is attached to, and PostgreSQL's POSIX ones.
fn shared_memory() -> Vec<String> {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let unused = table.lines().filter(|line| line.split_whitespace().nth(6) == Some("0")).map(String::from);
    let files =
        fs::read_dir("/dev/shm").unwrap().flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    unused.chain(files.filter(|name| name.starts_with("PostgreSQL."))).collect()
}

/// The folders in the desk's TMPDIR, and the processes that work in one.
fn leftovers(desk: &Desk) -> Vec<std::path::PathBuf> {
    let entries = |folder| fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let working = entries("/proc".into())
        .filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(desk.path("tmp"))));
    entries(desk.path("tmp")).chain(working).collect()
}

#[track_caller]
fn assert_whole(desk: &Desk, documents: usize) {
    let paths = case_dsl::load::manifests_in(&desk.path("evidence")).unwrap();
    assert_eq!(paths.len(), documents);
    for path in paths {
        for record in pgcase_runner::evidence::read(&path).unwrap().runtime {
            let hash = |name: &str| sha256(&fs::read(desk.path("evidence").join(name)).unwrap());
            assert_eq!(
                (hash(&record.raw_path), hash(&record.summary_path)),
                (record.raw_sha256, record.summary_sha256)
            );
            assert_eq!(record.status.as_str(), "passed", "a signal is no verdict: {:?}", record.result.cases);
        }
    }
}

#[test]
fn nothing_outlives_a_normal_run_even_if_a_case_kills_the_postmaster_under_a_busy_backend() {
    let desk = open_desk();
    let steps = json!([
        { "sql": "DO $$ BEGIN LOOP END LOOP; END $$", "background": true },
        { "server": "signal", "signal": "KILL", "process": "postmaster" },
        { "disconnect": "main" },
    ]);
    desk.write_json(
        "case.json",
        &manifest("22012", json!([case("plain", json!([])), with(case("kills", steps), json!({ "server": {} }))])),
    );
    assert!(command(&desk, &["run", "case.json"]).status().unwrap().success());
    assert_eq!(leftovers(&desk), Vec::<std::path::PathBuf>::new());
}

#[test]
fn each_signal_leaves_nothing_and_ctrl_c_keeps_the_results_so_far() {
    for (signal, to_group) in
        [(Signal::SIGINT, true), (Signal::SIGTERM, false), (Signal::SIGKILL, false), (Signal::SIGKILL, true)]
    {
        let desk = open_desk();
        let hangs = case("hangs", json!([{ "sql": "SELECT pg_sleep(3600)", "timeout_ms": 3_600_000 }]));
        desk.write_json(
            "case.json",
            &manifest("22012", json!([case("done", json!([])), hangs, case("never", json!([]))])),
        );
        let mut run = command(&desk, &["run", "case.json", "--jobs", "1"]).stdout(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(first, "passed  22012 done on pg18");
        assert!(!leftovers(&desk).is_empty());
        send(&run, signal, to_group);
        let status = run.wait().unwrap();
        if signal != Signal::SIGKILL {
            assert_eq!((status.code(), leftovers(&desk).len()), (Some(130), 0));
            assert_eq!(desk.read_json("evidence/case.json")["runtime"][0]["cases"], json!(["done"]));
        }
        wait_until("nothing is left", || leftovers(&desk).is_empty());
    }
}

#[test]
fn only_leftovers_that_are_provably_its_own_are_swept() {
    let desk = open_desk();
    desk.write("tmp/pgcase-run-dead/pgcase-claim", "pgcase-run-").write("tmp/pgcase-run-dead/primary/PG_VERSION", "18");
    desk.write("tmp/pgcase-run-live/pgcase-claim", "pgcase-run-").write("tmp/pgcase-run-notes/thesis.txt", "mine");
    let claim = fs::File::open(desk.path("tmp/pgcase-run-live/pgcase-claim")).unwrap();
    claim.lock().unwrap();
    assert!(command(&desk, &["run", "case.json"]).status().unwrap().success());
    let mut left = leftovers(&desk);
    left.sort();
    assert_eq!(left, [desk.path("tmp/pgcase-run-live"), desk.path("tmp/pgcase-run-notes")]);
}

#[test]
#[ignore = "slow, and must have the machine's shared memory to itself"]
fn two_hundred_seeded_moments() {
    const MANIFESTS: usize = 12;
    let desk = open_desk();
    for number in 0..MANIFESTS {
        let server = if number == 0 { json!({ "server": { "standby": true } }) } else { json!({}) };
        desk.write_json(
            &format!("cases/{number}.json"),
            &manifest("22012", json!([with(case("one", json!([])), server)])),
        );
    }
    let (own, cache, before) = (format!("pg18={}", binaries()), desk.path("cache"), shared_memory());
    let start = |target: &str| {
        let mut command = command(&desk, &["run", "cases", "--target", target]);
        command.env("PGCASE_CACHE", &cache);
        command
    };
    let finish = |target: &str| {
        let started = Instant::now();
        Ran::from(start(target).stdout(Stdio::piped()).stderr(Stdio::piped()).output().unwrap()).exits(0);
        started.elapsed()
    };
    finish("18");
    let mut state: u64 = 0x5EED;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as f64 / (1_u64 << 31) as f64
    };
    // Each phase takes away what the run must make again, so that the moments fall in its making.
    let phases: [(&str, &[&str], usize); 4] = [
        ("18", &["postgresql", "templates", "packages", "index"], 6),
        ("18", &["postgresql", "templates"], 24),
        (&own, &["templates"], 50),
        (&own, &[], 120),
    ];
    for (target, removed, moments) in phases {
        let clear = || removed.iter().for_each(|name| _ = fs::remove_dir_all(cache.join(name)));
        clear();
        let length = finish(target);
        for moment in 0..moments {
            clear();
            let mut run = start(target).spawn().unwrap();
            // The moment of the fault, not a wait for anything.
            std::thread::sleep(length.mul_f64(random()));
            send(&run, [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL][moment % 3], moment % 6 < 3);
            run.wait().unwrap();
            wait_until("nothing is left", || {
                leftovers(&desk).is_empty() && shared_memory().iter().all(|one| before.contains(one))
            });
            assert_whole(&desk, MANIFESTS);
            finish(target);
        }
    }
}
