//! The benchmark's floor: the SQL of its cases, sent with nothing checked and nothing written.
//!
//! Usage: `bare_client URL CASES CONNECTIONS fresh|reused`

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use std::cell::Cell;
use tokio_postgres::{Client, NoTls};

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, cases, connections, sessions] = <&[String; 4]>::try_from(&arguments[..]).context("four arguments")?;
    let left = Cell::new(cases.parse::<usize>()?);
    let lane = async || {
        let (owner, mut kept) = (connect(url).await?, None);
        while let Some(number) = left.get().checked_sub(1) {
            left.set(number);
            owner.batch_execute(&format!("CREATE SCHEMA case_{number}")).await?;
            let session = if let Some(session) = kept.take() { session } else { connect(url).await? };
            session.batch_execute(&format!("SET search_path = case_{number}")).await?;
            session.batch_execute("CREATE TABLE item (id int PRIMARY KEY)").await?;
            for _ in 0..2 {
                _ = session.batch_execute("INSERT INTO item VALUES (1)").await;
            }
            if sessions == "reused" {
                kept.insert(session).batch_execute("DISCARD ALL").await?;
            }
            owner.batch_execute(&format!("DROP SCHEMA case_{number} CASCADE")).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..connections.parse()?).map(|_| lane())).await.map(drop)
}
