//! What the provider needs from Linux, behind safe functions.

mod bell;
mod clock;
mod epoll;
mod mappings;
mod memory;
mod signals;
mod sockaddr;
mod worker;

pub use bell::{Bell, sleep_on, time_left};
pub use clock::{Clock, Sleeper};
pub use epoll::ready_in;
pub use mappings::is_mapped;
pub use memory::ensure_spare;
pub use signals::{without_sigpipe, write_to_stderr};
pub use sockaddr::SockAddr;
pub use worker::Worker;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
