//! Clears a case away, and makes sure that it left nothing for the next one to trip over.

use super::stage::{Actor, Stage};
use crate::{
    session::{Request, Session, Violation},
    target::{Confinement, Site},
    wait::{PATIENCE, Poll, within},
};
use anyhow::{Context, Result, bail};
use case_dsl::{
    evidence::Cleanup,
    expect::TxStatus,
    manifest::{Need, Node},
};

pub async fn run(mut stage: Stage<'_>) -> Cleanup {
    let (mut done, mut errors) = (Vec::new(), Vec::new());
    let mut note = |outcome: Result<()>| errors.extend(outcome.err().map(|error| format!("{error:#}")));
    note(end_sessions(&mut stage).await);
    if stage.has_schema && !stage.job.case.teardown.is_empty() {
        teardown(&mut stage).await.into_iter().for_each(|error| note(Err(error)));
    }
    note(drop_objects(&mut stage, &mut done).await);
    if let Site::Shared(cluster, _) = &mut stage.lane.site
        && !errors.is_empty()
    {
        if !cluster.primary.is_running() || stage.lane.owner.as_ref().is_none_or(Session::is_closed) {
            errors.insert(
                0,
                "the shared server or its owner connection went down; a case that does this needs \"server\": {}"
                    .into(),
            );
        }
        done.push("discarded the shared server".into());
    }
    if let Some(seat) = stage.seat.filter(|_| errors.is_empty()) {
        stage.job.target.give_back(stage.lane, seat);
    }
    Cleanup { passed: errors.is_empty(), done, errors }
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
async fn end(stage: &Stage<'_>, session: &mut Session) -> Result<bool> {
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

async fn end_sessions(stage: &mut Stage<'_>) -> Result<()> {
    let (own_server, mut violation) = (stage.seat.is_none(), None);
    let mut suspects = Vec::new();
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
    let matters = !own_server || !stage.job.case.teardown.is_empty();
    if matters && (stage.has_strays || stage.job.case.uses_password) {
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
        .await?;
    }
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

/// Runs every statement, whatever the earlier ones did, on a connection that no later case will see.
async fn teardown(stage: &mut Stage<'_>) -> Vec<anyhow::Error> {
    let open = async {
        let owner = stage.lane.site.owner(Node::Primary)?;
        let mut session = Session::connect(&stage.confine(owner)).await?;
        stage.settle(&mut session).await.map(|()| session)
    };
    let mut session = match open.await.context("teardown") {
        Ok(session) => session,
        Err(error) => return vec![error],
    };
    let mut errors = Vec::new();
    for (index, sql) in stage.job.case.teardown.iter().enumerate() {
        let run =
            async { session.run(stage.confined(Request::simple(stage.values.sql(sql)?), session.status())).await };
        errors.extend(run.await.with_context(|| format!("teardown {} (`{sql}`)", index + 1)).err());
        if !session.is_ready() {
            return errors;
        }
    }
    errors.extend(end(stage, &mut session).await.err());
    errors
}

async fn drop_objects(stage: &mut Stage<'_>, done: &mut Vec<String>) -> Result<()> {
    let (schema, database) = (&stage.values.schema, &stage.values.database);
    let superuser = stage.job.case.needs(Need::Superuser);
    let (mut sql, mut dropped) = (Vec::new(), None);
    match &mut stage.lane.site {
        Site::Own(cluster) => {
            done.push(format!("discarded the case's own server, with schema {schema}"));
            return if cluster.primary.is_running() && !cluster.primary.is_stopping() {
                prepared(stage).await
            } else {
                Ok(())
            };
        }
        _ if stage.has_database => {
            stage
                .lane
                .owner()
                .await?
                .query(format!("DROP DATABASE {database}"))
                .await
                .context("cannot drop the case's database")?;
            done.push(format!("dropped database {database}, with schema {schema}"));
        }
        _ if stage.has_schema => {
            sql.push(format!("DROP SCHEMA {schema} CASCADE"));
            dropped = Some(format!("dropped schema {schema}"));
        }
        _ => {}
    }
    if let Site::Shared(_, baseline) = &stage.lane.site {
        sql.push(baseline.query().into());
    }
    if sql.is_empty() {
        return Ok(());
    }
    let endpoint = stage.lane.site.owner(Node::Primary)?;
    let owner = stage.lane.owner().await?;
    let outcome = owner.query(sql.join("; ")).await;
    if outcome.is_err() && !owner.is_ready() && !owner.is_closed() {
        _ = within(PATIENCE, "cancelling", owner.cancel(&endpoint)).await;
    }
    let rows = outcome
        .with_context(|| format!("cannot drop schema {schema}, which the case must leave in place and unlocked"))?;
    done.extend(dropped);
    if let (Site::Shared(_, baseline), Some(owner)) = (&mut stage.lane.site, &mut stage.lane.owner)
        && let left @ [_, ..] = &baseline.compare(owner, rows, superuser).await?[..]
    {
        bail!(
            "the case left behind, or changed: {}; undo that in `teardown`, or give the case \"server\": {{}}",
            left.join(", ")
        );
    }
    Ok(())
}

/// A prepared transaction goes with its server, but a case that leaves one has not finished what it began.
async fn prepared(stage: &mut Stage<'_>) -> Result<()> {
    let allowed =
        stage.job.case.server.as_ref().is_some_and(|spec| spec.settings.contains_key("max_prepared_transactions"));
    if allowed
        && let Ok(owner) = stage.lane.owner().await
        && let Some(name) = owner.value("SELECT gid FROM pg_prepared_xacts").await?
    {
        bail!("the case left the prepared transaction `{name}` behind; commit it or roll it back");
    }
    Ok(())
}
