//! The `server` actions, on a case's own server.

use super::{stage::Stage, steps::Progress};
use crate::{session::Session, wait::Poll};
use anyhow::{Context, Result, ensure};
use case_dsl::{
    evidence::Answer,
    manifest::{Node, Process, Signal},
    plan::Control,
};
use nix::{sys::signal, unistd::Pid};

pub async fn act(
    stage: &mut Stage<'_>,
    name: &str,
    node: Node,
    control: &Control,
    progress: &mut Progress,
) -> Result<()> {
    let what = match control {
        Control::Stop(mode) => format!("{mode:?} stop of"),
        Control::Start(_) => "start".into(),
        Control::Restart(mode, _) => format!("{mode:?} restart of"),
        Control::Reload(_) => "reload".into(),
        Control::Promote => "promote".into(),
        Control::Signal(signal, process) => format!("signal {signal:?} to the {process:?} on"),
    };
    progress.sent = format!("{what} the {node:?}").to_lowercase();
    let answer = progress.answer.insert(Answer::default());
    // The owner connection would hold up a smart shutdown.
    if let Some(mut owner) = stage.lane.owner.take() {
        _ = owner.close().await;
    }
    let backend =
        stage.actors.get(name).filter(|actor| !actor.session.is_closed()).and_then(|actor| actor.session.key());
    let cluster = stage.lane.site.cluster()?;
    let server = cluster.server(node)?;
    if let Control::Start(settings) | Control::Restart(_, settings) | Control::Reload(settings) = control {
        server.configure(stage.values.settings(settings)?.iter().map(|(name, value)| (*name, value.as_str())))?;
    }
    match control {
        Control::Stop(mode) => server.stop(*mode).await?,
        Control::Start(_) => answer.errors.extend(server.start().await?),
        Control::Restart(mode, _) => {
            server.stop(*mode).await?;
            answer.errors.extend(server.start().await?);
        }
        Control::Reload(_) => server.reload().await?,
        Control::Promote => {
            server.promote().await?;
            until_true(&mut Session::connect(&cluster.owner(node)?).await?, "SELECT NOT pg_is_in_recovery()").await?;
        }
        Control::Signal(signal, Process::Postmaster) => server.signal(number(*signal)).await?,
        Control::Signal(signal, Process::Backend) => {
            let pid = backend.with_context(|| format!("session `{name}` has no backend any more"))?.pid;
            ensure!(pid > 1, "session `{name}` has the impossible pid {pid}");
            signal::kill(Pid::from_raw(pid), number(*signal))?;
        }
    }
    stage.values.port = cluster.primary.port.to_string();
    Ok(())
}

fn number(signal: Signal) -> signal::Signal {
    use signal::Signal::*;
    match signal {
        Signal::Hup => SIGHUP,
        Signal::Int => SIGINT,
        Signal::Quit => SIGQUIT,
        Signal::Term => SIGTERM,
        Signal::Kill => SIGKILL,
        Signal::Fpe => SIGFPE,
        Signal::Abrt => SIGABRT,
    }
}

async fn until_true(session: &mut Session, sql: &str) -> Result<()> {
    let mut poll = Poll::default();
    while session.value(sql).await?.as_deref() != Some("t") {
        poll.pause().await;
    }
    session.close().await
}

/// Waits until the standby has all that the primary has committed. If either takes no logins, there is nothing to
/// wait for, and the step's own login shows why.
pub async fn until_replayed(stage: &mut Stage<'_>) -> Result<()> {
    let Ok(primary) = stage.lane.owner().await else { return Ok(()) };
    let position =
        primary.value("SELECT pg_current_wal_flush_lsn()").await?.context("the primary has no WAL position")?;
    let Ok(mut standby) = Session::connect(&stage.lane.site.owner(Node::Standby)?).await else { return Ok(()) };
    until_true(&mut standby, &format!("SELECT NOT pg_is_in_recovery() OR pg_last_wal_replay_lsn() >= '{position}'"))
        .await
}
