//! The bytes that travel with a connect, an accept or a reject.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::event::Opaque;

/// DAT major and minor version, then the provider's. The stock provider puts these before a
/// consumer's reject data, and they are all that tells its reject from "nobody listens" on iWARP.
const REJECT_PREFIX: [u8; 4] = [2, 0, 2, 0];

const CAPACITY: usize = 256;

/// Private data lent to the consumer, who may write to it, cast it to a structure, or read past its
/// size. The rest is zero.
#[repr(align(16))]
pub struct Lent([AtomicU8; CAPACITY]);

/// For events that have no private data: some consumers read it before they look at the event.
pub static NONE: Lent = Lent::empty();

impl Lent {
    pub const fn empty() -> Self {
        Self([const { AtomicU8::new(0) }; CAPACITY])
    }

    /// Returns the size.
    pub fn fill(&self, data: &[u8]) -> usize {
        let padded = data.iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(padded).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        data.len().min(CAPACITY)
    }

    pub fn pointer(&self) -> Opaque {
        Opaque::new(self.0.as_ptr())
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
