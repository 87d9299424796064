//! Raw arguments become checked values here, and nowhere else.

use std::{
    ffi::{c_char, c_void},
    mem::MaybeUninit,
    ops::Deref,
    ptr::NonNull,
    slice,
    time::Duration,
};

use dat_abi::*;

use crate::{
    dat::{CloseMode, Timeout, ep::RemoteBuffer, lmr::Privileges},
    error::{Error, Param, Result},
    transport::Sge,
};

/// The entry point adds which argument it is.
const INVALID: Error = Error::Invalid(Param::Unnamed);

/// A parameter of an entry point. Wrapped in `Option`, a handle or pointer may be null.
pub trait Argument: Sized {
    /// Its type in the C prototype.
    type Raw;

    /// # Safety
    /// `raw` is the consumer's argument, and the result does not outlive the call.
    unsafe fn from_c(raw: Self::Raw) -> Result<Self>;
}

macro_rules! unchecked {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = Self;

            unsafe fn from_c(raw: Self) -> Result<Self> {
                Ok(raw)
            }
        }
    )*};
}

unchecked!(i32, u32, u64, DAT_CONTEXT, DAT_REGION_DESCRIPTION, DAT_OS_WAIT_PROXY_AGENT);
unchecked!(*mut c_void, *mut c_char, *const DAT_LMR_TRIPLET, DAT_IA_ADDRESS_PTR);
unchecked!(super::registry::Variant);

impl<A: Argument<Raw: Pointer>> Argument for Option<A> {
    type Raw = A::Raw;

    unsafe fn from_c(raw: A::Raw) -> Result<Self> {
        // SAFETY: the caller's promise.
        (!raw.as_mut().is_null()).then(|| unsafe { A::from_c(raw) }).transpose()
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

/// Where a result goes.
pub struct Out<V>(NonNull<V>);

impl<V> Out<V> {
    pub fn set(self, value: V) -> Result<()> {
        // SAFETY: promised to `from_c`.
        unsafe { self.0.write(value) };
        Ok(())
    }

    pub fn as_uninit(&mut self) -> &mut MaybeUninit<V> {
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
pub fn set_if_present<V>(out: Option<Out<V>>, value: V) -> Result<()> {
    out.map_or(Ok(()), |out| out.set(value))
}

impl<V> Argument for Out<V> {
    type Raw = *mut V;

    unsafe fn from_c(raw: *mut V) -> Result<Self> {
        NonNull::new(raw).map(Self).ok_or(Error::Invalid(Param::Output))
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

    unsafe fn from_c(raw: P) -> Result<Self> {
        NonNull::new(raw.as_mut()).map(Self).ok_or(INVALID)
    }
}

/// # Safety
/// `start` is null or points to `count` triplets that stay for `'a`.
#[inline(always)]
pub unsafe fn segments<'a>(start: *const DAT_LMR_TRIPLET, count: DAT_COUNT) -> Result<&'a [Sge]> {
    // SAFETY: the caller's promise. `layout` checks that a triplet is an `Sge`.
    unsafe { array((start.cast(), Param::Segments), (count, Param::SegmentCount)) }
}

/// # Safety
/// `start` is null or points to `size` bytes that stay for `'a`.
pub unsafe fn private_data<'a>(start: DAT_PVOID, size: DAT_COUNT) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { array((start.cast(), Param::PrivateData), (size, Param::PrivateDataSize)) }
}

/// An array from two arguments, each with the name for its error. An empty array may be null.
///
/// # Safety
/// `start` is null or points to `count` values that stay for `'a`.
#[inline(always)]
unsafe fn array<'a, V>(
    (start, start_param): (*const V, Param),
    (count, count_param): (DAT_COUNT, Param),
) -> Result<&'a [V]> {
    match usize::try_from(count) {
        Err(_) => Err(Error::Invalid(count_param)),
        Ok(0) => Ok(&[]),
        Ok(_) if start.is_null() => Err(Error::Invalid(start_param)),
        // SAFETY: the caller's promise.
        Ok(count) => Ok(unsafe { slice::from_raw_parts(start, count) }),
    }
}

/// A cookie or a consumer's context, as we keep it.
#[inline(always)]
pub fn word(context: DAT_CONTEXT) -> u64 {
    // SAFETY: every member is a word of plain bits.
    unsafe { context.as_64 }
}

#[inline(always)]
pub fn timeout(microseconds: DAT_TIMEOUT) -> Timeout {
    (microseconds != DAT_TIMEOUT_INFINITE).then(|| Duration::from_micros(microseconds.into()))
}

#[inline(always)]
pub fn remote_buffer(triplet: &DAT_RMR_TRIPLET) -> RemoteBuffer {
    let &DAT_RMR_TRIPLET { virtual_address, segment_length, rmr_context } = triplet;
    RemoteBuffer { addr: virtual_address, length: segment_length, rkey: rmr_context }
}

impl Argument for CloseMode {
    type Raw = DAT_CLOSE_FLAGS;

    unsafe fn from_c(raw: DAT_CLOSE_FLAGS) -> Result<Self> {
        match raw {
            DAT_CLOSE_ABRUPT_FLAG => Ok(Self::Abrupt),
            DAT_CLOSE_GRACEFUL_FLAG => Ok(Self::Graceful),
            _ => Err(INVALID),
        }
    }
}

impl Argument for Privileges {
    type Raw = DAT_MEM_PRIV_FLAGS;

    unsafe fn from_c(raw: DAT_MEM_PRIV_FLAGS) -> Result<Self> {
        Self::from_bits(raw).ok_or(INVALID)
    }
}

/// `DAT_VA_TYPE_VA`, the only addressing that we support.
pub struct VirtualAddressing;

impl Argument for VirtualAddressing {
    type Raw = DAT_VA_TYPE;

    unsafe fn from_c(raw: DAT_VA_TYPE) -> Result<Self> {
        match raw {
            DAT_VA_TYPE_VA => Ok(Self),
            DAT_VA_TYPE_ZB => Err(Error::NotSupported),
            _ => Err(INVALID),
        }
    }
}
