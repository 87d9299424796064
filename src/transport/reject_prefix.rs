//! On rdma_cm and MPA, four bytes before the private data mark a reject as the consumer's. On
//! iWARP they are all that tells it from "nobody listens".
#![forbid(unsafe_code)]

use super::CmEvent;

pub const LENGTH: usize = 4;

/// DAT's major and minor version, then the provider's, as the stock provider sends them.
const PREFIX: [u8; LENGTH] = [2, 0, 2, 0];

/// A consumer's reject data as it goes on the wire.
pub fn prepend(private_data: &[u8]) -> Vec<u8> {
    [&PREFIX, private_data].concat()
}

/// The event for a reject that has arrived. The versions of other providers may differ from ours.
pub fn event(wire: &[u8]) -> CmEvent {
    match wire.split_first_chunk::<LENGTH>() {
        Some(([1..=u8::MAX, ..], private_data)) => CmEvent::Rejected(private_data.into()),
        _ => CmEvent::Refused,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reject_has_the_stock_prefix_even_when_empty() {
        assert_eq!(prepend(b""), [2, 0, 2, 0]);
        assert_eq!(event(&prepend(b"busy")), CmEvent::Rejected(b"busy".into()));
    }

    #[test]
    fn no_data_and_infiniband_padding_are_not_a_consumers_reject() {
        assert_eq!(event(&[]), CmEvent::Refused);
        assert_eq!(event(&[0; 148]), CmEvent::Refused);
    }
}
