//! scm and ucm: the two sides tell each other their QPs directly, with no rdma_cm and no path query.
//!
//! The protocols are in [`dapl_cm`]. Here they get their I/O, in [`scm`] and [`ucm`], and their QPs.

mod attempt;
mod connection;
mod dispatcher;
mod local_port;
mod request;
mod scm;
mod transitions;
mod ucm;
mod wire;

use std::{net::SocketAddrV4, sync::Arc};

use dapl_cm::{Gid, MAX_PRIVATE_DATA, QpType};

use self::{
    connection::DirectConnection, dispatcher::Dispatcher, local_port::LocalPort,
    request::DirectListener, scm::ScmWire, ucm::UcmWire,
};
use super::{Connection, ConnectionManager, IncomingRequest, ReadDepths, shared::SharedTable};
use crate::{
    config::{Manager, Parameters, scm_ucm::UcmTuning},
    error::{Error, Resource, Result},
    transport::{
        Address, CmEvent, EventHandler, Listener, PrivateDataLimits,
        verbs::{async_events::QpEvent, device::Port, event_thread::EventThread, qp::Qp},
    },
};

pub struct DirectCm {
    port: Port,
    /// The type of the entry's connected QPs.
    connected: QpType,
    shared: Arc<SharedWire>,
}

/// What the adapters with the same [`Settings`] share, and so they have one IA address.
struct SharedWire {
    dispatcher: Arc<Dispatcher>,
    thread: Option<EventThread>,
}

#[derive(Clone, PartialEq)]
struct Settings {
    device: String,
    local: LocalPort,
    wire: WireSettings,
}

#[derive(Clone, Copy, PartialEq)]
enum WireSettings {
    Scm(SocketAddrV4),
    Ucm(UcmTuning),
}

static OPEN_WIRES: SharedTable<Settings, SharedWire> = SharedTable::new();

impl DirectCm {
    pub fn open(parameters: &Parameters) -> Result<Self> {
        let port = local_port::open_port(parameters)?;
        let settings = Settings {
            device: port.device.name.clone(),
            local: LocalPort::new(&port, parameters)?,
            wire: match parameters.manager {
                Manager::Ucm => WireSettings::Ucm(UcmTuning::from_environment()),
                _ => WireSettings::Scm(scm::ia_address(&parameters.place)?),
            },
        };
        let works = |shared: &SharedWire| !shared.dispatcher.device.has_failed();
        let open = || SharedWire::new(&port, &settings);
        let shared = OPEN_WIRES.get_or_open(settings.clone(), works, open)?;
        Ok(Self {
            port: Port { device: shared.dispatcher.device.clone(), ..port },
            connected: if parameters.unreliable { QpType::Uc } else { QpType::Rc },
            shared,
        })
    }

    fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.shared.dispatcher
    }
}

impl SharedWire {
    fn new(Port { device, .. }: &Port, &Settings { local, wire, .. }: &Settings) -> Result<Self> {
        let dispatcher = Dispatcher::new(device, local, |epoll, pool| {
            Ok(match wire {
                WireSettings::Scm(address) => Box::new(ScmWire::new(address, epoll)),
                WireSettings::Ucm(it) => Box::new(UcmWire::new(device, local, it, epoll, pool)?),
            })
        })?;
        let mut shared = Self { dispatcher: Arc::new(dispatcher), thread: None };
        shared.dispatcher.pool.start()?;
        shared.thread = Some(EventThread::spawn(device, shared.dispatcher.clone())?);
        Ok(shared)
    }
}

impl Drop for SharedWire {
    fn drop(&mut self) {
        self.thread = None;
        self.dispatcher.send_last_messages();
        self.dispatcher.pool.stop();
    }
}

impl ConnectionManager for DirectCm {
    fn port(&self) -> &Port {
        &self.port
    }

    fn address(&self) -> Address {
        self.dispatcher().with_state(|state| state.wire.address())
    }

    fn gid(&self) -> Gid {
        self.dispatcher().local.preferred_gid.gid
    }

    fn private_data_limits(&self) -> PrivateDataLimits {
        let most = MAX_PRIVATE_DATA;
        PrivateDataLimits { connect: most, accept: most, reject: most }
    }

    fn has_datagrams(&self) -> bool {
        true
    }

    fn start_datagrams(&self, qp: &Qp, handler: EventHandler<CmEvent>) -> Result<()> {
        // SAFETY: the QP is alive.
        unsafe { transitions::start_datagrams(qp.raw(), &self.dispatcher().local) }
            .map_err(Error::lacking(Resource::Qp, "start a queue pair"))?;
        qp.set_event_handler(EventHandler::new(move |event| {
            if let QpEvent::Error(why) = event {
                handler.notify(CmEvent::Broken(why.into()));
            }
        }));
        Ok(())
    }

    fn attach(
        &self,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>> {
        let token = self.dispatcher().with_state(|state| state.wire.allocate())?;
        Ok(Box::new(DirectConnection::new(self.dispatcher(), token, None, qp, reads, handler)?))
    }

    fn listen(
        &self,
        port: u16,
        handler: EventHandler<Box<dyn IncomingRequest>>,
    ) -> Result<Box<dyn Listener>> {
        Ok(Box::new(DirectListener::new(self.dispatcher(), port, self.connected, handler)?))
    }
}
