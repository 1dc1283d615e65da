//! Where quoted text and names lie in SQL.

use crate::properties::config;
use case_dsl::{
    sql::{self, Kind},
    template::{self, BUILTINS, Part},
};
use proptest::prelude::*;

fn words(text: &str) -> Vec<&str> {
    sql::tokens_with_bodies(text).into_iter().filter(|(kind, _)| *kind == Kind::Word).map(|(_, at)| &text[at]).collect()
}

#[test]
fn only_words_outside_quotes_are_words() {
    assert_eq!(words(r#"a 'x''x' "x""x" b E'x\'x' c '\' d"#), ["a", "b", "c", "d"]);
    assert_eq!(words("a -- x\nb -- x\rc /* x /* x */ x */ d"), ["a", "b", "c", "d"]);
    assert_eq!(words("a $f$ b 'x' $$ c 'x' $$ $f$ d"), ["a", "b", "c", "d"]);
    assert_eq!(words("a$b$ 'x' t_${unique} café"), ["a$b$", "t_", "café"]);
}

#[test]
fn a_dollar_quote_before_a_brace_is_no_name() {
    assert_eq!(template::parts("$${a}$$"), [(0, Part::Text("$${a}$$"))]);
    assert_eq!(template::parts("$$${a}"), [(0, Part::Text("$$")), (2, Part::Captured("a"))]);
}

/// Text made of what the two lexers look for.
fn sql_like() -> impl Strategy<Value = String> {
    let pieces = [
        "'", "\"", "E'", "\\", "$", "$$", "$a$", "$b$", "$1", "${", "}", "${a}", "${port}", "--", "/*", "*/", "\n",
        "\r", ";", " ", "a", "1", "é", "🐘",
    ];
    let piece = prop_oneof![9 => prop::sample::select(pieces.to_vec()).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn sql_tokens_are_slices_in_order(text in sql_like()) {
        for tokens in [sql::tokens(&text), sql::tokens_with_bodies(&text)] {
            prop_assert!(tokens.iter().all(|(_, at)| text.get(at.clone()).is_some_and(|token| !token.is_empty())));
            prop_assert!(tokens.windows(2).all(|pair| pair[0].1.end <= pair[1].1.start));
        }
    }

    #[test]
    fn sql_literals_hold_no_code_even_in_a_body(value in sql_like()) {
        let text = format!("a $a$ b {} c $a$ d", sql::literal(Some(&value)));
        prop_assert_eq!(words(&text), ["a", "b", "c", "d"]);
    }

    #[test]
    fn template_parts_add_up_to_the_text(text in sql_like()) {
        let mut joined = String::new();
        for (offset, part) in template::parts(&text) {
            prop_assert_eq!(offset, joined.len());
            joined += &match part {
                Part::Text(text) => text.into(),
                Part::Captured(name) => format!("${{{name}}}"),
                Part::Builtin(one) => format!("${{{}}}", BUILTINS.iter().find(|(_, known)| *known == one).unwrap().0),
            };
        }
        prop_assert_eq!(joined, text);
    }
}
