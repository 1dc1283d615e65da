//! Checks that each `${name}` is declared, and stands where its value stays a value.

use super::problem::{Problems, closest, listed};
use crate::{
    sql::{self, Kind},
    template::{self, BUILTINS, Builtin, Part},
};
use std::collections::BTreeSet;

pub struct Names {
    case: String,
    captured: BTreeSet<String>,
    pub uses_password: bool,
}

impl Names {
    pub fn new(case: &str) -> Self {
        Self { case: case.into(), captured: BTreeSet::new(), uses_password: false }
    }

    pub fn capture(&mut self, name: &str, at: &str, problems: &mut Problems) {
        if template::builtin(name).is_some() {
            problems.at(at, format!("`{name}` is a built-in name"), "capture it under another name");
        }
        self.captured.insert(name.into());
    }

    pub fn text(&mut self, text: &str, at: &str, problems: &mut Problems) {
        for (_, part) in template::parts(text) {
            match part {
                Part::Builtin(Builtin::Password) => self.uses_password = true,
                Part::Captured(name)
                    if !self.captured.contains(name) && problems.is_new(&self.case, &format!("${name}")) =>
                {
                    let known = self.captured.iter().map(String::as_str).chain(BUILTINS.map(|(name, _)| name));
                    let help = match closest(name, known.clone()) {
                        Some(near) => format!("did you mean `${{{near}}}`?"),
                        None => format!("`capture` it in an earlier step, or use one of {}", listed(known)),
                    };
                    if !problems.lost(&self.case, &["capture"]) {
                        problems.at(at, format!("`${{{name}}}` is not declared"), help);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn sql(&mut self, text: &str, at: &str, problems: &mut Problems) {
        self.text(text, at, problems);
        let mut tokens = None;
        for (offset, part) in template::parts(text) {
            let Part::Captured(name) = part else { continue };
            // An undeclared name has had its message.
            if !self.captured.contains(name) {
                continue;
            }
            let tokens = tokens.get_or_insert_with(|| sql::tokens_with_bodies(text));
            let around = tokens.get(tokens.partition_point(|(_, range)| range.end <= offset));
            if around.is_some_and(|(kind, range)| *kind == Kind::Quoted && range.start <= offset) {
                let help = "it goes in as a quoted literal: write it without quotes, and join text to it with ||";
                problems.at(at, format!("`${{{name}}}` is inside quotes or a comment"), help);
            }
        }
    }
}
