//! The one way to make a DAT call. It notes which calls succeeded and which failed, so that a
//! suite can tell what it has covered.

use std::{
    collections::BTreeSet,
    ffi::CStr,
    fmt,
    mem::MaybeUninit,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dat_abi::*;

use crate::libdat::*;

/// Makes a DAT call and gives its [`Status`]. The arguments are as unchecked as they are in C.
#[macro_export]
macro_rules! dat {
    ($call:ident($($argument:expr),* $(,)?)) => {{
        static SITE: $crate::call::Site = $crate::call::Site::new(stringify!($call));
        let cancel = $crate::PendingCancel::during(stringify!($call));
        // SAFETY: the caller passes what the manual page asks for, or what it says is refused.
        #[allow(clippy::macro_metavars_in_unsafe, clippy::not_unsafe_ptr_arg_deref, unused_unsafe)]
        let code = unsafe { $crate::$call($((cancel.hold(), $argument, cancel.allow()).1),*) };
        drop(cancel);
        SITE.returned(code)
    }};
}

/// Makes a DAT call that must succeed.
#[macro_export]
macro_rules! ok {
    ($($call:tt)*) => { $crate::dat!($($call)*).ok() };
}

/// Makes a DAT call that must give an error of this type.
#[macro_export]
macro_rules! fails {
    ($kind:expr, $($call:tt)*) => { $crate::dat!($($call)*).is($kind) };
}

/// Makes a DAT call whose last argument, left out here, is its result. Gives a `Result`.
#[macro_export]
macro_rules! try_get {
    ($call:ident($($argument:expr),* $(,)?)) => {
        $crate::call::with_output(|output| $crate::dat!($call($($argument,)* output)))
    };
}

/// As [`try_get`], for a call that must succeed.
#[macro_export]
macro_rules! get {
    ($($call:tt)*) => { $crate::try_get!($($call)*).unwrap() };
}

/// The result starts as junk, so a field that the provider leaves alone does not pass for zero.
pub fn with_output<T: Copy>(call: impl FnOnce(*mut T) -> Status) -> Result<T, Status> {
    let mut output = MaybeUninit::<T>::uninit();
    // SAFETY: exactly one `T` is filled.
    unsafe { output.as_mut_ptr().write_bytes(0xA5, 1) };
    let status = call(output.as_mut_ptr());
    // SAFETY: DAT's results are C data, for which any bytes are valid.
    if status.is_ok() { Ok(unsafe { output.assume_init() }) } else { Err(status) }
}

/// A `DAT_RETURN`.
#[must_use]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(pub DAT_RETURN);

impl Status {
    pub fn is_ok(self) -> bool {
        self.0 == DAT_SUCCESS
    }

    pub fn kind(self) -> DAT_RETURN_TYPE {
        DAT_GET_TYPE(self.0)
    }

    #[track_caller]
    pub fn ok(self) {
        assert_eq!(self, Self(DAT_SUCCESS));
    }

    /// Asserts an error with its class bit. `kind` may include a subtype, which must then match.
    #[track_caller]
    pub fn is(self, kind: DAT_RETURN) {
        let ignored = if DAT_GET_SUBTYPE(kind) == DAT_NO_SUBTYPE { DAT_SUBTYPE_MASK } else { 0 };
        let wanted = Self(DAT_CLASS_ERROR | kind);
        assert!(self.0 & !ignored == wanted.0, "got {self:?}, wanted {wanted:?}");
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut kind, mut subtype) = (c"".as_ptr(), c"".as_ptr());
        // SAFETY: libdat2 points both at static strings, or leaves them alone.
        let (kind, subtype) = unsafe {
            dat_strerror(self.0, &mut kind, &mut subtype);
            (CStr::from_ptr(kind).to_string_lossy(), CStr::from_ptr(subtype).to_string_lossy())
        };
        write!(f, "{:#010x} {kind} {subtype}", self.0)
    }
}

static MADE: Mutex<BTreeSet<(&str, bool)>> = Mutex::new(BTreeSet::new());

/// Each function that this process has called, and whether it succeeded; both, if both happened.
pub fn made() -> BTreeSet<(&'static str, bool)> {
    MADE.lock().unwrap().clone()
}

/// One use of [`dat`]. After its first success and its first failure it costs one load.
pub struct Site {
    function: &'static str,
    noted: [AtomicBool; 2],
}

impl Site {
    pub const fn new(function: &'static str) -> Self {
        Self { function, noted: [AtomicBool::new(false), AtomicBool::new(false)] }
    }

    #[inline]
    pub fn returned(&self, code: DAT_RETURN) -> Status {
        let status = Status(code);
        let noted = &self.noted[usize::from(status.is_ok())];
        if !noted.load(Relaxed) {
            noted.store(true, Relaxed);
            MADE.lock().unwrap().insert((self.function, status.is_ok()));
        }
        status
    }
}
