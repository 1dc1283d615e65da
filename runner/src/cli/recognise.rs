//! Finds the code that pasted text is about: by a code or a name in it, or else by the catalogue's messages.

use super::Catalogue;
use case_dsl::{SqlState, code};
use heck::ToSnakeCase;
use rayon::prelude::*;
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

pub enum Recognised {
    /// The text gives the code, or a name. A few names belong to two codes.
    Named(Vec<SqlState>),
    /// The codes whose messages resemble it, best first.
    Resembles(Vec<Likeness>),
    Nothing,
}

pub struct Likeness {
    pub code: SqlState,
    pub message: String,
    score: f64,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a regex")
}

/// Lines that quote the user's own SQL and data, where a code or a name means nothing.
static QUOTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?-u)(^|\s)(DETAIL|Detail|HINT|Hint|CONTEXT|STATEMENT|QUERY|LOCATION|LINE [0-9]+):|^\s*\[SQL:")
});

/// A code where psql, a log or a driver puts one.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r#"(?m-u)(?:(?i:sql_?\s?state|code)["']?[\s:=>\[(]*(?:SqlState\(E)?["']?|\b(?:ERROR|FATAL|PANIC|WARNING|NOTICE)[:,\s]+\[?"#,
        r"|(?:Exception|Error|\)):\s+\(?'?|^\[?)([0-9A-Z]{5})\b",
    ))
});

/// Quoted names and values.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| regex(r#"\\?"[^"\s]*"|'[^'\s]*'"#));

/// Numbers that are plainly something else.
static NOT_A_CODE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i-u)\[[0-9]+\]|[0-9]:[0-9]+|\b(pid|process|port|transaction|line|oid)[ =:]+[0-9]+"));

/// What stands before the message itself.
static PREFIX: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^.*(?:ERROR|FATAL|PANIC|WARNING|NOTICE|[Ee]rror|Exception|pq|"?message"?): ?"#));

pub fn text(catalogue: Catalogue, pasted: &str) -> Recognised {
    let known = |word: &str| word.parse::<SqlState>().ok().filter(|code| code.condition().is_some());
    let own = |line: &'_ str| line[..QUOTING.find(line).map_or(line.len(), |found| found.start())].to_owned();
    let message = pasted.lines().map(own).collect::<Vec<_>>().join("\n");
    // A verbose log gives 00000 to every line that is no error.
    let labelled = |text: &str| {
        LABELLED.captures_iter(text).filter_map(|found| known(&found[1])).min_by_key(|code| code.class() == "00")
    };
    if let Some(code) = labelled(&message).or_else(|| labelled(pasted)) {
        return Recognised::Named(vec![code]);
    }
    let unquoted = QUOTED.replace_all(&message, " ");
    let names = |word: &str| {
        let name = word.to_snake_case();
        let forms = [Some(name.as_str()), name.strip_suffix("_error"), name.strip_suffix("_exception")];
        let mut forms = forms.into_iter().flatten().filter(|name| name.contains('_'));
        forms.find_map(|name| {
            Some(code::named(name).map(|found| found.code).collect::<Vec<_>>()).filter(|all| !all.is_empty())
        })
    };
    // Drivers name whole families of errors after a class, such as InternalError, so those say little.
    let specific = |codes: &Vec<SqlState>| !codes[0].as_str().ends_with("000");
    let lettered = |word: &str| known(word).filter(|_| word.contains(char::is_alphabetic)).map(|code| vec![code]);
    if let Some(codes) = split(&unquoted).find_map(|word| lettered(word).or_else(|| names(word).filter(specific))) {
        return Recognised::Named(codes);
    }
    // Five digits with no label may be a value in the message, so the wording is heard first.
    let alike = rank(catalogue, &message);
    let rest = NOT_A_CODE.replace_all(&unquoted, " ");
    let mut hints = split(&rest).filter_map(|word| known(word).map(|code| vec![code]).or_else(|| names(word)));
    match hints.find(|codes| alike.is_empty() || alike.iter().any(|like| codes.contains(&like.code))) {
        Some(codes) => Recognised::Named(codes),
        None if alike.is_empty() => Recognised::Nothing,
        None => Recognised::Resembles(alike),
    }
}

fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The words that a message keeps from one occurrence to the next: no quoted text, numbers or calls.
fn words(message: &str) -> Vec<String> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"[A-Za-z0-9_.]+\([^)]*\)|\$\{[A-Za-z0-9_]+\}"));
    let message = QUOTED.replace_all(message, " ");
    let message = CALL.replace_all(&message, " ");
    split(&message).filter(|word| !word.contains(char::is_numeric)).take(200).map(str::to_lowercase).collect()
}

fn weight(word: &str) -> f64 {
    const COMMON: &str =
        "a an and at be by can cannot could does for from has in is must no not of on or the to was with";
    if word.len() == 1 || word.contains('_') || COMMON.split(' ').any(|common| common == word) { 0.3 } else { 1.0 }
}

/// From 0 to 1: how much of the expected message the line has, in order, and how little else.
fn score(expected: &[String], line: &[String]) -> f64 {
    let mut best = vec![0.0_f64; line.len() + 1];
    for word in expected {
        let mut diagonal = 0.0;
        for (at, other) in line.iter().enumerate() {
            let taken = if word == other { diagonal + weight(word) } else { 0.0 };
            diagonal = best[at + 1];
            best[at + 1] = taken.max(best[at]).max(diagonal);
        }
    }
    let shared = best[line.len()];
    if shared < 1.0 {
        return 0.0;
    }
    let [recall, precision] = [expected, line].map(|all| shared / all.iter().map(|word| weight(word)).sum::<f64>());
    // One telling word is enough only where it is all that either has.
    if shared < 2.0 && recall.min(precision) < 0.99 { 0.0 } else { 0.65 * recall + 0.35 * precision }
}

const GOOD_ENOUGH: f64 = 0.65;
/// How far behind the best a code may be and still be offered.
const CLOSE: f64 = 0.12;
const MOST_LINES: usize = 200;

fn rank(catalogue: Catalogue, message: &str) -> Vec<Likeness> {
    let lines = message.lines().take(MOST_LINES).map(|line| words(&PREFIX.replace(line, "")));
    let lines: Vec<_> = lines.filter(|words| !words.is_empty()).collect();
    let of_manifest = |(_, bytes): &(&str, &[u8])| {
        // Loading checks far more than this needs, and would take a noticeable time for the whole catalogue.
        let mut found = Vec::new();
        expected_messages(&serde_json::from_slice(bytes).unwrap_or_default(), &mut found);
        let likeness = |(code, message): (SqlState, String)| {
            let expected = words(&message);
            Likeness { code, message, score: lines.iter().map(|line| score(&expected, line)).fold(0.0, f64::max) }
        };
        found.into_iter().map(likeness).filter(|like| like.score >= GOOD_ENOUGH).collect::<Vec<_>>()
    };
    let mut all: Vec<_> = catalogue.par_iter().flat_map_iter(of_manifest).collect();
    // Of two that fit equally well, the one that is in the text letter for letter comes first.
    let key = |like: &Likeness| ((like.score * 1e6) as u32, message.contains(&like.message));
    all.sort_by_key(|like| std::cmp::Reverse(key(like)));
    let mut best: Vec<Likeness> = Vec::new();
    for like in all {
        if best.first().is_none_or(|first| like.score >= first.score - CLOSE)
            && best.iter().all(|b| b.code != like.code)
        {
            best.push(like);
        }
    }
    best
}

/// Every `message_primary` that a manifest expects, with the code beside it.
fn expected_messages(value: &Value, found: &mut Vec<(SqlState, String)>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| expected_messages(item, found)),
        Value::Object(keys) => match (keys.get("message_primary"), keys.get("sqlstate")) {
            (Some(message), Some(Value::String(code))) => {
                found.extend(
                    code.parse().into_iter().flat_map(|code| texts(message).into_iter().map(move |text| (code, text))),
                );
            }
            _ => keys.values().for_each(|item| expected_messages(item, found)),
        },
        _ => {}
    }
}

/// The texts that a matcher asks for. Of a regular expression, its literal parts.
pub fn texts(matcher: &Value) -> Vec<String> {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| regex(r"(\\[dswDSW]|\[[^\]]*\]|\.)([*+?]|\{[0-9,]+\})+"));
    static SYNTAX: LazyLock<Regex> = LazyLock::new(|| regex(r"\\([^A-Za-z])|\\[A-Za-z]|^\^|\$$|\(\?[a-z]*[:)]"));
    if let Some(pattern) = matcher["matches"].as_str() {
        return vec![SYNTAX.replace_all(&VARYING.replace_all(pattern, "..."), "$1").into_owned()];
    }
    match (matcher.as_str().or(matcher["contains"].as_str()), matcher["one_of"].as_array()) {
        (Some(text), _) => vec![text.into()],
        (None, all) => all.into_iter().flatten().flat_map(texts).collect(),
    }
}
