//! UD endpoints. One has no connection: each connect or accept only resolves the address of a peer's
//! endpoint, and any number of those may be under way.
#![forbid(unsafe_code)]

use std::sync::{Arc, atomic::Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::{Ep, EpInner, machine::Phase};
use crate::{
    config::Manager,
    dat::{
        counters::IaCounter,
        event::{ConnectionEvent, Event, Resolution, ResolutionOutcome},
        object::Object,
        private_data::{PrivateData, PrivateDataBuffer},
    },
    error::{Error, Param, Result, ensure},
    logging::CONNECTION,
    sys::ensure_spare,
    transport::{Address, CmEvent, ConnRequest, EventHandler, ResolveBy, Transport},
};

/// An endpoint's address resolutions, by the context that their events carry.
pub struct Resolutions<T: Transport> {
    /// Contexts count from 1.
    last_context: u64,
    under_way: FxHashMap<u64, T::Resolution>,
    /// What events point into, until the consumer frees their context or the endpoint.
    private_data: FxHashMap<u64, Box<PrivateDataBuffer>>,
}

impl<T: Transport> Default for Resolutions<T> {
    fn default() -> Self {
        Self {
            last_context: 0,
            under_way: FxHashMap::default(),
            private_data: FxHashMap::default(),
        }
    }
}

impl<T: Transport> Resolutions<T> {
    pub fn abandon_all(&mut self) {
        self.under_way.clear();
    }
}

impl<T: Transport> Ep<T> {
    pub fn is_datagram(&self) -> bool {
        self.is_datagram.load(Relaxed)
    }

    /// Puts the QP to work, if no earlier call has. `has_claim` says that a request has a claim on
    /// the endpoint.
    pub(super) fn start_datagrams(&self, inner: &mut EpInner<T>, has_claim: bool) -> Result<()> {
        if inner.phase == Phase::Unconnected || has_claim {
            self.begin_attempt(inner, None, None, Phase::Datagram { has_accepted: false })?;
        }
        Ok(())
    }

    pub(super) fn resolve(
        &self,
        inner: &mut EpInner<T>,
        by: ResolveBy<'_, T>,
        private_data: &[u8],
    ) -> Result<()> {
        ensure_spare()?;
        let (peer, is_passive) = match by {
            ResolveBy::Connect(peer) => (peer, false),
            ResolveBy::Accept(request) => (request.peer(), true),
        };
        let (Phase::Datagram { has_accepted }, Some(queues)) = (&mut inner.phase, &inner.queues)
        else {
            return Err(inner.phase.refusal());
        };
        let resolutions = inner.resolutions.get_or_insert_default();
        let (context, this) = (resolutions.last_context + 1, self.weak());
        let handler = EventHandler::new(move |event| {
            if let Some(ep) = this.upgrade()
                && let Ok(mut inner) = ep.lock_in_any_phase()
                && let Some(resolutions) = &mut inner.resolutions
                && resolutions.under_way.remove(&context).is_some()
            {
                ep.end_resolution(&mut inner, context, peer, is_passive, event);
            }
        });
        let (qp, transport): (&Arc<_>, _) = (&queues.requests.qp, self.header.ia.transport()?);
        let started = transport.resolve(qp, by, private_data, handler)?;
        (resolutions.last_context, *has_accepted) = (context, is_passive);
        match started {
            Ok(resolution) => _ = resolutions.under_way.insert(context, resolution),
            Err(event) => self.end_resolution(inner, context, peer, is_passive, event),
        }
        Ok(())
    }

    /// Queues the one event of a resolution. Which failures have an event of the extension, and
    /// which an ordinary one, is as with the stock providers.
    fn end_resolution(
        &self,
        inner: &mut EpInner<T>,
        context: u64,
        peer: Address,
        is_passive: bool,
        event: CmEvent,
    ) {
        let (ia, ep) = (&self.header.ia, self.handle());
        let outcome = match event {
            CmEvent::Resolved { .. } => "has succeeded",
            CmEvent::Rejected(_) | CmEvent::Refused => "was rejected",
            _ => "has failed",
        };
        log::info!(target: CONNECTION, "EP {:p}: resolving {peer} {outcome}", self.raw());
        if let CmEvent::Unreachable(why) | CmEvent::Broken(why) = &event {
            log::error!("resolving the address of {peer}: {why}");
        }
        let mut extended = |outcome, data: &[u8]| {
            let kept = &mut inner.resolutions.get_or_insert_default().private_data;
            let private_data = match data {
                [] => PrivateData::empty(),
                _ => kept.entry(context).or_insert(Box::new(PrivateDataBuffer::empty())).fill(data),
            };
            Event::Resolution(Box::new(Resolution { ep, outcome, context, private_data }))
        };
        let ordinary = |kind| Event::Connection { kind, ep, private_data: PrivateData::empty() };
        let (event, counter) = match event {
            CmEvent::Resolved { destination, peer, private_data } => {
                let peer = peer.host_to_c();
                let outcome = ResolutionOutcome::Resolved { destination, peer, is_passive };
                let counter =
                    if is_passive { IaCounter::CmPassiveEst } else { IaCounter::CmActiveEst };
                (extended(outcome, &private_data), counter)
            }
            _ if is_passive => (extended(ResolutionOutcome::Failed, &[]), IaCounter::CmErr),
            CmEvent::Rejected(data) => {
                (extended(ResolutionOutcome::Rejected, &data), IaCounter::CmUserRejRx)
            }
            CmEvent::Refused if ia.manager == Manager::Ucm => {
                (extended(ResolutionOutcome::Rejected, &[]), IaCounter::CmErrRefused)
            }
            CmEvent::Refused => {
                (ordinary(ConnectionEvent::NonPeerRejected), IaCounter::CmErrRefused)
            }
            CmEvent::Unreachable(_) => (ordinary(ConnectionEvent::Unreachable), IaCounter::CmErr),
            _ => (extended(ResolutionOutcome::Failed, &[]), IaCounter::CmErr),
        };
        ia.counters.add(counter, 1);
        if let Some(evd) = &inner.config.connection_evd {
            evd.deliver_and_report_overflow(event);
        }
    }

    /// Frees the private data of the event that carried `context`.
    pub fn free_resolution(&self, context: u64) -> Result<()> {
        let mut inner = self.lock()?;
        let resolutions = inner.resolutions.get_or_insert_default();
        let has_ended = (1..=resolutions.last_context).contains(&context)
            && !resolutions.under_way.contains_key(&context);
        ensure(has_ended, Error::Invalid(Param::Unnamed))?;
        resolutions.private_data.remove(&context);
        Ok(())
    }
}
