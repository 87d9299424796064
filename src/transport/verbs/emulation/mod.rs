//! Does in software what programs written for InfiniBand expect and a device may lack. It applies
//! three features to one QP, each of which has its rules in a module of its own:
//!
//! - [`super::credits`]: on iWARP, a send waits until the peer has posted its receive.
//! - [`super::sgl`]: scatter lists may be longer than the device takes.
//! - [`super::ordering`]: requests complete in order, and a write's last bytes are placed last.
//!
//! All three can delay a request, and requests must stay in order, so they share one
//! [`SendBacklog`]. docs/iwarp.md and docs/soft-devices.md describe them for users.
//!
//! Locks are taken in this order: a CQ's filter; a [`RecvBounce`] or a [`SendBacklog`]; a PD's table
//! of MRs.

mod backlog;
mod send_queue;

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use self::backlog::SendBacklog;
use super::{
    Verbs,
    cq::{FilterHandle, RecvCounter},
    credits::{self, Credits, Recheck, RecvCounts, RecvQueue},
    device::Device,
    listener::ConnRequest,
    qp::Qp,
    sgl::RecvBounce,
};
use crate::{
    config::variables::warn_once,
    error::Result,
    transport::{
        Address, CmEvent, EventHandler, QpCaps, QpInitAttr, Sge,
        trailer::{Kind, Trailer},
    },
};

/// Where the next post to a work queue goes, if the device can take its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostPath {
    Direct,
    Emulated,
}

/// How many entries a send queue needs for our own requests, if its lists have up to `max_sge`
/// segments.
pub fn internal_slots(device: &Device, max_sge: u32, has_credits: bool) -> u32 {
    let splits = max_sge > device.max_sge.reads || device.quirks.misorders_rdma();
    let spare = if splits { send_queue::SPARE_SLOTS } else { 0 };
    // With credits, the read that precedes a disconnect needs a spare slot too.
    if has_credits { spare.max(1) + credits::UPDATE_SLOTS } else { spare }
}

pub struct Emulation {
    pub backlog: Arc<SendBacklog>,
    recv_bounce: Arc<RecvBounce>,
    /// The receive CQ's filter and the QP's number, if receives are bounced or counted.
    recv_filter: Option<(FilterHandle, u32)>,
    /// Present with credits, unless the QP uses an SRQ.
    recv_counts: Option<Arc<RecvCounts>>,
    /// What our private data ends with, if we offer credits or agree to them.
    trailer_kind: Option<Kind>,
    /// Whom we connect to, for the warning that it has not agreed to credits.
    peer: Arc<OnceLock<Address>>,
}

impl Emulation {
    /// `None` if the device can do all that this QP may be asked.
    pub fn new(
        verbs: &Verbs,
        attr: &QpInitAttr<'_, Verbs>,
        request: Option<&ConnRequest>,
        qp: &Arc<Qp>,
        handler: &EventHandler<CmEvent>,
    ) -> Result<Option<Self>> {
        let offer = request.and_then(|request| request.credit_offer);
        let trailer_kind = match request {
            _ if !verbs.attributes.features.credits => None,
            None => Some(Kind::Offer),
            Some(_) if offer.is_some() => Some(Kind::Agreement),
            Some(request) => {
                warn_of_no_credits(request.incoming.peer());
                None
            }
        };
        let (QpCaps { requests, receives, .. }, max_sge) = (attr.caps, verbs.device.max_sge);
        let has_long_receives = receives.segments > max_sge.others;
        let has_long_lists = requests.segments > max_sge.reads || has_long_receives;
        if trailer_kind.is_none() && !has_long_lists && !verbs.device.quirks.misorders_rdma() {
            return Ok(None);
        }
        // Started now, so that a post never has to create a thread or a descriptor.
        verbs.device.timer.start()?;
        let recv_queue = if attr.shared.is_some() { RecvQueue::Shared } else { RecvQueue::Own };
        let credits = trailer_kind.map(|_| Credits::new(attr.pd, recv_queue, offer));
        let credits = credits.transpose()?;
        let recv_counts = credits.as_ref().and_then(Credits::recv_counts);
        let backlog = SendBacklog::new(attr, qp, credits, handler.clone())?;
        let recv_bounce = RecvBounce::new(attr.pd, max_sge.others);
        let recv_filter = (recv_counts.is_some() || has_long_receives).then(|| {
            let filter = recv_bounce.register_with(attr.receives);
            let counter = recv_counts.clone().map(|counts| recv_counter(counts, &backlog));
            filter.set_recv_counter(qp.qp_num(), counter);
            (filter, qp.qp_num())
        });
        let peer = Arc::default();
        Ok(Some(Self { backlog, recv_bounce, recv_filter, recv_counts, trailer_kind, peer }))
    }

    /// The path of the first post to either queue. Credits must count every post.
    pub fn first_path(&self) -> PostPath {
        if self.trailer_kind.is_some() { PostPath::Emulated } else { PostPath::Direct }
    }

    pub fn set_peer(&self, peer: Address) {
        self.peer.get_or_init(|| peer);
    }

    /// The consumer's private data as it goes on the wire.
    pub fn with_trailer<'a>(&self, private_data: &'a [u8]) -> Cow<'a, [u8]> {
        match self.trailer_kind.zip(self.backlog.with_credits(Credits::trailer)) {
            Some((kind, trailer)) => trailer.append(kind, private_data).into(),
            None => private_data.into(),
        }
    }

    /// Wraps `handler`. When the connection is established, the wrapper first removes the peer's
    /// trailer from the private data, and turns credits on or off by it.
    pub fn intercept(&self, handler: EventHandler<CmEvent>) -> EventHandler<CmEvent> {
        let Some(kind) = self.trailer_kind else { return handler };
        let (backlog, peer) = (Arc::downgrade(&self.backlog), self.peer.clone());
        EventHandler::new(move |mut event| {
            if let (CmEvent::Established(wire), Some(backlog)) = (&mut event, backlog.upgrade()) {
                let (private_data, agreement) = Trailer::split(Kind::Agreement, wire);
                wire.truncate(private_data.len());
                let has_agreed = backlog.with_credits(|credits| {
                    if let (Kind::Offer, Some(agreement)) = (kind, agreement) {
                        credits.on_peer_trailer(agreement);
                    }
                    credits.on_established();
                    credits.has_peer_agreed()
                });
                if has_agreed == Some(false) {
                    backlog.disable_credits();
                    if let Some(&peer) = peer.get() {
                        warn_of_no_credits(peer);
                    }
                }
            }
            handler.notify(event);
        })
    }

    /// Returns the path of the next receive. `post` hands the device a list that is short enough.
    pub fn post_recv(
        &self,
        id: u64,
        segments: &[Sge],
        post: impl FnOnce(u64, &[Sge]) -> Result<()>,
    ) -> Result<PostPath> {
        if segments.len() > self.recv_bounce.max_sge {
            self.recv_bounce.post(id, segments, post)?;
        } else {
            post(id, segments)?;
        }
        Ok(match self.recv_counts.as_ref().map(|counts| counts.on_posted()) {
            None => PostPath::Direct,
            Some(Recheck::NotNeeded) => PostPath::Emulated,
            Some(Recheck::Needed) => self.backlog.send_due_update(),
        })
    }
}

impl Drop for Emulation {
    fn drop(&mut self) {
        // Copies the messages that have arrived out of their bounce buffers, which is not allowed
        // once the QP has been dropped.
        if let Some((filter, qp_num)) = &self.recv_filter {
            filter.set_recv_counter(*qp_num, None);
            filter.drain([]);
        }
        self.recv_bounce.close();
        self.backlog.close();
    }
}

fn recv_counter(counts: Arc<RecvCounts>, backlog: &Arc<SendBacklog>) -> RecvCounter {
    let backlog = Arc::downgrade(backlog);
    Box::new(move || {
        if counts.on_completed() == Recheck::Needed
            && let Some(backlog) = backlog.upgrade()
        {
            backlog.send_due_update();
        }
    })
}

fn warn_of_no_credits(peer: Address) {
    warn_once(format!(
        "{} does not agree to flow=credits, so connections with it run without",
        peer.with_port(0)
    ));
}
