//! Answers `dtest-rs stat`. While the process has an adapter open, a thread of ours describes the
//! objects to each reader that its socket admits. Nothing is recorded for it on the data path.
#![forbid(unsafe_code)]

mod server;

use std::{
    env, process,
    sync::Weak,
    time::{Duration, Instant},
};

use daplrs_stat::{Adapter, Snapshot};
use dat_conf::variables::DAPLRS_STAT;

use self::server::Server;
use crate::{
    config::variables::warn_once,
    logging::{self, ADAPTER},
    sync::Backoff,
    sys::GlobalMutex,
};

const WAIT_FOR_ONE_LOCK: Duration = Duration::from_millis(50);
const WAIT_FOR_ALL_LOCKS: Duration = Duration::from_secs(1);

/// An open adapter.
pub trait Describe: Send + Sync {
    /// `None` once it is closed.
    fn describe(&self, wait: &mut LockWait) -> Option<Adapter>;
}

/// How long one snapshot may still wait for locks. A thread of the job that hangs may hold any.
pub struct LockWait(Duration);

impl LockWait {
    /// `None` if the lock stays taken.
    pub fn lock<G>(&mut self, try_lock: impl Fn() -> Option<G>) -> Option<G> {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let (guard, waited) = (try_lock(), start.elapsed());
            if guard.is_some() || waited >= self.0.min(WAIT_FOR_ONE_LOCK) {
                self.0 = self.0.saturating_sub(waited);
                return guard;
            }
            backoff.pause();
        }
    }
}

struct Published {
    adapters: Vec<Weak<dyn Describe>>,
    server: Option<Server>,
    /// The process that the other fields belong to.
    process: u32,
}

static PUBLISHED: GlobalMutex<Published> =
    GlobalMutex::new(Published { adapters: Vec::new(), server: None, process: 0 });

/// Runs `change` on this process's list. A forked child starts with an empty one.
fn with_published<R>(change: impl FnOnce(&mut Published) -> R) -> R {
    let mut published = PUBLISHED.lock();
    if published.process != process::id() {
        *published = Published { adapters: Vec::new(), server: None, process: process::id() };
    }
    change(&mut published)
}

/// Keeps an adapter in the snapshots. The server ends with the last of these.
pub struct Publication(Weak<dyn Describe>);

impl Publication {
    /// `None` if `DAPLRS_STAT` is off. If the server cannot start, the next open tries again.
    pub fn new(adapter: Weak<dyn Describe>) -> Option<Self> {
        if cfg!(loom) || !is_enabled() {
            return None;
        }
        let has_server = with_published(|published| {
            published.adapters.push(adapter.clone());
            published.server.is_some()
        });
        if !has_server {
            match Server::start(snapshot) {
                // One that another thread has started meanwhile ends outside the lock.
                Ok(server) => drop(with_published(|published| published.server.replace(server))),
                Err(why) => log::debug!(target: ADAPTER, "dtest-rs stat gets no answer: {why}"),
            }
        }
        Some(Self(adapter))
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        drop(with_published(|Published { adapters, server, .. }| {
            adapters.retain(|adapter| !adapter.ptr_eq(&self.0));
            adapters.shrink_to_fit();
            server.take_if(|_| adapters.is_empty())
        }));
    }
}

fn is_enabled() -> bool {
    let value = env::var_os(DAPLRS_STAT).unwrap_or_default();
    match value.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "on" | "1" => true,
        "off" | "0" => false,
        _ => {
            warn_once(format!("{DAPLRS_STAT}={value:?} is neither on nor off; using on"));
            true
        }
    }
}

fn snapshot() -> Snapshot {
    let adapters = with_published(|published| published.adapters.clone());
    let wait = &mut LockWait(WAIT_FOR_ALL_LOCKS);
    Snapshot {
        version: env!("CARGO_PKG_VERSION").into(),
        adapters: adapters.iter().filter_map(|adapter| adapter.upgrade()?.describe(wait)).collect(),
        errors: logging::ERRORS_SO_FAR.lines(),
        connection_events: logging::CONNECTION_EVENTS.lines(),
    }
}
