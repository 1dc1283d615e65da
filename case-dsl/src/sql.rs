//! Just enough of SQL's lexical rules to tell code from quoted text, and to quote a value.

use crate::template;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or an unquoted identifier.
    Word,
    /// A string, a quoted identifier or a comment.
    Quoted,
    /// A dollar-quoted string, often a function's body.
    Body,
    Semicolon,
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80
}

/// The words, quoted stretches and semicolons of SQL that may still hold `${name}`.
pub fn tokens(sql: &str) -> Vec<(Kind, Range<usize>)> {
    let bytes = sql.as_bytes();
    let past = |from: usize, end: &str| sql[from..].find(end).map_or(sql.len(), |at| from + at + end.len());
    let word_end = |from: usize| from + bytes[from..].iter().take_while(|b| in_word(**b)).count();
    let (mut tokens, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let (kind, end) = match &bytes[at..] {
            [b'e' | b'E', b'\'', ..] => (Some(Kind::Quoted), escaped_end(bytes, at + 2)),
            [b'\'', ..] => (Some(Kind::Quoted), past(at + 1, "'")),
            [b'"', ..] => (Some(Kind::Quoted), past(at + 1, "\"")),
            [b'-', b'-', ..] => {
                (Some(Kind::Quoted), sql[at..].find(['\n', '\r']).map_or(sql.len(), |end| at + end + 1))
            }
            [b'/', b'*', ..] => (Some(Kind::Quoted), comment_end(bytes, at)),
            [b';', ..] => (Some(Kind::Semicolon), at + 1),
            [b'$', next, ..] if !next.is_ascii_digit() => match (template::name_at(&sql[at..]), word_end(at + 1)) {
                (Some((_, length)), _) => (None, at + length),
                (None, end) if bytes.get(end) == Some(&b'$') => (Some(Kind::Body), past(end + 1, &sql[at..=end])),
                _ => (None, at + 1),
            },
            [b'0'..=b'9', ..] => (Some(Kind::Word), word_end(at)),
            [first, ..] if in_word(*first) => {
                // Inside an identifier, `$` is one more letter and starts no string.
                let mut end = word_end(at);
                while bytes.get(end) == Some(&b'$') && template::name_at(&sql[end..]).is_none() {
                    end = word_end(end + 1);
                }
                (Some(Kind::Word), end)
            }
            _ => (None, at + 1),
        };
        tokens.extend(kind.map(|kind| (kind, at..end)));
        at = end;
    }
    tokens
}

fn escaped_end(bytes: &[u8], mut at: usize) -> usize {
    loop {
        match bytes.get(at..).unwrap_or_default() {
            [] => return bytes.len(),
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return at + 1,
            _ => at += 1,
        }
    }
}

fn comment_end(bytes: &[u8], mut at: usize) -> usize {
    let mut depth = 0;
    loop {
        match &bytes[at..] {
            [] => return at,
            [b'*', b'/', ..] if depth == 1 => return at + 2,
            [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
            [b'/', b'*', ..] => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
}

/// The opening tag of a [`Kind::Body`] token, and the text between its tags.
pub fn split_body(token: &str) -> (&str, &str) {
    let (tag, rest) = token.split_at(token[1..].find('$').map_or(token.len(), |at| at + 2));
    (tag, rest.strip_suffix(tag).unwrap_or(rest))
}

/// How many dollar-quoted strings, one inside another, are read as code. Any deeper one counts as quoted text.
const BODY_DEPTH: usize = 8;

/// As [`tokens`], but looking inside each dollar-quoted string as though it were code.
pub fn tokens_with_bodies(sql: &str) -> Vec<(Kind, Range<usize>)> {
    let mut all = Vec::new();
    open_bodies(sql, 0, BODY_DEPTH, &mut all);
    all
}

fn open_bodies(sql: &str, offset: usize, depth: usize, all: &mut Vec<(Kind, Range<usize>)>) {
    for (kind, range) in tokens(sql) {
        let (start, end) = (offset + range.start, offset + range.end);
        match kind {
            Kind::Body if depth > 0 => {
                let (tag, inside) = split_body(&sql[range]);
                open_bodies(inside, start + tag.len(), depth - 1, all);
            }
            Kind::Body => all.push((Kind::Quoted, start..end)),
            _ => all.push((kind, start..end)),
        }
    }
}

/// A literal that reads back as `value` under any `standard_conforming_strings`, and inside a dollar-quoted body.
pub fn literal(value: Option<&str>) -> String {
    match value {
        None => "NULL".into(),
        Some(text) if text.contains(['\\', '$']) => {
            format!(" E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('$', r"\x24"))
        }
        Some(text) => format!("'{}'", text.replace('\'', "''")),
    }
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
