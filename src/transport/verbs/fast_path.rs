//! Decides whether a post goes straight to the device, with the caller's own scatter list.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::emulation::PostPath;
use crate::transport::Sge;

pub struct FastPath {
    /// The length that each segment must exceed: 0 while the path is enabled, and `u32::MAX` while it
    /// is not. So one comparison also sends an empty segment to the slow path.
    floor: AtomicU32,
    max_sge: u32,
}

impl FastPath {
    pub fn new(path: PostPath, max_sge: u32) -> Self {
        Self { floor: AtomicU32::new(floor(path)), max_sge }
    }

    /// Called only within a post, and posts to one queue never overlap.
    pub fn set(&self, path: PostPath) {
        self.floor.store(floor(path), Relaxed);
    }

    pub fn is_enabled(&self) -> bool {
        self.floor.load(Relaxed) == 0
    }

    #[inline(always)]
    pub fn takes(&self, segments: &[Sge]) -> bool {
        let floor = self.floor.load(Relaxed);
        match segments {
            [only] => only.length > floor,
            list => {
                (1..=self.max_sge as usize).contains(&list.len())
                    && list.iter().all(|segment| segment.length > floor)
            }
        }
    }
}

fn floor(path: PostPath) -> u32 {
    if path == PostPath::Direct { 0 } else { u32::MAX }
}
