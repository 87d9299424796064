//! A queue pair with its rdma_cm connection.
#![forbid(unsafe_code)]

use std::{
    borrow::Cow,
    ffi::c_int,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use dat_sys::DAT_RESOURCE_TEP;
use rdma_sys::ibv_qp_type::IBV_QPT_RC;

use super::{
    Verbs,
    assist::{Assistant, needs_tail, without_empty},
    cm::Terms,
    connection::Connection,
    listener::Request,
    memory::{TiedWindows, Window},
    poster::{Poster, checked},
    queue_pair::{QueuePair, Queues},
};
use crate::{
    error::{Error, Result},
    sync::Backoff,
    transport::{
        self, ChannelEvent, ChannelPlan, Flags, Flush, Observer, Operation, Segment, Work,
    },
};

/// The largest count there is. For a receiver that is not ready, it means "for ever".
const RETRIES: u8 = 7;

/// How long a step of stopping may take, before we go on without it.
const DEVICE_PATIENCE: Duration = Duration::from_millis(100);

pub struct Channel {
    poster: Poster,
    requests: Shortcut,
    /// For RDMA writes and reads, in place of `requests`. On soft-iWARP it is always barred.
    rdma: Shortcut,
    receives: Shortcut,
    /// Dropped before the queue pair, whose completions some drivers erase with it.
    assistant: Option<Assistant>,
    queue_pair: Arc<QueuePair>,
    connection: Arc<Connection>,
    /// Of the request that the channel was made for.
    answered: Option<Arc<AtomicBool>>,
    stopped: AtomicBool,
}

/// Whether posts to one queue may pass by the assistant. It holds the length that a lone segment
/// must exceed for that, so that one comparison also finds an empty segment.
struct Shortcut(AtomicU32);

impl Shortcut {
    fn new(is_barred: bool) -> Self {
        Self(AtomicU32::new(if is_barred { u32::MAX } else { 0 }))
    }

    /// Only the queue's poster calls this.
    fn bar(&self, is_barred: bool) {
        self.0.store(Self::new(is_barred).0.into_inner(), Relaxed);
    }

    fn is_barred(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    #[inline(always)]
    fn takes(&self, segments: &[Segment]) -> bool {
        matches!(segments, [only] if only.segment_length > self.0.load(Relaxed))
    }
}

impl Channel {
    pub fn new(
        verbs: &Verbs,
        plan: &ChannelPlan<'_, Verbs>,
        queues: Queues,
        request: Option<&Request>,
        observer: Observer<ChannelEvent>,
    ) -> Result<Self> {
        let limits = &verbs.attributes.limits;
        let (id, terms) = match request {
            Some(request) => {
                let reads_in = request.terms.reads_in.min(limits.reads_in as u8);
                let reads_out = request.terms.reads_out.min(limits.reads_out as u8);
                (request.id.clone(), Terms { reads_in, reads_out, ..request.terms })
            }
            None => {
                if verbs.device.is_iwarp {
                    verbs.device.dialer.start()?;
                }
                let id = verbs
                    .bind_outgoing()
                    .map_err(Error::lacking(DAT_RESOURCE_TEP, "get a local port"))?;
                // With credits, either end may read once as it disconnects.
                let least = verbs.attributes.features.credits.into();
                let terms = Terms {
                    reads_in: (plan.shape.reads_in as u8).max(least),
                    reads_out: (plan.shape.reads_out as u8).max(least),
                    flow_control: 1,
                    retries: RETRIES,
                    not_ready_retries: RETRIES,
                };
                (Arc::new(id), terms)
            }
        };
        let queue_pair = Arc::new(QueuePair::new(queues, id)?);
        let poster = Poster::new(&queue_pair)?;
        let assistant = Assistant::new(verbs, plan, request, &queue_pair, &observer)?;
        let counts = assistant.as_ref().is_some_and(Assistant::counts);
        let observer = match &assistant {
            Some(assistant) => assistant.intercept(observer, &queue_pair.id),
            None => observer,
        };
        Ok(Self {
            requests: Shortcut::new(counts),
            rdma: Shortcut::new(counts || poster.is_soft_iwarp),
            poster,
            receives: Shortcut::new(counts),
            assistant,
            connection: Connection::new(&queue_pair, terms, &verbs.tuning, observer),
            queue_pair,
            answered: request.map(|request| request.answered.clone()),
            stopped: AtomicBool::new(false),
        })
    }

    pub(super) fn windows(&self) -> &TiedWindows {
        &self.queue_pair.windows
    }

    fn is_ordered_by_us(&self, work: &Work<'_, Window>) -> bool {
        self.poster.is_soft_iwarp
            && (matches!(work.operation, Operation::Read(_)) || needs_tail(work))
    }

    fn bar_requests(&self, is_barred: bool) {
        self.requests.bar(is_barred);
        self.rdma.bar(is_barred || self.poster.is_soft_iwarp);
    }

    #[cold]
    fn post_list(
        &self,
        id: u64,
        operation: Operation<'_, Window>,
        segments: &[Segment],
        length: u32,
        flags: Flags,
    ) -> Result<()> {
        let work = Work { id, operation, segments: &without_empty(segments), length, flags };
        let is_long = work.segments.len() > self.queue_pair.device().segments.of(&work.operation);
        let Some(assistant) = &self.assistant else { return self.poster.post(work) };
        let must_wait = self.requests.is_barred() && !assistant.lets_pass();
        match is_long || must_wait || self.is_ordered_by_us(&work) {
            true => assistant.post(work).map(|again| self.bar_requests(again)),
            false => self.poster.post(work).map(|()| assistant.charge(&operation)),
        }
    }

    #[cold]
    fn post_receive_list(&self, id: u64, segments: &[Segment]) -> Result<()> {
        let list = without_empty(segments);
        let is_long = list.len() > self.queue_pair.device().segments.others as usize;
        let submit = |id, list: &[Segment]| self.poster.post_receive(id, list);
        match self.assistant.as_ref().filter(|_| is_long || self.receives.is_barred()) {
            Some(it) => it.post_receive(id, &list, submit).map(|again| self.receives.bar(again)),
            None => submit(id, &list),
        }
    }

    fn wrap<'a>(&self, private_data: &'a [u8]) -> Cow<'a, [u8]> {
        self.assistant.as_ref().map_or(private_data.into(), |it| it.wrap(private_data))
    }

    fn halt(&self) -> Flush {
        let (queue_pair, device) = (&self.queue_pair, self.queue_pair.device());
        // On an iWARP adapter, the error state turns a close that is under way into a TCP reset,
        // which can lose data that we have reported as sent.
        if self.connection.stop(queue_pair) && device.is_iwarp && !device.is_soft_iwarp {
            await_device(|| !queue_pair.is_closing());
        }
        let halted = queue_pair.halt().is_ok();
        // Soft-iWARP flushes within the call, and never afterwards.
        if device.is_soft_iwarp {
            return Flush::Done;
        }
        // A receive from a shared queue may still be completing, and no ring of the caller's says so.
        if halted && queue_pair.queues.shared.is_some() {
            await_device(|| {
                device.asynchronous.fetch(device);
                self.connection.has_left_shared_queue.load(Relaxed)
            });
        }
        if halted { Flush::Pending } else { Flush::Never }
    }
}

/// Success leaves before the two rare ways join, so that the caller need not test for it again.
#[inline(always)]
fn post_by(
    is_direct: bool,
    verb: impl FnOnce() -> c_int,
    otherwise: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut refusal = None;
    if is_direct {
        match verb() {
            0 => return Ok(()),
            code => refusal = Some(code),
        }
    }
    match refusal {
        Some(code) => checked(code),
        None => otherwise(),
    }
}

fn await_device(is_done: impl Fn() -> bool) {
    let (give_up, mut backoff) = (Instant::now() + DEVICE_PATIENCE, Backoff::default());
    while !is_done() && Instant::now() < give_up {
        backoff.pause();
    }
}

impl transport::Channel for Channel {
    type Window = Window;

    fn number(&self) -> u32 {
        self.queue_pair.number()
    }

    fn local_port(&self) -> u16 {
        self.connection.id.local_port()
    }

    fn is_reliable(&self) -> bool {
        self.queue_pair.qp_type() == IBV_QPT_RC
    }

    fn connect(&self, peer: SocketAddr, private_data: &[u8]) -> Result<(), ChannelEvent> {
        self.connection.connect(peer, &self.wrap(private_data))
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), ChannelEvent> {
        self.connection.accept(&self.queue_pair, &self.wrap(private_data))?;
        self.answered.iter().for_each(|answered| answered.store(true, Relaxed));
        Ok(())
    }

    #[inline(always)]
    fn post(&self, work: Work<'_, Window>) -> Result<()> {
        let Work { id, operation, segments, length, flags } = work;
        let is_rdma = matches!(operation, Operation::Write(_) | Operation::Read(_));
        post_by(
            if is_rdma { &self.rdma } else { &self.requests }.takes(segments),
            #[inline(always)]
            || self.poster.submit(work),
            // Field by field, or the whole of `work` is stored in memory on the common path too.
            #[inline(always)]
            || self.post_list(id, operation, segments, length, flags),
        )
    }

    #[inline(always)]
    fn post_receive(&self, id: u64, segments: &[Segment]) -> Result<()> {
        post_by(
            self.receives.takes(segments),
            #[inline(always)]
            || self.poster.submit_receive(id, segments),
            || self.post_receive_list(id, segments),
        )
    }

    fn stop(&self) -> Flush {
        self.stopped.store(true, Relaxed);
        match &self.assistant {
            Some(assistant) => assistant.stop(|| self.halt()),
            None => self.halt(),
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !self.stopped.load(Relaxed) {
            transport::Channel::stop(self);
        }
        self.connection.abandon();
    }
}
