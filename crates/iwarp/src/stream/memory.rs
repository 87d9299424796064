//! Registered memory: the checks on an access, and the copying.
//!
//! A key is looked up again each time bytes move, and the result borrows the table. Revoking a key
//! needs the table exclusively, so once that is done nothing touches its memory.

use std::{
    marker::PhantomData,
    ops::Range,
    ptr,
    sync::atomic::{
        AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64,
        Ordering::{Relaxed, Release, SeqCst},
    },
};

use rdma_types::{Access, BoundsError, KeyTable, Registered, Sge};

use crate::frame::{Atomic, TaggedAddr};

/// An adapter's regions and windows, by STag.
pub type Registrations = KeyTable<Registration>;

/// A memory region or a memory window.
pub struct Registration {
    pd: u64,
    /// The one QP that may use it, whose peer may also invalidate it.
    qp_num: Option<u32>,
    range: Range<u64>,
    access: Access,
    invalidated: AtomicBool,
}

impl Registration {
    /// # Safety
    /// While the registration is in a table, `range` stays readable, and writable if `access` allows any
    /// change. Rust holds no reference into it.
    pub unsafe fn new(pd: u64, qp_num: Option<u32>, range: Range<u64>, access: Access) -> Self {
        Self { pd, qp_num, range, access, invalidated: AtomicBool::new(false) }
    }
}

impl Registered for Registration {
    fn range(&self) -> &Range<u64> {
        &self.range
    }
}

/// The QP that asks for access.
#[derive(Clone, Copy)]
pub struct Accessor {
    pub pd: u64,
    pub qp_num: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessError {
    Key,
    /// The key is of another PD or another QP.
    Foreign,
    Rights,
    Wrap,
    Bounds,
}

/// Bytes that a message comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Inline(&'a [u8]),
    Local(&'a [Sge]),
    /// Named by the peer.
    Remote(TaggedAddr),
}

/// Bytes that a message goes to.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    Local(&'a [Sge]),
    /// Named by the peer.
    Remote(TaggedAddr),
}

/// A `struct iovec` over bytes that may be read for `'a`, and written if `WRITABLE`. The consumer
/// may be using them too, so no reference to them is ever made.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IoVec<'a, const WRITABLE: bool> {
    start: *mut u8,
    length: usize,
    borrow: PhantomData<&'a [u8]>,
}

pub type Readable<'a> = IoVec<'a, false>;
pub type Writable<'a> = IoVec<'a, true>;

impl<const WRITABLE: bool> IoVec<'_, WRITABLE> {
    pub const EMPTY: Self = Self::new(ptr::dangling_mut(), 0);

    const fn new(start: *mut u8, length: usize) -> Self {
        Self { start, length, borrow: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// What follows the first `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.length);
        Self::new(self.start.wrapping_add(count), self.length - count)
    }
}

impl<'a> Readable<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        Self::new(bytes.as_ptr().cast_mut(), bytes.len())
    }

    /// Fills as much of `to` as it can, and gives the rest.
    #[inline]
    pub fn copy_to(self, to: &mut [u8]) -> &mut [u8] {
        let (front, rest) = to.split_at_mut(self.length.min(to.len()));
        // SAFETY: the piece is readable, and `to` is exclusive, so they are apart.
        unsafe { ptr::copy_nonoverlapping(self.start, front.as_mut_ptr(), front.len()) };
        rest
    }
}

impl<'a> Writable<'a> {
    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self::new(bytes.as_mut_ptr(), bytes.len())
    }

    /// Takes as much of `bytes` as fits, and gives the rest. The last `ordered` of `bytes` become
    /// visible in ascending order, after all before them, and each aligned word at once.
    #[inline]
    pub fn fill(self, bytes: &[u8], ordered: usize) -> &[u8] {
        let (mine, rest) = bytes.split_at(self.length.min(bytes.len()));
        let (bulk, mut tail) = mine.split_at(mine.len().min(bytes.len().saturating_sub(ordered)));
        // SAFETY: the piece is writable for `mine.len()` bytes, and no reference points into it.
        // Each atomic store is aligned, as its guard shows.
        unsafe {
            ptr::copy_nonoverlapping(bulk.as_ptr(), self.start, bulk.len());
            let mut to = self.start.add(bulk.len());
            macro_rules! store {
                ($atomic:ty, $word:ty) => {
                    if let Some((word, later)) = tail.split_first_chunk()
                        && to.cast::<$atomic>().is_aligned()
                    {
                        <$atomic>::from_ptr(to.cast())
                            .store(<$word>::from_ne_bytes(*word), Release);
                        (to, tail) = (to.add(word.len()), later);
                        continue;
                    }
                };
            }
            while !tail.is_empty() {
                store!(AtomicU64, u64);
                store!(AtomicU32, u32);
                store!(AtomicU16, u16);
                store!(AtomicU8, u8);
            }
        }
        rest
    }
}

/// The memory that one QP can reach.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub registrations: &'a Registrations,
    pub accessor: Accessor,
}

impl<'a> Memory<'a> {
    /// Visits the pieces of `source` that hold the bytes `part` of a message.
    #[inline]
    pub fn read(
        self,
        source: Source<'a>,
        part: Range<usize>,
        mut visit: impl FnMut(Readable<'a>),
    ) -> Result<(), AccessError> {
        match source {
            Source::Inline(bytes) => {
                bytes.get(part).map(|bytes| visit(Readable::of(bytes))).ok_or(AccessError::Bounds)
            }
            Source::Local(segments) => self.local(segments, part, |_| true, visit),
            Source::Remote(tag) => self.remote(tag, part, |it| it.remote_read, visit),
        }
    }

    /// Visits the pieces of `sink` that take the bytes `part` of a message.
    #[inline]
    pub fn write(
        self,
        sink: Sink<'_>,
        part: Range<usize>,
        visit: impl FnMut(Writable<'a>),
    ) -> Result<(), AccessError> {
        match sink {
            Sink::Local(segments) => self.local(segments, part, |it| it.local_write, visit),
            Sink::Remote(tag) => self.remote(tag, part, |it| it.remote_write, visit),
        }
    }

    /// Stores `bytes` at `offset`, and the last `ordered` of them after the others.
    #[inline]
    pub fn place(
        self,
        sink: Sink<'_>,
        offset: usize,
        mut bytes: &[u8],
        ordered: usize,
    ) -> Result<(), AccessError> {
        self.write(sink, offset..offset + bytes.len(), |piece| bytes = piece.fill(bytes, ordered))
    }

    /// Gives the word's old value, or `None` if `target` is not aligned.
    pub fn apply(self, target: TaggedAddr, atomic: Atomic) -> Result<Option<u64>, AccessError> {
        let word: Writable = self.locate(target, 8, |it| it.remote_atomic)?;
        Ok(word.start.cast::<AtomicU64>().is_aligned().then(|| {
            // SAFETY: the eight bytes are aligned and registered for writing.
            let word = unsafe { AtomicU64::from_ptr(word.start.cast()) };
            let (Ok(old) | Err(old)) =
                word.fetch_update(SeqCst, SeqCst, |old| Some(atomic.apply(old)));
            old
        }))
    }

    /// Whether `key` names a live window that was made for this QP alone.
    pub fn can_invalidate(self, key: u32) -> bool {
        self.registrations.get(key).is_some_and(|registration| {
            registration.qp_num == Some(self.accessor.qp_num)
                && !registration.invalidated.load(Relaxed)
        })
    }

    /// Invalidates a window that [`Self::can_invalidate`] allowed, unless it has been freed since.
    pub fn invalidate(self, key: u32) {
        if let Some(registration) = self.registrations.get(key).filter(|_| self.can_invalidate(key))
        {
            registration.invalidated.store(true, Relaxed);
        }
    }

    #[inline]
    fn local<const WRITABLE: bool>(
        self,
        segments: &[Sge],
        part: Range<usize>,
        allows: impl Fn(Access) -> bool,
        mut visit: impl FnMut(IoVec<'a, WRITABLE>),
    ) -> Result<(), AccessError> {
        let (mut skip, mut left) = (part.start, part.len());
        for segment in segments {
            let size = segment.length as usize;
            let length = size.saturating_sub(skip).min(left);
            if length > 0 {
                let offset = segment.addr.checked_add(skip as u64);
                let at =
                    TaggedAddr { stag: segment.lkey, offset: offset.ok_or(AccessError::Wrap)? };
                visit(self.locate(at, length, &allows)?);
            }
            (skip, left) = (skip.saturating_sub(size), left - length);
        }
        if left == 0 { Ok(()) } else { Err(AccessError::Bounds) }
    }

    #[inline]
    fn remote<const WRITABLE: bool>(
        self,
        tag: TaggedAddr,
        part: Range<usize>,
        allows: impl Fn(Access) -> bool,
        mut visit: impl FnMut(IoVec<'a, WRITABLE>),
    ) -> Result<(), AccessError> {
        // RFC 5040 has the key of an empty transfer go unchecked.
        if !part.is_empty() {
            let offset = tag.offset.checked_add(part.start as u64).ok_or(AccessError::Wrap)?;
            visit(self.locate(TaggedAddr { offset, ..tag }, part.len(), allows)?);
        }
        Ok(())
    }

    /// The one place where an address becomes a pointer.
    #[inline]
    fn locate<const WRITABLE: bool>(
        self,
        at: TaggedAddr,
        length: usize,
        allows: impl Fn(Access) -> bool,
    ) -> Result<IoVec<'a, WRITABLE>, AccessError> {
        let registration = self
            .registrations
            .get(at.stag)
            .filter(|registration| !registration.invalidated.load(Relaxed));
        let registration = registration.ok_or(AccessError::Key)?;
        let Accessor { pd, qp_num } = self.accessor;
        if registration.pd != pd || registration.qp_num.is_some_and(|only| only != qp_num) {
            return Err(AccessError::Foreign);
        } else if !allows(registration.access) {
            return Err(AccessError::Rights);
        }
        registration.check_bounds(at.offset, length as u64).map_err(|error| match error {
            BoundsError::Wraps => AccessError::Wrap,
            BoundsError::Outside => AccessError::Bounds,
        })?;
        Ok(IoVec::new(ptr::with_exposed_provenance_mut(at.offset as usize), length))
    }
}
