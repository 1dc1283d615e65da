//! What a case runs in: its server, database, schema and sessions.

use super::{Job, skip, values::Values};
use crate::{
    logs::Mark,
    session::{Endpoint, Request, Session},
    target::{
        Confinement, Kind, Lane, SCHEMA_PREFIX, Seat, Site,
        roles::{ORDINARY, SUPERUSER},
    },
    text::random,
};
use anyhow::{Context, Result, bail};
use case_dsl::{
    expect::TxStatus,
    manifest::{Need, Node},
    plan::{Action, Login},
    sql::identifier,
};
use std::collections::BTreeMap;
use tokio::sync::MutexGuard;

/// A session of the case.
pub struct Actor {
    pub session: Session,
    pub endpoint: Endpoint,
    pub node: Node,
    /// Whether it logged in as any other would, and so can serve the next case.
    pub usual: bool,
    /// Where the log stood after its previous step, if its next one checks the log.
    pub mark: Option<Mark>,
}

pub struct Stage<'a> {
    pub job: &'a Job<'a>,
    pub lane: Lane,
    /// `None` on a server of the case's own.
    pub seat: Option<Seat>,
    pub values: Values,
    pub actors: BTreeMap<String, Actor>,
    /// Whether a session was dropped without a goodbye, so that its backend may still be there.
    pub has_strays: bool,
    pub has_database: bool,
    pub has_schema: bool,
    _advisory_locks: Option<(MutexGuard<'a, ()>, Session)>,
}

/// Leaves room for a case to add a suffix within PostgreSQL's 63 bytes.
const SCHEMA_LENGTH: usize = 52;

impl<'a> Stage<'a> {
    /// Finds or starts the case's server.
    pub async fn new(job: &'a Job<'a>) -> Result<Self> {
        let case = job.case;
        let unique = format!("{SCHEMA_PREFIX}{}", random::<6>());
        let name = format!("c{}_{}", job.code, case.id).to_lowercase().replace(['-', '.'], "_");
        let mut values = Values { schema: name, unique, ..Values::default() };
        let mut advisory_locks = None;
        match &job.target.kind {
            Kind::Owned(_) => {
                values.role = if case.needs(Need::Superuser) { SUPERUSER } else { ORDINARY }.into();
                values.database =
                    if case.needs(Need::Database) { format!("{}_db", values.unique) } else { "postgres".into() };
                values.host = "127.0.0.1".into();
            }
            Kind::Remote(remote) => {
                values.schema = format!("{}_{}", values.unique, values.schema);
                (values.role, values.database) = (remote.endpoint.user.clone(), remote.endpoint.database.clone());
                (values.host, values.port) = (remote.url.host(), remote.url.port().to_string());
                if skip::mentions(case, "advisory") {
                    advisory_locks = Some((job.target.advisory_locks.lock().await, remote.advisory_turn().await?));
                }
            }
        }
        values.schema.truncate(SCHEMA_LENGTH);
        let (mut lane, seat) = match (&case.server, &job.target.kind) {
            (Some(spec), Kind::Owned(factory)) => {
                values.password = random::<24>();
                let hba = spec.hba.iter().map(|line| values.text(line)).collect::<Result<Vec<_>>>()?;
                let mut cluster = factory.prepare(spec, &hba, values.password.clone()).await?;
                values.port = cluster.primary.port.to_string();
                let settings = values.settings(&spec.settings)?;
                for server in [Some(&mut cluster.primary), cluster.standby.as_mut()].into_iter().flatten() {
                    server.configure(settings.iter().map(|(name, value)| (*name, value.as_str())))?;
                }
                let owner = cluster.start().await?;
                (Lane::new(Site::Own(Box::new(cluster)), Some(owner)), None)
            }
            _ => job.target.lane().await.map(|(lane, seat)| (lane, Some(seat)))?,
        };
        if let Ok(cluster) = lane.site.cluster() {
            (values.port, values.password) = (cluster.primary.port.to_string(), cluster.password.clone());
        }
        let mut stage = Self {
            job,
            lane,
            seat,
            values,
            actors: BTreeMap::new(),
            has_strays: false,
            has_database: false,
            has_schema: false,
            _advisory_locks: advisory_locks,
        };
        if stage.reuses_sessions() {
            // A reset session goes back to the search path that it logged in with.
            stage.values.schema =
                stage.lane.spare_schema.get_or_insert_with(|| format!("{SCHEMA_PREFIX}{}", random::<6>())).clone();
        }
        Ok(stage)
    }

    pub fn confinement(&self) -> Confinement {
        self.lane.site.remote().map_or(Confinement::Startup, |remote| remote.confinement)
    }

    pub fn is_proxied(&self) -> bool {
        self.lane.site.remote().is_some_and(|remote| remote.proxied)
    }

    pub fn reuses_sessions(&self) -> bool {
        let shares = self.seat.is_some() && !self.job.case.needs(Need::Database);
        self.job.reuse_sessions
            && shares
            && self.confinement() != Confinement::Transaction
            && !skip::needs_unused_backend(self.job.case)
    }

    /// Whether its schema is one that the case before it on a shared server can have made while it cleared up.
    pub fn takes_spare_schema(&self) -> bool {
        self.reuses_sessions() && !self.job.case.needs(Need::Superuser)
    }

    pub fn create_schema(&self) -> String {
        let Values { schema, role, .. } = &self.values;
        match self.lane.site.remote() {
            Some(_) => format!("CREATE SCHEMA {schema}"),
            None => format!("CREATE SCHEMA {schema} AUTHORIZATION {role}"),
        }
    }

    /// Creates the case's database, schema and extensions.
    pub async fn prepare(&mut self) -> Result<()> {
        let case = self.job.case;
        let elsewhere = |action: &Action| matches!(action, Action::Connect(Login { database: Some(_), .. }));
        let superuser = case.needs(Need::Superuser);
        if let Ok(cluster) = self.lane.site.cluster()
            && (superuser
                || case.needs(Need::Database)
                || case.uses_password
                || case.steps.iter().any(|step| elsewhere(&step.action)))
        {
            cluster.add_other_databases().await?;
        }
        if let (true, Some(spare)) = (std::mem::take(&mut self.lane.has_spare_schema), &self.lane.spare_schema) {
            if self.takes_spare_schema() {
                self.has_schema = true;
                return Ok(());
            }
            let sql = format!("DROP SCHEMA {spare}");
            self.lane.owner().await?.query(sql).await.context("cannot drop the spare schema")?;
        }
        if let (Site::Shared(_, baseline), Some(owner), true) = (&mut self.lane.site, &mut self.lane.owner, superuser) {
            baseline.extend_to_superuser(owner).await?;
        }
        let Values { schema, role, database, .. } = &self.values;
        let mut sql = self.create_schema();
        for extension in &case.extensions {
            // With CASCADE, an extension that must be in a certain schema goes there.
            sql += &format!("; CREATE EXTENSION IF NOT EXISTS {} SCHEMA {schema} CASCADE", identifier(extension));
        }
        if case.needs(Need::Database) {
            let by_files = self.job.facts.version.is_some_and(|version| version.major >= 15) && case.server.is_none();
            let create = format!(
                "CREATE DATABASE {database} OWNER {role} TEMPLATE template0{}",
                if by_files { " STRATEGY file_copy" } else { "" }
            );
            self.lane.owner().await?.query(create).await.context("cannot create the case's database")?;
            self.has_database = true;
            let endpoint = Endpoint { database: database.clone(), ..self.lane.site.owner(Node::Primary)? };
            let mut owner = Session::connect(&endpoint).await?;
            let created = owner.query(sql).await;
            owner.close().await?;
            created.context("cannot create the case's schema and extensions")?;
        } else {
            self.lane.owner().await?.query(sql).await.context("cannot create the case's schema")?;
        }
        self.has_schema = true;
        Ok(())
    }

    /// Makes the case's database and schema an endpoint's own.
    pub fn confine(&self, endpoint: Endpoint) -> Endpoint {
        let endpoint = Endpoint { database: self.values.database.clone(), ..endpoint };
        match self.confinement() {
            Confinement::Startup => endpoint.with_setting("search_path", &self.values.schema),
            _ => endpoint,
        }
    }

    /// Finishes what `confine` began, on a session that has just logged in or been reset.
    pub async fn settle(&self, session: &mut Session) -> Result<()> {
        if self.confinement() == Confinement::Session && !session.is_closed() {
            let login = session.take();
            session
                .query(format!("SET search_path = {}", self.values.schema))
                .await
                .context("cannot enter the case's schema")?;
            session.restore(login);
        }
        Ok(())
    }

    /// A request as it must be sent on a session in this state.
    pub fn confined(&self, request: Request, status: Option<TxStatus>) -> Request {
        match (self.confinement(), status) {
            (Confinement::Transaction, Some(TxStatus::Idle)) => request.with_local_search_path(&self.values.schema),
            _ => request,
        }
    }

    /// Opens the session with this name, in place of any that had it. The login's outcome is in its answer.
    pub async fn connect(&mut self, name: &str, login: &Login) -> Result<&mut Actor> {
        if let Some(mut old) = self.actors.remove(name) {
            old.session.close().await?;
        }
        let own = self.lane.site.login(login.on, &self.values.role)?;
        let mut endpoint = self.confine(own);
        let fill = |text: &Option<String>| text.as_deref().map(|text| self.values.text(text)).transpose();
        endpoint.user = fill(&login.user)?.unwrap_or(endpoint.user);
        endpoint.password = fill(&login.password)?.or(endpoint.password);
        endpoint.database = fill(&login.database)?.unwrap_or(endpoint.database);
        endpoint.options.extend(fill(&login.options)?.map(|options| format!(" {options}")));
        let watched = self.job.case.steps.iter().any(|step| step.session == name && step.action.is_pending());
        if watched && self.is_proxied() {
            // The only way to find its backend, since a pooler gives out pids of its own.
            endpoint.application_name = Some(format!("{SCHEMA_PREFIX}{}", random::<6>()));
        }
        let explicit = self
            .job
            .case
            .steps
            .iter()
            .any(|step| step.session == name && matches!(step.action, Action::Connect(_) | Action::Wire(_)));
        let usual = self.reuses_sessions() && !explicit && !(watched && self.is_proxied());
        let spare = self.lane.spare.iter().position(|(role, _)| usual && *role == endpoint.user);
        let mut session = match spare {
            Some(at) => self.lane.spare.swap_remove(at).1,
            None => Session::open(&endpoint).await?,
        };
        self.settle(&mut session).await?;
        Ok(self.actors.entry(name.into()).or_insert(Actor { session, endpoint, node: login.on, usual, mark: None }))
    }

    /// The session with this name, opened on first use.
    pub async fn actor(&mut self, name: &str) -> Result<&mut Actor> {
        if !self.actors.contains_key(name) {
            let login = self.connect(name, &Login::default()).await?.session.take();
            if let Some(error) = login.errors.first() {
                self.actors.remove(name);
                bail!("session `{name}` could not log in: {error}");
            }
        }
        self.opened(name)
    }

    pub fn opened(&mut self, name: &str) -> Result<&mut Actor> {
        self.actors.get_mut(name).with_context(|| format!("session `{name}` is not open"))
    }

    /// Queues a request on a session, and returns the SQL or messages as they go out.
    pub async fn send(&mut self, name: &str, request: Request) -> Result<String> {
        let status = self.actor(name).await?.session.status();
        let request = self.confined(request, status);
        let sent = request.to_string();
        self.opened(name)?.session.send(request)?;
        Ok(sent)
    }
}
