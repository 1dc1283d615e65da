//! Where one case at a time runs: a server with its owner connection, or an owner connection to a URL.

use super::{cluster::Cluster, leftovers::Baseline, remote::Remote};
use crate::{
    session::{Endpoint, Session},
    wait::{PATIENCE, within},
};
use anyhow::{Result, bail};
use case_dsl::manifest::Node;
use std::sync::Arc;

pub enum Site {
    /// Passed from case to case. No two cases are ever on it at once, so a crash, a lock or a leftover is one case's.
    Shared(Box<Cluster>, Baseline),
    /// Started for one case.
    Own(Box<Cluster>),
    Remote(Arc<Remote>),
}

pub struct Lane {
    pub site: Site,
    pub owner: Option<Session>,
    /// Sessions that were reset for the next case, each with its role.
    pub spare: Vec<(String, Session)>,
    /// The schema name that the spare sessions have as their search path.
    pub spare_schema: Option<String>,
    /// Whether that schema is there already, empty and the ordinary role's.
    pub has_spare_schema: bool,
    pub cases_run: usize,
}

impl Lane {
    pub fn new(site: Site, owner: Option<Session>) -> Self {
        Self { site, owner, spare: Vec::new(), spare_schema: None, has_spare_schema: false, cases_run: 0 }
    }

    /// The owner connection, opened again if it was lost.
    pub async fn owner(&mut self) -> Result<&mut Session> {
        // A step's deadline can pass while the runner is asking it something.
        if let Some(owner) = self.owner.as_mut().filter(|owner| !owner.is_ready() && !owner.is_closed()) {
            _ = within(PATIENCE, "the owner connection", owner.finish()).await;
            owner.take();
        }
        // A case can end it behind the runner's back on a server of its own.
        if let (Site::Own(_), Some(owner)) = (&self.site, &mut self.owner)
            && owner.query("").await.is_err()
        {
            self.owner = None;
        }
        match self.owner.take().filter(Session::is_ready) {
            Some(owner) => Ok(self.owner.insert(owner)),
            None => Ok(self.owner.insert(Session::connect(&self.site.owner(Node::Primary)?).await?)),
        }
    }
}

impl Site {
    pub fn cluster(&mut self) -> Result<&mut Cluster> {
        match self {
            Self::Shared(cluster, _) | Self::Own(cluster) => Ok(cluster),
            Self::Remote(_) => bail!("pgcase does not own this server"),
        }
    }

    pub fn remote(&self) -> Option<&Remote> {
        if let Self::Remote(remote) = self { Some(remote) } else { None }
    }

    pub fn owner(&mut self, node: Node) -> Result<Endpoint> {
        match self {
            Self::Remote(remote) => Ok(remote.endpoint.clone()),
            owned => owned.cluster()?.owner(node),
        }
    }

    pub fn login(&mut self, node: Node, role: &str) -> Result<Endpoint> {
        match self {
            Self::Remote(remote) => Ok(remote.endpoint.clone()),
            owned => owned.cluster()?.login(node, role),
        }
    }
}
