//! What an open adapter is and what it can do.
#![forbid(unsafe_code)]

use super::{Address, reject_prefix};

pub struct Attributes {
    /// With port 0.
    pub address: Address,
    pub fabric: Fabric,
    pub device: String,
    pub vendor: String,
    pub hardware_version: u32,
    pub firmware_version: (u32, u32),
    pub node_guid: [u8; 8],
    pub gid: [u8; 16],
    pub port: u8,
    /// Such as `ACTIVE`.
    pub port_state: String,
    pub mtu: u32,
    /// Sends and RDMA writes of up to this many bytes have taken their data when the post returns,
    /// unless they are fenced.
    pub max_inline: u32,
    pub limits: Limits,
    pub features: Features,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    InfiniBand,
    Roce,
    Iwarp,
    Tcp,
}

impl Fabric {
    pub fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
            Self::Tcp => "TCP",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub qps: u32,
    /// Of either queue of a QP.
    pub depth: u32,
    /// Of any operation.
    pub segments: u32,
    pub message_size: u32,
    pub ird: u32,
    pub ord: u32,
    /// As target, over all QPs.
    pub total_ird: u32,
    pub cqs: u32,
    pub cq_depth: u32,
    pub pds: u32,
    pub mrs: u32,
    pub mr_size: u64,
    pub mws: u32,
    /// 0 where there are none.
    pub srqs: u32,
    pub srq_depth: u32,
    pub private_data: PrivateDataLimits,
}

/// How many bytes a consumer may send.
#[derive(Clone, Copy, Debug)]
pub struct PrivateDataLimits {
    pub connect: usize,
    pub accept: usize,
    pub reject: usize,
}

impl PrivateDataLimits {
    /// MPA carries more, but rdma_cm, which an iWARP peer uses, counts the bytes in eight bits.
    pub const IWARP: Self = Self { connect: 255, accept: 255, reject: 255 - reject_prefix::LENGTH };
}

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub reads: bool,
    pub immediates: bool,
    pub atomics: bool,
    /// UD QPs.
    pub datagrams: bool,
    /// Send with invalidate, and the windows of one QP that it is for.
    pub invalidation: bool,
    /// The local buffer of an RDMA read must allow remote writes.
    pub read_sink_is_remote: bool,
    /// Every request yields a completion, signalled or not. For a device whose flush is incomplete,
    /// that is the only way to tell which unsignalled ones succeeded.
    pub reports_suppressed: bool,
    /// The device may flush work and never report why the connection has ended.
    pub flushes_silently: bool,
    /// Polling a receive's completion may write to its buffer, so the caller polls before it lets
    /// go of registered memory.
    pub poll_writes_buffers: bool,
    /// `flow=credits` is in force.
    pub credits: bool,
}
