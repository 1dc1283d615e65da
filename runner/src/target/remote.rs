//! A server that pgcase does not own, and the little that it asks of one before running cases there.

use crate::{
    session::{Endpoint, Request, Rows, Session, Violation, url::Url},
    wait::{PATIENCE, TooLong, within},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use case_dsl::evidence::Cut;

/// How the names of pgcase's schemas on such a server start. Twelve random hexadecimal digits follow.
pub const SCHEMA_PREFIX: &str = "pgcase_";

/// A search path to try out. No schema of this name is created or used.
const TRIAL: &str = "pgcase_trial";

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
    /// Whether the user is exempt from privileges or row security, as a cloud service's first user often is.
    pub privileged: bool,
    /// Why no case can run, where the server answered but not in a way that pgcase can rely on.
    pub fault: Option<String>,
}

/// `None` where the server refuses the request, as an engine without PostgreSQL's catalogs may.
async fn ask(session: &mut Session, request: Request) -> Result<Option<Rows>> {
    let sql = format!("`{request}`");
    session.send(request)?;
    within(PATIENCE, "the answer", session.finish()).await.with_context(|| sql.clone())?;
    let answer = session.take();
    ensure!(!answer.closed, "the server closed the connection on {sql}");
    ensure!(!answer.cut.contains(&Cut::Rows), "the answer to {sql} is too long to read");
    Ok(answer.rows.filter(|_| answer.errors.is_empty()))
}

async fn ask_value(session: &mut Session, request: Request) -> Result<Option<String>> {
    Ok(ask(session, request).await?.into_iter().flatten().flatten().next().flatten())
}

/// `None` where the server has no such function, or a stand-in that tells nothing.
async fn backend(session: &mut Session) -> Result<Option<i64>> {
    let pid = ask_value(session, Request::simple("SELECT pg_backend_pid()".into())).await?;
    Ok(pid.and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 0))
}

impl Remote {
    /// Fails where there is no such server, it refuses the login, or the database is someone's. Any other trouble
    /// becomes `fault`, and so a result for each case.
    pub async fn open(url: Url, shared_database: bool) -> Result<(Self, Option<Session>)> {
        let (endpoint, login) = log_in(&url).await?;
        let confinement = Confinement::Session;
        let mut remote =
            Self { url, endpoint, confinement, proxied: false, shared_database, privileged: false, fault: None };
        let (mut owner, mut table) = (None, None);
        let survey = async {
            let owner = owner.insert(login?);
            if !shared_database {
                table = foreign_table(owner).await?;
            }
            if table.is_none() {
                let exempt = "SELECT rolsuper OR rolbypassrls FROM pg_catalog.pg_roles WHERE rolname = current_user";
                remote.privileged = ask_value(owner, Request::simple(exempt.into())).await?.as_deref() == Some("t");
                remote.survey(owner).await?;
            }
            anyhow::Ok(())
        };
        remote.fault = survey.await.err().map(|error| format!("{error:#}"));
        if let Some(table) = table {
            bail!(
                "the database `{}` holds someone's tables, such as {table}. Use an empty database, or pass \
                 --shared-database (PGCASE_SHARED_DATABASE=1 under cargo test)",
                remote.endpoint.database
            );
        }
        Ok((remote, owner))
    }

    /// Finds a confinement that works there and cannot reach another client.
    async fn survey(&mut self, owner: &mut Session) -> Result<()> {
        use Confinement::*;
        let pid = backend(owner).await?;
        self.proxied = pid.is_some() && pid != owner.key().map(|key| key.pid.into());
        let candidates: &[_] = match pid {
            // Nothing shows whether backends are shared, so SET comes last.
            None => &[Startup, Transaction, Session],
            Some(_) if !self.proxied => &[Startup, Session],
            Some(_) if shares_backends(owner, &self.endpoint, pid).await? => {
                // From here on, the only names are the runner's own plain words.
                (self.endpoint.application_name, self.endpoint.names_transactions) = (None, true);
                &[Transaction]
            }
            Some(_) => &[Session],
        };
        for &confinement in candidates {
            self.confinement = confinement;
            if self.shown_path(owner).await?.as_deref() == Some(TRIAL) {
                return Ok(());
            }
        }
        ensure!(
            self.shared_database,
            "the server does not show that it takes a search path, so a case's tables could land outside its schema; \
             pass --shared-database to run anyway"
        );
        Ok(())
    }

    /// The search path of a session that is confined to [`TRIAL`].
    async fn shown_path(&self, owner: &mut Session) -> Result<Option<String>> {
        let show = Request::simple("SHOW search_path".into());
        let endpoint = match self.confinement {
            Confinement::Transaction => return ask_value(owner, show.with_local_search_path(TRIAL)).await,
            Confinement::Session => {
                ask(owner, Request::simple(format!("SET search_path = {TRIAL}"))).await?;
                let shown = ask_value(owner, show).await?;
                return ask(owner, Request::simple("RESET search_path".into())).await.map(|_| shown);
            }
            Confinement::Startup => self.endpoint.clone().with_setting("search_path", TRIAL),
        };
        let Ok(mut trial) = Session::connect(&endpoint).await else { return Ok(None) };
        let shown = ask_value(&mut trial, show).await?;
        _ = trial.close().await;
        Ok(shown)
    }

    /// Waits until no other case, of this run or another, uses advisory locks, whose keys the whole database shares.
    /// The turn lasts until the session is dropped.
    pub async fn advisory_turn(&self) -> Result<Session> {
        let mut session = Session::connect(&self.endpoint).await?;
        // The key is "pgcase" in ASCII. A server that lacks the function has no such locks to collide on.
        session.send(Request::simple("BEGIN; SELECT pg_advisory_xact_lock(123589351273317)".into()))?;
        within(12 * PATIENCE, "waiting for another run's advisory locks", session.finish()).await?;
        Ok(session)
    }
}

/// Tries the URL's addresses and TLS modes in turn. The inner error is for a server that is there and misbehaves.
async fn log_in(url: &Url) -> Result<(Endpoint, Result<Session>)> {
    let mut reasons: Vec<String> = Vec::new();
    let mut misbehaving = None;
    for endpoint in within(PATIENCE, "finding the host", url.endpoints()).await? {
        match Session::connect(&endpoint).await {
            Ok(session) => return Ok((endpoint, Ok(session))),
            Err(error) if error.is::<TooLong>() => return Ok((endpoint, Err(error))),
            Err(error) if error.is::<Violation>() => misbehaving = Some((endpoint, Err(error))),
            Err(error) => reasons.extend(Some(format!("{error:#}")).filter(|text| !reasons.contains(text))),
        }
    }
    misbehaving.ok_or_else(|| anyhow!("{}", reasons.join("; ")))
}

/// A table of the database that is neither the system's nor another pgcase run's.
async fn foreign_table(session: &mut Session) -> Result<Option<String>> {
    // One row for each schema, since another run's cases may have more tables than an answer keeps.
    let sources = [
        "SELECT nspname, min(relname) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n \
         ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'm', 'f') GROUP BY nspname",
        "SELECT table_schema, min(table_name) FROM information_schema.tables \
         WHERE table_type = 'BASE TABLE' GROUP BY table_schema",
    ];
    let foreign = |schema: &String| {
        let random = schema.strip_prefix(SCHEMA_PREFIX).and_then(|rest| rest.get(..12));
        let ours = random.is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        !ours && !schema.starts_with("pg_") && schema != "information_schema"
    };
    for sql in sources {
        if let Some(rows) = ask(session, Request::simple(sql.into())).await? {
            let mut rows = rows.into_iter().map(|row| row.into_iter().flatten().collect::<Vec<_>>());
            return Ok(rows.find(|row| row.first().is_some_and(foreign)).map(|row| row.join(".")));
        }
    }
    bail!(
        "the server has no catalog to tell whether the database holds someone's tables; pass --shared-database to run anyway"
    )
}

/// Whether a pooler moves clients between backends. One that does shows it here whether it hands out the backend
/// that was freed last or the one that was freed first.
async fn shares_backends(first: &mut Session, endpoint: &Endpoint, own: Option<i64>) -> Result<bool> {
    let advice = "a pooler must allow pgcase several connections at once";
    let mut second = Session::connect(endpoint).await.context(advice)?;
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
