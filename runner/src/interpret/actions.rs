//! Does what a step says. Judging what comes back is `check`'s job.

use super::{control, stage::Stage, steps::Progress};
use crate::{
    check::{self, Verdict},
    session::{Request, Session},
    wait::Poll,
};
use anyhow::{Context, Result};
use case_dsl::{
    expect::Expect,
    manifest::Node,
    plan::{Action, Sql, Step, Until},
    sql::literal,
    wire::Message,
};
use std::time::Duration;

/// Whether the step takes in what its session has received.
pub fn collects(action: &Action) -> bool {
    use Action::*;
    matches!(action, Sql(_) | WaitResult | WaitClosed | Connect(_) | Until(_) | Wire(_)) && !action.is_pending()
}

pub async fn act(stage: &mut Stage<'_>, step: &Step, expect: &Expect, progress: &mut Progress) -> Result<()> {
    let name = step.session.as_str();
    match &step.action {
        Action::Sql(sql) => {
            // SQL that is only observed came from no manifest, so `${...}` in it is just text.
            let text = if stage.job.judge { stage.values.statement(&sql.text, &sql.bind)? } else { sql.text.clone() };
            let request = match (&sql.params, &sql.copy_in) {
                (Some(params), _) => Request::extended(text, stage.values.params(params)?),
                (None, Some(data)) => Request::copy(text, data.clone()),
                (None, None) => Request::simple(text),
            };
            progress.sent = request.to_string();
            progress.sent = stage.send(name, request).await?;
            if sql.until != Until::Finished {
                return watch(stage, name, sql, progress).await;
            }
        }
        Action::Wire(written) => {
            let messages = written.iter().map(|message| stage.values.message(message)).collect::<Result<_>>()?;
            progress.sent = stage.send(name, Request::wire(messages)).await?;
            if written.iter().any(|message| matches!(message, Message::Raw(_))) {
                stage.opened(name)?.session.until_replies(expect.replies.as_ref().map_or(0, Vec::len)).await?;
            }
        }
        Action::WaitResult => progress.sent = "wait for the result".into(),
        Action::WaitClosed => {
            progress.sent = "wait until the server closes the session".into();
            stage.opened(name)?.session.until_closed().await?;
        }
        Action::Connect(login) => {
            progress.sent = "log in".into();
            if login.on == Node::Standby {
                control::until_replayed(stage).await?;
            }
            let endpoint = &stage.connect(name, login).await?.endpoint;
            progress.sent = format!("log in as {} to {}", endpoint.user, endpoint.database);
        }
        Action::Until(sql) => return until(stage, name, sql, expect, progress).await,
        Action::Cancel => {
            progress.sent = "send a cancel request".into();
            let actor = stage.opened(name)?;
            return actor.session.cancel(&actor.endpoint).await;
        }
        Action::Disconnect => {
            progress.sent = "drop the connection".into();
            stage.has_strays = true;
            stage.opened(name)?.session.disconnect();
            return Ok(());
        }
        Action::Idle(ms) => {
            progress.sent = format!("stay idle for {ms} ms");
            tokio::time::sleep(Duration::from_millis(*ms)).await;
            return Ok(());
        }
        Action::Server(node, control) => return control::act(stage, name, *node, control, progress).await,
    }
    conclude(&mut stage.opened(name)?.session, expect).await
}

/// Waits for the answer. That a session is open, or that no more replies come, takes a round trip to show.
async fn conclude(session: &mut Session, expect: &Expect) -> Result<()> {
    session.finish().await?;
    if expect.closed.is_some() || expect.replies.is_some() {
        session.fence().await?;
    }
    Ok(())
}

async fn until(stage: &mut Stage<'_>, name: &str, sql: &str, expect: &Expect, progress: &mut Progress) -> Result<()> {
    let (sql, mut poll) = (stage.values.sql(sql)?, Poll::default());
    progress.sent = sql.clone();
    loop {
        // A server that is starting or recovering refuses logins, and waiting for it is one use of `until`.
        match stage.send(name, Request::simple(sql.clone())).await {
            Ok(sent) => {
                progress.sent = sent;
                let session = &mut stage.opened(name)?.session;
                conclude(session, expect).await?;
                let answer = progress.answer.insert(session.take());
                if answer.closed || !check::answer(expect, answer).iter().any(Verdict::failed) {
                    progress.verdicts.clear();
                    return Ok(());
                }
            }
            Err(error) => progress.verdicts = vec![Verdict::new("login", "accepted", format!("{error:#}"), false)],
        }
        poll.pause().await;
    }
}

/// Asks the server about a statement until it is blocked, or running.
async fn watch(stage: &mut Stage<'_>, name: &str, sql: &Sql, progress: &mut Progress) -> Result<()> {
    let proxied = stage.is_proxied();
    let actor = stage.opened(name)?;
    let (node, key) = (actor.node, actor.session.key());
    let who = match &actor.endpoint.application_name {
        Some(tag) if proxied => format!("application_name = {}", literal(Some(tag))),
        _ => format!("pid = {}", key.context("the server gave the session no pid to look for")?.pid),
    };
    let state = match sql.until {
        Until::Blocked => "cardinality(pg_blocking_pids(pid) || pg_safe_snapshot_blocking_pids(pid)) > 0",
        // A signal that comes before the sleep begins would interrupt something else.
        _ if sql.text.to_lowercase().contains("pg_sleep") => "wait_event_type IN ('Timeout', 'Lock')",
        _ => "state = 'active'",
    };
    let question = format!("SELECT 1 FROM pg_stat_activity WHERE {who} AND {state}");
    let mut on_standby = None;
    let owner = match node {
        Node::Primary => stage.lane.owner().await?,
        Node::Standby => on_standby.insert(Session::connect(&stage.lane.site.owner(node)?).await?),
    };
    let session = &mut stage.actors.get_mut(name).context("the session is not open")?.session;
    let mut poll = Poll::default();
    let seen = loop {
        tokio::select! {
            biased;
            finished = session.finish() => break finished.map(|()| false)?,
            () = poll.pause() => {}
        }
        if !owner.query(&question).await.context("cannot ask the server what the session does")?.is_empty() {
            break true;
        }
    };
    if sql.until == Until::Blocked {
        let waits = "waits for another session";
        progress.verdicts.push(Verdict::new("blocks", waits, if seen { waits } else { "finished" }, seen));
    }
    if let Some(owner) = &mut on_standby {
        owner.close().await?;
    }
    Ok(())
}
