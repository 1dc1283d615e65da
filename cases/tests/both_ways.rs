//! The macro and the command line give the same evidence.

mod support;

use serde_json::Value;
use support::{Desk, read_json};

case_macros::cases!("tests/fixtures");

use cU0001_both_ways::{self as compiled, many_kinds_of_step as case};

const VOLATILE: [&str; 24] = [
    "run_id",
    "raw_path",
    "raw_sha256",
    "summary_path",
    "summary_sha256",
    "path",
    "backend_pid",
    "elapsed_seconds",
    "port",
    "unique",
    "log_time",
    "process_id",
    "connection_from",
    "session_id",
    "session_start_time",
    "virtual_transaction_id",
    "transaction_id",
    "timestamp",
    "pid",
    "remote_port",
    "session_start",
    "vxid",
    "txid",
    "id",
];

fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(keys) => {
            keys.iter_mut().for_each(
                |(key, value)| if VOLATILE.contains(&key.as_str()) { *value = Value::Null } else { mask(value) },
            );
        }
        _ => {}
    }
}

#[test]
fn the_compiled_plan_is_the_loaded_one() {
    let loaded = case_dsl::load_file(compiled::FILE.as_ref()).unwrap();
    assert_eq!((loaded.header, loaded.cases), (compiled::header(), vec![case::plan()]));
    assert_eq!((case::Step::Count.index(), case::Session::Holder.name()), (1, "holder"));
}

#[test]
fn the_evidence_is_the_same_but_for_volatile_values() {
    let outcomes = case::run().unwrap();
    let desk = Desk::new();
    let mut command = desk.command(&["run", compiled::FILE]);
    command.envs(std::env::var_os("PGCASE_TARGETS").map(|targets| ("PGCASE_TARGETS", targets)));
    support::Ran::from(command.output().unwrap()).exits(0);
    let (mut by_macro, mut by_command) = (read_json(&outcomes[0].document), desk.read_json("evidence/both_ways.json"));
    // The tests' folder also keeps the records of earlier runs on other targets.
    by_macro["runtime"]
        .as_array_mut()
        .unwrap()
        .retain(|record| outcomes.iter().any(|outcome| record["target"] == outcome.target));
    mask(&mut by_macro["runtime"]);
    mask(&mut by_command["runtime"]);
    assert_eq!(format!("{by_macro:#}"), format!("{by_command:#}"));
}
