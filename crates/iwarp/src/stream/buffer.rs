//! Staging buffers. A connection holds one only while bytes wait in it, so an idle one has none.
#![forbid(unsafe_code)]

use std::collections::TryReserveError;

use rustix_futex_sync::Mutex;

use crate::frame::MAX_FRAME;

/// Whatever part of a frame is waiting, a whole one fits behind it.
const CAPACITY: usize = 2 * MAX_FRAME;
const MAX_SPARES: usize = 8;

/// The buffers that an adapter's connections share.
#[derive(Default)]
pub struct BufferPool(Mutex<Vec<Vec<u8>>>);

/// A queue of bytes.
#[derive(Default)]
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..self.end]
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Room for `size` more bytes, which `grow` then adds. Neither `size` nor the waiting bytes may
    /// exceed a frame. `None` means that memory has run out.
    #[inline]
    pub fn room(&mut self, size: usize, pool: &BufferPool) -> Option<&mut [u8]> {
        if self.storage.is_empty() {
            let spare = pool.0.lock().pop();
            self.storage = spare.or_else(allocate)?;
        } else if self.end + size > CAPACITY {
            self.storage.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        Some(&mut self.storage[self.end..][..size])
    }

    pub fn grow(&mut self, size: usize) {
        self.end += size;
    }

    pub fn consume(&mut self, size: usize) {
        self.start += size;
        if self.is_empty() {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Gives the storage back if nothing waits in it.
    #[inline]
    pub fn release(&mut self, pool: &BufferPool) {
        if self.is_empty() && !self.storage.is_empty() {
            let storage = std::mem::take(&mut self.storage);
            let mut spares = pool.0.lock();
            if spares.len() < MAX_SPARES {
                spares.push(storage);
            }
        }
    }
}

#[cold]
fn allocate() -> Option<Vec<u8>> {
    let mut storage = Vec::new();
    storage.try_reserve_exact(CAPACITY).ok()?;
    storage.resize(CAPACITY, 0);
    Some(storage)
}

/// Whole frames that wait for a receive, in the order they came.
#[derive(Default)]
pub struct HeldFrames {
    frames: Vec<u8>,
    start: usize,
}

impl HeldFrames {
    pub fn bytes(&self) -> &[u8] {
        &self.frames[self.start..]
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn push(&mut self, frame: &[u8]) -> Result<(), TryReserveError> {
        if self.start > self.frames.len() / 2 {
            self.frames.drain(..self.start);
            self.start = 0;
        }
        self.frames.try_reserve(frame.len())?;
        self.frames.extend_from_slice(frame);
        Ok(())
    }

    pub fn consume(&mut self, size: usize) {
        self.start += size;
        if self.start == self.frames.len() {
            *self = Self::default();
        }
    }
}
