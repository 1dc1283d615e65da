//! The commands for writing manifests: `validate`, `new` and `fmt`.

use super::{
    Catalogue, Exit,
    output::{self, count},
    select,
};
use anyhow::{Context, Result, anyhow, bail};
use case_dsl::{SqlState, code, layout, load};
use clap::Args;
use serde_json::{Value, json};
use std::{
    fs,
    io::Write,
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
        let named = code::named(&self.code).min_by_key(|condition| condition.not_raised.is_some());
        let code = named
            .map_or_else(|| self.code.parse::<SqlState>(), |condition| Ok(condition.code))
            .map_err(|why| anyhow!(why))?;
        let mut manifest = match select::builtin(catalogue, code) {
            Some((name, bytes)) => load::parse(name, bytes)?,
            None => raised_by_hand(code),
        };
        manifest["$schema"] = format!("./{SCHEMA_FILE}").into();
        manifest["cases"] = json!([manifest["cases"][0]]);
        manifest.as_object_mut().and_then(|keys| keys.shift_remove("targets"));

        let path = self.out.unwrap_or_else(|| format!("{code}.json").into());
        if path.exists() {
            bail!("{} already exists; name another file with --out", path.display());
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let write = || {
            fs::create_dir_all(folder)?;
            fs::File::create_new(&path)?.write_all(layout::format(&manifest).as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        // Beside the manifest, an editor finds it offline, on any machine that the folder is copied to.
        let schema = folder.join(SCHEMA_FILE);
        if fs::read_to_string(&schema).map_or(!schema.exists(), |text| text.contains("\"pgcase manifest\"")) {
            fs::write(&schema, format!("{:#}\n", case_dsl::schema::manifest()))
                .with_context(|| format!("cannot write {}", schema.display()))?;
        }
        output::say(&format!("Wrote {0}. Edit it, then: pgcase run {0}", path.display()));
        Ok(Exit::Held)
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
        let mut exit = Exit::Held;
        for path in self.paths.iter().map(|path| select::files(path)).collect::<Result<Vec<_>>>()?.concat() {
            let (name, bytes) = (path.display().to_string(), load::read(&path)?);
            load::load_bytes(&name, &bytes)?;
            let text = layout::format(&load::parse(&name, &bytes)?);
            if text.as_bytes() == bytes {
                continue;
            }
            if self.check {
                output::say(&format!("{name} is not in the layout that `pgcase fmt` gives"));
                exit = Exit::NotHeld;
            } else {
                replace(&path, &text).with_context(|| format!("cannot write {name}"))?;
            }
        }
        Ok(exit)
    }
}

/// By a rename, so that a full disk cannot cost the author the file.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
    Ok(new.persist(&path).map(drop)?)
}
