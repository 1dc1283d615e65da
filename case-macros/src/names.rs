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
        while !is_identifier(&name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        Ident::new(&name, Span::call_site())
    }

    /// An identifier for each word. Words that need no change choose first, so adding `a-b` never renames `a_b`.
    pub fn take_all(&mut self, words: &[String]) -> Vec<Ident> {
        let mut keep = |word: &String| (is_identifier(word) && !self.0.contains(word)).then(|| self.take(word));
        let kept: Vec<_> = words.iter().map(&mut keep).collect();
        kept.into_iter().zip(words).map(|(kept, word)| kept.unwrap_or_else(|| self.take(word))).collect()
    }
}

fn is_identifier(word: &str) -> bool {
    // syn does not know `gen`, which edition 2024 reserves.
    word != "gen" && syn::parse_str::<Ident>(word).is_ok()
}

#[cfg(test)]
mod tests {
    use super::Names;

    #[test]
    fn awkward_words_become_distinct_identifiers() {
        let words = ["a-b", "a_b", "a.b", "type", "type_", "gen", "Self", "2pc", "_", "", "x", "x"].map(String::from);
        let names: Vec<_> = Names::default().take_all(&words).iter().map(ToString::to_string).collect();
        assert_eq!(names, ["a_b_", "a_b", "a_b__", "type__", "type_", "gen_", "Self_", "_2pc", "__", "___", "x", "x_"]);
    }
}
