//! What holds for any input. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` turn these quick runs into long ones.

use crate::{FULL, full, load, meaning, pointers};
use case_dsl::{layout, load::parse, load_bytes, manifest::Manifest, schema};
use jsonschema::Validator;
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::LazyLock;

pub fn config(cases: u32) -> ProptestConfig {
    let quick = ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest::test_runner::contextualize_config(quick)
}

static PUBLISHED: LazyLock<Validator> = LazyLock::new(|| jsonschema::draft7::new(&schema::manifest()).unwrap());

/// The full manifest with values removed, replaced, or copied to where they may not belong.
fn rearranged() -> impl Strategy<Value = Value> {
    let odd = json!([
        null,
        true,
        0,
        -1,
        1.5,
        17,
        22012,
        65536,
        4294967296_u64,
        "",
        "x",
        "18",
        "${a}",
        "\"\\\n",
        [],
        {},
        [[]],
        [{}]
    ]);
    let edit = (0..4, any::<Index>(), any::<Index>(), select(odd.as_array().unwrap().clone()));
    prop::collection::vec(edit, 1..3).prop_map(|edits| {
        let mut manifest = full();
        for (kind, to, from, odd) in edits {
            let all = pointers(&manifest);
            let (to, from) = (to.get(&all), from.get(&all));
            let (copy, (parent, key)) = (manifest.pointer(from).unwrap().clone(), to.rsplit_once('/').unwrap());
            match (kind, manifest.pointer_mut(parent).unwrap()) {
                (0, Value::Object(keys)) => drop(keys.shift_remove(key)),
                (0, Value::Array(items)) => drop(items.remove(key.parse().unwrap())),
                (1, Value::Object(keys)) => drop(keys.insert(from.rsplit('/').next().unwrap().into(), copy)),
                (1, Value::Array(items)) => items.push(copy),
                _ => *manifest.pointer_mut(to).unwrap() = if kind == 2 { copy } else { odd },
            }
        }
        manifest
    })
}

/// The full manifest's bytes, with stretches cut out and others put in.
fn garbled() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "\"", "\\", "\\u", "\\ud800", "{", "}", "[", "]", ",", ":", "/*", "//", "\r", "\n", "\t", "é", "🐘",
        "\u{202e}", "\u{a0}", "1e999", "-", "",
    ];
    let piece =
        prop_oneof![4 => select(pieces.to_vec()).prop_map(Vec::from), 1 => prop::collection::vec(any::<u8>(), 0..4)];
    prop::collection::vec((any::<Index>(), prop_oneof![9 => 0..3_usize, 1 => 0..5000_usize], piece), 1..4).prop_map(
        |edits| {
            let mut bytes = Vec::from(FULL);
            for (at, length, piece) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + length), piece);
            }
            bytes
        },
    )
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn any_bytes_give_a_plan_or_problems_with_a_place_and_a_mend(bytes in garbled()) {
        if let Err(error) = load_bytes("m.json", &bytes) {
            prop_assert!(!error.problems.is_empty());
            for problem in &error.problems {
                prop_assert!(error.render(problem).starts_with("m.json:") && !problem.help.is_empty(), "{}", error);
            }
        }
    }

    #[test]
    fn the_schema_and_the_loader_agree(manifest in rearranged()) {
        let loaded = load_bytes("m.json", manifest.to_string().as_bytes());
        if PUBLISHED.is_valid(&manifest) {
            prop_assert!(Manifest::deserialize(&manifest).is_ok(), "the schema allows what the types cannot hold");
        } else {
            prop_assert!(loaded.is_err(), "the loader allows what the schema refuses");
        }
        if let Err(error) = loaded {
            // That mend is the last resort, for what the types refuse and the schema has missed.
            prop_assert!(!error.problems.is_empty() && !error.to_string().contains("compare it with"), "{}", error);
        }
    }

    #[test]
    fn layout_keeps_the_meaning_and_is_idempotent(manifest in rearranged()) {
        let text = layout::format(&manifest);
        let again = parse("m.json", text.as_bytes()).unwrap();
        prop_assert_eq!(&again, &manifest);
        prop_assert_eq!(&layout::format(&again), &text);
        if let Ok(plan) = load_bytes("m.json", manifest.to_string().as_bytes()) {
            prop_assert_eq!(meaning(load(text)), meaning(plan));
        }
    }
}
