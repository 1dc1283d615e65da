//! The `explain` command: what the catalogue knows about a code, with no server.

use super::{
    Catalogue, Exit,
    output::{self, BOLD},
    recipe,
    recognise::{self, Recognised},
    select,
};
use crate::report::printable;
use anyhow::{Context, Result, bail, ensure};
use case_dsl::{SqlState, code, load, manifest::Manifest};
use clap::Args;
use std::{fmt::Write, io::Read};

#[derive(Args)]
pub struct Explain {
    /// A code such as 23505, a name such as unique_violation, or an error message. `-` reads it from stdin
    #[arg(value_name = "CODE|NAME|TEXT", required = true)]
    words: Vec<String>,
}

/// More than any error message, and little enough that a whole log piped in by mistake costs nothing.
const MOST_BYTES: u64 = 1 << 20;
const MOST_OTHERS: usize = 4;

impl Explain {
    fn text(&self) -> Result<String> {
        if self.words != ["-"] {
            return Ok(self.words.join(" "));
        }
        let mut bytes = Vec::new();
        std::io::stdin().take(MOST_BYTES).read_to_end(&mut bytes).context("cannot read stdin")?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub fn execute(self, catalogue: Catalogue) -> Result<Exit> {
        let text = self.text()?;
        let text = text.trim();
        ensure!(!text.is_empty(), "give a code, a condition name or an error message");
        let as_code = text.parse::<SqlState>().ok();
        let mut codes: Vec<_> = code::named(&text.replace(' ', "_")).map(|condition| condition.code).collect();
        codes.extend(as_code.filter(|code| code.condition().is_some()));
        let mut parts = Vec::new();
        let mut others = Vec::new();
        if codes.is_empty() {
            match recognise::text(catalogue, text) {
                Recognised::Named(named) => codes = named,
                Recognised::Resembles(alike) => {
                    parts.push(format!(
                        "The text gives no code. The closest message is: {}",
                        printable(&alike[0].message)
                    ));
                    codes.push(alike[0].code);
                    others.extend(alike.into_iter().skip(1).take(MOST_OTHERS));
                }
                Recognised::Nothing => return Err(nothing_fits(text, as_code)),
            }
        }
        if let [one, other] = codes[..] {
            parts.push(format!("This name belongs to two codes, {one} and {other}."));
        }
        for code in codes {
            parts.push(describe(catalogue, code)?);
        }
        if !others.is_empty() {
            let lines = others.iter().map(|like| format!("\n  {}: {}", title(like.code), printable(&like.message)));
            parts.push(format!("{BOLD}It could also be{BOLD:#}{}", lines.collect::<String>()));
        }
        output::say(&parts.join("\n\n"));
        Ok(Exit::Held)
    }
}

fn nothing_fits(text: &str, as_code: Option<SqlState>) -> anyhow::Error {
    if let Some(code) = as_code.filter(|_| text.contains(char::is_numeric)) {
        let class = code.class_name().map(|name| format!(". Its class, {}, is {name}", code.class()));
        let class = class.unwrap_or_default();
        return anyhow::anyhow!("PostgreSQL does not define {code}; an application or an extension may{class}");
    }
    let names = code::conditions().iter().map(|condition| condition.name);
    let advice = match load::closest(text, names).filter(|_| !text.contains(char::is_whitespace)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "in psql, \\errverbose shows the code of the last error".into(),
    };
    anyhow::anyhow!("no code, condition name or message in the catalogue fits that; {advice}")
}

fn title(code: SqlState) -> String {
    format!("{code} {}", code.condition().map_or("", |condition| condition.name))
}

fn describe(catalogue: Catalogue, code: SqlState) -> Result<String> {
    let class = code.class_name().unwrap_or_default();
    let mut text = format!("{BOLD}{}{BOLD:#}  (class {}, {class})", title(code), code.class());
    let Some((name, bytes)) = select::builtin(catalogue, code) else {
        let Some(reason) = code.condition().and_then(|condition| condition.not_raised) else {
            bail!("the catalogue has no manifest for {}", title(code));
        };
        return Ok(format!("{text}\n\n{reason}\nThe catalogue therefore has no case for it."));
    };
    let plan = load::load_bytes(name, bytes)?;
    // A plan has what runs. The prose is only in the manifest as written.
    let written: Manifest = serde_json::from_str(&plan.header.document.json)?;
    written.meaning.inspect(|meaning| _ = write!(text, "\n\n{}", printable(meaning)));
    let shown = recipe::by_version(|version| plan.cases.iter().any(|case| recipe::shows(case, code, version)));
    let shown: Vec<_> = shown.into_iter().filter_map(|(range, shown)| shown.then_some(range)).collect();
    _ = write!(text, "\n\nVersions: {}", shown.join(", "));
    for (case, prose) in plan.cases.iter().zip(written.cases) {
        _ = write!(text, "\n\n{BOLD}{}{BOLD:#}{}", case.id, if prose.contrived { " (contrived)" } else { "" });
        let facts = [
            ("Trigger", prose.trigger.unwrap_or_default()),
            ("Given", prose.preconditions.join("\n")),
            ("Versions", recipe::outcomes(case, code)),
            ("Needs", recipe::needs(case).join("; ")),
            ("Reproduce", recipe::script(case, code).join("\n")),
            ("Repair", prose.repair.unwrap_or_default()),
        ];
        for (label, fact) in facts.iter().filter(|(_, fact)| !fact.is_empty()) {
            _ = write!(text, "\n  {label:11}{}", printable(fact).replace('\n', &format!("\n{:13}", "")));
        }
    }
    Ok(format!("{text}\n\nSee it happen: pgcase run {code}"))
}
