//! What a running daplrs tells `dtest-rs stat`. docs/stat.md describes it for users.
//!
//! The provider listens on an abstract Unix socket. It writes one [`Answer`] as JSON to each
//! connection and closes it, and it never reads. A job and the tool may be of different releases, so
//! a field is never removed or given another meaning, and a new one has a default.

mod credentials;

pub use credentials::peer_credentials;
use serde::{Deserialize, Serialize};

/// A socket's name is this, the process id, a full stop and a random number. The number keeps others
/// from taking the name first. A reader trusts only the socket's credentials.
pub const SOCKET_PREFIX: &str = "daplrs-stat.";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Snapshot(Snapshot),
    /// With the reason.
    Refused(String),
}

#[derive(Deserialize, Serialize)]
pub struct Snapshot {
    /// The provider's.
    pub version: String,
    pub adapters: Vec<Adapter>,
    /// The last errors and warnings, oldest first.
    pub errors: Vec<LogLine>,
    pub connection_events: Vec<LogLine>,
}

#[derive(Deserialize, Serialize)]
pub struct LogLine {
    /// As in RFC 3339.
    pub time: String,
    pub text: String,
}

/// A DAT handle, as `%p` prints it.
pub type Handle = String;

#[derive(Default, Deserialize, Serialize)]
pub struct Adapter {
    /// The name of its dat.conf entry.
    pub name: String,
    pub device: String,
    pub fabric: String,
    pub address: String,
    pub endpoints: Vec<Endpoint>,
    pub evds: Vec<Evd>,
    pub cnos: Vec<Cno>,
    pub srqs: Vec<Srq>,
    pub service_points: Vec<ServicePoint>,
    pub connection_requests: Vec<ConnectionRequest>,
    pub memory: Memory,
    /// The objects that are in no other list, because a thread kept their lock.
    pub locked: Vec<Locked>,
}

#[derive(Deserialize, Serialize)]
pub struct Endpoint {
    pub handle: Handle,
    /// DAT's name for it, without `DAT_EP_STATE_`.
    pub state: String,
    pub peer: Option<String>,
    pub qp_num: Option<u32>,
    /// For how long its connect or accept has been under way.
    pub pending_ms: Option<u64>,
    pub requests: WorkQueue,
    pub receives: WorkQueue,
    pub srq: Option<Handle>,
    pub holds: Vec<Hold>,
}

#[derive(Deserialize, Serialize)]
pub struct WorkQueue {
    pub evd: Handle,
    pub depth: u32,
    /// Operations whose completion has not been polled, and unsignalled ones after the last that has.
    pub outstanding: u32,
    /// How many have ended on this connection, modulo 2^32.
    pub completed: u32,
    /// The oldest outstanding request that will give a completion.
    pub oldest_signalled: Option<Request>,
    /// A send is outstanding, and is not behind `oldest_signalled`.
    pub send_is_first: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Request {
    pub operation: String,
    pub bytes: u32,
    pub cookie: u64,
}

/// Why the provider itself holds a connection's traffic back.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// tcp: a message has arrived, and no receive is posted for it.
    NoReceive,
    /// tcp: the socket takes no more.
    SocketFull,
    /// iWARP with credits: the peer has posted no receive for our next send.
    NoCredit,
    /// One that a later release has added.
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize, Serialize)]
pub struct Evd {
    pub handle: Handle,
    /// Such as `DTO | RMR_BIND`.
    pub streams: String,
    pub length: u32,
    /// Events that wait to be dequeued. Completions that are still in the CQ are not counted.
    pub queued: usize,
    /// The threshold of the thread that is in `dat_evd_wait`.
    pub waiter: Option<usize>,
    pub cno: Option<Handle>,
}

#[derive(Deserialize, Serialize)]
pub struct Cno {
    pub handle: Handle,
    pub waiters: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Srq {
    pub handle: Handle,
    pub depth: u32,
    pub outstanding: usize,
}

#[derive(Deserialize, Serialize)]
pub struct ServicePoint {
    pub handle: Handle,
    pub qualifier: u64,
    pub evd: Handle,
}

/// One that has been neither accepted nor rejected.
#[derive(Deserialize, Serialize)]
pub struct ConnectionRequest {
    pub handle: Handle,
    pub peer: String,
    pub qualifier: u64,
    pub pending_ms: u64,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Memory {
    pub lmrs: usize,
    /// The sum over the LMRs, so memory that two of them cover counts twice.
    pub bytes: u64,
    pub rmrs: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Locked {
    /// Such as `EP`.
    pub kind: String,
    pub handle: Handle,
}
