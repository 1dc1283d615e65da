//! The pgcase manifest language: its types, its JSON Schemas, and the one loader that turns a file into a checked plan.

pub mod code;
pub mod document;
mod editor;
pub mod evidence;
pub mod expect;
pub mod field;
pub mod layout;
pub mod load;
pub mod manifest;
pub mod plan;
pub mod schema;
pub mod sql;
pub mod template;
pub mod value;
pub mod version;
pub mod wire;

pub use code::SqlState;
pub use load::{LoadError, load_bytes, load_file};
pub use version::{Version, VersionRange};
