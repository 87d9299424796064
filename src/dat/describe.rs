//! What the objects share in describing themselves to `dtest-rs stat`.
#![forbid(unsafe_code)]

use std::time::Instant;

use daplrs_stat::{Adapter, Locked};

use crate::{
    handle::{Handle, Kind},
    stat::LockWait,
};

/// The description of one adapter, to which each of its objects adds itself.
pub struct Description<'a> {
    pub adapter: Adapter,
    pub wait: &'a mut LockWait,
}

impl Description<'_> {
    /// Takes a lock of `object`. If that stays taken, the object is listed as locked instead.
    pub fn lock<G>(&mut self, object: Handle, try_lock: impl Fn() -> Option<G>) -> Option<G> {
        let guard = self.wait.lock(try_lock);
        if let (None, Some(kind)) = (&guard, object.kind()) {
            self.adapter.locked.push(Locked { kind: kind_name(kind), handle: name(object) });
        }
        guard
    }
}

pub fn name(handle: Handle) -> daplrs_stat::Handle {
    format!("{:p}", handle.raw())
}

pub fn milliseconds_since(start: Instant) -> u64 {
    start.elapsed().as_millis() as u64
}

fn kind_name(kind: Kind) -> String {
    format!("{kind:?}").to_uppercase()
}
