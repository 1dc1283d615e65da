//! Which cases can run through a pooler in transaction mode.
//!
//! There, each transaction may get another backend, which other clients use in between. So a case must keep nothing
//! on its session, and each transaction must begin with the runner's SET LOCAL of the search path.

use super::skip::sql_of;
use case_dsl::{
    plan::{Action, Case, DEFAULT_SESSION},
    sql::{self, Kind},
    value::Data,
};
use regex::{Regex, RegexBuilder};
use std::{collections::HashSet, sync::LazyLock};

pub fn pattern(source: &str) -> Regex {
    // ASCII word boundaries are much quicker to compile. Any text may still stand between words.
    RegexBuilder::new(&source.replace(r"\b", r"(?-u:\b)")).case_insensitive(true).build().expect("a regex")
}

/// What stays on a backend after its transaction, or reads what an earlier one left there.
static LASTING: LazyLock<Regex> = LazyLock::new(|| {
    let commands =
        "set|reset|discard|prepare|deallocate|listen|unlisten|load|close all|update (?:pg_catalog )?pg_settings";
    let words = "set_config|(?:create|replace|global|local|into) temp(?:orary)?|pg_temp|with hold|setseed|currval|lastval|\
                 pg_(?:try_)?advisory_(?:un)?lock(?:_shared|_all)?|pg_backend_pid";
    pattern(&format!(r"^(?:{commands})\b|\b(?:{words})\b"))
});

/// The forms of those that end with the transaction.
static PASSING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^set (?:local|transaction|constraints)\b|\bset_config true\b|\bpg_(?:terminate|cancel)_backend pg_backend_pid\b",
    )
});

/// Even when it is set for one transaction, a setting with a dot in its name stays defined on the backend.
static CUSTOM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\bset\s+local\s+[a-z0-9_"${}]+\s*\.|\bset_config\s*\([^,]*\."#));

/// The runner's SET LOCAL makes an implicit transaction block, in which these behave otherwise than on their own.
static UNBLOCKED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:vacuum|cluster|reindex|lock|declare|set|(?:commit|rollback) prepared|[a-z]+ subscription)\b|\b(?:concurrently|add value)\b",
    )
});

/// When a COPY fails, PgBouncer frees the backend even if it has forwarded only part of a CopyData message, and the
/// next client's query is then read as the rest. Data that fits well into its 4 KiB buffer is forwarded whole.
const COPY_LIMIT: u64 = 2048;

fn size(data: &Data) -> u64 {
    data.runs().iter().map(|(bytes, times)| bytes.len() as u64 * times).sum()
}

pub fn obstacle(case: &Case) -> Option<String> {
    let code = Vec::from_iter(sql_of(case).flat_map(statements_within));
    for statement in &code {
        if let Some(words) = LASTING.find(&PASSING.replace_all(statement, "_")) {
            return Some(format!("`{}` depends on one backend, and other clients share them", words.as_str()));
        }
    }
    if sql_of(case).any(|sql| CUSTOM.is_match(sql)) {
        return Some("a custom setting would stay defined on a backend that other clients share".into());
    }
    let mut texts: Vec<_> = case.setup.iter().map(|sql| (DEFAULT_SESSION, sql, false)).collect();
    for step in &case.steps {
        match &step.action {
            Action::Sql(sql) if sql.copy_in.as_ref().is_some_and(|data| size(data) > COPY_LIMIT) => {
                return Some("a long COPY that fails can leave half a message on a backend that others share".into());
            }
            Action::Sql(sql) => texts.push((&step.session, &sql.text, sql.params.is_some())),
            Action::Until(sql) => texts.push((&step.session, sql, false)),
            Action::Wire(_) => return Some("`wire` cannot be kept to the case's schema".into()),
            Action::Connect(login) if login.options.is_some() => {
                return Some("`options` would not follow the session".into());
            }
            _ => {}
        }
    }
    texts.extend(case.teardown.iter().map(|sql| ("", sql, false)));
    let routines_commit = sql_of(case).flat_map(|sql| split(sql).1).any(|statement| is_end(&statement));
    let mut in_block = HashSet::new();
    for (session, sql, extended) in texts {
        let (statements, _) = split(sql);
        if statements.is_empty() && !in_block.contains(session) {
            return Some("an empty query would not be empty after the SET LOCAL that keeps it to its schema".into());
        }
        for (index, statement) in statements.iter().enumerate() {
            let alone = statements.len() == 1 && !in_block.contains(session);
            let first = statement.split(' ').next().unwrap_or_default();
            if let Some(words) = UNBLOCKED.find(statement).filter(|_| alone) {
                return Some(format!("`{}` outside a transaction block would behave as inside one", words.as_str()));
            } else if alone && routines_commit && matches!(first, "do" | "call") {
                return Some("a routine that ends its transaction would leave the case's schema".into());
            } else if matches!(first, "begin" | "start") {
                if alone && extended {
                    return Some("BEGIN with `params` would not be the first statement of its transaction".into());
                }
                in_block.insert(session);
            } else if is_end(statement) || matches!(first, "end" | "abort") {
                if index + 1 < statements.len() || statement.ends_with("and chain") {
                    return Some("what follows COMMIT or ROLLBACK in one text would leave the case's schema".into());
                }
                in_block.remove(session);
            }
        }
    }
    None
}

fn is_end(statement: &str) -> bool {
    matches!(statement.split(' ').next(), Some("commit" | "rollback")) && !statement.split(' ').any(|word| word == "to")
}

/// The statements of a text, and those in its strings and routine bodies, which may be run too.
pub fn statements_within(sql: &str) -> Vec<String> {
    let (outer, inner) = split(sql);
    [outer, inner].concat()
}

/// A text's own statements, and those nested in it. Each is its words in lower case, with a space between them.
fn split(sql: &str) -> (Vec<String>, Vec<String>) {
    let (mut outer, mut inner) = (Vec::new(), Vec::new());
    gather(sql, 0, &mut outer, &mut inner);
    (outer, inner)
}

fn gather(sql: &str, depth: usize, own: &mut Vec<String>, nested: &mut Vec<String>) {
    /// Deeper than any routine that builds SQL, and a bound on the stack.
    const DEEPEST: usize = 8;
    let (mut words, mut tokens) = (Vec::new(), sql::tokens(sql).into_iter().peekable());
    while let Some((kind, mut range)) = tokens.next() {
        // A doubled quote reads as two strings that touch.
        let touches =
            |end, (_, next): &(Kind, std::ops::Range<usize>)| next.start == end && sql[end..].starts_with('\'');
        while let Some((_, next)) = tokens.next_if(|next| kind == Kind::Quoted && touches(range.end, next)) {
            range.end = next.end;
        }
        let text = sql[range].to_lowercase();
        // In PL/pgSQL, a statement also starts after one of these.
        let opens = depth > 0 && matches!(text.as_str(), "begin" | "then" | "else" | "loop" | "atomic");
        let inside = match kind {
            _ if opens || kind == Kind::Semicolon => {
                own.extend((!words.is_empty()).then(|| std::mem::take(&mut words).join(" ")));
                continue;
            }
            Kind::Body => case_dsl::sql::split_body(&text).1.to_owned(),
            Kind::Quoted if text.starts_with(['-', '/']) => continue,
            Kind::Quoted if !text.starts_with('"') => {
                let quoted = text.split_once('\'').map_or("", |(_, rest)| rest.strip_suffix('\'').unwrap_or(rest));
                quoted.replace("''", "'").replace(r"\'", "'").replace(r"\n", "\n").replace(r"\t", " ")
            }
            _ => {
                words.push(text.trim_matches('"').to_owned());
                continue;
            }
        };
        if depth < DEEPEST {
            let mut deeper = Vec::new();
            gather(&inside, depth + 1, &mut deeper, nested);
            nested.append(&mut deeper);
        }
    }
    own.extend((!words.is_empty()).then(|| words.join(" ")));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` parts the texts that one session sends.
    fn obstacle_to(texts: &str) -> Option<String> {
        obstacle(&Case { setup: texts.split(" | ").map(Into::into).collect(), ..Case::default() })
    }

    #[test]
    fn what_outlasts_a_transaction_or_changes_inside_one_is_found() {
        for texts in [
            "SET work_mem = '1MB'",
            "BEGIN | /* why */ set session work_mem = 64",
            "SELECT 1; -- note\nSET ROLE NONE",
            "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
            "DO $$ BEGIN IF true THEN SET work_mem = 64; END IF; END $$",
            "DO $a$ BEGIN EXECUTE $b$SET work_mem = 64$b$; END $a$",
            "DO 'BEGIN EXECUTE ''RESET '' || ''ALL''; END'",
            r"DO E'BEGIN\nSET work_mem = 64; END'",
            "SELECT \"set_config\"('work_mem', '64', false), true",
            "SELECT set_config('work_mem', '64', true), set_config('work_mem', '64', false)",
            "SELECT set_config('app.tenant', '1', true)",
            "BEGIN; SET LOCAL app.tenant = 1",
            "UPDATE pg_settings SET setting = 64 WHERE name = 'work_mem'",
            "CREATE TEMP TABLE t ()",
            "CREATE OR REPLACE TEMPORARY VIEW v AS SELECT",
            "SELECT 1 INTO TEMP t",
            "CREATE TABLE pg_temp.t ()",
            "PREPARE p AS SELECT",
            "SELECT pg_advisory_lock(1)",
            "SELECT pg_backend_pid()",
            "SELECT currval('s')",
            "BEGIN | DECLARE c CURSOR WITH HOLD FOR SELECT",
            "VACUUM t",
            "LOCK t",
            "SET LOCAL work_mem = 64",
            "BEGIN | COMMIT | CREATE INDEX CONCURRENTLY ON t (a)",
            "BEGIN | COMMIT; CREATE TABLE t ()",
            "BEGIN | COMMIT AND CHAIN",
            "COMMIT PREPARED 'a'",
            "CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN COMMIT; END' | CALL p()",
            "-- nothing",
        ] {
            assert!(obstacle_to(texts).is_some(), "{texts}");
        }
    }

    #[test]
    fn what_only_looks_like_it_runs() {
        for texts in [
            "UPDATE t\nSET a = 1",
            "DO $$ BEGIN UPDATE t\n  SET a = 1; END $$",
            "ALTER TABLE t ALTER a\nSET NOT NULL",
            "CREATE FUNCTION f() RETURNS int LANGUAGE sql\nSET work_mem = 64 AS 'SELECT 1'",
            "CREATE TABLE reading (temp int, chain text, load int, cluster text) -- set up",
            "BEGIN | SET LOCAL lock_timeout = 1 | LOCK t | VACUUM | ROLLBACK",
            "SET LOCAL statement_timeout = 1; SELECT pg_sleep(1)",
            "BEGIN; SAVEPOINT a; ROLLBACK TO a; SET CONSTRAINTS ALL IMMEDIATE; COMMIT;",
            "SELECT set_config('work_mem', '6.4MB', true), pg_advisory_xact_lock(1)",
            "SELECT pg_terminate_backend(pg_backend_pid())",
            "CREATE PROCEDURE p() LANGUAGE sql AS 'SELECT 1' | CALL p()",
            "DO $$ BEGIN CREATE TABLE committed (); END $$",
            "SELECT 'é' || '' AS \"é\", $é$'",
        ] {
            assert_eq!(obstacle_to(texts), None, "{texts}");
        }
    }
}
