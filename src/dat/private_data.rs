//! The bytes that travel with a connect, an accept or a reject.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::event::Opaque;

/// DAT major and minor version, then the provider's. The stock provider puts these before a
/// consumer's reject data, and they are all that tells its reject from "nobody listens" on iWARP.
const REJECT_PREFIX: [u8; 4] = [2, 0, 2, 0];

const CAPACITY: usize = 256;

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

/// How much of a reject that carries `limit` bytes is the consumer's.
pub fn reject_limit(limit: usize) -> usize {
    limit - REJECT_PREFIX.len()
}

pub fn wrap_reject(data: &[u8]) -> Vec<u8> {
    [&REJECT_PREFIX, data].concat()
}

/// The consumer's data, if a consumer rejected. The versions of other providers may differ from ours.
pub fn unwrap_reject(wire: &[u8]) -> Option<&[u8]> {
    wire.split_at_checked(REJECT_PREFIX.len()).filter(|(prefix, _)| prefix[0] != 0).map(|it| it.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reject_has_the_stock_prefix_even_when_empty() {
        assert_eq!(wrap_reject(b""), [2, 0, 2, 0]);
        assert_eq!(unwrap_reject(&wrap_reject(b"busy")), Some(&b"busy"[..]));
    }

    #[test]
    fn no_data_and_infiniband_padding_are_not_a_consumers_reject() {
        assert_eq!(unwrap_reject(&[]), None);
        assert_eq!(unwrap_reject(&[0; 148]), None);
    }
}
