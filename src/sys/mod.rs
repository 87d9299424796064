//! What the provider needs from Linux, behind safe functions.

mod bell;
mod cancel;
mod clock;
mod descriptor;
mod epoll;
mod fork;
mod mappings;
mod memory;
mod signals;
mod sockaddr;
mod worker;

pub use bell::{Bell, sleep_error, sleep_on, time_left};
pub use cancel::without_cancellation;
pub use clock::{Clock, Sleeper};
pub use descriptor::{Descriptor, occupy_standard_descriptors};
pub use epoll::ready_in;
pub use fork::{GlobalMutex, NoFork, watch_forks};
pub use mappings::is_mapped;
pub use memory::ensure_spare;
pub use signals::without_sigpipe;
pub use sockaddr::SockAddr;
pub use worker::Worker;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
