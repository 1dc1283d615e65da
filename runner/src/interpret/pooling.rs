//! Which cases can run through a pooler in transaction mode.
//!
//! There, each transaction may get another backend, which other clients use in between. So a case must keep nothing
//! on its session, and each transaction must begin with the runner's SET LOCAL of the search path.

use super::skip::sql_of;
use case_dsl::{
    plan::{Action, Case, DEFAULT_SESSION},
    sql::{self, Kind},
};
use regex::Regex;
use std::{collections::HashSet, sync::LazyLock};

/// Looks at the raw text, so that SQL in a function's body or a string is found too.
static LASTING: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"set_config|temp|temporary|pg_temp|pg_(?:try_)?advisory_(?:un)?lock(?:_shared|_all)?|with\s+hold|setseed|chain";
    let starts = r"(?:^|[;'$\n]|\*/|\b(?:begin|then|else|loop)\b)\s*";
    let commands = r"set\s+(?:local|transaction|constraints)|set|reset|discard|prepare|deallocate|listen|unlisten|load";
    Regex::new(&format!(r"(?i-u)\b({words})\b|{starts}({commands})\b")).expect("a regex")
});

/// The runner's SET LOCAL makes an implicit transaction block, in which these behave otherwise.
static UNBLOCKED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?i-u)\b(vacuum|cluster|reindex|concurrently|add\s+value|(create|drop)\s+(database|tablespace)|call)\b",
    )
    .expect("a regex")
});

pub fn obstacle(case: &Case) -> Option<String> {
    for sql in sql_of(case) {
        let mut found =
            LASTING.captures_iter(sql).filter_map(|found| found.get(1).or(found.get(2))).map(|word| word.as_str());
        if let Some(word) =
            found.find(|word| !word.to_lowercase().starts_with("set") || !word.contains(char::is_whitespace))
        {
            return Some(format!("`{word}` would leave state on a backend that other clients share"));
        }
        if let Some(word) = UNBLOCKED.find(sql) {
            return Some(format!("`{}` cannot be kept to the case's schema", word.as_str()));
        }
    }
    let mut texts: Vec<_> = case.setup.iter().map(|sql| (DEFAULT_SESSION, sql)).collect();
    for step in &case.steps {
        match &step.action {
            Action::Sql(sql) => texts.push((&step.session, &sql.text)),
            Action::Until(sql) => texts.push((&step.session, sql)),
            Action::Wire(_) => return Some("`wire` cannot be kept to the case's schema".into()),
            Action::Connect(login) if login.options.is_some() => {
                return Some("`options` would not follow the session".into());
            }
            _ => {}
        }
    }
    texts.extend(case.teardown.iter().map(|sql| ("", sql)));
    let mut in_block = HashSet::new();
    for (session, sql) in texts {
        let mut ended = false;
        for words in statements(sql) {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            match words[..] {
                _ if ended => {
                    return Some(
                        "a statement after COMMIT or ROLLBACK in one text would leave the case's schema".into(),
                    );
                }
                ["begin" | "start", ..] => _ = in_block.insert(session),
                ["commit" | "end" | "rollback" | "abort", ..] if !words.contains(&"to") => {
                    in_block.remove(session);
                    ended = true;
                }
                [word @ ("lock" | "declare" | "set"), ..] if !in_block.contains(session) => {
                    return Some(format!("`{word}` outside a transaction block would behave as inside one"));
                }
                _ => {}
            }
        }
        let mut inner =
            sql::tokens(sql).into_iter().filter(|(kind, _)| *kind == Kind::Body).map(|(_, at)| sql[at].to_lowercase());
        if !in_block.contains(session) && inner.any(|body| body.contains("commit") || body.contains("rollback")) {
            return Some("a routine that ends its transaction would leave the case's schema".into());
        }
    }
    None
}

/// The words of each statement, in lower case.
fn statements(sql: &str) -> Vec<Vec<String>> {
    let tokens = sql::tokens(sql);
    let words = |statement: &[(Kind, std::ops::Range<usize>)]| {
        Vec::from_iter(
            statement.iter().filter(|(kind, _)| *kind == Kind::Word).map(|(_, at)| sql[at.clone()].to_lowercase()),
        )
    };
    tokens.split(|(kind, _)| *kind == Kind::Semicolon).map(words).filter(|words| !words.is_empty()).collect()
}
