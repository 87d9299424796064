//! A send queue that takes lists of any length: it splits RDMA writes and reads, and stages sends.
//!
//! On soft-iWARP it also keeps requests behind earlier reads. That device would complete them first,
//! and if it is made to wait itself, by a fence or by a read too many, it stops answering the peer's
//! reads: two ends that do so at once wait for ever.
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
    List { list: Vec<Segment>, issued: usize },
    Inline(Box<[u8]>),
    Staged { list: Vec<Segment>, staged: Option<Staged>, barrier: Option<u32> },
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

    /// Whether the work can go to the device as it is.
    pub fn takes(&self, Work { operation, segments, .. }: &Work<'_, Window>) -> bool {
        let is_counted = self.reads.is_some() && matches!(operation, Operation::Read(_));
        segments.len() <= self.limits.of(operation) && !is_counted && !self.has_reads_in_flight()
    }

    /// Takes all that the request needs and that can run out, but for entries of the queue.
    pub fn prepare(&mut self, work: Work<'_, Window>) -> Result<Request> {
        let Work { id, operation, segments, length, flags } = work;
        let is_one_message = operation.uses_receive();
        let data = if self.poster.inlines(&work) {
            Data::Inline(take_inline(segments))
        } else {
            let (mut list, limit) = (segments.to_vec(), self.limits.others);
            if is_one_message && list.len() > limit as usize {
                let staged = Some(self.pool.stage(&mut list, limit as usize)?);
                Data::Staged { list, staged, barrier: None }
            } else {
                Data::List { list, issued: 0 }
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
            Data::Inline(bytes) => {
                let virtual_address = bytes.as_ptr().expose_provenance() as u64;
                let all = [Segment { virtual_address, segment_length: length, lmr_context: 0 }];
                self.poster.post(work(if length == 0 { &[] } else { &all }))?;
            }
            Data::List { list, issued } => return self.split(work(list), issued),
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

    /// `issued` counts the segments that have gone.
    fn split(&mut self, work: Work<'_, Window>, issued: &mut usize) -> Result<bool> {
        let limit = self.limits.of(&work.operation);
        let (start, piece): (_, fn(Remote) -> Operation<'static, Window>) = match work.operation {
            Operation::Write(at) if !self.takes(&work) => (at, Operation::Write),
            Operation::Read(at) if !self.takes(&work) => (at, Operation::Read),
            _ => return self.poster.post(work).map(|()| true),
        };
        let is_read = matches!(work.operation, Operation::Read(_));
        loop {
            let (gone, rest) = work.segments.split_at(*issued);
            let (segments, is_last) = (&rest[..limit.min(rest.len())], rest.len() <= limit);
            let flags =
                if gone.is_empty() { work.flags.signalled_if(true) } else { Flags::default() };
            if !is_last && self.spare_slots == 0 || is_read && !self.begin_read(flags) {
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
            *issued += segments.len();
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
