//! A manifest's text: strict JSON out of it, and places in it.

use super::{DEPTH_LIMIT, VALUE_LIMIT, problem::Problems};
use crate::plan::Place;
use jsonc_parser::{
    CollectOptions, ParseOptions, Scanner, ScannerOptions, ast, common::Ranged, errors::ParseErrorKind, parse_to_ast,
    tokens::Token,
};
use serde_json::{Map, Number, Value};
use std::ops::Range;

pub struct Source<'a> {
    pub text: &'a str,
    tree: Option<ast::Value<'a>>,
    /// The last place asked for. Places are mostly asked for in order, so a long file is scanned about once.
    cursor: (usize, Place),
}

const START: (usize, Place) = (0, Place { line: 1, column: 1 });

const STRICT: ParseOptions = ParseOptions {
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

fn span(node: &impl Ranged) -> Range<usize> {
    node.start()..node.end()
}

pub fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

pub fn join(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, tree: None, cursor: START }
    }

    /// The key and the value at a JSON pointer, or at as much of it as exists.
    pub fn spans(&self, pointer: &str) -> (Range<usize>, Range<usize>) {
        let Some(mut node) = self.tree.as_ref() else { return (0..0, 0..0) };
        let mut key = span(node);
        for segment in pointer.split('/').skip(1) {
            let next = match node {
                ast::Value::Object(object) => object.get(&unescape(segment)).map(|p| (span(&p.name), &p.value)),
                ast::Value::Array(array) => {
                    segment.parse().ok().and_then(|at: usize| array.elements.get(at)).map(|item| (span(item), item))
                }
                _ => None,
            };
            let Some(found) = next else { break };
            (key, node) = found;
        }
        (key, span(node))
    }

    pub fn place(&mut self, offset: usize) -> Place {
        let (from, mut place) = if offset < self.cursor.0 { START } else { self.cursor };
        for (at, character) in self.text[from..offset].char_indices() {
            place = match character {
                '\r' if self.text[from + at..].starts_with("\r\n") => place,
                '\n' | '\r' => Place { line: place.line + 1, column: 1 },
                _ => Place { column: place.column + 1, ..place },
            };
        }
        self.cursor = (offset, place);
        place
    }
}

/// Parses the text. Comments, trailing commas and duplicate keys are reported, and the loader goes on past them.
pub fn parse(problems: &mut Problems, malformed: bool) -> Option<Value> {
    let text = problems.source.text;
    let unreadable = if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    if let Some(at) = unreadable {
        problems.add(at..at, "the file is not UTF-8, nor UTF-16 with a byte-order mark", "save it as UTF-8");
        return None;
    }
    scan(problems)?;
    let options = ParseOptions { allow_comments: true, allow_trailing_commas: true, ..STRICT };
    let tree = match parse_to_ast(text, &CollectOptions::default(), &options) {
        Ok(parsed) => parsed.value,
        Err(error) => {
            let at = text.floor_char_boundary(error.range().start);
            let help = match error.kind() {
                _ if text[at..].starts_with(['“', '”', '‘', '’', '\'']) => "use straight double quotes",
                _ if text[at..].starts_with('#') => NO_COMMENTS,
                _ if is_in_bare_value(text, at) => {
                    "put the value in double quotes; true, false and null are lower case"
                }
                ParseErrorKind::ExpectedComma => "add the comma, or write a quote inside a string as \\\"",
                ParseErrorKind::ExpectedStringObjectProperty => "put the key in double quotes",
                ParseErrorKind::String(_) if text[at..].starts_with(char::is_control) => {
                    "close the string, or write a line break as \\n and a tab as \\t"
                }
                ParseErrorKind::String(_) => "inside a string, write a backslash as \\\\ and a quote as \\\"",
                ParseErrorKind::UnterminatedArray | ParseErrorKind::UnterminatedObject => "close this bracket",
                _ => "a manifest is one JSON object; check the quotes, commas and brackets here",
            };
            problems.add(at..error.range().end, format!("not JSON: {}", error.kind()), help);
            return None;
        }
    };
    let Some(tree) = tree else {
        problems.add(0..0, "the file is empty", "`pgcase new CODE` writes a manifest to start from");
        return None;
    };
    let value = convert(&tree, Part::Top, problems);
    problems.source.tree = Some(tree);
    Some(value)
}

/// Whether `at` is in an unquoted word after a colon, such as `42P01`, `01000` or `True`.
fn is_in_bare_value(text: &str, at: usize) -> bool {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text[at..].starts_with(in_word) && text[..at].trim_end_matches(in_word).trim_end().ends_with(':')
}

const NO_COMMENTS: &str = "remove it; prose goes in `meaning`, `trigger`, `repair` or `proves`";

/// Enforces the limits before a tree is built, and finds what JSON forbids but people type.
fn scan(problems: &mut Problems) -> Option<()> {
    let mut scanner = Scanner::new(problems.source.text, &ScannerOptions::default());
    let (mut depth, mut values, mut comma) = (0_usize, 0, None);
    // The parser reports a token that cannot be scanned.
    while let Ok(Some(token)) = scanner.scan() {
        let at = scanner.token_start()..scanner.token_end();
        match token {
            Token::CommentLine(_) | Token::CommentBlock(_) => {
                problems.add(at, "JSON has no comments", NO_COMMENTS);
                continue;
            }
            Token::CloseBrace | Token::CloseBracket => {
                depth = depth.saturating_sub(1);
                if let Some(comma) = comma {
                    problems.add(comma, "JSON allows no trailing comma", "remove this comma");
                }
            }
            Token::OpenBrace | Token::OpenBracket => (depth, values) = (depth + 1, values + 1),
            Token::Comma | Token::Colon => {}
            _ => values += 1,
        }
        if depth > DEPTH_LIMIT {
            problems.add(at, format!("the nesting is deeper than the limit of {DEPTH_LIMIT}"), "flatten it");
            return None;
        }
        if values > VALUE_LIMIT {
            let message = format!("the file holds more than the limit of {VALUE_LIMIT} keys and values");
            problems.add(at, message, "split its cases over several manifests");
            return None;
        }
        comma = matches!(token, Token::Comma).then_some(at);
    }
    Some(())
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Top,
    Written,
    /// Where the schema asks for an integer, which JSON Schema lets one write as `500.0` or `1e3`.
    Count,
    /// Under keys that the author chooses.
    Free,
    /// Under `runtime`: results, which nobody typed and nothing sends to a server.
    Recorded,
}

fn convert(node: &ast::Value, part: Part, problems: &mut Problems) -> Value {
    let below = |key: &str| match part {
        Part::Top if key == "runtime" => Part::Recorded,
        Part::Top | Part::Written => match key {
            "schema" | "timeout_ms" | "idle_ms" | "repeat" | "max_rows" | "types" => Part::Count,
            "bind" | "settings" => Part::Free,
            _ => Part::Written,
        },
        _ => part,
    };
    match node {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(literal) => literal.value.into(),
        // `17.10` and `1.50` mean what was typed, which a float would forget.
        ast::Value::NumberLit(literal) => match literal.value.parse::<Number>() {
            Ok(number) if part == Part::Recorded || is_exact(&number, literal.value) => number.into(),
            Ok(number) if part == Part::Count => whole(&number).map_or_else(|| number.into(), Value::from),
            _ => literal.value.into(),
        },
        ast::Value::StringLit(literal) => {
            if part != Part::Recorded && literal.value.contains('\0') {
                problems.add(span(literal), "PostgreSQL text cannot hold U+0000", "send such bytes as {\"hex\": ...}");
            }
            literal.value.as_ref().into()
        }
        ast::Value::Array(array) => array.elements.iter().map(|item| convert(item, below(""), problems)).collect(),
        ast::Value::Object(object) => {
            let mut keys = Map::with_capacity(object.properties.len());
            for property in &object.properties {
                let key = property.name.as_str();
                let value = convert(&property.value, below(key), problems);
                if keys.contains_key(key) {
                    problems.add(
                        span(&property.name),
                        format!("duplicate key `{key}`"),
                        "merge the two, or remove one",
                    );
                } else {
                    keys.insert(key.to_owned(), value);
                }
            }
            keys.into()
        }
    }
}

fn whole(number: &Number) -> Option<u32> {
    number.as_f64().filter(|float| f64::from(*float as u32) == *float).map(|float| float as u32)
}

/// Whether the number keeps its spelling, here and in canonical JSON.
fn is_exact(number: &Number, typed: &str) -> bool {
    number.as_f64().is_some_and(|float| float.to_string() == typed) && number.to_string() == typed
}
