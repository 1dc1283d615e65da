//! The limits on a manifest, and the memory that it takes to refuse one.

use crate::{load, problems};
use case_dsl::load::{DEPTH_LIMIT, Problem, SIZE_LIMIT, VALUE_LIMIT, load_file};
use serde_json::{Value, json};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

struct Counting;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(change: isize) {
    let (now, most) = HELD.get();
    HELD.set((now + change, most.max(now + change)));
}

// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
fn refused_within(mebibytes: isize, message: &str, refuse: impl FnOnce() -> Vec<Problem>) {
    HELD.set((0, 0));
    let found = refuse();
    let (_, most) = HELD.get();
    assert!(found.last().unwrap().message.contains(message), "{:?}", found.last());
    assert!(most < mebibytes << 20, "it took {most} bytes");
}

#[test]
fn a_huge_file_is_not_read_to_its_end() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(64 * SIZE_LIMIT).unwrap();
    refused_within(128, "limit of 32 MiB", || load_file(file.path()).unwrap_err().problems);
}

#[test]
fn deep_nesting_is_refused_before_a_tree_is_built() {
    for text in ["[".repeat(1 << 20), "{\"a\":".repeat(1 << 20)] {
        refused_within(1, "deeper than the limit of 64", || problems(&text));
    }
}

#[test]
fn a_flood_of_values_is_refused_before_a_tree_is_built() {
    let text = format!("[{}0]", "0,".repeat(VALUE_LIMIT));
    refused_within(1, "limit of 3000000 keys and values", || problems(&text));
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let text = json!({ "schema": 1, "sqlstate": "22012", "cases": vec![0; 100_000] }).to_string();
    refused_within(64, "stopped after 1000 problems", || problems(&text));
}

fn with_check(id: &str, tag: Value) -> Value {
    json!({ "id": id, "steps": [{ "sql": "SELECT 1 / 0", "expect": { "error": { "sqlstate": "22012" }, "tag": tag } }] })
}

#[test]
fn the_deepest_nesting_loads_and_one_more_does_not() {
    let nested = |depth: usize| {
        let tag = (6..depth).fold(json!("x"), |inner, _| json!({ "not": inner }));
        json!({ "schema": 1, "sqlstate": "22012", "cases": [with_check("a", tag)] }).to_string()
    };
    assert_eq!(load(nested(DEPTH_LIMIT)).cases.len(), 1);
    assert!(problems(nested(DEPTH_LIMIT + 1))[0].message.contains("deeper"));
}

#[test]
fn twenty_thousand_cases_load_with_their_places() {
    let ids = || (0..20_000).map(|index| format!("c{index}"));
    let cases = ids().map(|id| with_check(&id, Value::Null).to_string()).collect::<Vec<_>>().join(",\n");
    let snippets = Value::from_iter(ids().map(|id| json!({ "id": id, "statements": {} })));
    let plan = load(format!(r#"{{ "schema": 1, "sqlstate": "22012", "cases": [{cases}], "snippets": {snippets} }}"#));
    assert!(plan.cases.iter().map(|case| case.steps[0].place.line).eq(1..=20_000));
}
