//! What the two sides of a connection tell each other, and what they conclude from it.

use crate::{Gid, QpAddress, QpType};

/// One side's part of a connection, as its REQ or its REP states it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnParams {
    /// The endpoint's queue pair.
    pub qp: QpAddress,
    pub qp_type: QpType,
    /// How many RDMA reads it takes at once as their target. Version 6 does not say.
    pub ird: Option<u8>,
    /// The port's own in a REQ, and the agreed one in a REP. Versions below 9 do not say.
    pub mtu: Option<Mtu>,
    pub extension: Option<Extension>,
    /// At most [`crate::MAX_PRIVATE_DATA`] bytes.
    pub private_data: Vec<u8>,
}

/// What daplrs adds to a REQ and a REP, in bytes that the stock providers leave zero and ignore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extension {
    /// The first packet sequence number that the sender will use. A random one keeps the packets of
    /// an earlier connection out of a new one that has the same queue pair numbers.
    pub psn: u32,
    /// The GID that the sender prefers to the one in its address block.
    pub gid: Gid,
}

/// A path MTU, with the values of `enum ibv_mtu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(u8);

impl Mtu {
    /// What the stock providers assume of a peer that does not state its MTU.
    pub const ASSUMED: Self = Self(4);

    pub fn from_code(code: u8) -> Option<Self> {
        (1..=5).contains(&code).then_some(Self(code))
    }

    /// The largest MTU that does not exceed `bytes`, or else the smallest.
    pub fn at_most(bytes: u32) -> Self {
        Self(bytes.clamp(256, 4096).ilog2() as u8 - 7)
    }

    pub fn code(self) -> u8 {
        self.0
    }

    pub fn bytes(self) -> u32 {
        128 << self.0
    }
}

/// What one side programs into its queue pair. The other side concludes the mirror image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub send_psn: u32,
    pub receive_psn: u32,
    /// The source of the path.
    pub own_gid: Gid,
    /// The destination of the path.
    pub peer: QpAddress,
}

/// Where the stock providers start both directions of every connection.
const STOCK_PSN: u32 = 1;

impl ConnParams {
    pub fn agree_with(&self, peer: &Self) -> Agreement {
        let mut agreement = Agreement {
            send_psn: STOCK_PSN,
            receive_psn: STOCK_PSN,
            own_gid: self.qp.gid,
            peer: peer.qp,
        };
        if let (Some(own), Some(theirs)) = (self.extension, peer.extension) {
            (agreement.send_psn, agreement.receive_psn) = (own.psn, theirs.psn);
            // A packet cannot go from an IPv4 address to an IPv6 one, or leave its link from a
            // link-local address.
            let kind = |gid: Gid| (gid.to_ipv4_mapped().is_some(), gid.is_unicast_link_local());
            if kind(own.gid) == kind(theirs.gid) {
                (agreement.own_gid, agreement.peer.gid) = (own.gid, theirs.gid);
            }
        }
        agreement
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(block_gid: &str, extension: Option<(u32, &str)>) -> ConnParams {
        ConnParams {
            qp: QpAddress { lid: 0, qpn: 17, gid: block_gid.parse().unwrap() },
            qp_type: QpType::Rc,
            ird: None,
            mtu: None,
            extension: extension.map(|(psn, gid)| Extension { psn, gid: gid.parse().unwrap() }),
            private_data: Vec::new(),
        }
    }

    fn summary(agreed: Agreement) -> String {
        let Agreement { send_psn, receive_psn, own_gid, peer } = agreed;
        format!("{send_psn} {receive_psn} {own_gid} {}", peer.gid)
    }

    #[test]
    fn the_extension_counts_only_if_both_sides_sent_it() {
        let own = side("fe80::1", Some((70, "::ffff:192.0.2.1")));
        let (ours, stock) =
            (side("fe80::2", Some((80, "::ffff:192.0.2.2"))), side("fe80::2", None));
        assert_eq!(summary(own.agree_with(&ours)), "70 80 ::ffff:192.0.2.1 ::ffff:192.0.2.2");
        assert_eq!(summary(own.agree_with(&stock)), "1 1 fe80::1 fe80::2");
    }

    #[test]
    fn preferred_gids_of_two_kinds_give_way_to_those_of_the_blocks() {
        let own = side("fe80::1", Some((70, "::ffff:192.0.2.1")));
        for gid in ["2001:db8::2", "fe80::2"] {
            let peer = side("fe80::2", Some((80, gid)));
            assert_eq!(summary(own.agree_with(&peer)), "70 80 fe80::1 fe80::2");
            assert_eq!(summary(peer.agree_with(&own)), "80 70 fe80::2 fe80::1");
        }
    }

    #[test]
    fn an_mtu_is_rounded_down_to_one_that_verbs_has() {
        let rounded = [0, 256, 1500, 2048, 9000].map(|bytes| Mtu::at_most(bytes).bytes());
        assert_eq!(rounded, [256, 256, 1024, 2048, 4096]);
        assert_eq!(Mtu::ASSUMED.bytes(), 2048);
    }
}
