//! Lets go of a case's sessions: each is reset for the next case, or ended, and its backend is seen to be gone.

use super::stage::{Actor, Stage};
use crate::{
    session::{Session, Violation},
    target::{Confinement, Site},
    wait::{PATIENCE, Poll, within},
};
use anyhow::Result;
use case_dsl::{expect::TxStatus, manifest::Need};

pub async fn all(stage: &mut Stage<'_>) -> Result<()> {
    let (mut suspects, mut violation) = (Vec::new(), None);
    for actor in std::mem::take(&mut stage.actors).into_values() {
        let may_have_crashed = actor.session.is_closed() || stage.job.case.needs(Need::Superuser);
        suspects.extend(actor.session.key().filter(|_| may_have_crashed).map(|key| key.pid));
        let released = release(stage, actor).await;
        stage.has_strays |= !matches!(released, Ok(true));
        violation = violation.or(released.err());
    }
    if stage.lane.site.remote().is_some() {
        return violation.map_or(Ok(()), Err);
    }
    let server_is_used_again = stage.seat.is_some() || !stage.job.case.teardown.is_empty();
    if server_is_used_again && (stage.has_strays || stage.job.case.uses_password) {
        end_strays(stage).await?;
    }
    wait_out_a_crash(stage, suspects).await
}

async fn reset(stage: &Stage<'_>, session: &mut Session) -> Result<()> {
    if session.status() != Some(TxStatus::Idle) {
        session.query("ROLLBACK").await?;
    }
    // Only a server that may not be PostgreSQL is worth the round trip that looks for surplus replies.
    if stage.lane.site.remote().is_some() {
        session.discard().await
    } else {
        session.query("DISCARD ALL").await.map(drop)
    }
}

/// Whether it worked. Only a breach of the protocol is an error: a step may have been judged by another's answer.
fn worked(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if error.is::<Violation>() => Err(error),
        other => Ok(other.is_ok()),
    }
}

/// Ends a session so that nothing of it lasts. Returns whether its backend is known to be gone.
pub async fn end(stage: &Stage<'_>, session: &mut Session) -> Result<bool> {
    // A pooler may hand the backend on as it is.
    if stage.is_proxied() && stage.confinement() == Confinement::Session && session.is_ready() {
        worked(reset(stage, session).await)?;
    }
    worked(session.close().await)
}

/// Keeps a session for the next case, or ends it. Returns whether nothing of this case is left in it.
async fn release(stage: &mut Stage<'_>, Actor { mut session, endpoint, usual, .. }: Actor) -> Result<bool> {
    if usual && session.is_ready() && worked(reset(stage, &mut session).await)? {
        stage.lane.spare.push((endpoint.user, session));
        return Ok(true);
    }
    if session.is_ready() || session.is_closed() {
        return end(stage, &mut session).await;
    }
    // On a server that pgcase does not own, a cancel request is the only way to stop its own statement.
    if stage.lane.site.remote().is_some() {
        _ = within(PATIENCE, "cancelling", session.cancel(&endpoint)).await;
    }
    Ok(false)
}

/// Ends every client's backend but the owner's.
async fn end_strays(stage: &mut Stage<'_>) -> Result<()> {
    stage.lane.spare.clear();
    let others =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_port > 0 AND pid <> pg_backend_pid()";
    let (owner, mut poll) = (stage.lane.owner().await?, Poll::default());
    within(PATIENCE, "ending the case's backends", async {
        while !owner.query(others).await?.is_empty() {
            poll.pause().await;
        }
        Ok(())
    })
    .await
}

/// If one of these backends crashed, the shared server goes down now, and not under the next case.
async fn wait_out_a_crash(stage: &mut Stage<'_>, mut suspects: Vec<i32>) -> Result<()> {
    suspects.retain(|pid| !stage.lane.spare.iter().any(|(_, kept)| kept.key().is_some_and(|key| key.pid == *pid)));
    if let (Site::Shared(cluster, _), false) = (&mut stage.lane.site, suspects.is_empty()) {
        let reaped = async {
            cluster.primary.until_reaped(&suspects).await;
            Ok(())
        };
        within(PATIENCE, "waiting for the case's backends to end", reaped).await?;
    }
    Ok(())
}
