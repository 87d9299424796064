//! Handles as arguments and as results.

use std::{marker::PhantomData, sync::Arc};

use dat_abi::*;

use super::arguments::Argument;
use crate::{
    dat::{
        Object, cno::Cno, cr::Cr, ep::Ep, evd::Evd, ia::Ia, lmr::Lmr, pz::Pz, rmr::Rmr, sp::Sp,
        srq::Srq,
    },
    error::{Error, Result, Role},
    handle::{Handle, Kind},
    transport::Transport,
};

/// An IA's handle as the consumer knows it: the registry hands out a small index in its place.
pub fn raw_ia(ia: Handle) -> DAT_IA_HANDLE {
    super::libdat::index_of(ia.raw()).unwrap_or(ia.raw())
}

pub fn raw_ia_of(object: &impl Object) -> DAT_IA_HANDLE {
    raw_ia(object.ia_handle())
}

pub fn raw_or_null(object: Option<Arc<impl Object>>) -> DAT_HANDLE {
    Handle::raw_or_null(object.map(|object| object.handle()))
}

pub fn handle_type(kind: Kind) -> DAT_HANDLE_TYPE {
    match kind {
        Kind::Psp => DAT_HANDLE_TYPE_PSP,
        Kind::Rsp => DAT_HANDLE_TYPE_RSP,
        Kind::Csp => DAT_HANDLE_TYPE_CSP,
        Kind::Cr => DAT_HANDLE_TYPE_CR,
        Kind::Ep => DAT_HANDLE_TYPE_EP,
        Kind::Rmr => DAT_HANDLE_TYPE_RMR,
        Kind::Srq => DAT_HANDLE_TYPE_SRQ,
        Kind::Lmr => DAT_HANDLE_TYPE_LMR,
        Kind::Pz => DAT_HANDLE_TYPE_PZ,
        Kind::Evd => DAT_HANDLE_TYPE_EVD,
        Kind::Cno => DAT_HANDLE_TYPE_CNO,
        Kind::Ia => DAT_HANDLE_TYPE_IA,
    }
}

/// An object that has handles.
pub trait Handled: Send + Sync + Sized + 'static {
    /// What the error for an invalid handle names.
    const ROLE: Role;

    fn find(raw: DAT_HANDLE) -> Result<Arc<Self>> {
        Handle::find(raw).and_then(Handle::object).ok_or(Error::InvalidHandle(Self::ROLE))
    }
}

macro_rules! handled {
    ($($object:ident: $role:ident),*) => {$(
        impl<T: Transport> Handled for $object<T> {
            const ROLE: Role = Role::$role;
        }
    )*};
}

handled!(Ia: Ia, Pz: Pz, Lmr: Lmr, Rmr: Rmr, Evd: Any, Cno: Cno, Ep: Ep, Cr: Cr, Srq: Srq);

impl<O: Handled> Argument for Arc<O> {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE) -> Result<Self> {
        O::find(raw)
    }
}

/// A handle of any kind.
impl Argument for Handle {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE) -> Result<Self> {
        Self::find(raw).ok_or(Error::InvalidHandle(Role::Any))
    }
}

/// A handle argument of a type that serves in several roles: a service point or an EVD.
pub struct InRole<O, R>(pub Arc<O>, PhantomData<R>);

pub trait HandleRole {
    const KIND: Kind;
    const ROLE: Role;
}

impl<O: Object, R: HandleRole> Argument for InRole<O, R> {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE) -> Result<Self> {
        let handle = Handle::find(raw).filter(|handle| handle.kind() == Some(R::KIND));
        let object = handle.and_then(Handle::object).ok_or(Error::InvalidHandle(R::ROLE))?;
        Ok(Self(object, PhantomData))
    }
}

/// Declares an argument type for each `Role`, under that role's name.
macro_rules! roles {
    ($($role:ident: $object:ident of $kind:ident,)*) => {
        pub mod role {
            $(pub struct $role;)*
        }
        $(
            pub type $role<T> = InRole<$object<T>, role::$role>;

            impl HandleRole for role::$role {
                const KIND: Kind = Kind::$kind;
                const ROLE: Role = Role::$role;
            }
        )*
    };
}

roles! {
    Psp: Sp of Psp,
    Rsp: Sp of Rsp,
    Csp: Sp of Csp,
    CrEvd: Evd of Evd,
    ReceiveEvd: Evd of Evd,
    RequestEvd: Evd of Evd,
    ConnectionEvd: Evd of Evd,
}
