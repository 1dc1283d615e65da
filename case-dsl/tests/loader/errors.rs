//! Each kind of load error: its place, its message and its mend. `»` marks where a problem must point.

use crate::{FULL, full, pointers, problems};
use case_dsl::load_bytes;
use serde_json::{Value, json};

#[track_caller]
fn refused(marked: &str, expected: &[(&str, &str)]) {
    let error = load_bytes("m.json", marked.replace('»', "").as_bytes()).expect_err("it must not load");
    assert_eq!((error.problems.len(), marked.matches('»').count()), (expected.len(), expected.len()), "{error}");
    for ((problem, (message, help)), (at, _)) in error.problems.iter().zip(expected).zip(marked.match_indices('»')) {
        let before = marked[..at].replace('»', "");
        let (line, column) = (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
        assert!(
            error.render(problem).starts_with(&format!("m.json:{line}:{column}: ")),
            "not at {line}:{column}: {error}"
        );
        assert!(problem.message.contains(message) && problem.help.contains(help), "{error}");
    }
}

/// The full manifest with one edit. To mark a place away from the edit, `to` ends with `@` and the text there.
fn edited(from: &str, to: &str) -> String {
    assert!(FULL.contains(from));
    let (to, elsewhere) = to.split_once('@').unwrap_or((to, ""));
    FULL.replacen(from, to, 1).replacen(&elsewhere.replace('»', ""), elsewhere, 1)
}

/// Each test makes one edit, and must get exactly one problem.
macro_rules! edits {
    ($($name:ident: $from:literal => $to:literal, $message:literal, $help:literal;)*) => {$(
        #[test]
        fn $name() {
            refused(&edited($from, $to), &[($message, $help)]);
        }
    )*};
}

edits! {
    line_comment: r#""schema": 1,"# => r#""schema": 1, »// the format"#, "no comments", "prose goes in";
    block_comment: r#""schema": 1,"# => r#"»/* the format */ "schema": 1,"#, "no comments", "prose goes in";
    hash_comment: r#""schema": 1,"# => r#""schema": 1, »# the format"#, "not JSON", "prose goes in";
    trailing_comma_in_a_list: r#""dblink"]"# => r#""dblink"»,]"#, "trailing comma", "remove this comma";
    trailing_comma_in_an_object: r#""draft""# => r#""draft"»,"#, "trailing comma", "remove this comma";
    key_twice: r#""idle_ms": 5"# => r#""idle_ms": 5, »"idle_ms": 6"#, "duplicate key `idle_ms`", "remove one";
    missing_comma: r#""schema": 1,"# => r#""schema": 1»"#, "not JSON", "add the comma";
    single_quotes: r#""draft""# => "»'draft'", "not JSON", "straight double quotes";
    curly_quotes: r#""draft""# => "»“draft”", "not JSON", "straight double quotes";
    bare_key: r#""runner""# => "»runner", "not JSON", "put the key in double quotes";
    bare_code: r#""22P02""# => "22»P02", "not JSON", "put the value in double quotes";
    python_true: r#""contrived": true"# => r#""contrived": »True"#, "not JSON", "lower case";
    lone_backslash: r#""^SELECT""# => r#""^»\d""#, "not JSON", r"\\";
    string_over_two_lines: r#""TABLE t""# => "\"TABLE»\nt\"", "not JSON", r"\n";
    nul_in_text: r#""TABLE t""# => r#"»"\u0000""#, "U+0000", "hex";
    column_counts_characters: r#"never run.","# => r#"never run.", »"x": 1,"#, "unknown key `x`", "use one of";

    misspelt_key: r#""steps""# => r#"»"stpes""#, "unknown key `stpes`", "did you mean `steps`?";
    misspelt_required_key: r#""id": "values""# => r#"»"ID": "values""#, "unknown key `ID`", "did you mean `id`?";
    key_of_another_tool: r#""sqlstate": "22P02""# => r#"»"code": "22P02""#, "unknown key `code`", "did you mean `sqlstate`?";
    unguessable_action: r#""until""# => r#"»"poll""#, "unknown key `poll`", "use one of";
    unguessable_checks: r#""expect": { "notices""# => r#"»"assert": { "notices""#, "unknown key `assert`", "`expect`";
    check_outside_expect: r#""expect": { "rows": [[1]] }"# => r#"»"rows": [[1]]"#, "unknown key `rows`", "under `expect`";
    field_outside_error: r#""notices": [{ "sqlstate": "22P02" }]"# => r#"»"sqlstate": "22P02""#, "unknown key", "under `error`";
    field_that_logs_lack: r#""severity": "ERROR""# => r#"»"table_name": "t""#, "unknown key", "logs lack";
    missing_key: r#""name": "s", "sql": "SELECT $1","# => r#"@"parse": »{"#, "missing key `sql`", "add it";
    newer_format: r#""schema": 1"# => r#""schema": »2"#, "does not read 2", "write 1";
    short_code: r#""22P02""# => r#"»"22P2""#, "`22P2`", "five digits or letters";
    name_for_a_code: r#"{ "sqlstate": "22P02" }]"# => r#"{ "sqlstate": »"unique_violation" }]"#, "not allowed", "\"23505\"";
    code_without_its_zero: r#""22003""# => "»1000", "1000", "five digits or letters";
    unknown_choice: r#""IDLE""# => r#"»"idle""#, "not one of the choices", "did you mean `IDLE`?";
    unknown_wire_message: r#""sync""# => r#"»"synk""#, "not one of the choices", "did you mean `sync`?";
    text_for_a_list: r#"["CREATE TABLE t ()"]"# => r#"»"CREATE TABLE t ()""#, "expected array", "put it in a list";
    quoted_boolean: r#""blocks": true"# => r#""blocks": »"true""#, "expected boolean", "without quotes";
    quoted_number: "500" => r#"»"500""#, "expected integer", "whole number";
    null_for_a_key: r#""Send digits.""# => "»null", "found null", "leave the key out";
    wait_beyond_an_hour: "500" => "»3600001", "3600000", "limit";
    no_versions: r#"["10", "12-14", "17.10+"]"# => "»[]", "must not be empty", "fill it in";
    id_with_a_space: r#""sessions""# => r#"»"two words""#, "`two words`", "letters, digits";
    label_with_a_slash: r#""old""# => r#"»"../old""#, "`../old`", "a label is";
    two_matchers: r#"{ "contains": "cancel" }"# => r#"»{ "contains": "a", "not": "b" }"#, "exactly one key", "`one_of`";
    half_a_byte: r#""0a""# => r#"»"0""#, "`0`", "pairs of hexadecimal";
    text_without_repeat: r#"{ "text": "1\n", "repeat": 3 }"# => r#"»{ "text": "1" }"#, "missing key `repeat`", "How many times";
    two_kinds_of_data: r#"{ "hex": "0a" }"# => r#"»{ "hex": "0a", "text": "a", "repeat": 1 }"#, "one kind of data", "`hex` alone";

    name_of_another_code: r#""invalid_text_representation""# => r#"»"unique_violation""#, "22P02 is not", "is 23505";
    code_of_no_name: r#""22P02""# => r#"»"22P20""#, "does not define 22P20", "is 22P02";
    code_of_another_name: r#""22P02""# => r#""22P03"@»"invalid_text"#, "22P03 is not", "is 22P02";
    target_of_two_kinds: r#"{ "image""# => r#"»{ "version": "17", "image""#, "exactly one of", "\"version\"";
    target_without_a_version: r#"{ "image": "postgres:17" }"# => r#"»{ "image": "postgres" }"#, "`box`", "\"latest\"";
    id_twice: r#""id": "servers""# => r#""id": »"sessions""#, "two cases", "rename one";
    snippets_of_no_case: r#""case_id": "values""# => r#""case_id": »"value""#, "no case has", "did you mean `values`?";
    snippets_twice: "    }\n  ],\n  \"runner\"" => r#"}, »{ "id": "values", "statements": {} }], "runner""#, "already has an entry", "merge";
    version_too_old: r#""12-14""# => "»9.6", "9.6", "from 10 up";
    range_backwards: r#"["10","# => r#"[»"11-10","#, "ends before it starts", "\"10-17\"";
    ranges_that_overlap: r#""14+""# => r#"»"10-12""#, "overlap", "one range";
    range_that_never_runs: r#""14+""# => r#"»"15-16""#, "never runs on", "widen `versions`";
    range_in_words: r#""14+""# => r#"»">=14""#, "`>=14`", "\"14+\"";
    claim_reworded: r#"["The cast fails"]"# => r#"[»"The cast failed"]"#, "no step proves", "word for word";
    code_never_checked: r#"[{ "sqlstate": "22P02" }]"# => r#"[{ "sqlstate": { "not": "22P02" } }]@»"sessions""#, "never checks 22P02", "under `error`";
    reserved_setting: r#""work_mem""# => r#"»"Port""#, "pgcase sets `Port`", "remove it";
    variable_too_long: r#""UTC""# => r#"»{ "text": "x", "repeat": 130001 }"#, "130000 bytes", "shorten";
    data_too_long: r#""copy_data": "1\n""# => r#""copy_data": »{ "text": "xx", "repeat": 1000000000 }"#, "1 GiB", "lower `repeat`";
    undeclared_name: r#"["SELECT ${word}"]"# => r#"[»"SELECT ${wrod}"]"#, "`${wrod}` is not declared", "did you mean `${word}`?";
    undeclared_name_in_a_check: r#"{ "not": "${word}" }"# => r#"{ "not": »"${other}" }"#, "not declared", "`capture` it";
    name_never_captured: r#", "capture": "word""# => r#"@"input": »"${word}""#, "not declared", "`capture` it";
    name_used_in_its_own_step: r#""SELECT 'x'""# => r#"»"SELECT ${word}""#, "not declared", "earlier step";
    captured_name_in_quotes: r#"["SELECT ${word}"]"# => r#"[»"SELECT '${word}'"]"#, "inside quotes", "without quotes";
    captured_name_in_quotes_of_an_inner_body: r#"["SELECT ${word}"]"# => r#"[»"DO $a$ EXECUTE $b$ SELECT '${word}' $b$ $a$"]"#, "inside quotes", "||";
    builtin_captured: r#""TABLE t", "blocks": true"# => r#""TABLE t", "blocks": true }, { "sql": "", "capture": »"port""#, "built-in", "another name";
    bad_pattern: r#""^SELECT""# => r#"»"(SELECT""#, "unclosed group", "`contains`";
    unknown_statement: r#""statement": "both""# => r#""statement": »"bot""#, "no statement `bot`", "did you mean `both`?";
    statement_without_snippets: r#"{ "idle_ms": 5 }"# => r#"{ "statement": »"a" }, { "statement": "b" }"#, "no entry in `snippets`", "use `sql`";
    bound_word_not_there: r#""input": "${word}""# => r#"»"inptu": "${word}""#, "no word `inptu`", "did you mean `input`?";
    step_name_twice: r#""statement": "both""# => r#""name": »"pick", "statement": "both""#, "two steps", "rename one";

    no_action: r#"{ "idle_ms": 5 }"# => r#"»{ "session": "main" }"#, "no action", "add one of";
    two_actions: r#""idle_ms": 5"# => r#""sql": "", »"idle_ms": 5"#, "both `sql` and `idle_ms`", "two steps";
    key_of_another_action: r#""idle_ms": 5"# => r#""idle_ms": 5, »"user": "x""#, "means nothing", "`connect`";
    bind_without_a_statement: r#""SELECT 'x'""# => r#""SELECT 'x'", »"bind": { "y": 1 }"#, "means nothing", "`statement`";
    two_sessions_in_a_step: r#""cancel": "main""# => r#""cancel": "main", "session": »"reader""#, "already names", "remove `session`";
    blocked_and_in_the_background: r#""blocks": true"# => r#""blocks": true, »"background": true"#, "both", "keep one";
    copy_with_params: r#""copy_in""# => r#"»"params": [], "copy_in""#, "COPY takes no", "`wire`";
    waiting_for_nothing: r#", "blocks": true"# => r#"@»{ "session": "reader", "wait""#, "nothing pending", "\"blocks\": true";
    waiting_on_a_misspelt_session: r#"{ "session": "reader", "wait""# => r#"»{ "session": "raeder", "wait""#, "not been opened", "did you mean `reader`?";
    sending_to_a_busy_session: r#"{ "wait": "result","# => r#"»{ "sql": "","#, "still busy", "\"wait\": \"result\"";
    sending_to_a_dropped_session: r#"{ "idle_ms": 5 }"# => r#"»{ "session": "holder", "sql": "" }"#, "is closed", "`connect`";
    statement_left_pending: r#"{ "idle_ms": 5 }"# => r#"»{ "session": "late", "sql": "", "background": true }"#, "nothing waits", "\"late\"";
    check_on_a_blocked_step: r#""blocks": true"# => r#""blocks": true, "expect": { »"tag": "x" }"#, "cannot observe `tag`", "\"wait\": \"result\"";
    rows_of_a_login: r#""on": "standby""# => r#""expect_on": { "10": { »"rows": [] } }"#, "cannot observe `rows`", "it can check";
    capture_without_rows: r#""idle_ms": 5"# => r#""idle_ms": 5, »"capture": "x""#, "no rows to capture", "step that gets them";
    claim_without_a_check: r#""idle_ms": 5"# => r#""idle_ms": 5, »"proves": ["x"]"#, "proves nothing", "move the claim";
    polling_for_nothing: r#""until": "SELECT 1", "expect": { "rows": [[1]] }"# => r#"»"until": "SELECT 1""#, "nothing to wait for", "`expect`";
    raw_bytes_without_replies: r#""replies": ["ParseComplete"]"# => r#"@»"wire""#, "raw bytes", "`expect.replies`";
    control_of_the_shared_server: r#"{ "idle_ms": 5 }"# => r#"{ "server": »"stop" }, { "server": "promote" }"#, "own", "\"server\": {}";
    standby_never_started: r#", "standby": true"# => r#"@"on": »"standby""#, "no standby", "\"standby\": true";
    primary_promoted: r#""server": "promote""# => r#""server": "promote", "on": »"primary""#, "only a standby", "remove `on`";
    signal_not_named: r#""server": "signal", "signal": "HUP""# => r#""server": »"signal""#, "which signal", "\"KILL\"";
}

#[test]
fn files_that_hold_no_manifest() {
    refused("» \n", &[("empty", "pgcase new")]);
    refused("»[]", &[("expected object", "`sqlstate`")]);
    refused("»{ \"schema\": 1", &[("not JSON", "close this bracket")]);
    refused("{}\n»{}", &[("not JSON", "one JSON object")]);
    refused(r#"{ "schema": 1, "sqlstate": "22012", "cases": »[] }"#, &[("must not be empty", "fill it in")]);
}

#[test]
fn the_code_must_be_checked_on_a_version_that_runs() {
    let text = r#"{ "schema": 1, "sqlstate": "22012", "cases": [{ "id": »"a", "versions": ["14+"], "steps": [
        { "sql": "", "expect": { "error": { "sqlstate": "22012" } }, "expect_on": { "12+": { "error": null } } }] }] }"#;
    refused(text, &[("never checks 22012", "under `error`")]);
    crate::load(text.replace('»', "").replace("12+", "14.1+"));
}

#[test]
fn a_message_shows_the_line_and_the_mend() {
    let error = load_bytes("m.json", FULL.replace("\"repair\"", "\"repiar\"").as_bytes()).unwrap_err();
    let expected = r#"m.json:18:7: unknown key `repiar`
   |
18 |       "repiar": "Send digits.",
   |       ^^^^^^^^
   |
   = help: did you mean `repair`?"#;
    assert_eq!(error.to_string(), expected);
}

#[test]
fn errors_of_every_stage_come_in_one_run() {
    let text = r#"{
      "schema": 1, »// a comment
      "sqlstate": "22012", »"sqlstate": "22012",
      "targets": { "a": { »"verison": "18" }, "b": »{ "version": "10-12" } },
      "cases": [
        { "id": "a", »"triger": "x", "steps": [
          { "sql": »"SELECT ${x}", "timeout_ms": »0, "expect": { "error": { "sqlstate": "22012" }, "status": »"idle" } },
          »{ "wait": "result" }»,
        ] },
        { "id": »"b", "versions": ["10"], "steps": [{ "sql": "", "expect": { "tag": { "matches": »"(" } } }] }
      ]
    }"#;
    let messages = [
        "comments",
        "duplicate key",
        "`verison`",
        "target `b`",
        "`triger`",
        "not declared",
        "minimum",
        "choices",
        "nothing pending",
        "trailing comma",
        "never checks",
        "regular expression",
    ];
    refused(text, &messages.map(|message| (message, "")));
}

#[track_caller]
fn assert_one_problem_each(broken: impl Iterator<Item = (String, Value)>) {
    let outcomes: Vec<_> = broken.map(|(what, manifest)| (what, problems(manifest.to_string()))).collect();
    assert!(outcomes.len() > 100);
    let describe = |(what, found): &(String, Vec<case_dsl::load::Problem>)| {
        format!("{what}: {:?}", Vec::from_iter(found.iter().map(|problem| &problem.message)))
    };
    let noisy: Vec<_> = outcomes.iter().filter(|(_, found)| found.len() != 1).map(describe).collect();
    assert!(noisy.is_empty(), "{noisy:#?}");
}

#[test]
fn any_one_misspelt_key_is_one_problem() {
    let chosen_by_the_author = ["/targets", "/settings", "/env"];
    assert_one_problem_each(pointers(&full()).into_iter().filter_map(|pointer| {
        let (mut manifest, (parent, key)) = (full(), pointer.rsplit_once('/')?);
        let keys = manifest.pointer_mut(parent)?.as_object_mut()?;
        let value = keys.shift_remove(key)?;
        keys.insert(format!("{key}x"), value);
        (!chosen_by_the_author.iter().any(|map| parent.ends_with(map))).then_some((pointer, manifest))
    }));
}

#[test]
fn any_one_value_of_a_wrong_type_is_one_problem() {
    assert_one_problem_each(pointers(&full()).into_iter().map(|pointer| {
        let mut manifest = full();
        let value = manifest.pointer_mut(&pointer).unwrap();
        let is_data = ["/copy_in", "/copy_data", "/env/"].iter().any(|key| pointer.contains(key));
        *value = if is_data || value.is_array() { json!(false) } else { json!([]) };
        (pointer, manifest)
    }));
}
