//! Which log records belong to a step: its session's, written since that session's previous step.

use super::{actions, stage::Stage};
use crate::{
    check,
    logs::{Mark, Window},
    wait::Poll,
};
use anyhow::Result;
use case_dsl::{
    field::Fields,
    manifest::Node,
    plan::{Action, Step},
};
use tokio::time::Instant;

/// Logs are read only for a case that checks them, on a server that has them.
pub struct Watch {
    /// Where the primary's log stood when the first step began.
    start: Option<Mark>,
}

/// What is known of a step's window before it acts.
#[derive(Default)]
pub struct View {
    since: Option<Mark>,
    was_closed: bool,
}

fn checks_log(stage: &Stage, step: &Step) -> bool {
    step.expect_for(stage.job.facts.version.unwrap_or_default()).log.is_some()
}

impl Watch {
    pub async fn begin(stage: &mut Stage<'_>) -> Result<Self> {
        let wanted = stage.job.case.steps.iter().any(|step| checks_log(stage, step));
        let (true, Ok(cluster)) = (wanted, stage.lane.site.cluster()) else { return Ok(Self { start: None }) };
        let start = cluster.primary.catch_up().await?;
        cluster.primary.logs.forget();
        Ok(Self { start: Some(start) })
    }

    pub async fn before(&self, stage: &mut Stage<'_>, step: &Step, checks_log: bool) -> Result<View> {
        let actor = stage.actors.get(&step.session);
        Ok(match step.action {
            _ if !checks_log || self.start.is_none() => View::default(),
            Action::Server(node, _) => {
                View { since: Some(stage.lane.site.cluster()?.server(node)?.catch_up().await?), was_closed: true }
            }
            Action::Connect(_) => View::default(),
            _ => View {
                since: actor.and_then(|actor| actor.mark),
                was_closed: actor.is_some_and(|actor| actor.session.is_closed()),
            },
        })
    }

    /// Marks the log after a step, if the next step that hears from its session checks the log.
    pub async fn after(&self, stage: &mut Stage<'_>, index: usize) -> Result<()> {
        let steps = &stage.job.case.steps;
        let hears = |step: &&Step| {
            step.session == steps[index].session
                && (actions::collects(&step.action) || step.action == Action::Disconnect)
        };
        if self.start.is_some()
            && hears(&&steps[index])
            && steps[index + 1..].iter().find(hears).is_some_and(|next| checks_log(stage, next))
        {
            let node = stage.opened(&steps[index].session)?.node;
            let mark = stage.lane.site.cluster()?.server(node)?.catch_up().await?;
            stage.opened(&steps[index].session)?.mark = Some(mark);
        }
        Ok(())
    }

    /// `None` where there are no logs to read.
    pub async fn window(
        &self,
        stage: &mut Stage<'_>,
        step: &Step,
        view: View,
        wanted: &Fields,
        deadline: Instant,
    ) -> Result<Option<Window>> {
        let Some(start) = self.start else { return Ok(None) };
        let (node, client) = match step.action {
            Action::Server(node, _) => (node, None),
            _ => stage
                .opened(&step.session)
                .map(|actor| (actor.node, Some((actor.session.key(), actor.session.port))))?,
        };
        let since = view.since.unwrap_or(if node == Node::Primary { start } else { Mark::default() });
        let server = stage.lane.site.cluster()?.server(node)?;
        server.catch_up().await?;
        let mut poll = Poll::default();
        loop {
            let window = server.logs.window(since, |format, record, recent| {
                let (pid, port) = format.writer(record);
                // Pids are used again, and a refused client is never told its own, so the port decides.
                let Some((key, own_port)) = client else { return recent && !crate::target::is_marker(format, record) };
                let own = port == Some(own_port) && key.is_none_or(|key| pid == Some(key.pid));
                // A timeout can end a session between its previous step and the mark that followed that step.
                own && (recent || (!view.was_closed && format.diagnostic(record).is_fatal()))
            });
            // A server logs a message before it sends it. With no message to go by, the record may be still to come.
            let may_be_late = matches!(step.action, Action::Disconnect | Action::Server(..));
            if !may_be_late || !check::log(wanted, Some(&window)).failed() || Instant::now() >= deadline {
                return Ok(Some(window));
            }
            poll.pause().await;
            server.logs.read()?;
        }
    }
}
