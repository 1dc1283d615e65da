//! A target's idle lanes, and when to open another.

use super::lane::Lane;
use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::Semaphore;

/// How long no lane may come free before that is taken to mean that their cases wait rather than work.
const PATIENCE: Duration = Duration::from_millis(60);

/// With this many cases for each lane, a run is long enough to pay for lanes that fill a core's idle moments.
const LONG_RUN: usize = 250;

/// Catalogs grow with every dropped table and nothing vacuums them, so a server is replaced after this many cases.
const CASES_PER_LANE: usize = 2500;

/// What a run has, over all its targets.
#[derive(Clone, Default)]
pub struct Census {
    lanes: Count,
    planned: Count,
}

type Count = Arc<AtomicUsize>;

impl Census {
    pub fn plan(&self, cases: usize) {
        self.planned.fetch_add(cases, Relaxed);
    }

    /// Whether another lane is worth its start, although none is stalled.
    fn has_room(&self, cores: usize) -> bool {
        let lanes = self.lanes.load(Relaxed);
        lanes < cores || (lanes < cores.saturating_mul(2) && self.planned.load(Relaxed) > LONG_RUN * lanes)
    }
}

pub struct Pool {
    idle: Mutex<Vec<(Lane, Seat)>>,
    /// One permit for each idle lane. Waiters are served in order.
    available: Semaphore,
    own: Count,
    all: Census,
    begun: AtomicUsize,
    most: usize,
}

/// The right to have one lane.
pub struct Seat([Count; 2]);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.iter().for_each(|count| _ = count.fetch_sub(1, Relaxed));
    }
}

impl Pool {
    pub fn new(all: Census, most: usize) -> Self {
        Self { idle: Mutex::default(), available: Semaphore::new(0), own: Count::default(), all, begun: 0.into(), most }
    }

    pub fn seat(&self) -> Seat {
        Seat([&self.own, &self.all.lanes].map(|count| {
            count.fetch_add(1, Relaxed);
            count.clone()
        }))
    }

    /// A seat, with an idle lane or else for a new one. Lanes are added at once up to one per core, and beyond that
    /// only in a long run or while cases wait: starting a server costs as much as a dozen quick cases.
    pub async fn take(&self, cores: usize) -> (Option<Lane>, Seat) {
        let mut stalled = false;
        loop {
            let permit = match self.available.try_acquire() {
                Ok(permit) => permit,
                Err(_) => {
                    let own = self.own.load(Relaxed);
                    let before = self.begun.load(Relaxed);
                    if own == 0 || (own < self.most && (stalled || self.all.has_room(cores))) {
                        return (None, self.seat());
                    }
                    match tokio::time::timeout(PATIENCE, self.available.acquire()).await {
                        Ok(Ok(permit)) => permit,
                        _ => {
                            // Lanes that are still starting have not had their turn yet.
                            stalled = before > 0 && before == self.begun.load(Relaxed);
                            continue;
                        }
                    }
                }
            };
            permit.forget();
            if let Some((lane, seat)) = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop() {
                return (Some(lane), seat);
            }
        }
    }

    /// Notes that a lane has begun a case.
    pub fn started(&self) {
        self.begun.fetch_add(1, Relaxed);
    }

    pub fn put(&self, lane: Lane, seat: Seat) {
        if lane.cases_run < CASES_PER_LANE {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((lane, seat));
            self.available.add_permits(1);
        }
    }
}
