//! A PostgreSQL server that pgcase does not own, and libpq's own client to look at it with.

use crate::{
    authority::{Authority, Identity},
    daemon::Daemon,
    support::{Desk, Ran, wait_until},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::{
    path::PathBuf,
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

/// Of the role `app`, which is no superuser. It has every character that means something in a URL or a list of targets.
pub const PASSWORD: &str = "hunter2 @:/?#&=%,18,'\"\\$<é>";

const HBA: &str = "local all admin trust
hostssl all certified 127.0.0.1/32 cert
hostnossl all encrypted 127.0.0.1/32 reject
hostssl all plain 127.0.0.1/32 reject
local all all scram-sha-256
host all all 127.0.0.1/32 scram-sha-256
";

static BINARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let installed = Desk::new().pgcase(&["targets", "install", "18"]);
    installed.exits(0).stdout.trim_end().rsplit_once(" is in ").unwrap().1.into()
});

/// For the tests that need only a database.
pub static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);

pub struct Postgres {
    pub daemon: Daemon,
    /// It signed the server's certificate, which is for 127.0.0.1 and db.test.
    pub authority: Authority,
}

pub struct Database<'a> {
    pub server: &'a Postgres,
    pub name: String,
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn psql_command(url: &str) -> Command {
    let mut command = Command::new(BINARIES.join("psql"));
    command.env_clear().env("HOME", "/nonexistent").args(["-XAtqw", "-v", "ON_ERROR_STOP=1", url]);
    command
}

pub fn try_psql(url: &str, sql: &str) -> Ran {
    psql_command(url).args(["-c", sql]).output().unwrap().into()
}

#[track_caller]
pub fn psql(url: &str, sql: &str) -> String {
    try_psql(url, sql).exits(0).stdout.trim_end().into()
}

fn number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Postgres {
    pub fn start() -> Self {
        let authority = Authority::new("test root");
        let daemon = Daemon::start("QUIT", "ready to accept connections", |home| {
            let mut initdb = home.command(BINARIES.join("initdb"));
            Ran::from(initdb.args(["-N", "--locale=C", "-E", "UTF8", "-U", "admin", "data"]).output().unwrap())
                .exits(0);
            let identity = authority.issue("server", &["127.0.0.1", "db.test"]);
            home.write("data/server.crt", &identity.certificate);
            home.write("data/server.key", &identity.key);
            home.write("data/root.crt", &authority.certificate());
            home.write("data/pg_hba.conf", HBA);
            let settings = format!(
                "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = '{}'\nssl = on\n\
                 ssl_ca_file = 'root.crt'\nfsync = off\nscram_iterations = 1\nmax_connections = 200\n\
                 timezone = UTC\ndynamic_shared_memory_type = mmap\n",
                home.port,
                home.path().display()
            );
            home.write("data/postgresql.conf", &settings);
            vec![BINARIES.join("postgres").display().to_string(), "-D".into(), "data".into()]
        });
        let server = Self { daemon, authority };
        let login = format!("LOGIN PASSWORD '{}'", PASSWORD.replace('\'', "''"));
        let members = ["certified", "encrypted", "plain", "exempt BYPASSRLS"]
            .map(|role| format!("CREATE ROLE {role} {login} IN ROLE app"));
        server.admin("postgres", &format!("CREATE ROLE app {login}; ALTER ROLE admin {login}; {}", members.join("; ")));
        server
    }

    pub fn port(&self) -> u16 {
        self.daemon.home.port
    }

    pub fn socket(&self) -> String {
        format!("{}:{}", encoded(self.daemon.home.path().to_str().unwrap()), self.port())
    }

    #[track_caller]
    pub fn admin(&self, database: &str, sql: &str) -> String {
        psql(&format!("postgres://admin@{}/{database}", self.socket()), sql)
    }

    /// A new, empty database that `app` owns.
    pub fn database(&self) -> Database<'_> {
        let name = format!("db{}", number());
        self.admin("postgres", &format!("CREATE DATABASE {name} OWNER app"));
        Database { server: self, name }
    }

    pub fn set(&self, name: &str, value: &str) {
        self.admin("postgres", &format!("ALTER SYSTEM SET {name} = '{value}'"));
    }

    /// Has the server present another certificate, and take the settings that were `set`.
    pub fn present(&self, identity: &Identity) {
        let name = format!("{}.pem", number());
        self.daemon.home.write(&format!("data/{name}"), &format!("{}{}", identity.certificate, identity.key));
        self.set("ssl_cert_file", &name);
        self.set("ssl_key_file", &name);
        self.admin("postgres", "SELECT pg_reload_conf()");
        wait_until("the server has reloaded", || self.admin("postgres", "SHOW ssl_cert_file") == name);
    }
}

impl Database<'_> {
    pub fn url_at(&self, user: &str, server: &str) -> String {
        format!("postgres://{user}:{}@{server}/{}", encoded(PASSWORD), self.name)
    }

    pub fn url_as(&self, user: &str) -> String {
        self.url_at(user, &format!("127.0.0.1:{}", self.server.port()))
    }

    pub fn url(&self) -> String {
        self.url_as("app")
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.server.admin(&self.name, sql)
    }

    /// Whatever is there that a new database does not have, one thing on each line.
    pub fn contents(&self) -> String {
        self.sql(
            "SELECT nspname::text FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_' \
             UNION ALL SELECT oid::regclass::text FROM pg_class WHERE oid >= 16384 \
             UNION ALL SELECT oid::regproc::text FROM pg_proc WHERE oid >= 16384 \
             UNION ALL SELECT typname FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0 \
             UNION ALL SELECT 'large object' FROM pg_largeobject_metadata \
             UNION ALL SELECT pubname FROM pg_publication \
             UNION ALL SELECT setconfig::text FROM pg_db_role_setting ORDER BY 1",
        )
    }
}
