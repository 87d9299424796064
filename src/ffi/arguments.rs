//! Raw arguments become checked values here, and nowhere else.

use std::{
    ffi::{c_char, c_void},
    mem::MaybeUninit,
    net::SocketAddr,
    ops::Deref,
    ptr::NonNull,
    slice,
    sync::Arc,
};

use dat_sys::*;

use crate::{
    dat::{
        cno::Cno, cr::Cr, ep::Ep, evd::Evd, ia::Ia, lmr::Lmr, pz::Pz, rmr::Rmr, sp::Sp, srq::Srq,
    },
    error::{Error, Result},
    handle::Handle,
    sys::SockAddr,
    transport::Transport,
};

/// A parameter of an entry point. Wrapped in `Option`, a handle or pointer may be null.
pub trait Argument: Sized {
    /// Its type in the C prototype.
    type Raw;

    /// # Safety
    /// `raw` is the consumer's argument at `position`, and the result does not outlive the call.
    unsafe fn from_c(raw: Self::Raw, position: u32) -> Result<Self>;
}

macro_rules! as_they_come {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = Self;

            unsafe fn from_c(raw: Self, _: u32) -> Result<Self> {
                Ok(raw)
            }
        }
    )*};
}

as_they_come!(i32, u32, u64, DAT_CONTEXT, DAT_REGION_DESCRIPTION, DAT_OS_WAIT_PROXY_AGENT);
as_they_come!(*mut c_void, *mut c_char);

impl<A: Argument<Raw: Pointer>> Argument for Option<A> {
    type Raw = A::Raw;

    unsafe fn from_c(raw: A::Raw, position: u32) -> Result<Self> {
        // SAFETY: the caller's promise.
        (!raw.as_mut().is_null()).then(|| unsafe { A::from_c(raw, position) }).transpose()
    }
}

/// The header is not consistent about `const`.
pub trait Pointer: Copy {
    type Target;

    fn as_mut(self) -> *mut Self::Target;
}

impl<V> Pointer for *mut V {
    type Target = V;

    fn as_mut(self) -> *mut V {
        self
    }
}

impl<V> Pointer for *const V {
    type Target = V;

    fn as_mut(self) -> *mut V {
        self.cast_mut()
    }
}

/// An object that has handles.
pub trait Handled: Send + Sync + Sized + 'static {
    const INVALID: Error;

    fn find(raw: DAT_HANDLE) -> Result<Arc<Self>> {
        Handle::find(raw).and_then(Handle::object).ok_or(Self::INVALID)
    }
}

macro_rules! handled {
    ($($object:ident: $subtype:ident,)*) => {$(
        impl<T: Transport> Handled for $object<T> {
            const INVALID: Error = Error::handle($subtype);
        }
    )*};
}

handled! {
    Ia: DAT_INVALID_HANDLE_IA,
    Pz: DAT_INVALID_HANDLE_PZ,
    Lmr: DAT_INVALID_HANDLE_LMR,
    Rmr: DAT_INVALID_HANDLE_RMR,
    Evd: DAT_NO_SUBTYPE,
    Cno: DAT_INVALID_HANDLE_CNO,
    Ep: DAT_INVALID_HANDLE_EP,
    Cr: DAT_INVALID_HANDLE_CR,
    Srq: DAT_INVALID_HANDLE_SRQ,
}

impl<O: Handled> Argument for Arc<O> {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE, _: u32) -> Result<Self> {
        O::find(raw)
    }
}

/// A handle of any kind.
impl Argument for Handle {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE, _: u32) -> Result<Self> {
        Self::find(raw).ok_or(Error::handle(DAT_NO_SUBTYPE))
    }
}

/// A service point of one kind. An invalid handle of it has the subtype `INVALID`.
pub struct SpOf<T: Transport, const KIND: u32, const INVALID: u32>(pub Arc<Sp<T>>);
pub type Psp<T> = SpOf<T, DAT_HANDLE_TYPE_PSP, DAT_INVALID_HANDLE_PSP>;
pub type Rsp<T> = SpOf<T, DAT_HANDLE_TYPE_RSP, DAT_INVALID_HANDLE_RSP>;
pub type Csp<T> = SpOf<T, DAT_HANDLE_TYPE_CSP, DAT_INVALID_HANDLE_CSP>;

impl<T: Transport, const KIND: u32, const INVALID: u32> Argument for SpOf<T, KIND, INVALID> {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE, _: u32) -> Result<Self> {
        let handle = Handle::find(raw).filter(|handle| handle.kind() == Some(KIND));
        handle.and_then(Handle::object).map(Self).ok_or(Error::handle(INVALID))
    }
}

/// An EVD in a role that has a subtype of its own.
pub struct EvdAs<T: Transport, const INVALID: u32>(pub Arc<Evd<T>>);

impl<T: Transport, const INVALID: u32> Argument for EvdAs<T, INVALID> {
    type Raw = DAT_HANDLE;

    unsafe fn from_c(raw: DAT_HANDLE, _: u32) -> Result<Self> {
        Evd::find(raw).map(Self).map_err(|_| Error::handle(INVALID))
    }
}

/// Where a result goes.
pub struct Out<V>(NonNull<V>);

impl<V> Out<V> {
    pub fn set(self, value: V) -> Result<()> {
        // SAFETY: promised to `from_c`.
        unsafe { self.0.write(value) };
        Ok(())
    }

    pub fn room(&mut self) -> &mut MaybeUninit<V> {
        // SAFETY: promised to `from_c`.
        unsafe { self.0.cast().as_mut() }
    }

    /// # Safety
    /// The manual page says that the consumer sets the value before the call.
    pub unsafe fn get(&self) -> V {
        // SAFETY: promised to `from_c`, and by the caller.
        unsafe { self.0.read() }
    }
}

/// Sets a result that the consumer may not want.
pub fn offer<V>(out: Option<Out<V>>, value: V) -> Result<()> {
    out.map_or(Ok(()), |out| out.set(value))
}

impl<V> Argument for Out<V> {
    type Raw = *mut V;

    unsafe fn from_c(raw: *mut V, position: u32) -> Result<Self> {
        NonNull::new(raw).map(Self).ok_or(Error::argument(position))
    }
}

/// A structure that the consumer has filled.
pub struct In<P: Pointer>(NonNull<P::Target>);

impl<P: Pointer> Deref for In<P> {
    type Target = P::Target;

    fn deref(&self) -> &P::Target {
        // SAFETY: promised to `from_c`.
        unsafe { self.0.as_ref() }
    }
}

impl<P: Pointer> Argument for In<P> {
    type Raw = P;

    unsafe fn from_c(raw: P, position: u32) -> Result<Self> {
        NonNull::new(raw.as_mut()).map(Self).ok_or(Error::argument(position))
    }
}

/// An array whose length is another argument. It may be null if that is 0.
pub struct Array<P> {
    start: P,
    position: u32,
}

impl<P: Pointer> Array<P> {
    /// `count` is the argument at `count_position`, which the consumer gave as the length.
    pub fn first(&self, count: impl TryInto<i32>, count_position: u32) -> Result<&[P::Target]> {
        // SAFETY: promised to `from_c`.
        unsafe { checked(self.start.as_mut(), self.position, count, count_position) }
    }
}

impl Array<*mut c_void> {
    /// For private data, whose size is the argument before it.
    pub fn bytes(&self, size: DAT_COUNT) -> Result<&[u8]> {
        // SAFETY: promised to `from_c`.
        unsafe { checked(self.start.cast(), self.position, size, self.position - 1) }
    }
}

/// # Safety
/// `start` is null or points to `count` values that stay for `'a`.
unsafe fn checked<'a, V>(
    start: *const V,
    position: u32,
    count: impl TryInto<i32>,
    count_position: u32,
) -> Result<&'a [V]> {
    match count.try_into().ok().and_then(|count| usize::try_from(count).ok()) {
        None => Err(Error::argument(count_position)),
        Some(0) => Ok(&[]),
        Some(_) if start.is_null() => Err(Error::argument(position)),
        // SAFETY: the caller's promise.
        Some(count) => Ok(unsafe { slice::from_raw_parts(start, count) }),
    }
}

impl<P> Argument for Array<P> {
    type Raw = P;

    unsafe fn from_c(start: P, position: u32) -> Result<Self> {
        Ok(Self { start, position })
    }
}

impl Argument for SocketAddr {
    type Raw = DAT_IA_ADDRESS_PTR;

    unsafe fn from_c(raw: DAT_IA_ADDRESS_PTR, _: u32) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::address(DAT_INVALID_ADDRESS_MALFORMED));
        }
        // SAFETY: the caller's promise.
        unsafe { SockAddr::read(raw) }.ok_or(Error::address(DAT_INVALID_ADDRESS_UNSUPPORTED))
    }
}

/// `DAT_CLOSE_FLAGS`: whether the close or disconnect is graceful.
pub struct Graceful(pub bool);

impl Argument for Graceful {
    type Raw = DAT_CLOSE_FLAGS;

    unsafe fn from_c(raw: DAT_CLOSE_FLAGS, position: u32) -> Result<Self> {
        match raw {
            DAT_CLOSE_ABRUPT_FLAG => Ok(Self(false)),
            DAT_CLOSE_GRACEFUL_FLAG => Ok(Self(true)),
            _ => Err(Error::argument(position)),
        }
    }
}
