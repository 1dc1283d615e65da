//! Runs pgcase cases on real PostgreSQL servers and writes evidence.
//!
//! [`suite::Runner`] is the way in. [`harness`] is what the tests that `case_macros::cases!` generates call.

mod check;
#[cfg(feature = "cli")]
pub mod cli;
pub mod evidence;
pub mod harness;
mod interpret;
mod logs;
pub mod report;
mod session;
pub mod suite;
pub mod target;
mod text;
mod wait;

pub use case_dsl;
