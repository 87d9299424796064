//! The registry: it reads dat.conf, loads the provider of an entry, and passes calls on. This crate
//! is libdat2.so.2. `dat-registry-v1` compiles the same source with `cfg(dat_1)`, as libdat.so.1.
//!
//! Every object of a provider begins with a pointer to its table of functions, so most calls are
//! one jump ([`forward`]). Only an IA is different: the consumer gets a small index in its place
//! ([`indexes`]).
//!
//! dat.conf is read when the library is loaded. No later call allocates memory that it cannot do
//! without, so a shortage gives an error and no abort.
//!
//! Each exported function asks of its caller what its prototype in the header does.
#![allow(clippy::missing_safety_doc)]

mod adapters;
mod config;
mod consumer;
#[cfg(not(dat_1))]
mod extension;
mod forward;
mod indexes;
mod key;
mod library;
mod log;
mod provider;
mod registrations;
#[cfg(not(dat_1))]
mod related;

#[cfg(not(dat_1))]
use dat_abi as abi;
#[cfg(dat_1)]
use dat_abi::v1 as abi;
use dat_conf::Api;

use self::abi::*;

/// The version of DAT whose programs this registry serves.
const API: Api = Api { level: 'u', major: DAT_VERSION_MAJOR, minor: DAT_VERSION_MINOR };
/// What its messages begin with.
const NAME: &str = if cfg!(dat_1) { "libdat" } else { "libdat2" };

/// The error is a return code.
type Result<T> = std::result::Result<T, DAT_RETURN>;

const fn error(kind: DAT_RETURN_TYPE, subtype: DAT_RETURN_SUBTYPE) -> DAT_RETURN {
    DAT_CLASS_ERROR | kind | subtype
}

/// For any entry that cannot be opened, whatever the cause. The log has the cause.
const NOT_FOUND: DAT_RETURN = error(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
const INVALID_IA: DAT_RETURN = error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);

const fn invalid(argument: DAT_RETURN_SUBTYPE) -> DAT_RETURN {
    error(DAT_INVALID_PARAMETER, argument)
}

fn check(status: DAT_RETURN) -> Result<()> {
    if status == DAT_SUCCESS { Ok(()) } else { Err(status) }
}

/// Runs an exported function that takes our locks. Its thread is not cancelled meanwhile.
fn run(call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, previous: &mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    let mut previous = 0;
    // SAFETY: both states are valid ones.
    unsafe {
        pthread_setcancelstate(DISABLE, &mut previous);
        let result = call();
        pthread_setcancelstate(previous, &mut 0);
        result.err().unwrap_or(DAT_SUCCESS)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        run(|| {
            log::configure();
            registrations::start(config::Config::read());
            Ok(())
        });
    }
    on_load
};

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = registrations::stop;
