//! The output of initdb, made once for a set of binaries and copied for each server.

use super::{
    binaries::Binaries,
    cache,
    roles::{self, ORDINARY, OWNER, SUPERUSER},
    sandbox::{Account, Sandbox},
};
use crate::{
    text::{decode, random},
    wait::{blocking, within},
};
use anyhow::{Context, Result, ensure};
use case_dsl::{document::sha256, version::OLDEST_MAJOR};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

/// Raised whenever a template's content changes, so that older ones are not used.
const REVISION: u32 = 2;
const INDEX: &str = "index.json";

/// A template is this index and one file with the content of all the others, which is quicker to copy from.
#[derive(Serialize, Deserialize)]
pub struct Template {
    #[serde(skip)]
    content: PathBuf,
    pub major: u32,
    pub owner_password: String,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: PathBuf,
    part: Part,
    /// `None` for a folder.
    file: Option<Stored>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    offset: u64,
    /// Without the zeros that it ends with.
    stored: u64,
    size: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// All that a postmaster needs to start.
    Core,
    /// The `postgres` database, which is first read at a login.
    Postgres,
    /// template0 and template1, which are two thirds of the files.
    OtherDatabases,
}

/// Named after the server program, so that a rebuilt one gets a new template.
pub fn folder(binaries: &Binaries) -> Result<PathBuf> {
    let program = fs::metadata(binaries.folder.join("postgres"))?;
    let identity =
        format!("{REVISION} {:?} {} {}.{}", binaries.folder, program.len(), program.mtime(), program.mtime_nsec());
    Ok(cache::folder()?.join("templates").join(&sha256(identity.as_bytes())[..16]))
}

impl Template {
    pub async fn of(binaries: &Binaries) -> Result<Self> {
        let folder = folder(binaries)?;
        if let Some(found) = Self::read(&folder) {
            return Ok(found);
        }
        let name = format!("template-{}", folder.file_name().unwrap_or_default().display());
        let lock = blocking(move || cache::lock(&name)).await?;
        if let Some(found) = Self::read(&folder) {
            return Ok(found);
        }
        let sandbox = Sandbox::new(Account::for_initdb())?;
        let password = random::<24>();
        let (data, major) =
            within(Duration::from_secs(300), "initdb", initialise(binaries, &sandbox, &password)).await?;
        blocking(move || {
            let advice = || format!("cannot write {}; free some space there, or set PGCASE_CACHE", folder.display());
            let packed = pack(&data, &folder, major, password).inspect_err(|_| _ = cache::remove(&folder));
            drop((sandbox, lock));
            packed.with_context(advice)
        })
        .await
    }

    /// `None` unless the template is whole.
    fn read(folder: &Path) -> Option<Self> {
        let template: Self = serde_json::from_slice(&fs::read(folder.join(INDEX)).ok()?).ok()?;
        let content = folder.join("content");
        let size: u64 = template.entries.iter().filter_map(|entry| Some(entry.file.as_ref()?.stored)).sum();
        (fs::metadata(&content).ok()?.len() == size).then_some(Self { content, ..template })
    }

    pub fn copy(&self, part: Part, to: &Path, account: Account) -> Result<()> {
        use io::{Read, Seek};
        let mut content = File::open(&self.content)?;
        let mut copy = |entry: &Entry| {
            let path = to.join(&entry.path);
            let Some(Stored { offset, stored, size }) = entry.file else { return account.create_dir(&path) };
            let mut file = account.create_file(&path)?;
            if stored > 0 {
                content.seek(io::SeekFrom::Start(offset))?;
                io::copy(&mut (&content).take(stored), &mut file)?;
            }
            if stored < size { file.set_len(size) } else { Ok(()) }
        };
        let copied = self.entries.iter().filter(|entry| entry.part == part).try_for_each(&mut copy);
        copied.with_context(|| {
            format!("cannot write a data folder at {}; free some space there, or set TMPDIR", to.display())
        })
    }
}

async fn initialise(binaries: &Binaries, sandbox: &Sandbox, password: &str) -> Result<(PathBuf, u32)> {
    let home = sandbox.folder.join("initdb");
    sandbox.account.create_dir(&home)?;
    let run = async |program: &str, arguments: &[&str], input: Option<&str>| {
        let path = binaries.folder.join(program);
        let failed = || format!("cannot run {}. {}", path.display(), binaries.advice());
        let mut command = sandbox.command(&path, &home)?;
        // Left to finish even if pgcase is killed: a signal could catch it with shared memory that nothing would free.
        command.args(arguments).process_group(0).stdout(Stdio::null());
        if let Some(input) = input {
            command.stdin(File::open(home.join(input))?).stdout(sandbox.presence()?);
        }
        let output = command.spawn().with_context(failed)?.wait_with_output().await?;
        ensure!(output.status.success(), "{}\n{}", failed(), decode(&output.stderr).trim_end());
        Ok(())
    };
    let owner = format!("--username={OWNER}");
    let options = ["-N", "--locale=C", "--encoding=UTF8", "--auth=reject", &owner, "data"];
    run("initdb", &options, None).await?;
    let data = home.join("data");
    let major = fs::read_to_string(data.join("PG_VERSION"))?.trim().parse().ok().filter(|major| *major >= OLDEST_MAJOR);
    let major =
        major.with_context(|| format!("{} is older than PostgreSQL {OLDEST_MAJOR}", binaries.folder.display()))?;
    // A new, empty WAL segment is almost all zeros, which need not be copied.
    if binaries.folder.join("pg_resetwal").exists() {
        run("pg_resetwal", &["data"], None).await?;
    }
    let verifier = roles::verifier(password);
    writeln!(
        sandbox.account.create_file(&home.join("roles.sql"))?,
        "ALTER ROLE {OWNER} PASSWORD '{verifier}'; CREATE ROLE {ORDINARY} LOGIN; CREATE ROLE {SUPERUSER} LOGIN SUPERUSER; \
         GRANT CREATE ON DATABASE postgres TO {ORDINARY}"
    )?;
    run("postgres", &["--single", "-F", "-c", "exit_on_error=on", "-D", "data", "postgres"], Some("roles.sql")).await?;
    for written_per_server in ["postgresql.conf", "pg_hba.conf"] {
        fs::remove_file(data.join(written_per_server))?;
    }
    Ok((data, major))
}

fn pack(data: &Path, folder: &Path, major: u32, owner_password: String) -> Result<Template> {
    cache::remove(folder)?;
    cache::create(folder.parent().unwrap_or(folder))?;
    Account(None).create_dir(folder)?;
    // initdb makes the `postgres` database last.
    let oid = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse::<u32>().ok();
    let postgres = fs::read_dir(data.join("base"))?.filter_map(oid).max().context("initdb made no database")?;
    let postgres = Path::new("base").join(postgres.to_string());
    let content = folder.join("content");
    let mut packed = Account(None).create_file(&content)?;
    let (mut entries, mut offset) = (Vec::new(), 0);
    for found in walkdir::WalkDir::new(data).min_depth(1) {
        let found = found?;
        let path = found.path().strip_prefix(data)?.to_owned();
        let part = match found.depth() {
            3.. if path.starts_with(&postgres) => Part::Postgres,
            2.. if path.starts_with("base") && path != postgres => Part::OtherDatabases,
            _ => Part::Core,
        };
        let mut file = None;
        if found.file_type().is_file() {
            let bytes = fs::read(found.path())?;
            let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            let stored = used.next_multiple_of(4096).min(bytes.len());
            packed.write_all(&bytes[..stored])?;
            file = Some(Stored { offset, stored: stored as u64, size: bytes.len() as u64 });
            offset += stored as u64;
        }
        entries.push(Entry { path, part, file });
    }
    let template = Template { content, major, owner_password, entries };
    Account(None).create_file(&folder.join(INDEX))?.write_all(&serde_json::to_vec(&template)?)?;
    Ok(template)
}
