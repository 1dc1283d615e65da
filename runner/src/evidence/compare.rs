//! How two results of one case differ, and how much each difference matters.

use super::noise::Noise;
use case_dsl::{
    SqlState,
    evidence::{Answer, CaseResult, Diagnostic, Record, Status},
    field::Field,
};
use serde::Serialize;
use serde_json::{Value, json};

/// A result, and the record that holds it.
#[derive(Clone, Copy)]
pub struct Ran<'a> {
    pub record: &'a Record,
    pub case: &'a CaseResult,
}

/// From the gravest to the slightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Code,
    Outcome,
    Severity,
    Session,
    Result,
    MissingField,
    Notice,
    Field,
    Wording,
}

impl Rank {
    pub fn title(self) -> &'static str {
        match self {
            Self::Code => "Changed code",
            Self::Outcome => "Changed outcome",
            Self::Severity => "Changed severity",
            Self::Session => "Changed session state",
            Self::Result => "Changed result",
            Self::MissingField => "Missing field",
            Self::Notice => "Missing notice",
            Self::Field => "Changed field",
            Self::Wording => "Changed wording",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub rank: Rank,
    /// The step and the part of its answer.
    pub what: String,
    /// What each side had, cut to a length that can be read.
    pub values: [String; 2],
}

const ABSENT: &str = "(none)";
const LONGEST: usize = 400;

/// The differences between two results of a case of `code`'s manifest, gravest first.
pub fn cases(code: SqlState, sides: [Ran; 2]) -> Vec<Difference> {
    let [left, right] = sides.map(|side| side.case);
    let mut found = Comparison { code, noise: Noise::between(sides), step: String::new(), all: Vec::new() };
    for (one, other) in left.observed.steps.iter().zip(&right.observed.steps) {
        let name = one.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        found.step = format!("step {}{name}: ", one.step);
        found.answers([&one.answer, &other.answer], one.sent.chars().count() == other.sent.chars().count());
        found.logs([left, right].map(|case| logged(case, one.step)));
    }
    // A case that failed over its wording is a change of wording. The outcome stands alone only if nothing else
    // accounts for it.
    let stopped = |case: &CaseResult| (case.status, case.observed.steps.len());
    let errored = left.status == Status::Errored || right.status == Status::Errored;
    let last = left.observed.steps.len().min(right.observed.steps.len());
    let at_last = |one: &Difference| one.what.split([' ', ':']).nth(1) == Some(&last.to_string());
    if stopped(left) != stopped(right) && (errored || !found.all.iter().any(at_last)) {
        found.step.clear();
        found.add(Rank::Outcome, "outcome", [left, right].map(outcome));
    }
    found.all.sort_by_key(|difference| difference.rank);
    found.all
}

/// The status, with its reason.
pub fn outcome(case: &CaseResult) -> String {
    let status = case.status.as_str();
    case.reason.as_ref().map_or(status.into(), |reason| format!("{status}: {reason}"))
}

/// The csvlog records that a step's log check looked at and that have the code and severity it asked for.
fn logged(case: &CaseResult, step: usize) -> Vec<Diagnostic> {
    let columns = [
        (Field::Sqlstate, "sql_state_code"),
        (Field::Severity, "error_severity"),
        (Field::MessagePrimary, "message"),
        (Field::MessageHint, "hint"),
    ];
    let mut all = Vec::new();
    for check in case.assertions.iter().filter(|check| check.step == step) {
        for record in check.observed["csv"].as_array().into_iter().flatten() {
            let asked = |(field, column): &(Field, &str)| {
                let wanted = &check.expected[field.name()];
                !wanted.is_string() || *wanted == record[column]
            };
            let field = |(field, column): &(Field, &str)| {
                record[column].as_str().filter(|text| !text.is_empty()).map(|text| (*field, text.to_owned()))
            };
            if columns[..2].iter().all(asked) {
                all.push(Diagnostic { cut_in: None, fields: columns.iter().filter_map(field).collect() });
            }
        }
    }
    all
}

struct Comparison<'a> {
    code: SqlState,
    noise: Noise<'a>,
    step: String,
    all: Vec<Difference>,
}

fn shown(value: impl Serialize) -> String {
    match json!(value) {
        Value::Null => ABSENT.into(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

impl Comparison<'_> {
    fn add(&mut self, rank: Rank, what: &str, values: [String; 2]) {
        // Where the values are long, show them from just before the place where they part.
        let common = values[0].chars().zip(values[1].chars()).take_while(|(a, b)| a == b).count();
        let skip = if common > LONGEST * 3 / 4 { common - LONGEST / 4 } else { 0 };
        let brief = |text: String| {
            let dots = |cut: bool| if cut { "..." } else { "" };
            let kept: String = text.chars().skip(skip).take(LONGEST).collect();
            format!("{}{kept}{}", dots(skip > 0), dots(text.chars().count() > skip + LONGEST))
        };
        self.all.push(Difference { rank, what: format!("{}{what}", self.step), values: values.map(brief) });
    }

    fn exact<T: PartialEq + Serialize>(&mut self, rank: Rank, what: &str, values: [T; 2]) {
        if values[0] != values[1] {
            self.add(rank, what, values.map(shown));
        }
    }

    fn same(&self, values: [Option<&str>; 2]) -> bool {
        match values {
            [Some(left), Some(right)] => self.noise.same(left, right),
            [left, right] => left == right,
        }
    }

    fn answers(&mut self, sides: [&Answer; 2], same_length: bool) {
        let [left, right] = sides;
        for at in 0..left.errors.len().max(right.errors.len()) {
            self.diagnostics("error", sides.map(|side| side.errors.get(at)), same_length);
        }
        self.notices(sides.map(|side| &side.notices[..]), same_length);
        self.exact(Rank::Session, "closed", sides.map(|side| side.closed));
        self.exact(Rank::Session, "transaction status", sides.map(|side| side.status));
        // An error in place of a result is one difference, not four.
        if left.errors.is_empty() != right.errors.is_empty() {
            return;
        }
        self.exact(Rank::Result, "tag", sides.map(|side| &side.tag));
        let same_row = |(one, other): (&Vec<Option<String>>, &Vec<Option<String>>)| {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| self.same([a.as_deref(), b.as_deref()]))
        };
        let same_rows = match (&left.rows, &right.rows) {
            (Some(one), Some(other)) => one.len() == other.len() && one.iter().zip(other).all(same_row),
            (one, other) => one == other,
        };
        if !same_rows {
            self.add(Rank::Result, "rows", sides.map(|side| shown(&side.rows)));
        }
        self.exact(Rank::Result, "replies", sides.map(|side| &side.replies));
    }

    fn alike(&self, one: &Diagnostic, other: &Diagnostic) -> bool {
        self.same([one, other].map(|side| side.get(Field::MessagePrimary)))
    }

    /// Pairs notices by their message or code, so that one more of them does not make all that follow differ.
    fn notices(&mut self, [mut left, mut right]: [&[Diagnostic]; 2], same_length: bool) {
        while !left.is_empty() || !right.is_empty() {
            let mut pair = [left.first(), right.first()];
            if let [Some(one), Some(other)] = pair
                && !self.alike(one, other)
            {
                let recoded = one.get(Field::Sqlstate) != other.get(Field::Sqlstate);
                let fits = |a: &Diagnostic, b: &Diagnostic| {
                    self.alike(a, b) || (recoded && a.get(Field::Sqlstate) == b.get(Field::Sqlstate))
                };
                if left.len() > right.len() && left.iter().any(|later| fits(later, other)) {
                    pair[1] = None;
                } else if right.len() > left.len() && right.iter().any(|later| fits(one, later)) {
                    pair[0] = None;
                }
            }
            self.diagnostics("notice", pair, same_length);
            (left, right) = (&left[pair[0].iter().len()..], &right[pair[1].iter().len()..]);
        }
    }

    /// Other records share a log's window by chance, so it is enough that the two have one in common.
    fn logs(&mut self, [left, right]: [Vec<Diagnostic>; 2]) {
        let mut pairs = left.iter().flat_map(|one| right.iter().map(move |other| (one, other)));
        if let Some((one, other)) = pairs.clone().find(|(one, other)| self.alike(one, other)).or_else(|| pairs.next()) {
            self.diagnostics("log record", [Some(one), Some(other)], true);
        }
    }

    fn diagnostics(&mut self, kind: &str, sides: [Option<&Diagnostic>; 2], same_length: bool) {
        let whole = || sides.map(|side| side.map_or_else(|| format!("no {kind}"), ToString::to_string));
        let [Some(left), Some(right)] = sides else {
            let own = sides.iter().flatten().any(|found| found.get(Field::Sqlstate) == Some(self.code.as_str()));
            return self.add(if kind == "error" || own { Rank::Code } else { Rank::Notice }, kind, whole());
        };
        let both = |field| [left.get(field), right.get(field)];
        if left.get(Field::Sqlstate) != right.get(Field::Sqlstate) {
            return self.add(Rank::Code, kind, whole());
        }
        for &field in Field::ALL {
            let rank = match (field, both(field)) {
                (Field::SourceFile | Field::SourceLine | Field::SourceFunction, _) => continue,
                (_, values) if self.same(values) => continue,
                (_, [None, _] | [_, None]) => Rank::MissingField,
                // `severity` is translated, so the other one decides where both sides have it.
                (Field::SeverityNonlocalized, _) => Rank::Severity,
                (Field::Severity, _) => match both(Field::SeverityNonlocalized) {
                    [Some(one), Some(other)] if one == other => Rank::Wording,
                    [Some(_), Some(_)] => continue,
                    _ => Rank::Severity,
                },
                // A position moves with the length of the generated names before it.
                (Field::StatementPosition, _) if !same_length => continue,
                (Field::InternalPosition, _) if lengths_differ(both(Field::InternalQuery)) => continue,
                (Field::MessagePrimary | Field::MessageDetail | Field::MessageHint, _) => Rank::Wording,
                (Field::Context | Field::InternalQuery, _) => Rank::Wording,
                _ => Rank::Field,
            };
            self.add(rank, &format!("{kind} {}", field.name()), both(field).map(shown));
        }
    }
}

fn lengths_differ(texts: [Option<&str>; 2]) -> bool {
    texts[0].map(str::len) != texts[1].map(str::len)
}
