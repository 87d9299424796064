//! The ways in which a driver departs from what verbs promise, where no query or trial shows it.
//! docs/soft-devices.md and docs/adapters.md describe them for users. No other module asks which
//! driver it runs on.
#![forbid(unsafe_code)]

use rdma_sys::ibv_device_attr;

const SOFT_IWARP: u32 = 0x62_6d74;
const SOFT_ROCE: u32 = 0xff_ffff;
/// hfi1 and qib.
const OMNI_PATH: u32 = 0x1175;
/// mlx4 and mlx5.
const MELLANOX: u32 = 0x02c9;
/// bnxt_re.
const BROADCOM: u32 = 0x14e4;
/// cxgb4.
const CHELSIO: u32 = 0x1425;
/// irdma.
const INTEL: u32 = 0x8086;
/// mana.
const MICROSOFT: u32 = 0x1414;

/// The `max_qp_wr` of mlx5 on kernels that count blocks of 64 bytes. A request takes four or more.
const MLX5_BLOCKS: i32 = 1 << 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// `ibv_post_send` calls write(2), which is a cancellation point.
    pub posts_by_write: bool,
    /// The driver writes to a TCP socket on the calling thread, which gets SIGPIPE if the peer has
    /// gone.
    pub raises_sigpipe: bool,
    /// A work request must have at least one scatter entry, even if it carries no data.
    pub needs_one_sge: bool,
    /// A flush leaves some requests out, or includes unsignalled ones that succeeded, so it does not
    /// show which did. We signal every request instead.
    pub flush_is_incomplete: bool,
    /// The QP is flushed inside the call that moves it to the error state. Work that is posted
    /// afterwards never completes.
    pub flushes_only_once: bool,
    /// A request may complete before an earlier RDMA read. And a QP that waits at a fence, or has
    /// more reads posted than its ORD, stops answering the peer's reads, so two such QPs deadlock.
    /// We hold requests back in software instead.
    pub misorders_reads: bool,
    /// The last bytes of an RDMA write may be placed before the others. We send them as a separate
    /// write.
    pub misorders_write_bytes: bool,
    /// No receive counts as solicited, so a CQ that is armed for solicited completions never
    /// notifies.
    pub ignores_solicited: bool,
    /// Anything that arrives after our disconnect resets the connection, and data whose send has
    /// completed may then be lost.
    pub close_drops_unsent_data: bool,
    /// Moving the QP to the error state turns an orderly close that is under way into a TCP reset,
    /// which can lose data whose send has completed.
    pub error_state_aborts_close: bool,
    /// rdma-core 44 takes the driver's mmap offset 0x90000 for invalid, so the queue that is given
    /// that offset cannot be created.
    pub has_unusable_mmap_offset: bool,
    /// An access through a memory window is checked against the range of the window's MR, and not
    /// against the window's own.
    pub mw_ignores_bounds: bool,
    /// The driver accepts any inline size, and never copies the data.
    pub ignores_inline: bool,
    /// Only the first segment of an inline list is sent, and the completion reports success. We copy
    /// such a list into one segment.
    pub inlines_first_segment: bool,
    /// A fence holds back a send, but no RDMA write or read. We hold fenced requests in software.
    pub fences_only_sends: bool,
    /// A CQ reports twice the size that it can hold.
    pub doubles_cq_size: bool,
    /// A CQ whose resize the kernel has refused can no longer be polled. We never resize one.
    pub refused_resize_destroys_cq: bool,
    /// A send queue holds at most a quarter of `max_qp_wr` requests.
    pub overstates_queue_depth: bool,
    /// A short message travels in its completion, and the poll copies it to the receive's buffer.
    pub poll_writes_buffers: bool,
}

impl Quirks {
    pub fn of(attr: &ibv_device_attr, is_iwarp: bool) -> Self {
        // An iWARP adapter may answer data that follows its close with a reset.
        let usual = Self {
            error_state_aborts_close: is_iwarp,
            close_drops_unsent_data: is_iwarp,
            ..Self::default()
        };
        match attr.vendor_id {
            SOFT_IWARP => Self {
                posts_by_write: true,
                raises_sigpipe: true,
                needs_one_sge: true,
                flush_is_incomplete: true,
                flushes_only_once: true,
                misorders_reads: true,
                misorders_write_bytes: true,
                ignores_solicited: true,
                error_state_aborts_close: false,
                has_unusable_mmap_offset: true,
                ..usual
            },
            SOFT_ROCE => Self { posts_by_write: true, mw_ignores_bounds: true, ..usual },
            OMNI_PATH => Self { posts_by_write: true, ..usual },
            MELLANOX => Self {
                overstates_queue_depth: attr.max_qp_wr == MLX5_BLOCKS,
                poll_writes_buffers: true,
                ..usual
            },
            BROADCOM => Self {
                doubles_cq_size: true,
                refused_resize_destroys_cq: true,
                flush_is_incomplete: true,
                ..usual
            },
            CHELSIO => Self { fences_only_sends: true, flush_is_incomplete: true, ..usual },
            // rdma-core 44 has mended this, but a driver's version cannot be asked.
            INTEL => Self { inlines_first_segment: true, ..usual },
            // Linux 6.12 gives mana no vendor id.
            MICROSOFT | 0 => Self { ignores_inline: true, ..usual },
            _ => usual,
        }
    }

    /// Whether every RDMA read must be counted until it completes.
    pub fn counts_reads(self) -> bool {
        self.misorders_reads || self.fences_only_sends
    }

    /// Whether RDMA reads or writes need the emulation, however short their lists are.
    pub fn misorders_rdma(self) -> bool {
        self.counts_reads() || self.misorders_write_bytes
    }
}
