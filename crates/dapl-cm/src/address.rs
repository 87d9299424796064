//! The address of a queue pair, in the 28-byte block that messages and ucm's IA address share.

use std::{fmt, net::Ipv6Addr};

/// A GID has the form of an IPv6 address.
pub type Gid = Ipv6Addr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QpAddress {
    /// 0 on RoCE.
    pub lid: u16,
    pub qpn: u32,
    pub gid: Gid,
}

/// With the values of `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    Rc = 2,
    Uc = 3,
    Ud = 4,
}

/// Linux's `AF_INET6`. An IA address of ucm has the layout of a `sockaddr_in6`.
const IA_FAMILY: u16 = 10;

impl QpAddress {
    pub const BYTES: usize = 28;

    /// The block that describes a queue pair in a message.
    pub fn to_block(self, qp_type: QpType) -> [u8; Self::BYTES] {
        let mut block = [0; Self::BYTES];
        block[2..4].copy_from_slice(&self.lid.to_be_bytes());
        block[4..8].copy_from_slice(&self.qpn.to_be_bytes());
        block[8..24].copy_from_slice(&self.gid.octets());
        block[27] = qp_type as u8;
        block
    }

    /// The IA address of the adapter whose connection manager has this queue pair. The stock
    /// provider leaves the port 0, and never reads it.
    pub fn to_ia_address(self, port: u16) -> [u8; Self::BYTES] {
        let mut block = self.to_block(QpType::Ud);
        block[..2].copy_from_slice(&IA_FAMILY.to_ne_bytes());
        block[24..26].copy_from_slice(&port.to_be_bytes());
        block
    }

    pub fn port_of_ia_address(block: &[u8; Self::BYTES]) -> u16 {
        u16::from_be_bytes([block[24], block[25]])
    }

    /// Reads a block or an IA address.
    pub fn from_block(block: &[u8; Self::BYTES]) -> Self {
        let [_, _, lid_high, lid_low, q0, q1, q2, q3, gid @ .., _, _, _, _] = *block;
        let (lid, qpn) = ([lid_high, lid_low], [q0, q1, q2, q3]);
        Self { lid: u16::from_be_bytes(lid), qpn: u32::from_be_bytes(qpn), gid: gid.into() }
    }
}

impl QpType {
    pub(crate) fn of_block(block: &[u8; QpAddress::BYTES]) -> Option<Self> {
        [Self::Rc, Self::Uc, Self::Ud].into_iter().find(|known| *known as u8 == block[27])
    }
}

impl fmt::Display for QpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lid {
            0 => write!(f, "GID {} QPN {:#x}", self.gid, self.qpn),
            lid => write!(f, "LID {lid:#x} QPN {:#x}", self.qpn),
        }
    }
}

impl fmt::Display for QpType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ia_address_has_the_layout_of_the_stock_providers() {
        let address = QpAddress { lid: 0x0102, qpn: 0x03_0405, gid: "fe80::9".parse().unwrap() };
        let bytes = address.to_ia_address(0x0607);
        assert_eq!(bytes[..2], 10u16.to_ne_bytes());
        assert_eq!(bytes[2..10], [1, 2, 0, 3, 4, 5, 0xfe, 0x80]);
        assert_eq!(bytes[23..], [9, 6, 7, 0, 4]);
        assert_eq!(QpAddress::port_of_ia_address(&bytes), 0x0607);
        assert_eq!(QpAddress::from_block(&bytes), address);
    }
}
