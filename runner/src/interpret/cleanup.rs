//! Clears a case away, and makes sure that it left nothing for the next one to trip over.

use super::{release, stage::Stage};
use crate::{
    session::{Request, Session},
    target::{Baseline, Site},
    wait::{PATIENCE, within},
};
use anyhow::{Context, Result, bail};
use case_dsl::{
    evidence::Cleanup,
    manifest::{Need, Node},
};

pub async fn run(mut stage: Stage<'_>) -> Cleanup {
    let (mut done, mut errors) = (Vec::new(), Vec::new());
    let mut note = |outcome: Result<()>| errors.extend(outcome.err().map(|error| format!("{error:#}")));
    note(release::all(&mut stage).await);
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
    errors.extend(release::end(stage, &mut session).await.err());
    errors
}

async fn drop_objects(stage: &mut Stage<'_>, done: &mut Vec<String>) -> Result<()> {
    let (schema, database) = (&stage.values.schema, &stage.values.database);
    let superuser = stage.job.case.needs(Need::Superuser);
    let (mut sql, mut dropped) = (String::new(), None);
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
            sql = format!("DROP SCHEMA {schema} CASCADE");
            dropped = Some(format!("dropped schema {schema}"));
        }
        _ => {}
    }
    let request = match stage.lane.site {
        Site::Shared(..) if stage.takes_spare_schema() => {
            stage.lane.has_spare_schema = true;
            Baseline::glance_between(&sql, &stage.create_schema())
        }
        Site::Shared(..) => Baseline::glance_between(&sql, ""),
        _ if sql.is_empty() => return Ok(()),
        _ => Request::simple(sql),
    };
    let endpoint = stage.lane.site.owner(Node::Primary)?;
    let owner = stage.lane.owner().await?;
    let outcome = owner.run(request).await;
    if outcome.is_err() && !owner.is_ready() && !owner.is_closed() {
        _ = within(PATIENCE, "cancelling", owner.cancel(&endpoint)).await;
    }
    let rows = outcome
        .with_context(|| format!("cannot drop schema {schema}, which the case must leave in place and unlocked"))?;
    done.extend(dropped);
    if let (Site::Shared(_, baseline), Some(owner)) = (&mut stage.lane.site, &mut stage.lane.owner)
        && let left @ [_, ..] = &baseline.compare(owner, &rows, superuser).await?[..]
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
