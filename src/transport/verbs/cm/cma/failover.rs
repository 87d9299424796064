//! Notices when an adapter's address moves to another device, as it does when an active-backup bond
//! of two IPoIB interfaces fails over. The adapter's memory and queues cannot follow it.
#![forbid(unsafe_code)]

use std::sync::Arc;

use rdma_sys::ibv_qp_type::IBV_QPT_UD;

use super::{
    bind::{Binder, MOVED},
    dispatcher::{Dispatcher, EventTarget},
    id::Id,
};
use crate::{
    error::{Error, Resource, Result},
    logging::ADAPTER,
    transport::{DeviceFault, EventHandler},
};

/// An id that is bound to the adapter's address only to get `RDMA_CM_EVENT_ADDR_CHANGE`.
pub struct AddressWatch {
    id: Id,
    dispatcher: Arc<Dispatcher>,
}

impl AddressWatch {
    pub fn new(binder: &Binder, handler: EventHandler<DeviceFault>) -> Result<Self> {
        let (dispatcher, address) = (binder.dispatcher.clone(), binder.address);
        let id = Id::bind(&dispatcher.channel, address, IBV_QPT_UD)
            .map_err(Error::lacking(Resource::Device, "open the RDMA device"))?;
        let binder = binder.clone();
        let on_change = move |()| match binder.bind(0) {
            Err(cause) if cause.raw_os_error() == Some(MOVED) => {
                handler.notify(DeviceFault(binder.describe_move()));
            }
            _ => log::debug!(target: ADAPTER, "{} has moved within its device", address.ip()),
        };
        dispatcher.register(&id, EventTarget::Address(EventHandler::new(on_change)));
        Ok(Self { id, dispatcher })
    }
}

impl Drop for AddressWatch {
    fn drop(&mut self) {
        self.dispatcher.unregister(&self.id);
    }
}
