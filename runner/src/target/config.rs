//! The configuration files of a server that pgcase starts.

use super::roles::OWNER;
use std::fmt::Write;

/// The oldest major that it is for, its name and its value.
type Setting = (u32, &'static str, &'static str);

/// What differs from PostgreSQL's defaults.
const SETTINGS: [Setting; 28] = [
    (10, "listen_addresses", "127.0.0.1"),
    (10, "unix_socket_directories", ""),
    // What initdb would have chosen, whatever the host is like.
    (10, "timezone", "UTC"),
    (10, "log_timezone", "UTC"),
    (10, "datestyle", "iso, mdy"),
    (10, "lc_messages", "C"),
    (10, "default_text_search_config", "pg_catalog.english"),
    (10, "max_connections", "100"),
    // The data is thrown away, and the server must start at once.
    (10, "fsync", "off"),
    (10, "full_page_writes", "off"),
    (10, "autovacuum", "off"),
    (10, "shared_buffers", "16MB"),
    (10, "huge_pages", "off"),
    (10, "checkpoint_flush_after", "0"),
    (10, "bgwriter_flush_after", "0"),
    (10, "wal_retrieve_retry_interval", "20ms"),
    (12, "wal_init_zero", "off"),
    (18, "io_method", "sync"),
    // Files in the data folder go with it, where POSIX shared memory would outlast a killed server.
    (10, "dynamic_shared_memory_type", "mmap"),
    (10, "logging_collector", "on"),
    (10, "log_destination", "csvlog"),
    (15, "log_destination", "csvlog,jsonlog"),
    (10, "log_directory", "log"),
    (10, "log_filename", "server"),
    (10, "log_rotation_age", "0"),
    (10, "log_rotation_size", "0"),
    (10, "log_error_verbosity", "verbose"),
    (10, "log_line_prefix", ""),
];

/// What a server that cases share has besides.
const SHARED: [Setting; 2] = [
    // A crash must end it, so that no later case meets it in recovery.
    (10, "restart_after_crash", "off"),
    // Saves each backend mapping a file for the statistics.
    (15, "min_dynamic_shared_memory", "4MB"),
];

/// The names and values of those that this major has.
pub fn of_major(settings: &[Setting], major: u32) -> impl Iterator<Item = (&'static str, &'static str)> {
    settings.iter().filter(move |(since, ..)| major >= *since).map(|(_, name, value)| (*name, *value))
}

pub fn base(major: u32) -> String {
    lines(of_major(&SETTINGS, major))
}

pub fn shared(major: u32) -> impl Iterator<Item = (&'static str, &'static str)> {
    of_major(&SHARED, major)
}

pub fn lines<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    settings.into_iter().fold(String::new(), |mut text, (name, value)| {
        let value = value.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n").replace('\r', r"\r");
        _ = writeln!(text, "{name} = '{value}'");
        text
    })
}

/// The owner's rule comes first, so that no line of a case can lock the runner out, or let others in as it.
pub fn hba(own_lines: &[String]) -> String {
    let rule = |database, role| format!("host {database} {role} 127.0.0.1/32 scram-sha-256\n");
    [rule("all", OWNER), own_lines.join("\n"), "\n".into(), rule("all", "all"), rule("replication", "all")].concat()
}
