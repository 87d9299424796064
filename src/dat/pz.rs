//! Protection zones.
#![forbid(unsafe_code)]

use std::sync::Arc;

use dat_sys::*;

use super::{
    ia::Ia,
    object::{Core, Held, Object, Used},
};
use crate::{
    error::{Error, Result},
    transport::Transport,
};

pub struct Pz<T: Transport> {
    core: Core<T>,
    pub(super) zone: Held<T::Zone>,
}

impl<T: Transport> Pz<T> {
    pub fn create(ia: &Arc<Ia<T>>) -> Result<Arc<Self>> {
        let zone = Held::new(ia.transport()?.create_zone()?);
        ia.adopt(DAT_HANDLE_TYPE_PZ, |core, _| Self { core, zone })
    }

    pub fn free(&self) -> Result<()> {
        self.free_unused(Error::state(DAT_INVALID_STATE_PZ_IN_USE))
    }

    pub fn query(&self) -> DAT_PZ_PARAM {
        DAT_PZ_PARAM { ia_handle: self.core.ia.raw() }
    }

    /// For a new object of `ia`.
    pub(super) fn use_in(self: Arc<Self>, ia: &Arc<Ia<T>>) -> Result<Used<Self>> {
        self.core.check_ia(ia, Error::handle(DAT_INVALID_HANDLE_PZ))?;
        Used::new(self)
    }
}

impl<T: Transport> Object for Pz<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        self.zone.take();
    }
}
