//! Tells what changes from run to run (pids, OIDs, times, generated names) from a real difference.
//!
//! A number is never ignored for being a number. Either the words before it say what it is, or each side holds, at
//! the same place, the value that its own run is known to have had.

use super::compare::Ran;
use case_dsl::{
    evidence::StepResult,
    sql::{self, Kind},
};
use jiff::civil::Date;
use regex::{Captures, Regex};
use std::sync::LazyLock;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a regex")
}

/// Names and paths that pgcase or the server makes up.
static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r#"[^\s"']*pgcase-run-[0-9a-f]+(/[^/\s"']+)?|pgcase_[0-9a-f]{12}"#,
        r"|pg_(toast_)?temp_[0-9]+|pg_toast_[0-9]+|pgsql_tmp[0-9.]+|base/[0-9]+(/t?[0-9_]*[0-9])?",
        r"|PG_[0-9]+_[0-9]{9}(/[0-9]+)*|pg_tblspc/[0-9]+|/proc/[0-9]+|PostgreSQL\.[0-9]+|\.s\.PGSQL\.[0-9]+",
        r"|[0-9A-F]{8}-[0-9A-F]{8}-[0-9]+|(?-u:\b)[0-9A-F]{1,8}/[0-9A-F]{7,8}(?-u:\b)|duration: [0-9.]+ ms",
    ))
});

/// A number that the word before it shows to be an identifier. Most have three digits or more, which keeps out
/// "could not process 3 rows".
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i-u)\b((?:process|port|oid|xid|xmin|xmax|transaction|transaction id|txid|pivot|relation|object|tablespace",
        r"|toast value|lookup failed for [a-z ]+?)[ =:]{1,2})(?:[0-9]+/[0-9]+|[0-9]{3,})\b",
        r"|\b((?:pid|of database)[ =:]{1,2})[0-9]+\b",
        // An advisory lock is named by a database's OID and a key, which cases make from their schema's name.
        r"|(advisory lock \[)[0-9]+,[0-9]+,[0-9]+",
    ))
});

/// The key of a system catalogue's row, as a unique violation shows it. Its long numbers are OIDs.
static CATALOGUE_KEY: LazyLock<Regex> =
    LazyLock::new(|| regex(r"Key \(([a-z]+, )*(oid|[a-z]{3,4}(namespace|relid|typid))(, [a-z]+)*\)=\([^)]*\)"));
static OID: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)\b[0-9]{4,}\b"));

static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z| UTC|[+-][0-9]{2}(:[0-9]{2})?)?")
});

/// A word of SQL that gives another value on each run.
static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i-u)(^|_)(pids?|oid|xid8?|txid|xact|xmin|xmax|lsn|snapshot|port|random|uuid|filenode|filepath)($|_)",
        r"|^(now|localtime(stamp)?|timeofday|current_time|(current|clock|statement|transaction)_timestamp",
        r"|relfilenode|[a-z]*relid|transactionid|pg_my_temp_schema|lo_(creat|create|import|from_bytea)|uuidv[47])$",
    ))
});

/// How long before its record's latest run a time can be and still be taken for the clock's.
const RECENT_DAYS: i32 = 30;

pub struct Noise<'a> {
    sides: [Ran<'a>; 2],
    /// The same thing as each side called it, longest first.
    pairs: Vec<[String; 2]>,
}

impl<'a> Noise<'a> {
    pub fn between(sides: [Ran<'a>; 2]) -> Self {
        let [left, right] = sides.map(|side| side.case);
        let mut pairs = vec![[left.schema.clone(), right.schema.clone()]];
        for name in ["role", "database", "port", "unique"] {
            pairs.push([left, right].map(|case| case.observed.values.get(name).cloned().flatten()));
        }
        pairs.push(sides.map(|side| {
            let folder = side.record.result.environment.binary.get("bindir")?;
            Some(folder.strip_suffix("/bin").unwrap_or(folder).to_owned())
        }));
        // A captured value counts by what was captured: a pid is noise wherever it turns up again, a count is not.
        for (one, other) in left.observed.steps.iter().zip(&right.observed.steps) {
            pairs.push([one, other].map(|step| step.backend_pid.map(|pid| pid.to_string())));
            let (Some(rows), Some(others)) = (&one.answer.rows, &other.answer.rows) else { continue };
            if rows == others {
                continue;
            }
            for column in volatile_columns(one).into_iter().chain(volatile_columns(other)) {
                let cells = rows.iter().zip(others).map(|(a, b)| [a, b].map(|row| row.get(column).cloned().flatten()));
                let numeric = |cell: &Option<String>| cell.as_ref().is_some_and(|text| text.contains(char::is_numeric));
                pairs.extend(cells.filter(|pair| pair.iter().all(numeric)));
            }
        }
        let mut noise = Self { sides, pairs: Vec::new() };
        for pair in pairs {
            if let [Some(a), Some(b)] = pair
                && a != b
            {
                noise.pairs.push([noise.mask(0, &a), noise.mask(1, &b)]);
            }
        }
        noise.pairs.retain(|pair| pair.iter().all(|text| !text.is_empty()));
        noise.pairs.sort_by_key(|[text, _]| std::cmp::Reverse(text.len()));
        noise.pairs.dedup();
        noise
    }

    /// Whether two texts, one from each side, differ in nothing but noise.
    pub fn same(&self, left: &str, right: &str) -> bool {
        left == right || self.aligned(&self.mask(0, left), &self.mask(1, right))
    }

    fn mask(&self, side: usize, text: &str) -> String {
        let Ran { record, .. } = self.sides[side];
        let ran_on = record.run_id.get(..8).and_then(|day| day.parse::<Date>().ok());
        let text = GENERATED.replace_all(text, "\u{1}");
        let text = NUMBERED.replace_all(&text, "$1$2$3\u{1}");
        let text = CATALOGUE_KEY.replace_all(&text, |key: &Captures| OID.replace_all(&key[0], "\u{1}").into_owned());
        let moment = |found: &Captures| {
            let age = ran_on.zip(found[1].parse::<Date>().ok()).map(|(ran_on, day)| (ran_on - day).get_days());
            if age.is_some_and(|days| (-1..=RECENT_DAYS).contains(&days)) {
                "\u{1}".into()
            } else {
                found[0].to_owned()
            }
        };
        MOMENT.replace_all(&text, moment).into_owned()
    }

    fn aligned(&self, mut left: &str, mut right: &str) -> bool {
        let after = |text: &'_ str, word: &str| {
            text.strip_prefix(word).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        while !left.is_empty() {
            if let Some([a, b]) = self.pairs.iter().find(|[a, b]| after(left, a) && after(right, b)) {
                (left, right) = (&left[a.len()..], &right[b.len()..]);
                continue;
            }
            // A whole word at a time, so that a pair is never found inside a longer number.
            let word = left.find(|c: char| !c.is_alphanumeric()).unwrap_or(left.len());
            let (piece, rest) = left.split_at(left.ceil_char_boundary(word.max(1)));
            if !right.starts_with(piece) || (word > 0 && !after(right, piece)) {
                return false;
            }
            (left, right) = (rest, &right[piece.len()..]);
        }
        right.is_empty()
    }
}

/// The columns of a step's last SELECT or RETURNING list that give a pid, an OID, the time or the like.
fn volatile_columns(step: &StepResult) -> Vec<usize> {
    let (mut columns, mut counted, mut column, mut depth, mut from) = (Vec::new(), Vec::new(), None, 0, 0);
    for (kind, range) in sql::tokens(&step.sent) {
        for mark in step.sent[from..range.start].chars() {
            match mark {
                '(' | '[' => depth += 1,
                ')' | ']' => depth -= 1,
                ',' if depth == 0 => column = column.map(|at: usize| at + 1),
                _ => {}
            }
        }
        from = range.end;
        let word = step.sent[range].to_lowercase();
        match (kind, word.as_str()) {
            (Kind::Word, "select" | "returning") if depth == 0 => {
                (columns, counted, column) = (vec![], vec![], Some(0))
            }
            (Kind::Word, "from" | "where") | (Kind::Semicolon, _) if depth == 0 => column = None,
            // `count(pid)` says how many, which is a real answer.
            (Kind::Word, "count" | "cardinality") => counted.extend(column),
            (Kind::Word, _) if VOLATILE.is_match(&word) => columns.extend(column),
            _ => {}
        }
    }
    columns.retain(|column| !counted.contains(column));
    columns
}
