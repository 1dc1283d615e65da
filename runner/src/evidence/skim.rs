//! An evidence document without its cases' results, which are most of it.

#![cfg_attr(not(feature = "cli"), allow(dead_code))]

use case_dsl::{SqlState, evidence::CaseManifest};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Skimmed {
    pub sqlstate: SqlState,
    pub runtime: Vec<Heading>,
}

/// Part of a [`Record`](case_dsl::evidence::Record).
#[derive(Deserialize)]
pub struct Heading {
    pub format: String,
    pub target: String,
    pub server_version: String,
    pub server_version_num: u32,
    pub summary_path: String,
    pub raw_path: String,
    pub case_manifest: CaseManifest,
    pub result: Outcome,
}

#[derive(Deserialize)]
pub struct Outcome {
    pub environment: Environment,
}

#[derive(Deserialize)]
pub struct Environment {
    pub target_kind: String,
}
