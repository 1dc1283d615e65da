//! The code that a folder of manifests becomes.

use crate::names::Names;
use case_dsl::{
    load,
    plan::{Case, Plan},
};
use databake::{Bake, CrateEnv};
use heck::ToUpperCamelCase;
use proc_macro2::{Ident, TokenStream};
use quote::quote;
use std::path::{Path, PathBuf};
use syn::{Error, LitStr, Result};

pub fn folder(input: &LitStr) -> Result<TokenStream> {
    let error = |message: String| Error::new(input.span(), message);
    let root = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let folder: PathBuf = root.join(input.value()).components().collect();
    let paths =
        load::manifests_in(&folder).map_err(|cause| error(format!("cannot list {}: {cause}", folder.display())))?;
    if paths.is_empty() {
        return Err(error(format!("{} holds no manifests, so there would be nothing to test", folder.display())));
    }
    let (mut names, mut code, mut ahead) = (Names::default(), TokenStream::new(), TokenStream::new());
    for path in &paths {
        match load::load_file(path) {
            Ok(plan) => code.extend(manifest(path, &plan, &mut names, &mut ahead)),
            Err(faults) => {
                code.extend(faults.problems.iter().map(|one| error(faults.render(one)).into_compile_error()))
            }
        }
    }
    let (folder, files) =
        (folder.to_string_lossy(), paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy())));
    Ok(quote! {
        #code

        #[cfg(test)]
        #[allow(non_snake_case, clippy::all, clippy::pedantic)]
        mod ahead {
            #ahead
        }

        #[test]
        fn every_manifest_is_compiled() {
            ::pgcase_runner::harness::assert_compiled(#folder, &[#(#files),*]);
        }
    })
}

/// Every generated module has it, since baked values name their types through these two.
fn prelude() -> TokenStream {
    quote! {
        extern crate alloc;
        use ::pgcase_runner::case_dsl;
    }
}

/// Tests start in order of name. So that none is left to run alone at the end, the test of a case that declares a second
/// or more goes in the module `ahead`.
fn goes_ahead(case: &Case) -> bool {
    case.declared_ms() >= 1000
}

/// A case's test, from the paths of its manifest's module and of its own.
fn test(manifest: &TokenStream, own: &TokenStream) -> TokenStream {
    quote! {
        #[test]
        fn holds() {
            ::pgcase_runner::harness::test(#manifest::FILE, #manifest::header(), #own::plan());
        }
    }
}

fn manifest(path: &Path, Plan { header, cases }: &Plan, names: &mut Names, ahead: &mut TokenStream) -> TokenStream {
    let (code, stem) = (header.sqlstate.as_str(), path.file_stem().unwrap_or_default().to_string_lossy());
    let parts =
        [Some(code), header.condition_name.as_deref(), Some(&*stem).filter(|stem| !stem.eq_ignore_ascii_case(code))];
    let name = names.take(&format!("c{}", parts.into_iter().flatten().collect::<Vec<_>>().join("_")));
    let mut inner = Names::default();
    inner.take("alloc");
    inner.take("case_dsl");
    let named: Vec<_> = cases.iter().zip(inner.take_all(&header.case_ids)).collect();
    let cases = named.iter().map(|(one, name)| case(one, name));
    let slow: Vec<_> = named.iter().filter(|(one, _)| goes_ahead(one)).map(|(_, name)| name).collect();
    if !slow.is_empty() {
        let there = quote!(super::super::super::#name);
        let tests = slow.iter().map(|case| test(&there, &quote!(#there::#case)));
        ahead.extend(quote!(mod #name { #(mod #slow { #tests })* }));
    }
    let (prelude, file, env) = (prelude(), path.to_string_lossy(), CrateEnv::default());
    let (sqlstate, condition, header) =
        (header.sqlstate.bake(&env), header.condition_name.as_deref().bake(&env), header.bake(&env));
    let about = format!("The cases of SQLSTATE {code}.");
    quote! {
        #[doc = #about]
        #[allow(dead_code, non_snake_case, non_camel_case_types, clippy::all, clippy::pedantic)]
        pub mod #name {
            #prelude

            // Makes cargo compile this again when the file changes.
            const _: &[u8] = include_bytes!(#file);

            /// The path of the manifest.
            pub const FILE: &str = #file;
            /// The code that the cases are about.
            pub const SQLSTATE: case_dsl::SqlState = #sqlstate;
            /// The code's name, if it has one.
            pub const CONDITION_NAME: ::core::option::Option<&str> = #condition;

            /// All of the manifest but its cases.
            pub fn header() -> case_dsl::plan::Header {
                #header
            }

            #(#cases)*
        }
    }
}

fn case(case: &Case, name: &Ident) -> TokenStream {
    let (id, prelude, plan) = (&case.id, prelude(), case.bake(&CrateEnv::default()));
    let variants = |words: &[String]| {
        Names::default().take_all(&Vec::from_iter(words.iter().map(|word| word.to_upper_camel_case())))
    };
    let sessions: Vec<String> = case.sessions().into_iter().map(Into::into).collect();
    let step_name = |(index, step): (usize, &case_dsl::plan::Step)| {
        step.name.clone().unwrap_or_else(|| format!("step_{}", index + 1))
    };
    let steps: Vec<String> = case.steps.iter().enumerate().map(step_name).collect();
    let (session_variants, step_variants, indexes) = (variants(&sessions), variants(&steps), 0..steps.len());
    let about = format!("The case `{id}`.");
    let test = (!goes_ahead(case)).then(|| test(&quote!(super), &quote!(self)));
    quote! {
        #[doc = #about]
        pub mod #name {
            #prelude
            use ::pgcase_runner::harness;

            pub use super::{CONDITION_NAME, SQLSTATE};

            /// The case's id.
            pub const ID: &str = #id;

            /// The case's sessions.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum Session {
                #(#[doc = #sessions] #session_variants,)*
            }

            impl Session {
                /// Its name in the manifest and in evidence.
                pub const fn name(self) -> &'static str {
                    match self { #(Self::#session_variants => #sessions,)* }
                }
            }

            /// The case's steps.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum Step {
                #(#[doc = #steps] #step_variants,)*
            }

            impl Step {
                /// Its position in `plan().steps`, and in a result's `observed.steps`.
                pub const fn index(self) -> usize {
                    match self { #(Self::#step_variants => #indexes,)* }
                }
            }

            /// The case, checked and typed.
            pub fn plan() -> case_dsl::plan::Case {
                #plan
            }

            /// Runs the case on each of its targets, and stores the evidence.
            pub fn run() -> harness::Result<Vec<harness::Outcome>> {
                harness::run(super::FILE, super::header(), plan())
            }

            #test
        }
    }
}
