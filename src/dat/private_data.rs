//! The bytes that travel with a connect, an accept or a reject.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::event::Opaque;
use crate::transport::PrivateDataLimits;

const CAPACITY: usize = 256;

/// The most that a DAT 1.2 program sends or is told of. These are the stock 1.2 provider's sizes: its
/// server never sees more of a connect, and its programs may have no room for more.
pub const DAT_1_CONNECT: usize = 48;
pub const DAT_1_ACCEPT: usize = 196;

pub fn within_dat_1(limits: PrivateDataLimits) -> PrivateDataLimits {
    let (connect, accept) = (limits.connect.min(DAT_1_CONNECT), limits.accept.min(DAT_1_ACCEPT));
    PrivateDataLimits { connect, accept, ..limits }
}

/// Holds private data that the consumer gets a pointer to. Consumers write to it, cast it to a
/// structure, and read past its size, so it is aligned and the rest is zero.
#[repr(align(16))]
pub struct PrivateDataBuffer([AtomicU8; CAPACITY]);

impl PrivateDataBuffer {
    pub const fn empty() -> Self {
        Self([const { AtomicU8::new(0) }; CAPACITY])
    }

    /// Replaces the contents with `data`.
    pub fn fill(&self, data: &[u8]) -> PrivateData {
        let padded = data.iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(padded).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        self.first(data.len().min(CAPACITY))
    }

    pub fn first(&self, size: usize) -> PrivateData {
        PrivateData { start: Opaque::new(self.0.as_ptr()), size: size as u32 }
    }
}

/// What the consumer is told of a [`PrivateDataBuffer`].
#[derive(Clone, Copy)]
pub struct PrivateData {
    pub start: Opaque,
    pub size: u32,
}

impl PrivateData {
    pub const NULL: Self = Self { start: Opaque::NULL, size: 0 };

    /// Size 0 with a pointer to zeros: some consumers read the data before they look at the event.
    pub fn empty() -> Self {
        static ZEROS: PrivateDataBuffer = PrivateDataBuffer::empty();
        ZEROS.first(0)
    }
}
