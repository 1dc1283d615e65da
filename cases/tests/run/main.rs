//! `pgcase run`, against real servers.

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod evidence;
mod host;
mod isolation;
mod language;
mod limits;
mod published;
mod selection;
mod signals;

use serde_json::Value;
use support::{Desk, Ran, divide, manifest};

/// A case that gets 22012 and then takes these steps.
fn case(id: &str, steps: Value) -> Value {
    let steps: Vec<Value> = [divide()].into_iter().chain(steps.as_array().unwrap().iter().cloned()).collect();
    serde_json::json!({ "id": id, "steps": steps })
}

/// `value` with these keys too.
fn with(mut value: Value, keys: Value) -> Value {
    value.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    value
}

impl Desk {
    /// Runs cases of 22012 from `case.json` on 18, and returns their results too.
    fn run(&self, cases: Value, options: &[&str]) -> (Ran, Vec<Value>) {
        self.write_json("case.json", &manifest("22012", cases));
        let ran = self.pgcase(&[&["run", "case.json", "--target", "18"], options].concat());
        assert!(self.path("evidence/case.json").exists(), "{}", ran.text);
        (ran, self.read_json("evidence/case.json")["runtime"][0]["result"]["cases"].as_array().unwrap().clone())
    }
}

/// The folder of PostgreSQL 18's programs, installed if need be.
fn binaries() -> String {
    let ran = Desk::new().pgcase(&["targets", "install", "18"]);
    ran.exits(0).stdout.trim_end().split_once(" is in ").unwrap().1.to_owned()
}
