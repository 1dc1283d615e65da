//! Runs cases on a URL and reads their results.

use crate::support::{Desk, Ran, divide, manifest};
use serde_json::{Value, json};
use std::{
    fs,
    ops::Deref,
    path::Path,
    process::{Child, Command, Stdio},
};

pub struct Running(Desk, pub Child);

pub struct Outcome(Desk, Ran);

/// A case of 22012 that does these steps and then divides by zero.
pub fn case(id: &str, steps: Value) -> Value {
    let mut case = json!({ "id": id, "steps": steps });
    case["steps"].as_array_mut().unwrap().push(divide());
    case
}

pub fn plain() -> Value {
    json!([case("plain", json!([]))])
}

/// Starts `pgcase run` with no `~/.postgresql`. `adjust` adds what to run, and options.
pub fn start_with(targets: &str, adjust: impl FnOnce(&Desk, &mut Command)) -> Running {
    let desk = Desk::new();
    let mut command = desk.command(&["run", "--junit", "junit.xml"]);
    command.env("PGCASE_TARGETS", targets).env("HOME", desk.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
    adjust(&desk, &mut command);
    Running(desk, command.spawn().unwrap())
}

pub fn add_cases(desk: &Desk, command: &mut Command, cases: Value) {
    desk.write_json("22012.json", &manifest("22012", cases));
    command.arg("22012.json");
}

pub fn start(targets: &str, cases: Value, options: &[&str]) -> Running {
    start_with(targets, |desk, command| add_cases(desk, command.args(options), cases))
}

pub fn run(targets: &str, cases: Value, options: &[&str]) -> Outcome {
    start(targets, cases, options).finish()
}

pub fn catalogue(targets: &str, options: &[&str]) -> Outcome {
    start_with(targets, |_, command| _ = command.args(options)).finish()
}

impl Running {
    pub fn finish(self) -> Outcome {
        Outcome(self.0, self.1.wait_with_output().unwrap().into())
    }
}

impl Deref for Outcome {
    type Target = Ran;

    fn deref(&self) -> &Ran {
        &self.1
    }
}

fn texts(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| texts(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap_or_default(),
    }
}

impl Outcome {
    /// The result of each target in each evidence document.
    fn records(&self) -> Vec<Value> {
        let names = fs::read_dir(self.0.path("evidence")).unwrap().map(|entry| entry.unwrap().file_name());
        let names = names.map(|name| format!("evidence/{}", name.display())).filter(|name| name.ends_with(".json"));
        let records = names.flat_map(|name| self.0.read_json(&name)["runtime"].as_array().cloned().unwrap_or_default());
        records.map(|record| record["result"].clone()).collect()
    }

    pub fn cases(&self) -> Vec<Value> {
        self.records().iter().flat_map(|record| record["cases"].as_array().unwrap().clone()).collect()
    }

    pub fn scope(&self) -> String {
        self.records()[0]["environment"]["connection_scope"].as_str().unwrap().into()
    }

    /// Checks a case's status, and that its reason holds this text.
    #[track_caller]
    pub fn has(&self, id: &str, status: &str, reason: &str) -> &Self {
        let found = self.cases().into_iter().find(|case| case["case_id"] == id).expect(&self.text);
        let given = found["reason"].as_str().unwrap_or_default();
        assert!(
            found["status"] == status && given.contains(reason),
            "{id} is {}: {given}\n{}",
            found["status"],
            self.text
        );
        self
    }

    /// Checks the output, the JUnit file and all the evidence.
    #[track_caller]
    pub fn nowhere_has(&self, secret: &str) -> &Self {
        let all = [self.text.clone(), texts(&self.0.path("junit.xml")), texts(&self.0.path("evidence"))].concat();
        assert_eq!(all.lines().find(|line| line.contains(secret)), None);
        self
    }
}
