//! The control connection between the leader and a member: one JSON value on each line, over TCP.
//!
//! The caller sends a [`Call`] and gets an [`Answer`]. After that the leader sends [`Order`]s and
//! the member [`Reply`]s. Each side also sends an empty line as a heartbeat, so silence for one
//! --timeout means that the other is gone, however long a test takes.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{IpAddr, Shutdown, TcpStream, ToSocketAddrs},
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Job,
    results::{Figures, Link},
    settings::Settings,
};
use crate::{
    failure::{Context, Failure, Kind, Result},
    run::Trial,
};

pub const PROTOCOL: u32 = 1;
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Deserialize, Serialize)]
pub struct Call {
    pub protocol: u32,
    /// The digest of the caller's list of hosts.
    pub hosts: u64,
    pub caller: String,
    /// The index of the host that the caller means to reach.
    pub place: usize,
    /// If false, the caller only asks whether the node is running.
    pub is_leader: bool,
}

#[derive(Deserialize, Serialize)]
pub enum Answer {
    Accepted,
    /// The node has another leader, which it may yet find to be dead.
    Busy,
    Refused(String),
}

#[derive(Deserialize, Serialize)]
pub enum Order {
    Serve(Trial),
    Connect {
        trial: Trial,
        server: usize,
        address: String,
    },
    /// The client has failed, so a server that still waits for it can stop.
    Cancel,
    Finish {
        passed: bool,
    },
}

#[derive(Deserialize, Serialize)]
pub enum Reply {
    /// The first reply, which no order precedes.
    Hello(Hello),
    /// The outcome of `Serve` or `Connect`. Only a client has figures.
    Done(Result<Option<Figures>>),
}

#[derive(Deserialize, Serialize)]
pub struct Hello {
    /// What a client needs to connect, or why the entry cannot be used.
    pub address: Result<String>,
    /// The IA address as people read it.
    pub shown_address: Option<String>,
    pub settings: Settings,
    /// The links that passed with this node as the client, under an earlier leader.
    pub links: Vec<Link>,
}

/// Dropping it closes the connection.
pub struct Writer(Arc<Mutex<TcpStream>>);

pub struct Reader {
    stream: BufReader<TcpStream>,
    limit: Duration,
}

/// Splits a connection. `limit` bounds each write, and the silence that a read allows.
pub fn open(stream: TcpStream, limit: Duration) -> Result<(Writer, Reader)> {
    let set_up = || {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(limit))?;
        stream.set_read_timeout(Some(limit))?;
        stream.try_clone()
    };
    let copy = set_up().context("set up the control connection")?;
    Ok((Writer(Arc::new(Mutex::new(copy))), Reader { stream: BufReader::new(stream), limit }))
}

/// Calls the host at `place`, and returns once it has accepted. The failure is of the kind
/// [`Kind::Peer`] if the host refused, since calling again will not change that.
pub fn call(job: &Job, place: usize, is_leader: bool, limit: Duration) -> Result<(Writer, Reader)> {
    let (writer, mut reader) = open(connect(&job.hosts[place], job.args.port, limit)?, limit)?;
    let (hosts, caller) = (job.hosts.digest(), job.hosts[job.place].clone());
    writer.send(&Call { protocol: PROTOCOL, hosts, caller, place, is_leader });
    match reader.receive()? {
        Answer::Accepted => Ok((writer, reader)),
        Answer::Busy => Err(Failure::new("it is in a test that another node leads")),
        Answer::Refused(why) => Err(Failure::of(Kind::Peer, why)),
    }
}

fn connect(host: &str, port: u16, limit: Duration) -> Result<TcpStream> {
    let addresses = (host, port).to_socket_addrs().context("find its address")?;
    let mut failure = Failure::new("its name has no address");
    for address in addresses {
        let error = match TcpStream::connect_timeout(&address, limit) {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        failure = Failure::new(format!("no answer on TCP port {port}: {error}")).because(
            match error.kind() {
                ErrorKind::ConnectionRefused => "dtest-rs cluster is not running there",
                _ => "the node is down, or a firewall blocks that port",
            },
        );
    }
    Err(failure)
}

impl Writer {
    /// A failure closes the connection, and so is reported by the [`Reader`].
    pub fn send(&self, message: &impl Serialize) {
        let line = serde_json::to_string(message).expect("messages have only string keys") + "\n";
        write(&self.0, line.as_bytes());
    }

    /// Starts the heartbeat, and has `reader` allow one `timeout` of silence.
    pub fn keep_alive(&self, reader: &mut Reader, timeout: Duration) -> Result<()> {
        reader.limit = timeout;
        let (stream, period) = (Arc::downgrade(&self.0), (timeout / 4).min(Duration::from_secs(1)));
        let beat = move || {
            while stream.upgrade().is_some_and(|stream| write(&stream, b"\n")) {
                thread::sleep(period);
            }
        };
        let socket = reader.stream.get_ref();
        socket.set_read_timeout(Some(timeout)).context("set up the control connection")?;
        spawn(beat)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).shutdown(Shutdown::Both).ok();
    }
}

fn write(stream: &Mutex<TcpStream>, bytes: &[u8]) -> bool {
    let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
    stream.write_all(bytes).inspect_err(|_| _ = stream.shutdown(Shutdown::Both)).is_ok()
}

impl Reader {
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            let mut line = Vec::new();
            match self.stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
                Ok(_) if line == b"\n" => {}
                Ok(1..) => {
                    return serde_json::from_slice(&line).map_err(|_| {
                        Failure::new("its control message is malformed")
                            .because("another program has the port, or another dtest-rs version")
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let error = format!("it was silent for {:.1?}", self.limit);
                    return Err(Failure::of(Kind::TimedOut, error)
                        .because("the node is down or cut off, or its process is stopped"));
                }
                _ => {
                    return Err(Failure::of(Kind::Connection, "its control connection closed")
                        .because("its process was killed or crashed; see its standard error"));
                }
            }
        }
    }

    pub fn peer(&self) -> Option<IpAddr> {
        Some(self.stream.get_ref().peer_addr().ok()?.ip())
    }
}

/// Starts a thread with a small stack, since the leader has two for each node.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().stack_size(256 << 10).spawn(work).map(drop).context("start a thread")
}
