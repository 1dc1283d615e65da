//! The commands for writing manifests: `validate`, `new` and `fmt`.

use super::{
    Catalogue, Exit,
    output::{self, count},
    select,
};
use crate::report::printable;
use anyhow::{Context, Result, anyhow, bail, ensure};
use case_dsl::{LoadError, SqlState, code, layout, load};
use clap::Args;
use serde_json::{Value, json};
use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

#[derive(Args)]
pub struct Validate {
    /// Manifests, or folders of them [default: the built-in catalogue]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Validate {
    pub fn execute(self, catalogue: Catalogue) -> Result<Exit> {
        let manifests = select::manifests(catalogue, &self.paths)?;
        let cases = || manifests.iter().flat_map(|manifest| &manifest.plan.cases);
        let idle = cases().filter(|case| case.steps.is_empty()).count();
        let note = if idle > 0 { format!(" ({idle} without steps, which cannot run)") } else { String::new() };
        output::say(&format!(
            "valid: {}, {}{note}",
            count(manifests.len(), "manifest"),
            count(cases().count(), "case")
        ));
        Ok(Exit::Held)
    }
}

#[derive(Args)]
pub struct New {
    /// A SQLSTATE or a condition name. An application's own code will do
    code: String,
    /// Where to write it [default: CODE.json]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

const SCHEMA_FILE: &str = "manifest.schema.json";

impl New {
    pub fn execute(self, catalogue: Catalogue) -> Result<Exit> {
        let code = code_of(&self.code)?;
        let mut manifest = match select::builtin(catalogue, code) {
            Some((name, bytes)) => load::parse(name, bytes)?,
            None => raised_by_hand(code),
        };
        manifest["$schema"] = format!("./{SCHEMA_FILE}").into();
        keep_first_case(&mut manifest);

        let path = self.out.unwrap_or_else(|| format!("{code}.json").into());
        if path.symlink_metadata().is_ok() {
            bail!("{} already exists; name another file with --out", path.display());
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder)
            .and_then(|()| create(&path, &layout::format(&manifest)))
            .with_context(|| format!("cannot write {}", path.display()))?;
        // Beside the manifest, an editor finds it offline, on any machine that the folder is copied to.
        let (schema, text) = (folder.join(SCHEMA_FILE), format!("{:#}\n", case_dsl::schema::manifest()));
        match create(&schema, &text) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if !fs::read(&schema).is_ok_and(|found| found == text.as_bytes()) {
                    let schema = schema.display();
                    output::say(&format!(
                        "{schema} is not this pgcase's schema. To renew it: pgcase schema > {schema}"
                    ));
                }
            }
            written => written.with_context(|| format!("cannot write {}", schema.display()))?,
        }
        output::say(&format!("Wrote {0}. Edit it, then: pgcase run {0}", path.display()));
        Ok(Exit::Held)
    }
}

/// Writes a file that does not exist yet, and leaves no part of one behind.
fn create(path: &Path, text: &str) -> io::Result<()> {
    fs::File::create_new(path)?.write_all(text.as_bytes()).inspect_err(|_| _ = fs::remove_file(path))
}

fn code_of(word: &str) -> Result<SqlState> {
    let named = code::named(word).min_by_key(|condition| condition.not_raised.is_some());
    named.map_or_else(|| word.parse(), |condition| Ok(condition.code)).map_err(|why| {
        match load::closest(word, code::conditions().iter().map(|condition| condition.name)) {
            Some(name) => anyhow!("`{word}` is not a SQLSTATE or a condition name; did you mean `{name}`?"),
            None => anyhow!(why),
        }
    })
}

/// Cuts a manifest down to its first case, and to the snippets of that case.
fn keep_first_case(manifest: &mut Value) {
    let first = manifest["cases"][0].take();
    if let Some(Value::Array(snippets)) = manifest.get_mut("snippets") {
        snippets.retain(|entry| *entry.get("case_id").unwrap_or(&entry["id"]) == first["id"]);
    }
    manifest["cases"] = json!([first]);
    if let Value::Object(keys) = manifest {
        keys.retain(|key, value| key != "targets" && *value != json!([]));
    }
}

/// A manifest for a code that PostgreSQL does not raise by itself.
fn raised_by_hand(code: SqlState) -> Value {
    let mut manifest = json!({
        "schema": 1,
        "sqlstate": code,
        "meaning": "Say what this code tells someone who has just hit it.",
        "cases": [{
            "id": "raised_by_a_function",
            "trigger": "A function raises the code.",
            "repair": "Say what to do about it.",
            "setup": [format!(
                "CREATE FUNCTION refuse() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused' USING ERRCODE = '{code}'; END $$"
            )],
            "steps": [{
                "sql": "SELECT refuse()",
                "expect": { "error": { "sqlstate": code, "severity": "ERROR", "message_primary": "refused" }, "status": "IDLE" },
            }],
        }],
    });
    if let Some(condition) = code.condition() {
        manifest["condition_name"] = condition.name.into();
    }
    manifest
}

#[derive(Args)]
pub struct Fmt {
    /// Manifests, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Only list the files that would change, with status 1 if there are any
    #[arg(long)]
    check: bool,
}

impl Fmt {
    pub fn execute(self) -> Result<Exit> {
        let (mut untidy, mut broken) = (false, 0);
        for path in self.paths.iter().map(|path| select::files(path)).collect::<Result<Vec<_>>>()?.concat() {
            let name = path.display();
            match laid_out(&path) {
                Ok(None) => {}
                Ok(Some(_)) if self.check => {
                    output::say(&printable(&format!("{name} is not in the layout that `pgcase fmt` gives")));
                    untidy = true;
                }
                Ok(Some(text)) => replace(&path, &text).with_context(|| format!("cannot write {name}"))?,
                Err(fault) => {
                    fault.problems.iter().for_each(|problem| output::error(&format!("{}\n", fault.render(problem))));
                    broken += 1;
                }
            }
        }
        ensure!(broken == 0, "{} not valid, and left unchanged", count(broken, "manifest"));
        Ok(if untidy { Exit::NotHeld } else { Exit::Held })
    }
}

/// A valid manifest's text in the one layout, unless the file already holds that.
fn laid_out(path: &Path) -> Result<Option<String>, LoadError> {
    let (name, bytes) = (path.display().to_string(), load::read(path)?);
    load::load_bytes(&name, &bytes)?;
    Ok(Some(layout::format(&load::parse(&name, &bytes)?)).filter(|text| text.as_bytes() != bytes))
}

/// By a rename, so that a full disk cannot cost the author the file.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
    Ok(new.persist(&path).map(drop)?)
}
