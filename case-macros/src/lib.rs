//! Compiles a folder of pgcase manifests into typed Rust modules, with one test per case.

mod expand;
mod names;

use proc_macro::TokenStream;

/// Turns each manifest in a folder into a module. The path is relative to the crate's `Cargo.toml`.
///
/// The crate must depend on `pgcase-runner`. So that cargo also sees files that are added, its `build.rs` should
/// print `cargo::rerun-if-changed=` with the folder; without that, a generated test fails when one is.
#[proc_macro]
pub fn cases(input: TokenStream) -> TokenStream {
    expand::folder(&syn::parse_macro_input!(input as syn::LitStr)).unwrap_or_else(syn::Error::into_compile_error).into()
}
