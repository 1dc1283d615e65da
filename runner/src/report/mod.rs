//! Shows evidence to people. Nothing here knows about servers.

pub mod failure;
#[cfg(feature = "cli")]
pub mod junit;
#[cfg(feature = "cli")]
pub mod site;

use std::io::Write;

/// A line for the user on stderr. It gets past a test's output capture, and a closed stderr is no error.
pub(crate) fn note(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Text from a server or a manifest, made safe for a terminal: it cannot move the cursor or change colours.
pub fn printable(text: &str) -> String {
    let shown =
        |c: char| if c.is_control() && c != '\n' && c != '\t' { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}
