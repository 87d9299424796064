//! Finds the sockets on which providers answer, and reads their snapshots.

use std::{
    fs,
    io::{self, Read},
    os::unix::net::UnixStream,
    time::{Duration, Instant},
};

use daplrs_stat::{Answer, SOCKET_PREFIX, Snapshot, peer_credentials};
use rustix::{
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
    process::geteuid,
};
use serde::Serialize;

use crate::failure::{Context, Failure, Result};

/// A provider waits up to 1 s for locks, and up to 1 s for each reader before us.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: u64 = 256 << 20;

#[derive(Serialize)]
pub struct Process {
    pub pid: i32,
    pub uid: u32,
    pub program: String,
}

struct Connection {
    stream: UnixStream,
    process: Process,
}

/// `None` if the process has no socket.
pub fn snapshot_of(pid: i32) -> Option<Result<(Process, Snapshot)>> {
    let mut names = socket_names().ok()?;
    // A name has the id that the process has in its own PID namespace, which is usually ours.
    names.sort_by_key(|name| !name.starts_with(&format!("{SOCKET_PREFIX}{pid}.")));
    let found = names.iter().filter_map(|name| connect(name)).find(|it| it.process.pid == pid)?;
    let (process, answer) = found.read(Instant::now() + ANSWER_TIMEOUT);
    Some(answer.map(|snapshot| (process, snapshot)))
}

/// Of this user's processes. For root, of all.
pub fn all_snapshots() -> Result<Vec<(Process, Result<Snapshot>)>> {
    let (user, names) = (geteuid(), socket_names().context("read /proc/net/unix")?);
    let connections = names.iter().filter_map(|name| connect(name));
    let mut own: Vec<_> =
        connections.filter(|it| user.is_root() || it.process.uid == user.as_raw()).collect();
    own.sort_by_key(|connection| connection.process.pid);
    // One deadline serves all, because they have been preparing their answers side by side.
    let deadline = Instant::now() + ANSWER_TIMEOUT;
    Ok(own.into_iter().map(|connection| connection.read(deadline)).collect())
}

pub fn why_absent(pid: i32) -> Failure {
    let namespace = |of: &str| fs::read_link(format!("/proc/{of}/ns/net"));
    let absent = Failure::new(format!("process {pid} does not answer for daplrs"));
    if program(pid).is_none() {
        Failure::new(format!("there is no process {pid}"))
    } else if is_stopped(pid) {
        silence(pid)
    } else if let (Ok(its), Ok(ours)) = (namespace(&pid.to_string()), namespace("self"))
        && its != ours
    {
        absent.because(format!(
            "it is in another network namespace. Try `nsenter -t {pid} -n dtest-rs stat {pid}`"
        ))
    } else {
        absent.because("it has no adapter of daplrs open, or was started with DAPLRS_STAT=off")
    }
}

/// In our network namespace. A connection that is open has its listener's name too.
fn socket_names() -> io::Result<Vec<String>> {
    let table = fs::read("/proc/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let all = table.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name);
    let mut names: Vec<_> =
        all.filter(|name| name.starts_with(SOCKET_PREFIX)).map(str::to_owned).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

/// `None` also if the process that listened has gone, and only a child of its has the socket.
fn connect(name: &str) -> Option<Connection> {
    // A blocking connect would wait for ever on a stopped process whose backlog is full.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?).ok()?;
    let libc::ucred { pid, uid, .. } = peer_credentials(&socket).ok()?;
    Some(Connection {
        stream: socket.into(),
        process: Process { pid, uid, program: program(pid)? },
    })
}

impl Connection {
    fn read(self, deadline: Instant) -> (Process, Result<Snapshot>) {
        let (pid, mut json) = (self.process.pid, Vec::new());
        let time = deadline.saturating_duration_since(Instant::now()).max(ANSWER_TIMEOUT / 100);
        let read = (self.stream.set_nonblocking(false))
            .and_then(|()| self.stream.set_read_timeout(Some(time)))
            .and_then(|()| self.stream.take(LONGEST_ANSWER).read_to_end(&mut json));
        let answer = read.map_err(|_| silence(pid)).and_then(|_| {
            match serde_json::from_slice(&json) {
                Ok(Answer::Snapshot(snapshot)) => Ok(snapshot),
                Ok(Answer::Refused(why)) => Err(format!("process {pid} refuses: {why}")),
                Err(error) => Err(format!("cannot read the answer of process {pid}: {error}")),
            }
            .map_err(Failure::new)
        });
        (self.process, answer)
    }
}

fn silence(pid: i32) -> Failure {
    if is_stopped(pid) {
        Failure::new(format!("process {pid} is stopped, by a signal or a debugger"))
    } else {
        Failure::new(format!("process {pid} gives no answer"))
            .because("it has no descriptor to spare, or it is frozen")
    }
}

fn program(pid: i32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(&name).trim_end().to_owned())
}

fn is_stopped(pid: i32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status.lines().any(|line| line.starts_with("State:") && line.contains("stop"))
}
