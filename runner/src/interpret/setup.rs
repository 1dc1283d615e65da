//! Runs a case's `setup`, each statement as a query of its own.

use super::stage::Stage;
use crate::{
    session::Request,
    wait::{PATIENCE, within},
};
use anyhow::{Context, Result};
use case_dsl::plan::DEFAULT_SESSION;

pub async fn run(stage: &mut Stage<'_>) -> Result<()> {
    let statements: Vec<_> = stage.job.case.setup.iter().enumerate().collect();
    let label = |(index, sql): &(usize, &String)| format!("setup {} (`{sql}`)", index + 1);
    // Sent together, later statements run even if an earlier one fails, which only a disposable server can afford.
    // A COPY FROM STDIN would take the next one for its data.
    let together =
        stage.lane.site.remote().is_none() && !statements.iter().any(|(_, sql)| sql.to_lowercase().contains("stdin"));
    for batch in statements.chunks(if together { statements.len().max(1) } else { 1 }) {
        for statement in batch {
            let send = async { stage.send(DEFAULT_SESSION, Request::simple(stage.values.sql(statement.1)?)).await };
            within(PATIENCE, "logging in", send).await.with_context(|| label(statement))?;
        }
        for statement in batch {
            stage.opened(DEFAULT_SESSION)?.session.next_rows().await.with_context(|| label(statement))?;
        }
    }
    Ok(())
}
