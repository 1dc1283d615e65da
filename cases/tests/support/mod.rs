//! Runs the `pgcase` binary in a folder of its own, as a user would.
#![allow(dead_code, reason = "each test program uses a part of it")]

use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
    time::{Duration, Instant},
};
use tempfile::TempDir;

pub const PGCASE: &str = env!("CARGO_BIN_EXE_pgcase");
pub const CATALOGUE: &str = env!("CARGO_MANIFEST_DIR");

pub struct Desk(pub TempDir);

/// How a command ended. `text` is its stdout and then its stderr.
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub text: String,
}

/// A manifest with these cases.
pub fn manifest(code: &str, cases: Value) -> Value {
    json!({ "schema": 1, "sqlstate": code, "cases": cases })
}

/// A step that gets 22012, for a case whose point lies in its other steps.
pub fn divide() -> Value {
    json!({ "sql": "SELECT 1 / 0", "expect": { "error": { "sqlstate": "22012" } } })
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    let path = path.as_ref();
    serde_json::from_slice(&fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn write_json(&self, name: &str, value: &Value) -> &Self {
        self.write(name, format!("{value:#}"))
    }

    pub fn read_json(&self, name: &str) -> Value {
        read_json(self.path(name))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(PGCASE);
        command.args(arguments).current_dir(self.0.path()).env_remove("PGCASE_TARGETS").env_remove("PGCASE_OUT");
        command
    }

    pub fn pgcase(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        Self {
            status: output.status.code(),
            text: format!("{stdout}{}", String::from_utf8_lossy(&output.stderr)),
            stdout,
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, part: &str) -> &Self {
        assert!(self.text.contains(part), "no `{part}` in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn never_says(&self, part: &str) -> &Self {
        assert!(!self.text.contains(part), "`{part}` in:\n{}", self.text);
        self
    }
}
