//! What the provider needs from Linux, behind safe functions.

mod cancel;
mod descriptor;
mod epoll;
mod eventfd;
mod fork;
mod mappings;
mod memory;
mod page_probes;
mod signals;
mod sockaddr;
mod tcp_socket;
mod timer;
mod worker;

pub use cancel::without_cancellation;
pub use descriptor::{Descriptor, occupy_standard_descriptors};
pub use epoll::ready_in;
pub use eventfd::{EventFd, sleep_error, sleep_on, time_left};
pub use fork::{GlobalMutex, NoFork, watch_forks};
pub use mappings::is_mapped;
pub use memory::ensure_spare;
pub use signals::without_sigpipe;
pub use sockaddr::SockAddr;
pub use tcp_socket::TcpSocket;
pub use timer::{TimerHandler, TimerThread};
pub use timer_table::TimerTable;
pub use worker::Worker;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
