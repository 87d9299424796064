//! The constants of include/daplrs.h.
#![forbid(unsafe_code)]

/// The number of the asynchronous event for a watermark, for which DAT 2.0 has a reason but no
/// number. The reason is `DAT_SRQ_LOW_WATERMARK_EVENT` or `DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT`.
pub const DAPLRS_ASYNC_WATERMARK: u32 = 0x08006;
