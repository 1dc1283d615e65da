//! A disposable primary, with its standby if it has one, and the ways to log in to them.

use super::{
    binaries::Binaries,
    config,
    roles::{self, ORDINARY, OWNER, SUPERUSER},
    sandbox::{Account, Sandbox},
    server::Server,
    template::{Part, Template},
};
use crate::{
    session::{Endpoint, Session},
    text::random,
    wait::{blocking, within},
};
use anyhow::{Context, Result, bail, ensure};
use case_dsl::manifest::{self, Node};
use std::{ffi::OsString, io::Write, os::unix::ffi::OsStringExt, path::PathBuf, sync::Arc, time::Duration};

/// Long enough for a machine that starts many servers at once under load.
const START_LIMIT: Duration = Duration::from_secs(60);

/// What it takes to start servers of one version.
pub struct Factory {
    pub binaries: Binaries,
    pub template: Arc<Template>,
    account: Account,
}

pub struct Cluster {
    pub primary: Server,
    pub standby: Option<Server>,
    /// Of both roles that cases log in as. Each cluster has a new one.
    pub password: String,
    template: Arc<Template>,
    sandbox: Arc<Sandbox>,
    has_other_databases: bool,
}

async fn copy(template: &Arc<Template>, part: Part, sandbox: &Sandbox, data: PathBuf) -> Result<()> {
    let (template, account, presence) = (template.clone(), sandbox.account, sandbox.presence()?);
    blocking(move || {
        let _held_until_written = presence;
        template.copy(part, &data, account)
    })
    .await
}

impl Factory {
    pub async fn new(binaries: Binaries) -> Result<Self> {
        Ok(Self { template: Arc::new(Template::of(&binaries).await?), binaries, account: Account::for_servers() })
    }

    /// Lays out a cluster's folders. `hba` is the spec's, with its names filled in.
    pub async fn prepare(&self, spec: &manifest::Server, hba: &[String], password: String) -> Result<Cluster> {
        let mut cluster = self.core(spec, hba, password).await?;
        cluster.add(Part::Postgres).await?;
        if spec.standby {
            cluster.add_other_databases().await?;
        }
        Ok(cluster)
    }

    /// A cluster that can start, and has no database to log in to yet.
    async fn core(&self, spec: &manifest::Server, hba: &[String], password: String) -> Result<Cluster> {
        let sandbox = Arc::new(Sandbox::new(self.account)?);
        let bytes = |(bytes, times): (Vec<u8>, u64)| bytes.repeat(times as usize);
        let env = spec.env.iter().map(|(name, value)| {
            (name.clone(), OsString::from_vec(value.runs().into_iter().flat_map(bytes).collect()))
        });
        let server = async |name: &str| {
            let data = sandbox.folder.join(name);
            self.account.create_dir(&data)?;
            copy(&self.template, Part::Core, &sandbox, data.clone()).await?;
            Server::new(sandbox.clone(), self.binaries.clone(), self.template.major, data, hba, env.clone().collect())
        };
        let primary = server("primary").await?;
        // A copy of a cluster that was shut down cleanly is a base backup of it.
        let standby = if spec.standby { Some(server("standby").await?) } else { None };
        Ok(Cluster { primary, standby, password, template: self.template.clone(), sandbox, has_other_databases: false })
    }

    /// Starts a server for cases to share, and opens its owner connection.
    pub async fn shared(&self) -> Result<(Cluster, Session)> {
        let mut cluster = self.core(&manifest::Server::default(), &[], random::<24>()).await?;
        let Cluster { primary, sandbox, .. } = &mut cluster;
        primary.configure(config::shared(self.template.major))?;
        let database = copy(&self.template, Part::Postgres, sandbox, primary.data.clone());
        tokio::try_join!(database, start(primary))?;
        let owner = cluster.admit().await?;
        Ok((cluster, owner))
    }
}

async fn start(server: &mut Server) -> Result<()> {
    match within(START_LIMIT, "starting the server", server.start()).await? {
        Some(refusal) => bail!("the server refused to start: {refusal}"),
        None => Ok(()),
    }
}

impl Cluster {
    pub async fn start(&mut self) -> Result<Session> {
        start(&mut self.primary).await?;
        let owner = self.admit().await?;
        if let Some(standby) = &mut self.standby {
            let upstream =
                format!("host=127.0.0.1 port={} user={SUPERUSER} password={}", self.primary.port, self.password);
            let create = |name: &str| self.sandbox.account.create_file(&standby.data.join(name));
            if self.template.major >= 12 {
                create("standby.signal")?;
                standby.configure([("primary_conninfo", upstream.as_str())])?;
            } else {
                let lines = config::lines([("standby_mode", "on"), ("primary_conninfo", &upstream)]);
                create("recovery.conf")?.write_all(lines.as_bytes())?;
            }
            start(standby).await.context("the standby")?;
        }
        Ok(owner)
    }

    /// Opens the owner connection, and gives the other roles their password.
    async fn admit(&mut self) -> Result<Session> {
        let mut owner = Session::connect(&self.owner(Node::Primary)?).await?;
        let set = |role| format!("ALTER ROLE {role} PASSWORD '{}';", roles::verifier(&self.password));
        owner.query(set(ORDINARY) + &set(SUPERUSER)).await?;
        Ok(owner)
    }

    async fn add(&mut self, part: Part) -> Result<()> {
        for server in [Some(&self.primary), self.standby.as_ref()].into_iter().flatten() {
            copy(&self.template, part, &self.sandbox, server.data.clone()).await?;
        }
        Ok(())
    }

    /// Copies template0 and template1 in. A server does not look at their files until someone reaches for them.
    pub async fn add_other_databases(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_other_databases, true) {
            self.add(Part::OtherDatabases).await?;
        }
        Ok(())
    }

    pub fn server(&mut self, node: Node) -> Result<&mut Server> {
        match node {
            Node::Primary => Ok(&mut self.primary),
            Node::Standby => self.standby.as_mut().context("the case has no standby"),
        }
    }

    fn endpoint(&mut self, node: Node, role: &str, password: String) -> Result<Endpoint> {
        let server = self.server(node)?;
        // Its port may be someone else's by now.
        ensure!(server.is_running(), "the server is not running");
        Ok(Endpoint::loopback(server.port, role, &password))
    }

    pub fn login(&mut self, node: Node, role: &str) -> Result<Endpoint> {
        self.endpoint(node, role, self.password.clone())
    }

    /// The owner is exempt from the settings that a case may give its server to make sessions fail. It has no use
    /// for notices.
    pub fn owner(&mut self, node: Node) -> Result<Endpoint> {
        let exempt = [
            (10, "client_min_messages", "error"),
            (10, "default_transaction_read_only", "off"),
            (10, "statement_timeout", "0"),
            (10, "exit_on_error", "off"),
            (14, "idle_session_timeout", "0"),
            (17, "transaction_timeout", "0"),
        ];
        let endpoint = self.endpoint(node, OWNER, self.template.owner_password.clone())?;
        let exempt = config::of_major(&exempt, self.template.major);
        Ok(exempt.fold(endpoint, |endpoint, (name, value)| endpoint.with_setting(name, value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use case_dsl::VersionRange;

    /// The two differ in where they say that a port is taken.
    #[tokio::test]
    async fn a_port_that_is_taken_is_given_up_for_another() -> Result<()> {
        let squatter = std::net::TcpListener::bind("127.0.0.1:0")?;
        for major in [10, 18] {
            let factory = Factory::new(Binaries::of_version(VersionRange::major(major)).await?).await?;
            let mut cluster = factory.prepare(&manifest::Server::default(), &[], random::<24>()).await?;
            cluster.primary.port = squatter.local_addr()?.port();
            let port = cluster.start().await?.value("SHOW port").await?;
            assert_eq!(port, Some(cluster.primary.port.to_string()));
            assert_ne!(cluster.primary.port, squatter.local_addr()?.port());
        }
        Ok(())
    }
}
