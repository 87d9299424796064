//! The socket that `dtest-rs stat` connects to, and the thread that answers there.

use std::{
    io,
    os::fd::AsFd,
    process,
    sync::Arc,
    time::{Duration, Instant},
};

use daplrs_stat::{Answer, SOCKET_PREFIX, Snapshot, peer_credentials};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{self, AddressFamily, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType},
    process::geteuid,
};

use crate::sys::{Descriptor, Worker, ensure_spare, time_left};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 16;
/// How long a reader has to take its answer. Other readers wait meanwhile, and the job does not.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a failed accept, as when the process has no descriptor to spare.
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
/// The id that Linux gives for every user who has none in our user namespace.
const OVERFLOW_UID: u32 = 65_534;

pub struct Server {
    listener: Arc<Descriptor>,
    process: u32,
    _thread: Worker,
}

impl Server {
    pub fn start(snapshot: fn() -> Snapshot) -> io::Result<Self> {
        let name = format!("{SOCKET_PREFIX}{}.{:016x}", process::id(), getrandom::u64()?);
        let create = || net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None);
        let listener = Arc::new(Descriptor::open(create)?);
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&listener, BACKLOG)?;
        let its_listener = listener.clone();
        let thread = Worker::spawn("daplrs-stat", move || serve(&its_listener, snapshot))
            .map_err(|_| io::Error::other("there is no thread for it"))?;
        Ok(Self { listener, process: process::id(), _thread: thread })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This ends the thread. A forked child shares the socket with its parent, and leaves it alone.
        if self.process == process::id() {
            let _ = net::shutdown(&self.listener, Shutdown::Both);
        }
    }
}

fn serve(listener: &Descriptor, snapshot: fn() -> Snapshot) {
    while sleep(listener, listener, PollFlags::IN, None) {
        match Descriptor::open(|| net::accept_with(listener, FLAGS)) {
            Ok(reader) => answer(listener, &reader, snapshot),
            Err(_) => {
                sleep(listener, listener, PollFlags::empty(), Some(Instant::now() + ACCEPT_RETRY));
            }
        }
    }
}

fn answer(listener: &Descriptor, reader: &Descriptor, snapshot: fn() -> Snapshot) {
    let Ok(user) = peer_credentials(reader).map(|peer| peer.uid) else { return };
    let answer = if !(user == 0 || user == geteuid().as_raw() && user != OVERFLOW_UID) {
        Answer::Refused("it answers only its own user and root".into())
    } else if ensure_spare().is_err() {
        Answer::Refused("it is out of memory".into())
    } else {
        Answer::Snapshot(snapshot())
    };
    let Ok(json) = serde_json::to_vec(&answer) else { return };
    let (mut rest, deadline) = (&json[..], Instant::now() + WRITE_TIMEOUT);
    while !rest.is_empty() && Instant::now() < deadline {
        match net::send(reader, rest, SendFlags::NOSIGNAL) {
            Ok(sent) => rest = &rest[sent..],
            Err(Errno::AGAIN) if sleep(listener, reader, PollFlags::OUT, Some(deadline)) => {}
            Err(_) => return,
        }
    }
}

/// Sleeps until `socket` has one of `events`, or the deadline passes. Returns false as soon as the
/// listener has been shut down.
fn sleep(
    listener: &Descriptor,
    socket: impl AsFd,
    events: PollFlags,
    deadline: Option<Instant>,
) -> bool {
    let mut set = [PollFd::new(listener, PollFlags::empty()), PollFd::new(&socket, events)];
    matches!(poll(&mut set, time_left(deadline).as_ref()), Ok(_) | Err(Errno::INTR))
        && set[0].revents().is_empty()
}
