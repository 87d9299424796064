//! A post that the device has refused.
#![forbid(unsafe_code)]

use std::{ffi::c_int, io, num::NonZeroI32};

use crate::error::{Error, Param, Resource};

pub type DirectPost = Result<(), Refusal>;

/// What the driver's post has returned.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Refusal(NonZeroI32);

impl Refusal {
    #[inline(always)]
    pub fn check(code: c_int) -> DirectPost {
        NonZeroI32::new(code).map_or(Ok(()), |code| Err(Self(code)))
    }

    /// Nothing may have changed `errno` since the post.
    pub fn cause(self) -> io::Error {
        super::verbs::verbs_result(self.0.get()).err().unwrap_or(io::ErrorKind::Other.into())
    }

    pub fn into_error(self) -> Error {
        Self::error_for(&self.cause())
    }

    pub fn error_for(cause: &io::Error) -> Error {
        log::error!("the device refuses a work request: {cause}");
        match cause.raw_os_error() {
            Some(libc::EINVAL) => Error::Invalid(Param::Unnamed),
            _ => Error::out_of(Resource::Qp),
        }
    }
}
