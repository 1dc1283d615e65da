//! Rust identifiers for a manifest's names.

use proc_macro2::{Ident, Span};
use std::collections::HashSet;

/// The identifiers of one namespace.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// An identifier as close to `wanted` as Rust allows, and unlike any given out before.
    pub fn take(&mut self, wanted: &str) -> Ident {
        let mut name = wanted.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            name.insert(0, '_');
        }
        // syn does not know `gen`, which edition 2024 reserves.
        while syn::parse_str::<Ident>(&name).is_err() || name == "gen" || !self.0.insert(name.clone()) {
            name.push('_');
        }
        Ident::new(&name, Span::call_site())
    }
}
