//! Turns the bytes of csvlog and jsonlog into records, however the bytes are split.

use crate::text::decode;
use case_dsl::{evidence::Diagnostic, field::Field};
use csv_core::ReadFieldResult;
use serde_json::{Map, Value};

pub type Record = Map<String, Value>;

/// A longer record is dropped, and the log marked as cut.
const RECORD_LIMIT: usize = 1 << 20;

/// 10 to 12 write the first 23, 13 the first 24.
const COLUMNS: [&str; 26] = [
    "log_time",
    "user_name",
    "database_name",
    "process_id",
    "connection_from",
    "session_id",
    "session_line_num",
    "command_tag",
    "session_start_time",
    "virtual_transaction_id",
    "transaction_id",
    "error_severity",
    "sql_state_code",
    "message",
    "detail",
    "hint",
    "internal_query",
    "internal_query_pos",
    "context",
    "query",
    "query_pos",
    "location",
    "application_name",
    "backend_type",
    "leader_pid",
    "query_id",
];

/// Each field's name in csvlog and in jsonlog.
const FIELDS: [(Field, &str, &str); 12] = [
    (Field::Sqlstate, "sql_state_code", "state_code"),
    (Field::Severity, "error_severity", "error_severity"),
    (Field::MessagePrimary, "message", "message"),
    (Field::MessageDetail, "detail", "detail"),
    (Field::MessageHint, "hint", "hint"),
    (Field::StatementPosition, "query_pos", "cursor_position"),
    (Field::InternalPosition, "internal_query_pos", "internal_position"),
    (Field::InternalQuery, "internal_query", "internal_query"),
    (Field::Context, "context", "context"),
    (Field::SourceFile, "", "file_name"),
    (Field::SourceLine, "", "file_line_num"),
    (Field::SourceFunction, "", "func_name"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    Json,
}

fn text(record: &Record, key: &str) -> Option<String> {
    match record.get(key)? {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The fields in `function, file:line`.
pub fn location(text: &str) -> impl Iterator<Item = (Field, &str)> {
    let (function, place) = text.split_once(", ").map_or((None, text), |(function, place)| (Some(function), place));
    let (file, line) = place.rsplit_once(':').unzip();
    let fields = [(Field::SourceFunction, function), (Field::SourceFile, file), (Field::SourceLine, line)];
    fields.into_iter().filter_map(|(field, text)| Some((field, text?)))
}

impl Format {
    /// The record under the names that a manifest uses.
    pub fn diagnostic(self, record: &Record) -> Diagnostic {
        let field = |(field, csv, json): &(Field, &str, &str)| {
            Some((*field, text(record, if self == Self::Csv { csv } else { json })?))
        };
        let mut found = Diagnostic { cut_in: None, fields: FIELDS.iter().filter_map(field).collect() };
        // jsonlog leaves out the code for success, which csvlog writes.
        found.fields.entry(Field::Sqlstate).or_insert_with(|| "00000".into());
        found.fields.extend(location(&text(record, "location").unwrap_or_default()).map(|(f, text)| (f, text.into())));
        found
    }

    /// The process that wrote the record, and the port of its client.
    pub fn writer(self, record: &Record) -> (Option<i32>, Option<u16>) {
        let (pid, port) = if self == Self::Csv { ("process_id", "connection_from") } else { ("pid", "remote_port") };
        let port = text(record, port).and_then(|from| from.rsplit(':').next()?.parse().ok());
        (text(record, pid).and_then(|pid| pid.parse().ok()), port)
    }
}

pub struct Parser {
    format: Format,
    csv: Box<csv_core::Reader>,
    columns: Vec<String>,
    /// The CSV field, or the JSON line, so far.
    pending: Vec<u8>,
    size: usize,
}

impl Parser {
    pub fn new(format: Format) -> Self {
        Self { format, csv: Box::new(csv_core::Reader::new()), columns: Vec::new(), pending: Vec::new(), size: 0 }
    }

    /// Gives each record that these bytes complete, with its size: `None` for one that is too long or unreadable.
    pub fn feed(&mut self, mut bytes: &[u8], mut give: impl FnMut(Option<Record>, usize)) {
        let mut unquoted = [0; 4096];
        while !bytes.is_empty() {
            let (taken, content, field_ends, record_ends) = match self.format {
                Format::Json => {
                    let end = bytes.iter().position(|byte| *byte == b'\n');
                    let taken = end.map_or(bytes.len(), |at| at + 1);
                    (taken, &bytes[..taken], false, end.is_some())
                }
                Format::Csv => match self.csv.read_field(bytes, &mut unquoted) {
                    (ReadFieldResult::Field { record_end }, taken, size) => {
                        (taken, &unquoted[..size], true, record_end)
                    }
                    (_, taken, size) => (taken, &unquoted[..size], false, false),
                },
            };
            self.size += taken;
            if self.size <= RECORD_LIMIT {
                self.pending.extend_from_slice(content);
                if field_ends {
                    self.columns.push(decode(&self.pending));
                    self.pending.clear();
                }
            }
            bytes = &bytes[taken..];
            if record_ends {
                let record = (self.size <= RECORD_LIMIT).then(|| self.record()).flatten();
                give(record, std::mem::take(&mut self.size));
                self.columns.clear();
                self.pending.clear();
            }
        }
    }

    fn record(&mut self) -> Option<Record> {
        match self.format {
            Format::Json => serde_json::from_str(&decode(&self.pending)).ok(),
            Format::Csv if self.columns.len() < 23 => None,
            Format::Csv => {
                let name =
                    |at: usize| COLUMNS.get(at).map_or_else(|| format!("column_{}", at + 1), |name| (*name).into());
                Some(self.columns.drain(..).enumerate().map(|(at, value)| (name(at), value.into())).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    fn records(format: Format, bytes: &[u8], steps: &[usize]) -> Vec<Option<Record>> {
        let (mut parser, mut found, mut rest) = (Parser::new(format), Vec::new(), bytes);
        for step in steps.iter().cycle() {
            let (piece, after) = rest.split_at(rest.len().min(*step));
            parser.feed(piece, |record, _| found.push(record));
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        found
    }

    fn csv_line(message: &[u8]) -> Vec<u8> {
        let quoted = message.iter().flat_map(|byte| if *byte == b'"' { vec![b'"'; 2] } else { vec![*byte] });
        b",,,7,\"127.0.0.1:9\",,,,,,,ERROR,22012,\""
            .iter()
            .copied()
            .chain(quoted)
            .chain(*b"\",,,,,,,,\"f, a.c:1\",\"\"\n")
            .collect()
    }

    fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop_oneof![prop::sample::select(&b"\",\n\r\\{}"[..]), 1..=255_u8], 1..200)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn records_are_the_same_however_the_bytes_are_split(
            messages in prop::collection::vec(awkward_bytes(), 1..5),
            steps in prop::collection::vec(1..40_usize, 1..8),
        ) {
            let texts: Vec<_> = messages.iter().map(|message| decode(message)).collect();
            let csv: Vec<u8> = messages.iter().flat_map(|message| csv_line(message)).collect();
            let json: String = texts.iter().map(|text| format!("{}\n", serde_json::json!({ "message": text }))).collect();
            for (format, bytes) in [(Format::Csv, &csv[..]), (Format::Json, json.as_bytes())] {
                let found = records(format, bytes, &steps);
                let message = |record: &Option<Record>| format.diagnostic(record.as_ref().unwrap()).fields[&Field::MessagePrimary].clone();
                prop_assert_eq!(&found.iter().map(message).collect::<Vec<_>>(), &texts);
                prop_assert_eq!(found, records(format, bytes, &[usize::MAX]));
            }
        }

        #[test]
        fn any_bytes_give_the_same_outcome_however_they_are_split(
            bytes in awkward_bytes(),
            steps in prop::collection::vec(1..9_usize, 1..8),
        ) {
            for format in [Format::Csv, Format::Json] {
                prop_assert_eq!(records(format, &bytes, &steps), records(format, &bytes, &[usize::MAX]));
            }
        }
    }

    #[test]
    fn an_overlong_record_is_dropped_and_the_next_is_read() {
        let bytes = [csv_line(&vec![b'x'; RECORD_LIMIT]), csv_line(b"next")].concat();
        let [None, Some(next)] = &records(Format::Csv, &bytes, &[5000])[..] else {
            panic!("not one dropped and one read")
        };
        assert_eq!(Format::Csv.writer(next), (Some(7), Some(9)));
        assert_eq!(Format::Csv.diagnostic(next).get(Field::SourceFunction), Some("f"));
    }
}
