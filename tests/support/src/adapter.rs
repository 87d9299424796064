//! An open adapter, and the objects that are made on it.

use std::{
    ffi::{CStr, CString, c_char},
    net::SocketAddr,
    ops::Deref,
    os::fd::RawFd,
    slice,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::*;

/// An IA with one protection zone. The last clone closes it abruptly.
#[derive(Clone, Debug)]
pub struct Ia {
    open: Arc<Open>,
    pub async_evd: Evd,
    pub pz: Handle,
}

#[derive(Debug)]
struct Open {
    handle: Handle,
    closed: AtomicBool,
}

impl Drop for Open {
    fn drop(&mut self) {
        if !self.closed.load(Relaxed) {
            ok!(dat_ia_close(*self.handle, DAT_CLOSE_ABRUPT_FLAG));
        }
    }
}

impl Deref for Ia {
    type Target = DAT_HANDLE;

    fn deref(&self) -> &DAT_HANDLE {
        &self.open.handle
    }
}

impl Ia {
    #[track_caller]
    pub fn open() -> Self {
        Self::open_entry(ENTRY).unwrap()
    }

    pub fn open_entry(name: &str) -> Result<Self, Status> {
        let threadsafe = (name == THREADSAFE_ENTRY).into();
        let name = CString::new(name).unwrap();
        let name = name.as_ptr().cast_mut();
        let mut async_evd = null_mut();
        let handle = call::with_output(|ia| {
            dat!(dat_ia_openv(name, 64, &mut async_evd, ia, 2, 0, threadsafe))
        })?;
        let open = Arc::new(Open { handle: Handle(handle), closed: AtomicBool::new(false) });
        Ok(Self { open, async_evd: Evd(async_evd), pz: Handle(try_get!(dat_pz_create(handle))?) })
    }

    pub fn close(&self, flags: DAT_CLOSE_FLAGS) -> Status {
        let status = dat!(dat_ia_close(**self, flags));
        self.open.closed.fetch_or(status.is_ok(), Relaxed);
        status
    }

    pub fn attributes(&self) -> DAT_IA_ATTR {
        let query =
            |out| dat!(dat_ia_query(**self, null_mut(), DAT_IA_FIELD_ALL, out, 0, null_mut()));
        call::with_output(query).unwrap()
    }

    pub fn provider(&self) -> DAT_PROVIDER_ATTR {
        get!(dat_ia_query(**self, null_mut(), 0, null_mut(), DAT_PROVIDER_FIELD_ALL))
    }

    /// The provider's named attributes, in order.
    pub fn named_attributes(&self) -> Vec<(String, String)> {
        let provider = self.provider();
        let count = provider.num_provider_specific_attr.try_into().unwrap();
        // SAFETY: the provider keeps this many while the IA is open.
        let named = unsafe { slice::from_raw_parts(provider.provider_specific_attr, count) };
        named.iter().map(|it| (text(it.name), text(it.value))).collect()
    }

    #[track_caller]
    pub fn named(&self, name: &str) -> String {
        self.named_attributes().into_iter().find(|(it, _)| it == name).expect(name).1
    }

    pub fn address(&self) -> SocketAddr {
        socket_address(self.attributes().ia_address_ptr)
    }

    #[track_caller]
    pub fn evd(&self, length: DAT_COUNT, flags: DAT_EVD_FLAGS) -> Evd {
        Evd(get!(dat_evd_create(**self, length, null_mut(), flags)))
    }

    #[track_caller]
    pub fn cno(&self) -> Cno {
        Cno(get!(dat_cno_create(**self, DAT_OS_WAIT_PROXY_AGENT::default())))
    }

    #[track_caller]
    pub fn cno_with_fd(&self) -> (Cno, RawFd) {
        let mut fd = -1;
        (Cno(get!(dat_cno_fd_create(**self, &mut fd))), fd)
    }

    #[track_caller]
    pub fn srq(&self, max_recv_dtos: DAT_COUNT) -> Handle {
        let mut attributes = DAT_SRQ_ATTR { max_recv_dtos, max_recv_iov: 2, low_watermark: 0 };
        Handle(get!(dat_srq_create(**self, *self.pz, &mut attributes)))
    }
}

/// A C string that the provider gave.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn text(string: *const c_char) -> String {
    // SAFETY: the provider's strings end in NUL.
    unsafe { CStr::from_ptr(string) }.to_str().unwrap().to_owned()
}
