//! Follows a server's csvlog and jsonlog.

mod parse;

pub use parse::{Format, Record, location};

use anyhow::Result;
use case_dsl::evidence::Collector;
use parse::Parser;
use std::{
    collections::VecDeque,
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

/// How many bytes of each file's latest records are kept.
const KEPT_LIMIT: usize = 2 << 20;

/// How many records each file held at some moment.
#[derive(Clone, Copy, Default)]
pub struct Mark([u64; 2]);

/// The records that a log check looks at.
#[derive(Default)]
pub struct Window {
    pub records: Collector,
    pub has_json: bool,
    /// Whether records that may have belonged in it were dropped.
    pub cut: bool,
}

struct Tail {
    format: Format,
    path: PathBuf,
    file: Option<File>,
    parser: Parser,
    /// Each with its number and size.
    kept: VecDeque<(u64, Record, usize)>,
    kept_size: usize,
    count: u64,
    last_dropped: Option<u64>,
}

pub struct Logs(Vec<Tail>);

impl Logs {
    pub fn new(folder: &Path, has_json: bool) -> Self {
        let tail = |(format, name)| Tail {
            format,
            path: folder.join::<&str>(name),
            file: None,
            parser: Parser::new(format),
            kept: VecDeque::new(),
            kept_size: 0,
            count: 0,
            last_dropped: None,
        };
        let files = [(Format::Csv, "server.csv"), (Format::Json, "server.json")];
        Self(files.into_iter().take(1 + usize::from(has_json)).map(tail).collect())
    }

    /// Reads what has been written since the last call.
    pub fn read(&mut self) -> Result<Mark> {
        let mut mark = Mark::default();
        for (tail, count) in self.0.iter_mut().zip(&mut mark.0) {
            tail.read()?;
            *count = tail.count;
        }
        Ok(mark)
    }

    /// Whether every file has a record about the client on this port, since the mark.
    pub fn all_mention(&self, port: u16, since: Mark) -> bool {
        self.0.iter().zip(since.0).all(|(tail, since)| {
            let mut recent = tail.kept.iter().rev().take_while(|(number, ..)| *number >= since);
            recent.any(|(_, record, _)| tail.format.writer(record).1 == Some(port))
        })
    }

    /// The records that `wanted` picks. It is told whether each was written since the mark.
    pub fn window(&self, since: Mark, wanted: impl Fn(Format, &Record, bool) -> bool) -> Window {
        let mut window = Window { has_json: self.0.len() > 1, ..Window::default() };
        for (tail, since) in self.0.iter().zip(since.0) {
            let picked = tail.kept.iter().filter(|(number, record, _)| wanted(tail.format, record, *number >= since));
            let records = if tail.format == Format::Csv { &mut window.records.csv } else { &mut window.records.json };
            records.extend(picked.map(|(_, record, _)| record.clone()));
            window.cut |= tail.last_dropped.is_some_and(|number| number >= since);
        }
        window
    }

    pub fn forget(&mut self) {
        for tail in &mut self.0 {
            tail.kept.clear();
            tail.kept_size = 0;
        }
    }
}

impl Tail {
    fn read(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => match File::open(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                opened => self.file.insert(opened?),
            },
        };
        let mut buffer = [0; 16 << 10];
        while let size @ 1.. = file.read(&mut buffer)? {
            self.parser.feed(&buffer[..size], |record, size| {
                match record {
                    Some(record) => {
                        self.kept.push_back((self.count, record, size));
                        self.kept_size += size;
                    }
                    None => self.last_dropped = Some(self.count),
                }
                self.count += 1;
                while self.kept_size > KEPT_LIMIT
                    && let Some((number, _, size)) = self.kept.pop_front()
                {
                    self.kept_size -= size;
                    self.last_dropped = self.last_dropped.max(Some(number));
                }
            });
        }
        Ok(())
    }
}
