//! Trial queue pairs: no attribute says which sizes a device grants together, so we try.

use std::{io, mem, ptr};

use rdma_sys::*;
use rustc_hash::FxHashMap;
use rustix_futex_sync::Mutex;

use super::{Raw, destroy};

const REMEMBERED_TRIALS: usize = 256;

/// The owner keeps the device open.
pub struct Trials {
    zone: Raw<ibv_pd>,
    completions: Raw<ibv_cq>,
    /// The inline size that was granted with a type and sizes.
    trials: Mutex<FxHashMap<[u32; 6], u32>>,
}

impl Trials {
    /// `entries` is the size of their completion queue.
    pub fn new(context: Raw<ibv_context>, entries: i32) -> io::Result<Self> {
        // SAFETY: the context is open, and each object is ours once made.
        unsafe {
            let completions =
                ibv_create_cq(context.get(), entries, ptr::null_mut(), ptr::null_mut(), 0);
            let completions = Raw::new(completions)?;
            let zone = Raw::new(ibv_alloc_pd(context.get())).inspect_err(|_| {
                ibv_destroy_cq(completions.get());
            })?;
            Ok(Self { zone, completions, trials: Mutex::default() })
        }
    }

    /// The most inline data, up to that of `sizes`, with which the other sizes are granted.
    pub fn fit_inline(&self, sizes: ibv_qp_cap, qp_type: ibv_qp_type::Type) -> io::Result<u32> {
        let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
            sizes;
        let key = [qp_type, max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data];
        let mut trials = self.trials.lock();
        if let Some(&granted) = trials.get(&key) {
            return Ok(granted);
        }
        let attempt =
            |max_inline_data| self.attempt(ibv_qp_cap { max_inline_data, ..sizes }, qp_type);
        let mut works = max_inline_data;
        if attempt(works).is_err() {
            attempt(0)?;
            let mut fails = mem::take(&mut works);
            while works + 1 < fails {
                let between = works.midpoint(fails);
                *if attempt(between).is_ok() { &mut works } else { &mut fails } = between;
            }
        }
        if trials.len() == REMEMBERED_TRIALS {
            trials.clear();
        }
        trials.insert(key, works);
        Ok(works)
    }

    fn attempt(&self, cap: ibv_qp_cap, qp_type: ibv_qp_type::Type) -> io::Result<()> {
        let mut wanted = ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: self.completions.get(),
            recv_cq: self.completions.get(),
            srq: ptr::null_mut(),
            cap,
            qp_type,
            sq_sig_all: 0,
        };
        // SAFETY: the zone and the completion queue are alive, and nobody else sees the queue pair.
        unsafe {
            let trial = Raw::new(ibv_create_qp(self.zone.get(), &mut wanted))?;
            destroy("a trial queue pair", || ibv_destroy_qp(trial.get()));
        }
        Ok(())
    }
}

impl Drop for Trials {
    fn drop(&mut self) {
        // SAFETY: no trial outlives its call, and the context is still open.
        unsafe {
            destroy("a completion queue", || ibv_destroy_cq(self.completions.get()));
            destroy("a protection domain", || ibv_dealloc_pd(self.zone.get()));
        }
    }
}
