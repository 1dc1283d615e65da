//! What cases run on: installed versions, folders of binaries, and URLs.

mod binaries;
mod cache;
mod cluster;
#[cfg(feature = "install")]
mod conda;
mod config;
mod environment;
mod lane;
mod leftovers;
mod pool;
mod remote;
pub(crate) mod roles;
mod sandbox;
mod server;
mod spec;
mod template;

pub use binaries::{Installed, install, installed, remove};
pub use cache::folder as cache_folder;
pub(crate) use cluster::Factory;
pub(crate) use lane::{Lane, Site};
pub(crate) use leftovers::Baseline;
pub(crate) use pool::{Census, Seat};
pub(crate) use remote::{Confinement, Remote, SCHEMA_PREFIX};
pub(crate) use server::is_marker;
pub(crate) use spec::Source;
pub use spec::{Spec, versions};

use anyhow::Result;
use binaries::Binaries;
use case_dsl::{Version, evidence::Environment};
use pool::Pool;
use std::sync::Arc;
use tokio::sync::{Mutex, OnceCell};

pub(crate) enum Kind {
    Owned(Factory),
    Remote(Arc<Remote>),
}

/// A target that is ready for cases.
pub(crate) struct Target {
    pub kind: Kind,
    /// On a URL, cases share one database. Those that take advisory locks hold this, so that they do not meet.
    pub advisory_locks: Mutex<()>,
    facts: OnceCell<Facts>,
    pool: Pool,
    cores: usize,
}

pub(crate) struct Facts {
    /// `None` where a server did not say.
    pub version: Option<Version>,
    pub environment: Environment,
}

impl From<Environment> for Facts {
    fn from(environment: Environment) -> Self {
        Self { version: Version::from_banner(&environment.server_version), environment }
    }
}

pub(crate) struct Limits {
    pub cores: usize,
    /// The most lanes on a URL, whose connections may be few.
    pub remote_lanes: usize,
    pub census: Census,
}

impl Target {
    pub async fn open(source: &Source, shared_database: bool, limits: &Limits) -> Result<Self> {
        let new = |kind, most, cores| Self {
            kind,
            advisory_locks: Mutex::new(()),
            facts: OnceCell::new(),
            pool: Pool::new(limits.census.clone(), most),
            cores,
        };
        let binaries = match source {
            Source::Version(version) => Binaries::of_version(*version).await?,
            Source::Folder(folder) => Binaries::in_folder(folder)?,
            Source::Url(url) => {
                let (remote, owner) = Remote::open((**url).clone(), shared_database).await?;
                let facts = environment::of_url(&remote, owner.as_ref()).into();
                let remote = Arc::new(remote);
                // A lane costs one connection here, and its cases spend their time waiting for the network.
                let target = Self {
                    facts: OnceCell::new_with(Some(facts)),
                    ..new(Kind::Remote(remote.clone()), limits.remote_lanes, usize::MAX)
                };
                target.pool.put(Lane::new(Site::Remote(remote), owner), target.pool.seat());
                return Ok(target);
            }
        };
        Ok(new(Kind::Owned(Factory::new(binaries).await?), usize::MAX, limits.cores))
    }

    /// What the target is. The first call starts a server to find out; further servers start beside it.
    pub async fn facts(&self) -> Result<&Facts> {
        while self.facts.get().is_none() {
            let (lane, seat) = self.lane().await?;
            self.pool.put(lane, seat);
        }
        self.facts.get().ok_or_else(|| anyhow::anyhow!("the target has no facts"))
    }

    pub async fn lane(&self) -> Result<(Lane, Seat)> {
        let (idle, seat) = self.pool.take(self.cores).await;
        let lane = match (idle, &self.kind) {
            (Some(lane), _) => lane,
            (None, Kind::Remote(remote)) => Lane::new(Site::Remote(remote.clone()), None),
            (None, Kind::Owned(factory)) => {
                let (cluster, mut owner) = factory.shared().await?;
                let describe = async || environment::of_server(&factory.binaries, &mut owner).await.map(Facts::from);
                self.facts.get_or_try_init(describe).await?;
                let baseline = Baseline::take(&mut owner).await?;
                Lane::new(Site::Shared(Box::new(cluster), baseline), Some(owner))
            }
        };
        self.pool.started();
        Ok((lane, seat))
    }

    /// Takes back a lane that is as it was before its case.
    pub fn give_back(&self, mut lane: Lane, seat: Seat) {
        lane.cases_run += 1;
        self.pool.put(lane, seat);
    }
}
