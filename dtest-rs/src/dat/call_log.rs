//! A record of the control calls: what each cost, which frees failed, and which call is stuck.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use dat_abi::DAT_RETURN;
use serde::Serialize;

use super::words;
use crate::failure::{Failure, Result};

#[derive(Clone, Serialize)]
pub struct Cost {
    pub call: &'static str,
    pub calls: u32,
    pub total_us: f64,
}

struct CallLog {
    costs: Vec<Cost>,
    running: Option<(&'static str, Instant)>,
    failed_free: Option<Failure>,
}

fn call_log() -> MutexGuard<'static, CallLog> {
    static CALL_LOG: Mutex<CallLog> =
        Mutex::new(CallLog { costs: Vec::new(), running: None, failed_free: None });
    CALL_LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`, which takes no time limit of its own, where [`stuck`] can see it.
pub fn watched<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    call_log().running = Some((name, Instant::now()));
    let result = work();
    call_log().running = None;
    result
}

/// Makes the DAT call `name`, and records its cost if it succeeds.
pub fn call(name: &'static str, call: impl FnOnce() -> DAT_RETURN) -> Result<()> {
    let (status, time) = watched(name, || {
        let start = Instant::now();
        (call(), start.elapsed())
    });
    words::check(name, status)?;
    let total_us = time.as_secs_f64() * 1e6;
    let costs = &mut call_log().costs;
    match costs.iter_mut().find(|cost| cost.call == name) {
        Some(cost) => (cost.calls, cost.total_us) = (cost.calls + 1, cost.total_us + total_us),
        None => costs.push(Cost { call: name, calls: 1, total_us }),
    }
    Ok(())
}

/// [`call`] for a destructor: the first failure is kept for [`check_frees`].
pub fn release(name: &'static str, free: impl FnOnce() -> DAT_RETURN) {
    if let Err(failure) = call(name, free) {
        call_log().failed_free.get_or_insert(failure);
    }
}

pub fn check_frees() -> Result<()> {
    call_log().failed_free.take().map_or(Ok(()), Err)
}

pub fn costs() -> Vec<Cost> {
    call_log().costs.clone()
}

/// The call that has been running for longer than `limit`, if any.
pub fn stuck(limit: Duration) -> Option<&'static str> {
    call_log().running.filter(|(_, since)| since.elapsed() > limit).map(|(name, _)| name)
}
