//! The ways in which a driver departs from what verbs promise. docs/soft-devices.md describes them
//! for users. No other module asks which driver it runs on.
#![forbid(unsafe_code)]

const SOFT_IWARP_VENDOR: u32 = 0x62_6d74;
const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
/// hfi1 and qib.
const OMNI_PATH_VENDOR: u32 = 0x1175;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// `ibv_post_send` calls write(2), which is a cancellation point.
    pub posts_by_write: bool,
    /// The driver writes to a TCP socket on the calling thread, which gets SIGPIPE if the peer has
    /// gone.
    pub raises_sigpipe: bool,
    /// A work request must have at least one scatter entry, even if it carries no data.
    pub needs_one_sge: bool,
    /// A flush leaves some requests out, so it does not show which unsignalled ones succeeded. We
    /// signal every request instead.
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
    /// A send completes once the socket has its data, and a disconnect closes the socket at once.
    /// Anything that arrives afterwards resets the connection, and the unsent data is lost.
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
}

impl Quirks {
    pub fn of(vendor_id: u32, is_iwarp: bool) -> Self {
        let none = Self::default();
        match vendor_id {
            SOFT_IWARP_VENDOR => Self {
                posts_by_write: true,
                raises_sigpipe: true,
                needs_one_sge: true,
                flush_is_incomplete: true,
                flushes_only_once: true,
                misorders_reads: true,
                misorders_write_bytes: true,
                ignores_solicited: true,
                close_drops_unsent_data: true,
                has_unusable_mmap_offset: true,
                ..none
            },
            SOFT_ROCE_VENDOR => Self { posts_by_write: true, mw_ignores_bounds: true, ..none },
            OMNI_PATH_VENDOR => Self { posts_by_write: true, ..none },
            _ => Self { error_state_aborts_close: is_iwarp, ..none },
        }
    }

    /// Whether RDMA reads or writes need the emulation, however short their lists are.
    pub fn misorders_rdma(self) -> bool {
        self.misorders_reads || self.misorders_write_bytes
    }
}
