//! Waiting for conditions, always under a deadline.

use anyhow::Result;
use std::{fmt, time::Duration};

/// How long the runner's own work on a server may take: a login, a schema, a cleanup.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct TooLong(String, Duration);

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} took more than {:?}", self.0, self.1)
    }
}

impl std::error::Error for TooLong {}

pub async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| TooLong(what.into(), limit))?
}

/// The pause between two looks at a condition. It grows with the wait, so a quick change is seen at once and a slow
/// one costs little.
#[derive(Default)]
pub struct Poll(u32);

impl Poll {
    pub async fn pause(&mut self) {
        self.0 += 1;
        // A zero-length sleep ends at the timer's next tick, within a millisecond.
        tokio::time::sleep(Duration::from_micros(1 + 1000 * u64::from(self.0 / 32).min(20))).await;
    }
}

/// Runs file work off the thread that drives the sessions.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
