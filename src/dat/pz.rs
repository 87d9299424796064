//! Protection zones.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::{
    ia::Ia,
    object::{Header, InUse, Object, Releasable},
};
use crate::{
    error::{Conflict, Error, Result, Role},
    handle::Kind,
    transport::Transport,
};

pub struct Pz<T: Transport> {
    header: Header<T>,
    pub(super) pd: Releasable<T::Pd>,
}

impl<T: Transport> Pz<T> {
    pub fn create(ia: &Arc<Ia<T>>) -> Result<Arc<Self>> {
        let pd = Releasable::new(ia.transport()?.alloc_pd()?);
        ia.create_object(Kind::Pz, |header, _| Self { header, pd })
    }

    pub fn free(&self) -> Result<()> {
        self.free_unused(Error::InvalidState(Conflict::PzInUse))
    }

    /// Checks that the zone is one of `ia`, and keeps the consumer from freeing it.
    pub(super) fn use_in(self: Arc<Self>, ia: &Arc<Ia<T>>) -> Result<InUse<Self>> {
        self.header.check_ia(ia, Error::InvalidHandle(Role::Pz))?;
        InUse::new(self)
    }
}

impl<T: Transport> Object for Pz<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn release(&self) {
        self.pd.take();
    }
}
