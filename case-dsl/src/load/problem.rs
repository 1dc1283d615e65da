//! What is wrong with a manifest, where, and how to mend it.

use super::source::Source;
use crate::plan::Place;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    ops::Range,
};

/// A file with more faults than this is not a manifest at all.
const MOST_PROBLEMS: usize = 1000;
/// How many words a misspelt one is compared with, which keeps a huge manifest's errors quick to find.
const MOST_CANDIDATES: usize = 300;
/// How much of a long line is shown on each side of the fault, in bytes.
const CONTEXT: usize = 400;

#[derive(Clone, Debug)]
pub struct Problem {
    pub place: Place,
    pub message: String,
    pub help: String,
    excerpt: String,
    marked: Range<usize>,
}

/// All the problems of one file, in order of place.
#[derive(Clone, Debug)]
pub struct LoadError {
    pub file: String,
    pub problems: Vec<Problem>,
}

impl LoadError {
    pub(super) fn whole(file: &str, message: String, help: &str) -> Self {
        let place = Place { line: 1, column: 1 };
        let problem = Problem { place, message, help: help.into(), excerpt: String::new(), marked: 0..0 };
        Self { file: file.into(), problems: vec![problem] }
    }

    /// One problem as `file:line:column: message`, the line with the fault marked, and the mend.
    pub fn render(&self, problem: &Problem) -> String {
        let Problem { place, message, help, excerpt, marked } = problem;
        let title = format!("{}:{}:{}: {message}", self.file, place.line, place.column);
        let snippet = (!excerpt.is_empty()).then(|| {
            Snippet::source(excerpt)
                .line_start(place.line as usize)
                .annotation(AnnotationKind::Primary.span(marked.clone()))
        });
        let group = Level::ERROR.no_name().primary_title(title).elements(snippet).element(Level::HELP.message(help));
        Renderer::plain().render(&[group])
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.problems.iter().map(|problem| self.render(problem)).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for LoadError {}

pub struct Problems<'a> {
    pub source: Source<'a>,
    found: Vec<(Range<usize>, String, String)>,
    /// Pointers to the keys that were meant but could not be read.
    damaged: BTreeSet<String>,
    causes: HashSet<String>,
}

impl<'a> Problems<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, found: Vec::new(), damaged: BTreeSet::new(), causes: HashSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.found.len() >= MOST_PROBLEMS
    }

    pub fn add(&mut self, span: Range<usize>, message: impl Into<String>, help: impl Into<String>) {
        if !self.is_full() {
            self.found.push((span, message.into(), help.into()));
        }
    }

    /// Points at the value that `pointer` names.
    pub fn at(&mut self, pointer: &str, message: impl Into<String>, help: impl Into<String>) {
        if !self.is_full() {
            self.add(self.source.spans(pointer).1, message, help);
        }
    }

    /// Points at the key that `pointer` ends with.
    pub fn at_key(&mut self, pointer: &str, message: impl Into<String>, help: impl Into<String>) {
        if !self.is_full() {
            self.add(self.source.spans(pointer).0, message, help);
        }
    }

    /// Whether `cause` is met for the first time in `scope`. One thing that is missing gets one message, however
    /// many steps miss it.
    pub fn is_new(&mut self, scope: &str, cause: &str) -> bool {
        !self.is_full() && self.causes.insert(format!("{scope} {cause}"))
    }

    pub fn place(&mut self, pointer: &str) -> Place {
        self.source.place(self.source.spans(pointer).1.start)
    }

    pub fn damage(&mut self, pointer: String) {
        self.damaged.insert(pointer);
    }

    /// Whether one of `keys` could not be read at or under `scope`. Something that seems missing there may not be.
    pub fn lost(&self, scope: &str, keys: &[&str]) -> bool {
        // A whole case or step that is lost may have held any key.
        let is_whole = |pointer: &str| {
            matches!(
                Vec::from_iter(pointer.split('/'))[1..],
                ["cases", _] | ["cases", _, "steps"] | ["cases", _, "steps", _]
            )
        };
        let holds =
            |pointer: &String| is_whole(pointer) || pointer[scope.len()..].split('/').any(|key| keys.contains(&key));
        // `0` is the character after `/`.
        !self.damaged.is_empty()
            && (self.damaged.contains(scope) || self.damaged.range(format!("{scope}/")..format!("{scope}0")).any(holds))
    }

    /// Reports what typed reading refused, unless the schema has already said it better.
    pub fn unless_damaged(&mut self, pointer: &str, message: String) {
        if self.damaged.is_empty() {
            self.at(pointer, message, "compare it with `pgcase schema`");
        }
    }

    pub fn finish<T>(mut self, file: &str, checked: Option<T>) -> Result<T, LoadError> {
        if let Some(checked) = checked.filter(|_| self.found.is_empty()) {
            return Ok(checked);
        }
        let is_full = self.is_full();
        self.found.sort_by_key(|(span, ..)| span.start);
        self.found.dedup();
        if let Some((span, ..)) = self.found.last().filter(|_| is_full) {
            let message = format!("checking stopped after {MOST_PROBLEMS} problems");
            self.found.push((span.clone(), message, "mend these, then check the file again".into()));
        }
        let text = self.source.text;
        let problem = |(span, message, help): (Range<usize>, String, String)| {
            let start = text.floor_char_boundary(span.start);
            let from = text.floor_char_boundary(start.saturating_sub(CONTEXT));
            let from = text[from..start].rfind(['\r', '\n']).map_or(from, |at| from + at + 1);
            let to = text.floor_char_boundary(start + CONTEXT);
            let to = text[start..to].find(['\r', '\n']).map_or(to, |at| start + at);
            let marked = start - from..text.floor_char_boundary(span.end.clamp(start, to)) - from;
            Problem { place: self.source.place(start), message, help, excerpt: text[from..to].into(), marked }
        };
        Err(LoadError { file: file.into(), problems: self.found.into_iter().map(problem).collect() })
    }
}

/// The known word that `typed` was most likely meant to be.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let start = |text: &str| text.chars().take(80).collect::<String>().to_lowercase();
    let typed = start(typed);
    let score = |word: &str| {
        let word = start(word);
        let part = word.split('_').any(|part| part == typed) || (typed.len() > 3 && word.starts_with(&typed));
        let (edits, length) = (strsim::osa_distance(&typed, &word), typed.len().max(word.len()));
        // One slip in a word as short as `id` changes half of it.
        let floor = if part {
            0.7
        } else if edits == 1 && length > 1 {
            0.6
        } else {
            0.0
        };
        (1.0 - edits as f64 / length.max(1) as f64).max(floor)
    };
    let scored =
        known.into_iter().take(MOST_CANDIDATES).map(|word| (score(word), word)).filter(|(score, _)| *score >= 0.6);
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, word)| word)
}

/// "did you mean ...?", or else the choices.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match closest(typed, known.clone()) {
        Some(word) => format!("did you mean `{word}`?"),
        None if known.clone().into_iter().next().is_none() => "there is none to choose from; add it first".into(),
        None => format!("use one of {}", listed(known)),
    }
}

pub fn listed<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().take(40).map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}
