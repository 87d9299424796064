//! Getting connected: the client's retries, the server's backlog, and what a failure there means.

use std::{
    cell::RefCell,
    net::IpAddr,
    time::{Duration, Instant},
};

use dat_abi::*;
use rdma_node::IWARP;

use super::{
    Run, causes,
    link::{Link, SLICE},
    plan::Refusal,
};
use crate::{
    cli::First,
    dat::{Address, Listener, Request, words},
    failure::{Failure, Kind, Result},
    sys,
};

/// Connects, and gives the accept's private data.
pub fn connect(
    link: &mut Link,
    first: First,
    to: Address,
    port: u16,
    limit: Duration,
    private_data: &[u8],
) -> Result<Vec<u8>> {
    link.endpoint.connect(to, port, limit, private_data)?;
    let (number, answer) = link.connection_event(limit + 5 * SLICE)?;
    let failure = words::event(number);
    Err(match number {
        DAT_CONNECTION_EVENT_ESTABLISHED => return Ok(answer),
        // On iWARP the stock provider reports a refusal as a broken connection.
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED | DAT_CONNECTION_EVENT_BROKEN => {
            Failure { kind: Kind::NoListener, ..failure }
        }
        DAT_CONNECTION_EVENT_UNREACHABLE => blame_order(link.run, failure, first),
        DAT_CONNECTION_EVENT_TIMED_OUT => Failure { kind: Kind::TimedOut, ..failure },
        DAT_CONNECTION_EVENT_PEER_REJECTED => {
            let failure = Failure { kind: Kind::Error, ..failure };
            match Refusal::decode(&answer) {
                Some(refusal) => failure.because(refusal.reason()),
                None => failure,
            }
        }
        // The stock ucm gives this event when nobody listens, even to an RC endpoint.
        DAT_IB_UD_CONNECTION_REJECT_EVENT => Failure { kind: Kind::NoListener, ..failure },
        _ => failure,
    })
}

/// Accepts, and waits until the connection is up.
pub fn accept(link: &mut Link, request: Request, answer: &[u8]) -> Result<()> {
    request.accept(&link.endpoint, answer)?;
    match link.connection_event(link.timeout)? {
        (DAT_CONNECTION_EVENT_ESTABLISHED, _) => Ok(()),
        (number, _) => Err(words::event(number)),
    }
}

/// Repeats `attempt`, which is told the time left, for as long as nothing listens.
pub fn until_served<T>(
    run: Run,
    to: IpAddr,
    port: u16,
    mut attempt: impl FnMut(Duration) -> Result<T>,
) -> Result<T> {
    let (timeout, start) = (run.args.timeout, Instant::now());
    let (mut pause, mut has_said) = (SLICE / 4, false);
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        let failure = match attempt(left.max(Duration::from_secs(1))) {
            Err(failure) if failure.kind == Kind::NoListener => failure,
            other => return other,
        };
        let Some(left) = timeout.checked_sub(start.elapsed() + pause) else {
            let error = format!("{} for {timeout:?}", failure.error);
            let otherwise = match run.adapter.info.cm.as_deref() {
                Some("scm") => {
                    ", on an scm entry. If one runs, give -h the address that it says it listens on"
                }
                Some("ucm") => ", on a ucm entry",
                _ => ". (On iWARP the stock provider shows a server's rejection in the same way.)",
            };
            return Err(Failure { error, ..failure }.because(format!(
                "no server listens on {to} port {port}; start dtest-rs there{otherwise}"
            )));
        };
        if pause > SLICE && !std::mem::replace(&mut has_said, true) {
            run.say(format_args!("Waiting up to {left:.0?} for a server on {to} port {port}"));
        }
        sys::pause(pause)?;
        pause = (pause * 2).min(5 * SLICE);
    }
}

/// Adds the order of sending to the causes of a connection that is lost around its first messages.
pub fn blame_order(run: Run, failure: Failure, first: First) -> Failure {
    if first == First::Client || !matches!(failure.kind, Kind::Connection | Kind::TimedOut) {
        return failure;
    }
    let rule = "only the client may send first, and here the server does; `--p2p` tests this, and \
        flow=credits in both ends' dat.conf entries is the remedy";
    let usual = failure.cause.clone().unwrap_or_default();
    failure.because(match run.adapter.info.fabric.as_deref() {
        Some(IWARP) => format!("on iWARP {rule}. Otherwise, {usual}"),
        _ => format!("{usual}. Or, as on iWARP, {rule}"),
    })
}

/// The connection requests that the server has yet to accept or reject.
pub struct Backlog {
    // Declared first, so that it is rejected before the service point is freed.
    waiting: RefCell<Option<Request>>,
    listener: Listener,
}

impl Backlog {
    pub fn new(listener: Listener) -> Self {
        Self { waiting: RefCell::new(None), listener }
    }

    pub fn has_request(&self) -> Result<bool> {
        let mut waiting = self.waiting.borrow_mut();
        if waiting.is_none() {
            *waiting = self.listener.next(Duration::ZERO)?;
        }
        Ok(waiting.is_some())
    }

    /// The oldest request, if one has come.
    pub fn take(&self) -> Result<Option<Request>> {
        self.has_request().map(|_| self.waiting.take())
    }

    /// The next request that `read` can make sense of. Others are rejected.
    pub fn next<T>(
        &self,
        run: Run,
        read: impl Fn(&[u8]) -> std::result::Result<T, Refusal>,
    ) -> Result<(Request, T)> {
        let mut cause = "no client was started, or it was given another address or port".to_owned();
        if let Some(limit) = causes::loopback_limit(&run.adapter.info) {
            cause = format!("{cause}. If it is on another node: {limit}");
        }
        let start = Instant::now();
        run.step("wait for a client", || {
            while start.elapsed() < run.args.timeout {
                sys::check_interrupt()?;
                let request = match self.waiting.take() {
                    None => self.listener.next(SLICE)?,
                    waiting => waiting,
                };
                let Some(mut request) = request else { continue };
                match read(&request.private_data) {
                    Ok(decoded) => return Ok((request, decoded)),
                    Err(refusal) => {
                        request.reject(&refusal.encode());
                        cause = refusal.reason();
                        let peer = request.peer.map_or("a client".into(), |peer| peer.to_string());
                        run.say(format_args!("Rejected {peer}: {cause}"));
                    }
                }
            }
            let error = format!("no client connected within {:?}", run.args.timeout);
            Err(Failure::of(Kind::TimedOut, error).because(cause))
        })
    }
}
