//! Writing to the terminal. Colour follows NO_COLOR and whether it is one, and a closed stream is no error.

use super::Exit;
use crate::report::printable;
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use regex::Regex;
use std::io::{ErrorKind, Write};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BOLD: Style = Style::new().bold();

pub fn say(text: &str) {
    _ = anstream::stdout().write_all(format!("{text}\n").as_bytes());
}

/// Prints output that is the command's whole product, so that failing to write it fails the command.
pub fn document(text: &str) -> Result<Exit> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(Exit::Held),
    }
}

/// A message may repeat an argument, and a URL given in the wrong place must not show its password.
pub fn to_stderr(text: &str) {
    let passwords = Regex::new(r"(postgres(?:ql)?:/+[^:/@\s]*:)\S+(@)|(password=)[^&\s]+").expect("a regex");
    _ = writeln!(anstream::stderr(), "{}", passwords.replace_all(text, "$1$3********$2"));
}

pub fn error(message: &str) {
    to_stderr(&format!("{BAD}error{BAD:#}: {}", printable(message)));
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Rows in aligned columns, the first in bold.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let line = |(index, row): (usize, &Vec<String>)| {
        let cells: String =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column))).collect();
        let cells = printable(cells.trim_end());
        if index == 0 { format!("{BOLD}{cells}{BOLD:#}") } else { cells }
    };
    rows.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
}
