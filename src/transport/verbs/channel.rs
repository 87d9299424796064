//! A queue pair with its rdma_cm connection.
#![forbid(unsafe_code)]

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use dat_sys::DAT_RESOURCE_TEP;
use rdma_sys::ibv_qp_type::IBV_QPT_RC;

use super::{
    Verbs,
    cm::Terms,
    connection::Connection,
    listener::Request,
    memory::{TiedWindows, Window},
    queue_pair::{Poster, QueuePair},
};
use crate::{
    error::{Error, Result},
    sync::Backoff,
    transport::{self, ChannelEvent, ChannelPlan, Flush, Segment, Work},
};

/// The largest count there is. For a receiver that is not ready, it means "for ever".
const RETRIES: u8 = 7;

/// How long a step of stopping may take, before we go on without it.
const DEVICE_PATIENCE: Duration = Duration::from_millis(100);

pub struct Channel {
    poster: Poster,
    queue_pair: Arc<QueuePair>,
    connection: Arc<Connection>,
    /// Of the request that the channel was made for.
    answered: Option<Arc<AtomicBool>>,
    stopped: AtomicBool,
}

impl Channel {
    pub fn new(
        verbs: &Verbs,
        plan: ChannelPlan<'_, Verbs>,
        request: Option<&Request>,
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
                let id =
                    verbs.bind(0).map_err(Error::lacking(DAT_RESOURCE_TEP, "get a local port"))?;
                let terms = Terms {
                    reads_in: plan.shape.reads_in as u8,
                    reads_out: plan.shape.reads_out as u8,
                    flow_control: 1,
                    retries: RETRIES,
                    not_ready_retries: RETRIES,
                };
                (Arc::new(id), terms)
            }
        };
        let capacity = verbs.capacity(&plan.shape)?;
        let queue_pair = Arc::new(QueuePair::new(id, &plan, capacity, verbs.qp_type)?);
        Ok(Self {
            poster: Poster::new(&queue_pair, capacity.max_inline_data)?,
            connection: Connection::new(&queue_pair, terms, &verbs.tuning, plan.observer),
            queue_pair,
            answered: request.map(|request| request.answered.clone()),
            stopped: AtomicBool::new(false),
        })
    }

    pub(super) fn windows(&self) -> &TiedWindows {
        &self.queue_pair.windows
    }

    /// Drivers differ on empty segments: to some they are 2 GiB long, and some follow their keys.
    #[cold]
    fn post_without_empty_segments(&self, work: Work<'_, Window>) -> Result<()> {
        self.poster.post(Work { segments: &without_empty(work.segments), ..work })
    }
}

#[inline(always)]
fn has_gaps(segments: &[Segment]) -> bool {
    segments.len() > 1 && segments.iter().any(|segment| segment.segment_length == 0)
}

fn without_empty(segments: &[Segment]) -> Vec<Segment> {
    segments.iter().copied().filter(|segment| segment.segment_length > 0).collect()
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
        self.connection.connect(peer, private_data)
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), ChannelEvent> {
        self.connection.accept(&self.queue_pair, private_data)?;
        self.answered.iter().for_each(|answered| answered.store(true, Relaxed));
        Ok(())
    }

    #[inline(always)]
    fn post(&self, work: Work<'_, Window>) -> Result<()> {
        match has_gaps(work.segments) {
            false => self.poster.post(work),
            true => self.post_without_empty_segments(work),
        }
    }

    #[inline(always)]
    fn post_receive(&self, id: u64, segments: &[Segment]) -> Result<()> {
        match has_gaps(segments) {
            false => self.poster.post_receive(id, segments),
            true => self.poster.post_receive(id, &without_empty(segments)),
        }
    }

    fn stop(&self) -> Flush {
        self.stopped.store(true, Relaxed);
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
        if halted && queue_pair.shared.is_some() {
            await_device(|| {
                device.asynchronous.fetch(device);
                self.connection.has_left_shared_queue.load(Relaxed)
            });
        }
        if halted { Flush::Pending } else { Flush::Never }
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
