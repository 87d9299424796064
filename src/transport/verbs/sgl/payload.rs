//! The scatter list of a send queue request, with the knowledge of whether it may be read directly.

use std::{mem::MaybeUninit, ops::Deref, ptr, slice};

use super::{split::SplitList, without_empty};
use crate::transport::{Sge, total_length, verbs::inline::MAX_INLINE};

/// For an inline request, the driver copies from the segments' addresses and ignores their keys. So
/// only a list that is known to be readable may go inline, and this type records that.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    segments: &'a [Sge],
    /// The segments are readable, and short enough for the QP's inline size.
    may_inline: bool,
}

impl<'a> Payload<'a> {
    /// A list that never goes inline, so the device checks its keys.
    #[inline(always)]
    pub const fn by_key(segments: &'a [Sge]) -> Self {
        Self { segments, may_inline: false }
    }

    /// The list of a send or an RDMA write, which has `length` bytes. It may go inline if that is
    /// less than `inline_below`.
    ///
    /// # Safety
    /// If it is, then the segments have that length and are readable for `'a`.
    #[inline(always)]
    pub unsafe fn inline_if_short(segments: &'a [Sge], length: u32, inline_below: u32) -> Self {
        Self { segments, may_inline: length < inline_below }
    }

    #[inline(always)]
    pub fn may_inline(self) -> bool {
        self.may_inline
    }

    /// The same data with no empty segment. The list is copied to `storage` only if it has one.
    pub fn without_empty(self, storage: &'a mut Vec<Sge>) -> Self {
        Self { segments: without_empty(self.segments, storage), ..self }
    }
}

/// Room for the data of an inline list, and for the one segment that then stands for it.
pub struct Gathered {
    bytes: [MaybeUninit<u8>; MAX_INLINE as usize],
    segment: [Sge; 1],
}

impl Gathered {
    #[inline(always)]
    pub fn new() -> Self {
        Self { bytes: [MaybeUninit::uninit(); MAX_INLINE as usize], segment: [Sge::default()] }
    }

    /// The same data as one segment, which has no key and so must go inline.
    pub fn gather<'a>(&'a mut self, payload: Payload<'a>) -> Payload<'a> {
        let length = total_length(&payload);
        if !payload.may_inline || length > MAX_INLINE.into() {
            return payload;
        }
        let mut end = self.bytes.as_mut_ptr().cast::<u8>();
        self.segment[0] =
            Sge { addr: end.expose_provenance() as u64, length: length as u32, lkey: 0 };
        for &Sge { addr, length, .. } in payload.iter().filter(|segment| segment.length > 0) {
            // SAFETY: a payload that may go inline is readable, and all of it fits.
            unsafe {
                end.copy_from_nonoverlapping(
                    ptr::with_exposed_provenance(addr as usize),
                    length as usize,
                );
                end = end.add(length as usize);
            }
        }
        Payload { segments: &self.segment, may_inline: true }
    }
}

impl Deref for Payload<'_> {
    type Target = [Sge];

    #[inline(always)]
    fn deref(&self) -> &[Sge] {
        self.segments
    }
}

/// A payload that outlives its post, and may go to the device in several pieces.
pub struct HeldPayload {
    list: SplitList,
    /// Our copy of the data of an inline request. `list` then points only at this.
    copy: Option<Vec<u8>>,
}

impl HeldPayload {
    /// Keeps the list, and leaves the data where it is. The last `tail` bytes start a new piece.
    pub fn by_key(segments: &[Sge], tail: u32) -> Self {
        Self { list: SplitList::new(segments.to_vec(), tail), copy: None }
    }

    /// Copies the data now, as the post of an inline request must. A payload that may not go inline
    /// is kept as by [`Self::by_key`].
    pub fn copied(payload: Payload<'_>, tail: u32) -> Self {
        if !payload.may_inline {
            return Self::by_key(&payload, tail);
        }
        let mut copy = Vec::<u8>::with_capacity(total_length(&payload) as usize);
        for segment in payload.iter().filter(|segment| segment.length > 0) {
            let start = ptr::with_exposed_provenance(segment.addr as usize);
            // SAFETY: a payload that may go inline is readable.
            copy.extend(unsafe { slice::from_raw_parts(start, segment.length as usize) });
        }
        let addr = copy.as_ptr().expose_provenance() as u64;
        let all = Sge { addr, length: copy.len() as u32, lkey: 0 };
        let list = if copy.is_empty() { Vec::new() } else { vec![all] };
        Self { list: SplitList::new(list, tail), copy: Some(copy) }
    }

    pub fn whole(&self) -> Payload<'_> {
        Payload { segments: self.list.all(), may_inline: self.copy.is_some() }
    }

    /// The segments that have been posted.
    pub fn posted(&self) -> &[Sge] {
        self.list.posted()
    }

    /// The payload of the next work request, of at most `limit` segments.
    pub fn next_piece(&self, limit: usize) -> Payload<'_> {
        Payload { segments: self.list.next_piece(limit), ..self.whole() }
    }

    pub fn mark_posted(&mut self, segments: usize) {
        self.list.mark_posted(segments);
    }
}
