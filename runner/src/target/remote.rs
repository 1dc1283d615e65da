//! A server that pgcase does not own, and the little that it asks of one before running cases there.

use crate::{
    session::{Endpoint, Request, Rows, Session, url::Url},
    wait::{PATIENCE, within},
};
use anyhow::{Context, Result, anyhow, bail};
use std::io::ErrorKind;

/// How the names of pgcase's schemas on such a server start. Twelve random hexadecimal digits follow.
pub const SCHEMA_PREFIX: &str = "pgcase_";

/// How a session is confined to its case's schema.
#[derive(Clone, Copy, PartialEq)]
pub enum Confinement {
    /// By the startup packet, which RESET goes back to.
    Startup,
    /// By SET.
    Session,
    /// By SET LOCAL in each transaction, because the next one may be on another backend.
    Transaction,
}

pub struct Remote {
    pub url: Url,
    pub endpoint: Endpoint,
    pub confinement: Confinement,
    /// Whether something stands between pgcase and the backends, so that the pid given at login is not theirs.
    pub proxied: bool,
    pub shared_database: bool,
    /// Why no case can run, where the server answered but not in a way that pgcase can rely on.
    pub fault: Option<String>,
}

/// `None` where the server refuses the query, as an engine without PostgreSQL's catalogs may.
async fn ask(session: &mut Session, sql: &str) -> Result<Option<Rows>> {
    session.send(Request::simple(sql.into()))?;
    within(PATIENCE, &format!("`{sql}`"), session.finish()).await?;
    let answer = session.take();
    match answer.errors.first() {
        _ if answer.closed => bail!("the server closed the connection on `{sql}`"),
        Some(_) => Ok(None),
        None => Ok(answer.rows),
    }
}

async fn ask_value(session: &mut Session, sql: &str) -> Result<Option<String>> {
    Ok(ask(session, sql).await?.into_iter().flatten().flatten().next().flatten())
}

async fn backend(session: &mut Session) -> Result<Option<String>> {
    ask_value(session, "SELECT pg_backend_pid()").await
}

impl Remote {
    /// Fails where there is no such server, it refuses the login, or the database is someone's. Any other trouble
    /// becomes `fault`, and so a result for each case.
    pub async fn open(url: Url, shared_database: bool) -> Result<(Self, Option<Session>)> {
        let (endpoint, login) = log_in(&url).await?;
        let mut remote =
            Self { url, endpoint, confinement: Confinement::Session, proxied: false, shared_database, fault: None };
        let (mut owner, tables) = (None, &mut Vec::new());
        let survey = async {
            let owner = owner.insert(login?);
            if !shared_database {
                *tables = foreign_tables(owner).await?;
            }
            if tables.is_empty() { remote.survey(owner).await } else { Ok(()) }
        };
        remote.fault = survey.await.err().map(|error| format!("{error:#}"));
        if let Some(table) = tables.first() {
            bail!(
                "the database `{}` holds someone's tables, such as {table}. Use an empty database, or pass \
                 --shared-database (PGCASE_SHARED_DATABASE=1 under cargo test)",
                remote.endpoint.database
            );
        }
        Ok((remote, owner))
    }

    async fn survey(&mut self, owner: &mut Session) -> Result<()> {
        let pid = backend(owner).await?;
        self.proxied = pid.is_some() && pid != owner.key().map(|key| key.pid.to_string());
        if self.proxied {
            if shares_backends(owner, &self.endpoint, pid).await? {
                self.confinement = Confinement::Transaction;
            }
        } else if let Ok(mut trial) =
            Session::connect(&self.endpoint.clone().with_setting("search_path", "pgcase")).await
        {
            if ask_value(&mut trial, "SHOW search_path").await?.as_deref() == Some("pgcase") {
                self.confinement = Confinement::Startup;
            }
            _ = trial.close().await;
        }
        Ok(())
    }
}

/// Tries the URL's addresses and TLS modes in turn. The inner error is for a server that is there and misbehaves.
async fn log_in(url: &Url) -> Result<(Endpoint, Result<Session>)> {
    let mut reasons: Vec<String> = Vec::new();
    let mut misbehaving = None;
    for endpoint in within(PATIENCE, "finding the host", url.endpoints()).await? {
        let error = match Session::connect(&endpoint).await {
            Ok(session) => return Ok((endpoint, Ok(session))),
            Err(error) => error,
        };
        let text = format!("{error:#}");
        let kind = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind);
        let garbled = error.downcast_ref::<tokio_postgres::Error>().is_some()
            && kind.is_some_and(|kind| kind != ErrorKind::ConnectionRefused);
        if error.is::<crate::wait::TooLong>() {
            return Ok((endpoint, Err(error)));
        } else if garbled {
            misbehaving = Some((endpoint, Err(error)));
        } else if !reasons.contains(&text) {
            reasons.push(text);
        }
    }
    misbehaving.ok_or_else(|| anyhow!("{}", reasons.join("; ")))
}

/// Some tables of the database that are neither the system's nor another pgcase run's.
async fn foreign_tables(session: &mut Session) -> Result<Vec<String>> {
    let sources = [
        "SELECT nspname, relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('r', 'p', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')",
        "SELECT table_schema, table_name FROM information_schema.tables \
         WHERE table_type = 'BASE TABLE' AND table_schema NOT IN ('pg_catalog', 'information_schema')",
    ];
    let ours = |schema: &str| {
        let random = schema.strip_prefix(SCHEMA_PREFIX).and_then(|rest| rest.get(..12));
        schema.starts_with("pg_temp_")
            || random.is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    for sql in sources {
        if let Some(rows) = ask(session, sql).await? {
            let rows = rows.into_iter().map(|row| row.into_iter().flatten().collect::<Vec<_>>());
            return Ok(rows
                .filter(|row| row.first().is_some_and(|schema| !ours(schema)))
                .map(|row| row.join("."))
                .collect());
        }
    }
    bail!(
        "the server has no catalog to tell whether the database holds someone's tables; pass --shared-database to run anyway"
    )
}

/// Whether a pooler moves clients between backends. One that does shows it here whether it hands out the backend
/// that was freed last or the one that was freed first.
async fn shares_backends(first: &mut Session, endpoint: &Endpoint, own: Option<String>) -> Result<bool> {
    let mut second = Session::connect(endpoint).await?;
    let advice = "a pooler must allow pgcase several connections at once";
    let other = backend(&mut second).await.context(advice)?;
    let mut shares = own == other;
    for _ in 0..3 {
        shares = shares
            || backend(first).await? != own
            || backend(first).await? != own
            || backend(&mut second).await? != other;
    }
    _ = second.close().await;
    Ok(shares)
}
