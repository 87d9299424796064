//! Writes log lines without blocking on their reader, which may be a paused pager or a stalled
//! collector. A line that has no room at once is queued for a thread that ends with the queue.

use std::{
    collections::VecDeque,
    ffi::{CString, c_int},
    mem,
    os::fd::{AsFd, BorrowedFd},
    process,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::write,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
    stdio::stderr,
};

use crate::{
    sync::Backoff,
    sys::{Descriptor, GlobalMutex, NoFork, Worker, without_cancellation, without_sigpipe},
};

/// Further lines are dropped, and counted.
const MOST_QUEUED: usize = 1024;
/// How long exit(3) waits for queued lines.
const WAIT_AT_EXIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Destination {
    Stderr,
    /// With the line's priority.
    Syslog(c_int),
}

struct Queue {
    lines: VecDeque<(Destination, String)>,
    dropped: u64,
    /// The process whose thread writes the lines, while there is one.
    writer: Option<u32>,
    is_awaited_at_exit: bool,
}

static QUEUE: GlobalMutex<Queue> = GlobalMutex::new(Queue {
    lines: VecDeque::new(),
    dropped: 0,
    writer: None,
    is_awaited_at_exit: false,
});

pub fn emit(destination: Destination, line: &str) {
    let mut queue = QUEUE.lock();
    // In a forked child, the queued lines are the parent's to write.
    if queue.writer.take_if(|writer| *writer != process::id()).is_some() {
        (queue.lines, queue.dropped) = Default::default();
    }
    let is_next = queue.writer.is_none() && queue.lines.is_empty();
    if is_next && destination.has_room(Some(Timespec::default())) {
        drop(queue);
        return destination.write(line);
    }
    if queue.lines.len() < MOST_QUEUED {
        queue.lines.push_back((destination, line.into()));
    } else {
        queue.dropped += 1;
    }
    if !mem::replace(&mut queue.is_awaited_at_exit, true) {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(await_writer) };
    }
    if queue.writer.replace(process::id()).is_none() {
        drop(queue);
        match without_cancellation(|| Worker::spawn("daplrs-log", write_queued)) {
            Ok(writer) => writer.detach(),
            // The next line tries again.
            Err(_) => QUEUE.lock().writer = None,
        }
    }
}

extern "C" fn await_writer() {
    let (deadline, mut backoff) = (Instant::now() + WAIT_AT_EXIT, Backoff::default());
    while QUEUE.lock().writer == Some(process::id()) && Instant::now() < deadline {
        backoff.pause();
    }
}

fn write_queued() {
    loop {
        let mut queue = QUEUE.lock();
        let Some((destination, mut line)) = queue.lines.pop_front() else {
            (queue.lines, queue.writer) = Default::default();
            return;
        };
        if queue.lines.is_empty() && queue.dropped > 0 {
            let count = mem::take(&mut queue.dropped);
            line += &super::format_line(
                "warning: ",
                format_args!("{count} lines were dropped while nobody read the log"),
            );
        }
        drop(queue);
        destination.has_room(None);
        destination.write(&line);
    }
}

impl Destination {
    /// Waits until a line can be written without blocking, which is also so if writing would fail.
    fn has_room(self, timeout: Option<Timespec>) -> bool {
        let is_ready = |fd: BorrowedFd<'_>| {
            poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::OUT)], timeout.as_ref()) != Ok(0)
        };
        match self {
            Self::Stderr => is_ready(stderr()),
            // syslog(3) keeps its socket to itself, but any other shows the daemon's queue as well.
            Self::Syslog(_) => connect_to_syslog().map_or(true, |socket| is_ready(socket.as_fd())),
        }
    }

    /// In one call, so that the lines of many processes do not mix. There is nowhere left to tell of
    /// a failure.
    fn write(self, line: &str) {
        without_sigpipe(|| match self {
            Self::Stderr => _ = write(stderr(), line.as_bytes()),
            Self::Syslog(priority) => {
                // The C library holds a process-wide lock meanwhile.
                let (_no_fork, line) = (NoFork::enter(), CString::new(line).unwrap_or_default());
                // SAFETY: both strings end in NUL, and the format takes exactly one.
                unsafe { libc::syslog(priority, c"%s".as_ptr(), line.as_ptr()) };
            }
        });
    }
}

fn connect_to_syslog() -> rustix::io::Result<Descriptor> {
    let create =
        || net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    let socket = Descriptor::open(create)?;
    net::connect(&socket, &SocketAddrUnix::new(c"/dev/log")?).map(|()| socket)
}
