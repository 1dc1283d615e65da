//! The bytes of evidence files.

use anyhow::{Context, Result};
use case_dsl::{evidence::Record, plan::Header};
use digest_io::IoWrapper;
use serde::Serialize;
use sha2::{Digest, Sha256};
use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

const BUFFER: usize = 64 << 10;

/// Writes the files that one record names.
pub struct RawFiles<'a> {
    pub folder: &'a Path,
    /// How their names begin.
    pub prefix: String,
    /// The names of those that are there already.
    pub outdated: &'a [String],
    /// Gets each new file, so that it can be removed if a later one fails.
    pub written: &'a mut Vec<PathBuf>,
}

impl RawFiles<'_> {
    /// Returns the file's name and its SHA-256. The content is serialised twice, so that it is never in memory whole.
    pub fn write(&mut self, kind: &str, content: &impl Serialize) -> Result<(String, String)> {
        let mut hasher = IoWrapper(Sha256::new());
        write_json(&mut hasher, content)?;
        let hash = hex::encode(hasher.0.finalize());
        let name = format!("{}.{}.{kind}.json", self.prefix, &hash[..12]);
        if !self.outdated.contains(&name) {
            let path = self.folder.join(&name);
            self.written.push(path.clone());
            write_json(File::create(path)?, content)?;
        }
        Ok((name, hash))
    }
}

fn write_json(to: impl Write, content: &impl Serialize) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(BUFFER, to);
    serde_json::to_writer(&mut to, content)?;
    to.flush()
}

/// The manifest's text with `runtime` as its last key.
pub fn document(path: &Path, header: &Header, runtime: &[Record]) -> Result<()> {
    #[derive(Serialize)]
    struct Tail<'a> {
        runtime: &'a [Record],
    }
    /// Swaps the brace that opens the tail for the comma that joins it to the manifest.
    struct Joined<W>(W, bool);
    impl<W: Write> Write for Joined<W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(if std::mem::replace(&mut self.1, true) { bytes } else { b"," })
        }

        fn flush(&mut self) -> io::Result<()> {
            self.0.flush()
        }
    }
    let mut file = BufWriter::with_capacity(BUFFER, File::create(path)?);
    file.write_all(header.document.json.strip_suffix("\n}").context("the manifest is not an object")?.as_bytes())?;
    serde_json::to_writer_pretty(Joined(&mut file, false), &Tail { runtime })?;
    writeln!(file)?;
    Ok(file.flush()?)
}
