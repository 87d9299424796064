//! What programs written for InfiniBand expect and a device may lack: long lists, completions in
//! order, a write's last bytes placed last, and on iWARP a send that waits for its receive.
//! docs/iwarp.md and docs/soft-devices.md describe them.
//!
//! A channel has an [`Assistant`] only if it may need one. Locks are taken in this order: a
//! completion queue's [`Desk`], an [`Inbox`] or an `Outbox`, the zone's list of regions.

mod credits;
mod desk;
mod inbox;
mod ledger;
mod outbox;
mod pinned;
mod queue;
mod staging;

use std::{borrow::Cow, net::SocketAddr, sync::Arc};

use self::{credits::Credits, ledger::Receives, outbox::Outbox};
pub use self::{
    desk::{Counter, Desk, Editor, Tag},
    inbox::Inbox,
    queue::needs_tail,
};
use super::{
    Verbs, cm::Id, completions::Tap, device::Device, listener::Request, memory::Window,
    queue_pair::QueuePair,
};
use crate::{
    config::variables::warn_once,
    error::Result,
    transport::{
        self, ChannelEvent, ChannelPlan, Flush, Observer, Operation, Segment, Shape, Work,
        trailer::{Kind, Trailer},
    },
};

/// Every operation takes this many segments, whatever the device does.
pub const SEGMENTS: u32 = 16;

/// The entries that a send queue needs for work of ours, if its lists have up to `segments`.
pub fn hidden_slots(device: &Device, segments: u32, credits: bool) -> u32 {
    let splits = segments > device.segments.reads || device.is_soft_iwarp;
    let spare = if splits { queue::SPARE_SLOTS } else { 0 };
    // With credits, a disconnect needs one spare slot too.
    if credits { spare.max(1) + credits::SLOTS } else { spare }
}

/// Drivers differ on empty segments: to some they are 2 GiB long, and some follow their keys.
#[inline]
pub fn without_empty(segments: &[Segment]) -> Cow<'_, [Segment]> {
    let is_empty = |segment: &Segment| segment.segment_length == 0;
    match segments.iter().any(is_empty) {
        true => segments.iter().copied().filter(|segment| !is_empty(segment)).collect(),
        false => segments.into(),
    }
}

pub struct Assistant {
    outbox: Arc<Outbox>,
    inbox: Arc<Inbox>,
    /// If receives are staged or counted, with the number of the queue pair.
    receives: Option<(Tap, u32)>,
    counted: Option<Arc<Receives>>,
    /// What our private data ends with, if `flow=credits` is offered or agreed to.
    trailer: Option<Kind>,
}

impl Assistant {
    /// `None` if the device can do all that this channel may be asked.
    pub fn new(
        verbs: &Verbs,
        plan: &ChannelPlan<'_, Verbs>,
        request: Option<&Request>,
        queue_pair: &Arc<QueuePair>,
        observer: &Observer<ChannelEvent>,
    ) -> Result<Option<Self>> {
        let (wanted, offer) = (verbs.attributes.features.credits, request.and_then(|it| it.offer));
        let trailer = match request {
            _ if !wanted => None,
            None => Some(Kind::Offer),
            Some(_) if offer.is_some() => Some(Kind::Agreement),
            Some(request) => {
                warn_of_plain(transport::Request::peer(request));
                None
            }
        };
        let (Shape { requests, receives, .. }, limits) = (plan.shape, verbs.device.segments);
        let is_wide = requests.segments > limits.reads || receives.segments > limits.others;
        let has_rdma_to_order = verbs.device.is_soft_iwarp;
        if trailer.is_none() && !is_wide && !has_rdma_to_order {
            return Ok(None);
        }
        // Now, so that a post never needs a thread or a descriptor.
        verbs.device.clock.start()?;
        let credits = trailer.map(|_| Credits::new(plan.zone, plan.shared.is_none(), offer));
        let credits = credits.transpose()?;
        let counted = credits.as_ref().map(|credits| credits.ledger.receives.clone());
        let counted = counted.filter(|_| plan.shared.is_none());
        let outbox = Outbox::new(plan, queue_pair, credits, observer.clone())?;
        let inbox = Inbox::new(plan.zone, limits.others);
        let is_tapped = counted.is_some() || receives.segments > limits.others;
        let receives = is_tapped.then(|| {
            let (tap, number) = (plan.receives.tap(), queue_pair.number());
            inbox.report_to(plan.receives);
            tap.count(number, counted.clone().map(|counted| counter(counted, &outbox)));
            (tap, number)
        });
        Ok(Some(Self { outbox, inbox, receives, counted, trailer }))
    }

    /// Whether every post must come here, and not only those with long lists.
    pub fn counts(&self) -> bool {
        self.trailer.is_some()
    }

    /// The consumer's private data, as it goes on the wire.
    pub fn wrap<'a>(&self, private_data: &'a [u8]) -> Cow<'a, [u8]> {
        let ours = self.trailer.zip(self.outbox.with_credits(Credits::trailer));
        ours.map_or(private_data.into(), |(kind, ours)| ours.append(kind, private_data).into())
    }

    /// An observer that settles the agreement before `observer` hears of the connection.
    pub fn intercept(
        &self,
        observer: Observer<ChannelEvent>,
        id: &Arc<Id>,
    ) -> Observer<ChannelEvent> {
        let (Some(kind), outbox) = (self.trailer, Arc::downgrade(&self.outbox)) else {
            return observer;
        };
        let id = Arc::downgrade(id);
        Observer::new(move |mut event| {
            if let (ChannelEvent::Established(wire), Some(outbox)) = (&mut event, outbox.upgrade())
            {
                let (private_data, agreement) = Trailer::split(Kind::Agreement, wire);
                wire.truncate(private_data.len());
                let establish = |credits: &mut Credits| {
                    agreement.filter(|_| kind == Kind::Offer).inspect(|&it| credits.agree(it));
                    credits.establish()
                };
                if outbox.with_credits(establish) == Some(false) {
                    outbox.drop_credits();
                    id.upgrade().and_then(|id| id.peer()).into_iter().for_each(warn_of_plain);
                }
            }
            observer.notify(event);
        })
    }

    /// Whether work that the device takes as it is may go to it, although we want to see each post.
    #[inline]
    pub fn lets_pass(&self) -> bool {
        self.outbox.lets_pass()
    }

    /// The device has taken work that did not come here.
    #[inline]
    pub fn charge(&self, operation: &Operation<'_, Window>) {
        self.outbox.charge(operation);
    }

    /// Says whether the next request must come here too, whatever its list.
    pub fn post(&self, work: Work<'_, Window>) -> Result<bool> {
        self.outbox.post(work)
    }

    /// Says whether the next receive must come here too, whatever its list.
    pub fn post_receive(
        &self,
        id: u64,
        segments: &[Segment],
        submit: impl FnOnce(u64, &[Segment]) -> Result<()>,
    ) -> Result<bool> {
        match segments.len() > self.inbox.limit {
            true => self.inbox.post(id, segments, submit)?,
            false => submit(id, segments)?,
        }
        Ok(self.counted.as_ref().is_some_and(|it| !it.note_posted() || self.outbox.look()))
    }

    /// `halt` ends the connection.
    pub fn stop(&self, halt: impl FnOnce() -> Flush) -> Flush {
        self.outbox.stop(halt)
    }
}

impl Drop for Assistant {
    fn drop(&mut self) {
        // Messages that have arrived reach their buffers now, for they may not later.
        if let Some((tap, queue_pair)) = &self.receives {
            tap.count(*queue_pair, None);
            tap.drain([]);
        }
        self.inbox.close();
        self.outbox.close();
    }
}

fn counter(receives: Arc<Receives>, outbox: &Arc<Outbox>) -> Counter {
    let outbox = Arc::downgrade(outbox);
    Box::new(move || {
        if receives.note_used()
            && let Some(outbox) = outbox.upgrade()
        {
            outbox.look();
        }
    })
}

fn warn_of_plain(peer: SocketAddr) {
    warn_once(format!(
        "{} does not agree to flow=credits, so connections with it run without",
        peer.ip()
    ));
}
