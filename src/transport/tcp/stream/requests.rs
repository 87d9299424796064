//! What this end has to say: the consumer's requests, and the answers that it owes the peer.
//!
//! ```text
//! queue:  | written, behind an unanswered read | framed | waiting |
//!         0                               `written`  `framed`
//! ```

use std::{
    collections::{TryReserveError, VecDeque},
    ptr, slice,
};

use super::{
    super::wire::{
        frame::{Atomic, Message, Tag, queue},
        handshake::{Ready, Terms},
        terminate::{Complaint, Subject},
    },
    End, Host, Step,
    memory::{Denial, Owner, Sink, Source},
    memory_of,
    placement::{refuse, source_cause},
    ring::{Arena, Ring},
};
use crate::transport::{Flags, Operation, Outcome, QueueShape, Remote, Segment, Status, Work};

/// The id of a request of our own, which the consumer never hears of.
const HIDDEN: u64 = u64::MAX;
/// Beyond the consumer's depth: the caller's `Nothing` and our ready-to-receive.
const EXTRA_SLOTS: u32 = 2;
/// What a ready-to-receive names. Some adapters refuse key 0 even in an empty message.
const NOWHERE: Tag = Tag { key: 1, offset: 0 };

pub struct Requests {
    pub owner: Owner,
    queue: Ring<Request>,
    inline: Arena<u8>,
    written: usize,
    framed: usize,
    answers: VecDeque<Answer>,
    /// Requests and answers take turns, so that neither starves the other.
    answer_next: bool,
    answer_only: bool,
    /// Reads and atomics of ours that are framed and unanswered.
    asking: u16,
    reads_in: u16,
    reads_out: u16,
    /// The sequence numbers last used.
    sends: u32,
    questions: u32,
    atomic_answers: u32,
}

struct Request {
    id: u64,
    kind: Kind,
    length: u32,
    flags: Flags,
    inline: bool,
    /// Its number in its untagged queue, once it is begun.
    sequence: u32,
    unanswered: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Send { invalidate: Option<u32> },
    Write { to: Tag, immediate: Option<u32> },
    Read(Tag),
    FetchAdd(Tag, u64),
    CompareSwap { at: Tag, compare: u64, swap: u64 },
    Nothing,
}

impl Kind {
    fn is_question(self) -> bool {
        matches!(self, Self::Read(_) | Self::FetchAdd(..) | Self::CompareSwap { .. })
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    Read { sequence: u32, sink: Tag, length: u32, source: Tag },
    Atomic { id: u32, original: u64 },
}

/// A read or an atomic of ours. Its sequence number also serves as its sink's key or its id.
pub struct Question<'a> {
    pub is_atomic: bool,
    pub sequence: u32,
    pub length: usize,
    pub segments: &'a [Segment],
}

/// The message that is going out: of the first waiting request, or of the oldest answer.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub message: Message,
    pub length: usize,
    /// How much of it is framed.
    pub offset: usize,
}

impl Transfer {
    fn of(message: Message, length: u32) -> Self {
        Self { message, length: length as usize, offset: 0 }
    }

    fn is_answer(&self) -> bool {
        matches!(self.message, Message::ReadResponse(_) | Message::AtomicResponse { .. })
    }
}

impl Requests {
    pub fn new(owner: Owner, shape: QueueShape, max_inline: u32) -> Result<Self, TryReserveError> {
        let depth = shape.depth + EXTRA_SLOTS;
        Ok(Self {
            owner,
            queue: Ring::new(QueueShape { depth, ..shape })?,
            inline: Arena::new(depth, max_inline)?,
            written: 0,
            framed: 0,
            answers: VecDeque::new(),
            answer_next: true,
            answer_only: false,
            asking: 0,
            reads_in: 0,
            reads_out: 0,
            sends: 0,
            questions: 0,
            atomic_answers: 0,
        })
    }

    pub fn start(&mut self, terms: Terms) {
        (self.reads_in, self.reads_out) = (terms.reads_in, terms.reads_out);
    }

    /// Queues a ready-to-receive.
    pub fn announce(&mut self, ready: Ready) {
        let kind = match ready {
            Ready::Send => Kind::Send { invalidate: None },
            Ready::Write => Kind::Write { to: NOWHERE, immediate: None },
            Ready::Read => Kind::Read(NOWHERE),
        };
        self.queue.push(Request::new(HIDDEN, kind, 0, Flags::default(), false), &[]);
    }

    /// # Safety
    /// As for [`super::Stream::post`].
    #[inline]
    pub unsafe fn post<W>(&mut self, work: &Work<'_, W>) -> bool {
        let tag = |remote: Remote| Tag { key: remote.key, offset: remote.address };
        let kind = match work.operation {
            Operation::Send => Kind::Send { invalidate: None },
            Operation::SendInvalidate(key) => Kind::Send { invalidate: Some(key) },
            Operation::Write(to) => Kind::Write { to: tag(to), immediate: None },
            Operation::WriteImmediate(to, value) => {
                Kind::Write { to: tag(to), immediate: Some(value) }
            }
            Operation::Read(from) => Kind::Read(tag(from)),
            Operation::FetchAdd(at, add) => Kind::FetchAdd(tag(at), add),
            Operation::CompareSwap { at, expected, new } => {
                Kind::CompareSwap { at: tag(at), compare: expected, swap: new }
            }
            // A window is in force from the start, since nobody knows its key before the bind.
            Operation::Bind(_) | Operation::Nothing => Kind::Nothing,
        };
        let inline = work.operation.may_go_inline()
            && work.flags.allow_inline()
            && work.length as usize <= self.inline.width();
        let request = Request::new(work.id, kind, work.length, work.flags, inline);
        if !inline {
            return self.queue.push(request, work.segments).is_some();
        }
        let Some(slot) = self.queue.push(request, &[]) else { return false };
        let mut offset = 0;
        for segment in work.segments.iter().filter(|segment| segment.segment_length > 0) {
            let start = ptr::with_exposed_provenance(segment.virtual_address as usize);
            // SAFETY: the caller vouches for the segment.
            let bytes = unsafe { slice::from_raw_parts(start, segment.segment_length as usize) };
            self.inline.store(slot, offset, bytes);
            offset += bytes.len();
        }
        true
    }

    pub fn has_output(&self) -> bool {
        self.framed < self.queue.len() || !self.answers.is_empty()
    }

    pub fn awaits_answer(&self) -> bool {
        self.asking > 0
    }

    /// From now on, no request is begun.
    pub fn answer_only(&mut self) {
        self.answer_only = true;
    }

    /// The next message to send. Each is followed by `conclude` before the next is begun.
    #[inline]
    pub fn begin(&mut self, host: &impl Host) -> Step<Option<Transfer>> {
        let answer = self.answers.front().copied();
        if answer.is_none() || !self.answer_next {
            self.answer_next = true;
            if let Some(transfer) = self.begin_request(host)? {
                return Ok(Some(transfer));
            }
        }
        self.answer_next = answer.is_none();
        Ok(answer.map(|answer| match answer {
            Answer::Read { sink, length, .. } => Transfer::of(Message::ReadResponse(sink), length),
            Answer::Atomic { id, original } => {
                let sequence = advance(&mut self.atomic_answers);
                Transfer::of(Message::AtomicResponse { sequence, id, original }, 0)
            }
        }))
    }

    #[inline]
    fn begin_request(&mut self, host: &impl Host) -> Step<Option<Transfer>> {
        while let Some((entry, segments)) = self.queue.get(self.framed) {
            let Request { id, kind, length, flags, inline, .. } = entry.work;
            let must_wait = (flags.fenced() && self.asking > 0)
                || (kind.is_question() && self.asking >= self.reads_out.max(1));
            if must_wait || self.answer_only {
                break;
            }
            let (memory, all) = (memory_of(host, self.owner), 0..length as usize);
            let checked = match kind {
                _ if inline => Ok(()),
                Kind::Nothing => Ok(()),
                Kind::Send { .. } | Kind::Write { .. } => {
                    memory.read(Source::Local(segments), all, |_| {})
                }
                _ => memory.write(Sink::Local(segments), all, |_| {}),
            };
            let forbidden = kind.is_question() && self.reads_out == 0 && id != HIDDEN;
            if checked.is_err() || forbidden {
                // It fails in its turn, when all before it have completed.
                return if self.framed > 0 { Ok(None) } else { Err(self.reject(forbidden, host)) };
            }
            match self.number(kind, length, flags) {
                Some(transfer) => return Ok(Some(transfer)),
                None => self.framed += 1,
            }
        }
        Ok(None)
    }

    /// Gives the first waiting request its sequence number and its message, if it has one.
    #[inline]
    fn number(&mut self, kind: Kind, length: u32, flags: Flags) -> Option<Transfer> {
        let request = self.queue.get_mut(self.framed)?;
        let (target, atomic) = match kind {
            Kind::Nothing => return None,
            Kind::Write { to, .. } => return Some(Transfer::of(Message::Write(to), length)),
            Kind::Send { invalidate } => {
                let (sequence, solicited) = (advance(&mut self.sends), flags.solicited());
                request.sequence = sequence;
                let send = Message::Send { sequence, offset: 0, solicited, invalidate };
                return Some(Transfer::of(send, length));
            }
            Kind::Read(source) => (source, None),
            Kind::FetchAdd(at, add) => (at, Some(Atomic::FetchAdd { add, boundaries: 0 })),
            Kind::CompareSwap { at, compare, swap } => {
                (at, Some(Atomic::CompareSwap { swap, swap_mask: !0, compare, compare_mask: !0 }))
            }
        };
        let sequence = advance(&mut self.questions);
        (request.sequence, request.unanswered) = (sequence, true);
        self.asking += 1;
        let sink = Tag { key: sequence, offset: 0 };
        let message = match atomic {
            None => Message::ReadRequest { sequence, sink, length, source: target },
            Some(atomic) => Message::AtomicRequest { sequence, id: sequence, target, atomic },
        };
        Some(Transfer::of(message, 0))
    }

    /// Where the payload of `transfer` is.
    #[inline]
    pub fn source(&self, transfer: &Transfer) -> Source<'_> {
        match (transfer.is_answer(), self.answers.front(), self.queue.get(self.framed)) {
            (true, Some(Answer::Read { source, .. }), _) => Source::Remote(*source),
            (false, _, Some((entry, _))) if entry.work.inline => {
                Source::Inline(self.inline.get(entry.slot, entry.work.length as usize))
            }
            (false, _, Some((_, segments))) => Source::Local(segments),
            _ => Source::Inline(&[]),
        }
    }

    /// Notes that all of `transfer` is framed. Gives the message that must follow it, if any.
    #[inline]
    pub fn conclude(&mut self, transfer: &Transfer) -> Option<Transfer> {
        if transfer.is_answer() {
            self.answers.pop_front();
            return None;
        }
        let request = self.queue.get_mut(self.framed)?;
        if let (Message::Write(_), Kind::Write { immediate: Some(value), .. }) =
            (transfer.message, request.kind)
        {
            request.sequence = advance(&mut self.sends);
            let (sequence, solicited) = (request.sequence, request.flags.solicited());
            let immediate = Message::Immediate { sequence, solicited, value: value.into() };
            return Some(Transfer::of(immediate, 0));
        }
        self.framed += 1;
        None
    }

    /// Notes that the socket has taken all that is framed, and says whether work has completed.
    #[inline]
    pub fn all_written(&mut self, host: &impl Host) -> bool {
        self.written = self.framed;
        self.retire(host)
    }

    #[inline]
    fn retire(&mut self, host: &impl Host) -> bool {
        let done = self.queue.iter().take(self.written).take_while(|it| !it.unanswered).count();
        for _ in 0..done {
            self.pop(Outcome::Done, host);
        }
        done > 0
    }

    #[inline]
    fn pop(&mut self, outcome: Outcome, host: &impl Host) {
        let Some(request) = self.queue.pop() else { return };
        self.written = self.written.saturating_sub(1);
        self.framed = self.framed.saturating_sub(1);
        if request.id != HIDDEN && (request.flags.signalled() || outcome != Outcome::Done) {
            host.request_done(request.id, outcome);
        }
    }

    pub fn can_answer(&self) -> bool {
        self.answers.len() < self.reads_in.into()
    }

    /// `None` means that memory has run out.
    pub fn owe(&mut self, answer: Answer) -> Option<()> {
        self.answers.try_reserve(1).ok()?;
        self.answers.push_back(answer);
        Some(())
    }

    fn oldest_unanswered(&self) -> Option<usize> {
        self.queue.iter().take(self.framed).position(|request| request.unanswered)
    }

    pub fn oldest_question(&self) -> Option<Question<'_>> {
        let (entry, segments) = self.queue.get(self.oldest_unanswered()?)?;
        let Request { kind, sequence, length, .. } = entry.work;
        let is_atomic = !matches!(kind, Kind::Read(_));
        Some(Question { is_atomic, sequence, length: length as usize, segments })
    }

    /// Notes that the answer to the oldest question is in place.
    pub fn answered(&mut self, host: &impl Host) {
        if let Some(request) = self.oldest_unanswered().and_then(|at| self.queue.get_mut(at)) {
            request.unanswered = false;
            self.asking -= 1;
            self.retire(host);
        }
    }

    /// Reports the first `count` requests as flushed.
    pub fn flush(&mut self, count: usize, host: &impl Host) {
        for _ in 0..count.min(self.queue.len()) {
            self.pop(Outcome::Failed(Status::Flushed), host);
        }
    }

    /// No request succeeds after one has failed.
    fn fail(&mut self, index: usize, status: Status, host: &impl Host) {
        self.flush(index, host);
        self.pop(Outcome::Failed(status), host);
        self.flush(usize::MAX, host);
    }

    pub fn fail_question(&mut self, status: Status, host: &impl Host) {
        if let Some(index) = self.oldest_unanswered() {
            self.fail(index, status, host);
        }
    }

    /// Fails the oldest request, which cannot be begun.
    #[cold]
    fn reject(&mut self, forbidden: bool, host: &impl Host) -> Box<End> {
        let (status, why) = match forbidden {
            true => (Status::LocalOperation, "the connection allows no RDMA reads or atomics"),
            false => (Status::LocalProtection, Status::LocalProtection.describe()),
        };
        self.fail(0, status, host);
        Box::new(End::Local(why))
    }

    /// The memory of `transfer` has gone while it was being sent.
    #[cold]
    pub fn abandon(&mut self, transfer: &Transfer, denial: Denial, host: &impl Host) -> Box<End> {
        if let (true, Some(&Answer::Read { sequence, sink, length, source })) =
            (transfer.is_answer(), self.answers.front())
        {
            // RFC 5040 has the terminate quote the part of the read that is still to do.
            let done = transfer.offset as u32;
            let skip = |tag: Tag| Tag { offset: tag.offset.wrapping_add(done.into()), ..tag };
            let (sink, length, source) = (skip(sink), length - done, skip(source));
            let rest = Message::ReadRequest { sequence, sink, length, source };
            return refuse(source_cause(denial), &rest.frame_at(0, 0));
        }
        self.fail(self.framed, Status::LocalProtection, host);
        Box::new(End::Local("the buffer of a send or an RDMA write was freed under it"))
    }

    /// Fails the request that the peer complains of, unless that has completed already.
    pub fn blame(&mut self, complaint: Complaint, host: &impl Host) {
        let is_culprit = |request: &Request| match (complaint.about, request.kind) {
            (Some(Subject::Tagged { key }), Kind::Write { to, .. }) => to.key == key,
            (Some(Subject::Untagged { queue, sequence }), kind) => {
                let own = if kind.is_question() { queue::QUESTIONS } else { queue::SENDS };
                queue == own && sequence == request.sequence
            }
            (None, _) => request.unanswered && complaint.cause.is_protection(),
            _ => false,
        };
        let culprit = self.queue.iter().take(self.framed + 1).position(is_culprit);
        if let Some(index) = culprit {
            let denied = complaint.cause.is_protection();
            let status = if denied { Status::RemoteAccess } else { Status::RemoteOperation };
            self.fail(index, status, host);
        }
    }
}

impl Request {
    fn new(id: u64, kind: Kind, length: u32, flags: Flags, inline: bool) -> Self {
        Self { id, kind, length, flags, inline, sequence: 0, unanswered: false }
    }
}

fn advance(sequence: &mut u32) -> u32 {
    *sequence = sequence.wrapping_add(1);
    *sequence
}
