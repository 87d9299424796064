//! Work queues, their requests and their completions.
#![forbid(unsafe_code)]

use dat_sys::*;

/// A piece of registered memory. The consumer's array is passed through as it is.
pub type Segment = DAT_LMR_TRIPLET;

#[inline(always)]
pub fn total_length(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| u64::from(segment.segment_length)).sum()
}

/// The sizes of a channel. Depths may be 0; segment counts are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The queue holds one more than this: the caller's own [`Operation::Nothing`].
    pub requests: QueueShape,
    pub receives: QueueShape,
    /// RDMA reads and atomics in flight, as target and as origin. As on the stock provider, the
    /// accepting side ignores its own and grants what the peer asks for.
    pub reads_in: u32,
    pub reads_out: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueShape {
    pub depth: u32,
    pub segments: u32,
}

/// One request for a channel's send queue. Its borrows end with the post.
pub struct Work<'a, W> {
    /// Comes back in the completion. The top bit is clear and left to the transport.
    pub id: u64,
    pub operation: Operation<'a, W>,
    /// The list may be empty, and so may any segment. An empty segment's key means nothing.
    pub segments: &'a [Segment],
    /// The sum of the segments' lengths.
    pub length: u32,
    pub flags: Flags,
}

impl<W> Work<'_, W> {
    /// A signalled [`Operation::Nothing`].
    pub fn nothing(id: u64) -> Self {
        let (operation, flags) = (Operation::Nothing, Flags::default());
        Self { id, operation, segments: &[], length: 0, flags }
    }
}

pub enum Operation<'a, W> {
    Send,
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
    Nothing,
}

impl<W> Operation<'_, W> {
    /// Whether the post itself takes the data, if that is short and the flags allow.
    #[inline(always)]
    pub fn may_go_inline(&self) -> bool {
        matches!(
            self,
            Self::Send | Self::SendInvalidate(_) | Self::Write(_) | Self::WriteImmediate(..)
        )
    }

    /// Whether it uses up one of the peer's receives.
    pub fn uses_receive(&self) -> bool {
        matches!(self, Self::Send | Self::SendInvalidate(_) | Self::WriteImmediate(..))
    }
}

impl<W> Clone for Operation<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Operation<'_, W> {}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// `DAT_COMPLETION_FLAGS` as the consumer gave them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub DAT_COMPLETION_FLAGS);

impl Flags {
    /// Whether success yields a completion. Failure always does.
    pub const fn signalled(self) -> bool {
        self.0 & DAT_COMPLETION_SUPPRESS_FLAG == 0
    }

    pub const fn signalled_if(self, signalled: bool) -> Self {
        let others = self.0 & !DAT_COMPLETION_SUPPRESS_FLAG;
        Self(if signalled { others } else { others | DAT_COMPLETION_SUPPRESS_FLAG })
    }

    /// Whether the peer's receive completes as solicited.
    pub const fn solicited(self) -> bool {
        self.0 & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0
    }

    /// Whether the post itself may take the data. Behind a fence, an earlier read may yet fill it.
    pub const fn allow_inline(self) -> bool {
        !self.fenced()
    }

    /// Whether the request starts only when all earlier RDMA reads and atomics have finished.
    pub const fn fenced(self) -> bool {
        self.0 & DAT_COMPLETION_BARRIER_FENCE_FLAG != 0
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

pub trait Keys {
    /// For a [`Segment`]. A window's serves as the local buffer of an RDMA read.
    fn local_key(&self) -> u32;

    /// For the peer's [`Remote`]. A window's is known once its bind is posted.
    fn remote_key(&self) -> u32;
}

/// An entry of a completion queue, in the transport's own layout.
pub trait Completion: Send + 'static {
    /// Something to fill a batch with before the first poll.
    fn blank() -> Self;

    fn id(&self) -> u64;

    /// A cheap test for [`Outcome::Done`]. It may say no when unsure.
    fn is_plain(&self) -> bool;

    fn outcome(&self) -> Outcome;

    /// Bytes received, or written by the peer with an immediate. Valid for receives that succeeded.
    fn length(&self) -> u32;

    /// The channel's number. Valid for receives, failed ones too.
    fn channel(&self) -> u32;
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
    /// The channel is dead, and all its later work is flushed.
    Failed(Status),
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Flushed = DAT_DTO_ERR_FLUSHED,
    LocalLength = DAT_DTO_ERR_LOCAL_LENGTH,
    LocalOperation = DAT_DTO_ERR_LOCAL_EP,
    LocalProtection = DAT_DTO_ERR_LOCAL_PROTECTION,
    BadResponse = DAT_DTO_ERR_BAD_RESPONSE,
    RemoteAccess = DAT_DTO_ERR_REMOTE_ACCESS,
    RemoteOperation = DAT_DTO_ERR_REMOTE_RESPONDER,
    Transport = DAT_DTO_ERR_TRANSPORT,
    ReceiverNotReady = DAT_DTO_ERR_RECEIVER_NOT_READY,
    Bind = DAT_RMR_OPERATION_FAILED,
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
