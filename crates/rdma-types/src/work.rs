//! Work queues, their requests and their completions.

use std::ops::{Deref, Range};

/// A piece of registered memory. It has the layout of `ibv_sge`, so a list goes to a driver as it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

/// The segments of a send queue request. A short request is copied from their addresses during the
/// post, and its keys are not checked, so making a list is unsafe.
#[derive(Clone, Copy, Debug)]
pub struct Sgl<'a>(&'a [Sge]);

impl<'a> Sgl<'a> {
    pub const EMPTY: Self = Self(&[]);

    /// # Safety
    /// If the list is posted with an operation that may go inline, and is no longer than
    /// the QP's inline limit, then its segments are readable for `'a`.
    #[inline(always)]
    pub unsafe fn new(segments: &'a [Sge]) -> Self {
        Self(segments)
    }

    #[inline(always)]
    pub fn as_slice(self) -> &'a [Sge] {
        self.0
    }
}

impl Deref for Sgl<'_> {
    type Target = [Sge];

    #[inline(always)]
    fn deref(&self) -> &[Sge] {
        self.0
    }
}

/// Addresses that the consumer allows a transport to read and write, once they are registered.
#[derive(Clone, Debug)]
pub struct ConsumerRange(Range<u64>);

impl ConsumerRange {
    /// # Safety
    /// No Rust reference points into `range` while it is registered, and whatever is mapped there
    /// at the registration stays mapped while work that names it is outstanding.
    pub unsafe fn new(range: Range<u64>) -> Self {
        Self(range)
    }

    pub fn range(&self) -> Range<u64> {
        self.0.clone()
    }
}

#[inline(always)]
pub fn total_length(segments: &[Sge]) -> u64 {
    segments.iter().map(|segment| u64::from(segment.length)).sum()
}

/// The sizes of a QP. Depths may be 0; segment counts are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QpCaps {
    /// The queue holds one more than this: the caller's own [`Operation::Nop`].
    pub requests: QueueCaps,
    pub receives: QueueCaps,
    /// RDMA reads and atomics in flight, as target and as origin. As on the stock provider, the
    /// accepting side ignores its own and grants what the peer asks for.
    pub ird: u32,
    pub ord: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueCaps {
    pub depth: u32,
    pub segments: u32,
}

/// One request for a QP's send queue. Its borrows end with the post.
pub struct SendWr<'a, W> {
    /// Comes back in the completion. The top bit is clear and left to the transport.
    pub id: u64,
    pub operation: Operation<'a, W>,
    /// The list may be empty, and so may any segment. An empty segment's key means nothing.
    pub segments: Sgl<'a>,
    /// The sum of the segments' lengths.
    pub length: u32,
    pub flags: CompletionFlags,
}

impl<W> SendWr<'_, W> {
    /// A signalled [`Operation::Nop`].
    pub fn nop(id: u64) -> Self {
        let (operation, flags) = (Operation::Nop, CompletionFlags::default());
        Self { id, operation, segments: Sgl::EMPTY, length: 0, flags }
    }
}

pub enum Operation<'a, W> {
    Send,
    /// The one request of a UD QP.
    SendTo(Destination),
    /// A send that revokes the peer's window with this key.
    SendInvalidate(u32),
    Write(Remote),
    /// A write that also uses up one of the peer's receives.
    WriteImmediate(Remote, u32),
    Read(Remote),
    /// Atomics have one segment of 8 bytes, which gets the old value in host byte order.
    FetchAdd(Remote, u64),
    CompareSwap {
        at: Remote,
        expected: u64,
        new: u64,
    },
    /// Puts a new window in force.
    Bind(&'a W),
    /// Completes in its turn, and the peer's consumer notices nothing.
    Nop,
}

impl<W> Operation<'_, W> {
    /// Whether the post itself takes the data, if that is short and the flags allow.
    #[inline(always)]
    pub fn may_go_inline(&self) -> bool {
        matches!(
            self,
            Self::Send
                | Self::SendTo(_)
                | Self::SendInvalidate(_)
                | Self::Write(_)
                | Self::WriteImmediate(..)
        )
    }

    /// The place in the peer's memory that it reads or writes.
    #[inline(always)]
    pub fn remote(&self) -> Option<Remote> {
        match *self {
            Self::Write(at)
            | Self::WriteImmediate(at, _)
            | Self::Read(at)
            | Self::FetchAdd(at, _)
            | Self::CompareSwap { at, .. } => Some(at),
            _ => None,
        }
    }

    /// Whether it uses up one of the peer's receives.
    pub fn uses_receive(&self) -> bool {
        matches!(
            self,
            Self::Send | Self::SendTo(_) | Self::SendInvalidate(_) | Self::WriteImmediate(..)
        )
    }
}

impl<W> Clone for Operation<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Operation<'_, W> {}

/// Where a datagram goes: an address handle of the transport's, and a QP at that address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    ah: usize,
    qpn: u32,
}

impl Destination {
    /// # Safety
    /// `ah` is an address handle of the transport, and is alive whenever this is posted.
    #[inline(always)]
    pub unsafe fn new(ah: *mut (), qpn: u32) -> Self {
        Self { ah: ah.expose_provenance(), qpn }
    }

    #[inline(always)]
    pub fn ah<H>(self) -> *mut H {
        std::ptr::with_exposed_provenance_mut(self.ah)
    }

    #[inline(always)]
    pub fn qpn(self) -> u32 {
        self.qpn
    }
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// The flags of a post, as the consumer gave them: bits that mean nothing are kept, to be refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompletionFlags(pub u32);

impl CompletionFlags {
    pub const NONE: Self = Self(0);
    pub const SUPPRESS: Self = Self(1);
    pub const SOLICITED: Self = Self(2);
    /// The completion is queued, but wakes nobody.
    pub const UNSIGNALLED: Self = Self(4);
    pub const FENCE: Self = Self(8);
    /// For an endpoint's attributes: the waiter's threshold decides when it wakes.
    pub const THRESHOLD: Self = Self(16);
    /// All that DAT defines. The last, a fence for local invalidation, has no effect here.
    pub const KNOWN: Self = Self(63);

    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// Whether success yields a completion. Failure always does.
    pub const fn signalled(self) -> bool {
        self.0 & Self::SUPPRESS.0 == 0
    }

    pub const fn signalled_if(self, signalled: bool) -> Self {
        let others = self.0 & !Self::SUPPRESS.0;
        Self(if signalled { others } else { others | Self::SUPPRESS.0 })
    }

    /// Whether the peer's receive completes as solicited.
    pub const fn solicited(self) -> bool {
        self.0 & Self::SOLICITED.0 != 0
    }

    /// Whether the post itself may take the data. Behind a fence, an earlier read may yet fill it.
    pub const fn allow_inline(self) -> bool {
        !self.fenced()
    }

    /// Whether the request starts only when all earlier RDMA reads and atomics have finished.
    pub const fn fenced(self) -> bool {
        self.0 & Self::FENCE.0 != 0
    }
}

/// What registered memory allows beyond local reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Set for every region that has `remote_write` or `remote_atomic`.
    pub local_write: bool,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// A receive used up by the peer's RDMA write with this immediate.
    Written(u32),
    /// A receive filled by a send with this immediate.
    Immediate(u32),
    /// A receive filled by a send that revoked the window with this key.
    Invalidated(u32),
    /// The QP is dead, and all its later work is flushed.
    Failed(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Flushed,
    LocalLength,
    LocalOperation,
    LocalProtection,
    BadResponse,
    RemoteAccess,
    RemoteOperation,
    Transport,
    ReceiverNotReady,
    Bind,
}

impl Status {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Flushed => "the connection ended first",
            Self::LocalLength => "the local buffer is too small or the message too long",
            Self::LocalOperation => {
                "the device could not carry it out; on iWARP, the peer may be gone"
            }
            Self::LocalProtection => "a local key is wrong, or lacks the range or the right",
            Self::BadResponse => "the peer's answer made no sense",
            Self::RemoteAccess => "the remote key is wrong, or lacks the range or the right",
            Self::RemoteOperation => "the peer could not carry it out",
            Self::Transport => "the peer stopped answering",
            Self::ReceiverNotReady => "the peer had no receive posted",
            Self::Bind => "the device refused the window",
        }
    }
}
