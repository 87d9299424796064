//! A send queue that takes lists of any length: it splits RDMA writes and reads, and stages sends.
//!
//! On soft-iWARP it also keeps requests behind earlier reads. That device would complete them first,
//! and if it is made to wait itself, by a fence or by a read too many, it stops answering the peer's
//! reads: two ends that do so at once wait for ever. And it sends the last bytes of an RDMA write as
//! a write of their own: see [`TAIL`].
#![forbid(unsafe_code)]

use std::sync::Arc;

use dat_sys::DAT_COMPLETION_BARRIER_FENCE_FLAG;
use rustc_hash::FxHashMap;

use super::{
    desk::Tag,
    staging::{Pool, Staged, take_inline},
};
use crate::{
    error::Result,
    transport::{
        Flags, Operation, Remote, Segment, Work, total_length,
        verbs::{
            device::SegmentLimits,
            memory::{Window, Zone},
            poster::Poster,
            queue_pair::QueuePair,
        },
    },
};

/// Entries of the send queue for pieces and barriers. A piece that lacks one waits for one.
pub const SPARE_SLOTS: u32 = 32;

/// On soft-iWARP, this many bytes at the end of a longer RDMA write go as a write of their own.
///
/// Programs such as Intel MPI watch a write's last bytes to learn that all of it has arrived.
/// Soft-iWARP places data with the kernel's memcpy, which on x86 without FSRM copies 32 bytes or more
/// backwards if the source's address compares below the destination's in its low byte. It copies 24
/// bytes forwards, and stores the last word only once.
///
/// Both writes are signalled. The driver sends an unsignalled one from the consumer's pages, which TCP
/// may read after a later completion has told the consumer that they are free.
const TAIL: u32 = 24;

/// Whether soft-iWARP could place this work's last bytes before its others.
#[inline]
pub fn needs_tail(work: &Work<'_, Window>) -> bool {
    matches!(work.operation, Operation::Write(_)) && work.length > TAIL
}

pub struct SendQueue {
    pub poster: Poster,
    pub hidden: Poster,
    tag: Tag,
    limits: SegmentLimits,
    /// What each of our completions will mean, by token.
    charges: FxHashMap<u32, Charge>,
    last_token: u32,
    spare_slots: u32,
    /// The caller's request whose failure was last reported.
    failed: Option<u64>,
    /// Only on soft-iWARP.
    reads: Option<Reads>,
    pub queue_pair: Arc<QueuePair>,
    pool: Pool,
}

#[derive(Default)]
struct Reads {
    in_flight: u32,
    /// As negotiated, so not known before the first read.
    limit: Option<u32>,
}

/// Work that the device completes under an id of ours.
pub enum Charge {
    Credits,
    /// It has a spare slot, and its completion shows that earlier work has finished.
    Barrier,
    /// The caller's, or a piece of it.
    Request {
        id: u64,
        ending: Ending,
        is_read: bool,
        staged: Option<Staged>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// More pieces follow, and this one has a spare slot.
    Piece,
    Silent,
    Reported,
}

/// A request of the caller's that has outlived its post.
pub struct Request {
    pub id: u64,
    operation: Operation<'static, Window>,
    /// For a bind, which `operation` cannot hold.
    window: Option<Window>,
    data: Data,
    length: u32,
    flags: Flags,
}

enum Data {
    /// Inline data is our own copy, which the list points at.
    List {
        pieces: Pieces,
        _inline: Box<[u8]>,
    },
    Staged {
        list: Vec<Segment>,
        staged: Option<Staged>,
        barrier: Option<u32>,
    },
}

/// A list that may go to the device in several requests.
struct Pieces {
    list: Vec<Segment>,
    /// How many segments have gone.
    issued: usize,
    /// The segments from this one on share no request with those before it.
    tail: usize,
}

impl Pieces {
    /// The last `tail` bytes are kept apart, by cutting a segment in two if need be.
    fn new(mut list: Vec<Segment>, mut tail: u32) -> Self {
        let mut index = list.len();
        while tail > 0 {
            let last = &mut list[index - 1];
            if last.segment_length > tail {
                last.segment_length -= tail;
                let virtual_address = last.virtual_address.wrapping_add(last.segment_length.into());
                let end = Segment { virtual_address, segment_length: tail, ..*last };
                list.insert(index, end);
                break;
            }
            (tail, index) = (tail - last.segment_length, index - 1);
        }
        Self { list, issued: 0, tail: index }
    }

    /// The segments of the next request.
    fn next(&self, limit: usize) -> &[Segment] {
        let end = if self.issued < self.tail { self.tail } else { self.list.len() };
        &self.list[self.issued..end.min(self.issued + limit)]
    }
}

impl Request {
    pub fn operation(&self) -> Operation<'_, Window> {
        self.window.as_ref().map_or(self.operation, Operation::Bind)
    }
}

impl SendQueue {
    pub fn new(queue_pair: &Arc<QueuePair>, zone: &Arc<Zone>, tag: Tag) -> Result<Self> {
        let poster = Poster::new(queue_pair)?;
        Ok(Self {
            hidden: poster.for_hidden_work(),
            poster,
            tag,
            limits: zone.device.segments,
            charges: FxHashMap::default(),
            last_token: 0,
            spare_slots: SPARE_SLOTS,
            failed: None,
            reads: zone.device.is_soft_iwarp.then(Reads::default),
            queue_pair: queue_pair.clone(),
            pool: Pool::new(zone),
        })
    }

    pub fn has_reads_in_flight(&self) -> bool {
        self.reads.as_ref().is_some_and(|reads| reads.in_flight > 0)
    }

    pub fn is_out_of_spare_slots(&self) -> bool {
        self.spare_slots == 0
    }

    /// Whether the work can go to the device as it is.
    pub fn takes(&self, work: &Work<'_, Window>) -> bool {
        let is_counted = self.reads.is_some() && matches!(work.operation, Operation::Read(_));
        work.segments.len() <= self.limits.of(&work.operation)
            && self.tail_of(work) == 0
            && !is_counted
            && !self.has_reads_in_flight()
    }

    fn tail_of(&self, work: &Work<'_, Window>) -> u32 {
        if self.poster.is_soft_iwarp && needs_tail(work) { TAIL } else { 0 }
    }

    /// Takes all that the request needs and that can run out, but for entries of the queue.
    pub fn prepare(&mut self, work: Work<'_, Window>) -> Result<Request> {
        let Work { id, operation, segments, length, flags } = work;
        let is_one_message = operation.uses_receive();
        let data = if self.poster.inlines(&work) {
            let bytes = take_inline(segments);
            let virtual_address = bytes.as_ptr().expose_provenance() as u64;
            let all = Segment { virtual_address, segment_length: length, lmr_context: 0 };
            let list = if length == 0 { Vec::new() } else { vec![all] };
            Data::List { pieces: Pieces::new(list, self.tail_of(&work)), _inline: bytes }
        } else {
            let (mut list, limit) = (segments.to_vec(), self.limits.others);
            if is_one_message && list.len() > limit as usize {
                let staged = Some(self.pool.stage(&mut list, limit as usize)?);
                Data::Staged { list, staged, barrier: None }
            } else {
                Data::List {
                    pieces: Pieces::new(list, self.tail_of(&work)),
                    _inline: Box::default(),
                }
            }
        };
        let (operation, window) = detach(operation);
        Ok(Request { id, operation, window, data, length, flags })
    }

    /// Hands the request to the device. False if it, or the rest of it, must wait for a completion of ours.
    pub fn issue(&mut self, request: &mut Request) -> Result<bool> {
        let &mut Request { id, operation, length, flags, .. } = request;
        let operation = request.window.as_ref().map_or(operation, Operation::Bind);
        let work = |segments| Work { id, operation, segments, length, flags };
        if self.has_reads_in_flight() && !matches!(operation, Operation::Read(_)) {
            return Ok(false);
        }
        match &mut request.data {
            Data::List { pieces, .. } => return self.split(work(&[]), pieces),
            Data::Staged { list, staged, barrier } => {
                // The device fences its own reading of a buffer, but not our copying.
                let fence = Flags(DAT_COMPLETION_BARRIER_FENCE_FLAG);
                if flags.fenced()
                    && !self.pass(barrier, Work { flags: fence, ..Work::nothing(0) })?
                {
                    return Ok(false);
                }
                staged.take().map_or(Ok(()), |staged| self.send_staged(work(list), staged))?;
            }
        }
        Ok(true)
    }

    /// An id for work of ours. Without a charge, the work's completion is dropped.
    pub fn track(&mut self, charge: Option<Charge>) -> u64 {
        self.last_token = self.last_token.wrapping_add(1);
        self.charges.extend(charge.map(|charge| (self.last_token, charge)));
        self.tag.id(self.last_token)
    }

    /// An id under which the flush of a request that was never issued in full can be reported.
    pub fn stand_in(&mut self, id: u64) -> u64 {
        let charge = Charge::Request { id, ending: Ending::Reported, is_read: false, staged: None };
        self.track(Some(charge))
    }

    /// Frees what the work with this token has held.
    pub fn discharge(&mut self, token: u32) -> Option<Charge> {
        let mut charge = self.charges.remove(&token)?;
        match &mut charge {
            Charge::Credits => {}
            Charge::Barrier => self.spare_slots += 1,
            Charge::Request { ending, is_read, staged, .. } => {
                self.spare_slots += u32::from(*ending == Ending::Piece);
                self.reads.iter_mut().for_each(|reads| reads.in_flight -= u32::from(*is_read));
                staged.take().into_iter().for_each(|staged| self.pool.recycle(staged));
            }
        }
        Some(charge)
    }

    /// The first piece that fails speaks for its request.
    pub fn is_first_failure(&mut self, id: u64) -> bool {
        self.failed.replace(id) != Some(id)
    }

    /// Posts `barrier`'s work if that has not been done, and says whether it has completed.
    pub fn pass(&mut self, barrier: &mut Option<u32>, work: Work<'_, Window>) -> Result<bool> {
        if barrier.is_none() && self.spare_slots > 0 {
            self.spare_slots -= 1;
            let id = self.track(Some(Charge::Barrier));
            *barrier = Some(id as u32);
            self.hidden.post(Work { id, ..work })?;
        }
        Ok(barrier.is_some_and(|token| !self.charges.contains_key(&token)))
    }

    /// The list is that of `pieces`, not that of `work`.
    fn split(&mut self, work: Work<'_, Window>, pieces: &mut Pieces) -> Result<bool> {
        let whole = Work { segments: &pieces.list, ..work };
        let limit = self.limits.of(&work.operation);
        let (start, piece): (_, fn(Remote) -> Operation<'static, Window>) = match work.operation {
            Operation::Write(at) if !self.takes(&whole) => (at, Operation::Write),
            Operation::Read(at) if !self.takes(&whole) => (at, Operation::Read),
            _ => return self.poster.post(whole).map(|()| true),
        };
        let is_read = matches!(work.operation, Operation::Read(_));
        loop {
            let (gone, segments) = (&pieces.list[..pieces.issued], pieces.next(limit));
            let is_last = gone.len() + segments.len() == pieces.list.len();
            // Each piece of a write keeps its fence, or it might go inline before the fence is passed.
            let has_flags = gone.is_empty() || !is_read;
            let flags = if has_flags { work.flags.signalled_if(true) } else { Flags::default() };
            if !is_last && self.is_out_of_spare_slots() || is_read && !self.begin_read(flags) {
                return Ok(false);
            }
            self.spare_slots -= u32::from(!is_last);
            let ending = if is_last { self.ending(&work) } else { Ending::Piece };
            let id =
                self.track(Some(Charge::Request { id: work.id, ending, is_read, staged: None }));
            let address = start.address.wrapping_add(total_length(gone));
            let operation = piece(Remote { address, ..start });
            // With the whole length, a short piece does not go inline and so escape its key's check.
            self.poster.post(Work { id, operation, segments, flags, ..work })?;
            pieces.issued += segments.len();
            if is_last {
                return Ok(true);
            }
        }
    }

    /// False if the read must wait.
    fn begin_read(&mut self, flags: Flags) -> bool {
        let Some(Reads { in_flight, limit }) = &mut self.reads else { return true };
        let limit = *limit.get_or_insert_with(|| self.queue_pair.reads_out());
        let may_begin = *in_flight == 0 || *in_flight < limit && !flags.fenced();
        *in_flight += u32::from(may_begin);
        may_begin
    }

    fn send_staged(&mut self, work: Work<'_, Window>, mut staged: Staged) -> Result<()> {
        // The device fails the request for us, in its turn, and ends the connection.
        let bad = [staged.out_of_bounds()];
        let segments = if self.pool.gather(&mut staged) { work.segments } else { &bad };
        let (id, ending, staged) = (work.id, self.ending(&work), Some(staged));
        let id = self.track(Some(Charge::Request { id, ending, is_read: false, staged }));
        self.poster.post(Work { id, segments, flags: work.flags.signalled_if(true), ..work })
    }

    fn ending(&self, work: &Work<'_, Window>) -> Ending {
        if self.poster.signals(work) { Ending::Reported } else { Ending::Silent }
    }
}

fn detach(operation: Operation<'_, Window>) -> (Operation<'static, Window>, Option<Window>) {
    use Operation::*;
    let detached = match operation {
        Bind(window) => return (Nothing, Some(window.clone())),
        Send => Send,
        SendInvalidate(key) => SendInvalidate(key),
        Write(at) => Write(at),
        WriteImmediate(at, value) => WriteImmediate(at, value),
        Read(at) => Read(at),
        FetchAdd(at, add) => FetchAdd(at, add),
        CompareSwap { at, expected, new } => CompareSwap { at, expected, new },
        Nothing => Nothing,
    };
    (detached, None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn addresses(list: &[Segment]) -> Vec<u64> {
        let bytes =
            |it: &Segment| it.virtual_address..it.virtual_address + u64::from(it.segment_length);
        list.iter().flat_map(bytes).collect()
    }

    proptest! {
        #[test]
        fn pieces_hold_every_byte_in_order_and_one_begins_with_the_tail(
            lengths in prop::collection::vec(1..40u32, 1..17),
            limit in 1..7usize,
        ) {
            let segment = |(index, &segment_length): (u64, _)| {
                Segment { virtual_address: 100 * index, segment_length, lmr_context: 0 }
            };
            let list: Vec<_> = (0u64..).zip(&lengths).map(segment).collect();
            let wanted = addresses(&list);
            let tail = if wanted.len() > TAIL as usize { TAIL } else { 0 };
            let (mut pieces, mut sent, mut cuts) = (Pieces::new(list, tail), vec![], vec![]);
            while pieces.issued < pieces.list.len() {
                let piece = pieces.next(limit);
                prop_assert!((1..=limit).contains(&piece.len()));
                prop_assert!(piece.iter().all(|it| it.segment_length > 0));
                sent.extend(addresses(piece));
                cuts.push(sent.len());
                pieces.issued += piece.len();
            }
            prop_assert!(cuts.contains(&(wanted.len() - tail as usize)));
            prop_assert_eq!(sent, wanted);
        }
    }
}
