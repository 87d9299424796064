//! How a client on scm or ucm learns the server's IA address, which `-h HOST` does not give: ucm's is
//! no IP address, and scm's is only one of the host's.
//!
//! The server writes one line to whoever connects to the TCP port that has the number of its
//! connection qualifier, and reads nothing. The line is `dtrs scm ADDRESS` or
//! `dtrs ucm LID QPN GID SCOPE`, with the numbers in decimal.

use std::{
    cell::Cell,
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use super::{Run, link::SLICE};
use crate::{
    dat::{Address, UcmAddress},
    failure::{Context, Failure, Kind, Result},
    sys,
};

/// A client on scm can do without the exchange, so it does not wait long for it.
const SCM_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_LINE: usize = 128;

/// The server, as the user named it.
pub struct Server {
    pub host: IpAddr,
    pub port: u16,
    told: Cell<Option<Address>>,
}

impl Server {
    pub fn new(host: IpAddr, port: u16) -> Self {
        Self { host, port, told: Cell::new(None) }
    }

    /// A server whose IA address is known already.
    pub fn at(address: Address, port: u16) -> Self {
        match address {
            Address::Ip(host) => Self::new(host, port),
            Address::Ucm(ucm) => {
                Self { host: ucm.gid.into(), port, told: Cell::new(Some(address)) }
            }
        }
    }

    /// The address to connect to.
    pub fn address(&self) -> Address {
        self.told.get().unwrap_or(Address::Ip(self.host))
    }

    /// Asks the server for its address, if the entry's connection manager calls for that.
    pub fn ask(&self, run: Run, limit: Duration) -> Result<()> {
        let info = &run.adapter.info;
        if !info.is_scm_or_ucm() {
            return Ok(());
        }
        // A server on scm may be an older dtest-rs, which tells nothing.
        let is_optional = info.address.is_some() && self.host.is_ipv4();
        let limit = if is_optional { (limit / 2).min(SCM_LIMIT) } else { limit };
        let told = read_message(self.host, self.port, LONGEST_LINE, limit).and_then(|line| {
            decode(&line).ok_or_else(|| {
                Failure::new(format!("TCP port {} gave no IA address", self.port))
                    .because("another program listens on that port")
            })
        });
        self.told.set(told.as_ref().ok().copied());
        match told {
            Ok(address) if Some(manager(address)) != info.cm.as_deref() => {
                let error =
                    format!("the server's entry uses {}, and this one does not", manager(address));
                Err(Failure::new(error).because("both ends need the same connection manager"))
            }
            Err(failure) if !is_optional || failure.kind == Kind::Interrupted => Err(failure),
            _ => Ok(()),
        }
    }

    /// Explains a failed connect to an scm address that is not the one that the user gave.
    pub fn blame_address(&self, failure: Failure) -> Failure {
        let is_unreached =
            matches!(failure.kind, Kind::NoListener | Kind::TimedOut | Kind::Connection);
        match self.address() {
            Address::Ip(address) if address != self.host && is_unreached => {
                Failure { kind: Kind::Connection, ..failure }.because(format!(
                    "the server's scm address is {address}, which this node may not reach; on the \
                     server, set DAPL_SCM_NETDEV to the interface that has {}",
                    self.host
                ))
            }
            _ => failure,
        }
    }
}

/// Tells this adapter's address on TCP port `port`, from now until the process ends.
pub fn publish(run: Run, port: u16) -> Result<()> {
    let line = encode(run.address()?);
    let listeners = match run.args.announce {
        true => TcpListener::bind((run.own_host(), port)).map(|only| vec![only]),
        false => bind_every_address(port),
    };
    let listeners =
        listeners
            .context(format_args!("tell this end's address on TCP port {port}"))
            .map_err(|failure| failure.because("another program has that port; choose a --port"))?;
    for listener in listeners {
        let line = line.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                if client.and_then(|mut client| client.write_all(line.as_bytes())).is_err() {
                    thread::sleep(SLICE);
                }
            }
        });
    }
    Ok(())
}

/// Listens on a TCP port at every IPv4 and IPv6 address.
pub fn bind_every_address(port: u16) -> io::Result<Vec<TcpListener>> {
    let bind = |address: IpAddr| TcpListener::bind((address, port));
    // The IPv6 socket usually takes IPv4 too, and then the second bind fails.
    match (bind(Ipv6Addr::UNSPECIFIED.into()), bind(Ipv4Addr::UNSPECIFIED.into())) {
        (Ok(first), second) => Ok([first].into_iter().chain(second).collect()),
        (Err(_), second) => second.map(|only| vec![only]),
    }
}

/// Connects over TCP, and reads until the server closes or `most` bytes have come.
pub fn read_message(host: IpAddr, port: u16, most: usize, limit: Duration) -> Result<Vec<u8>> {
    let start = Instant::now();
    let failure = |error: io::Error| {
        let kind = match error.kind() {
            ErrorKind::ConnectionRefused => Kind::NoListener,
            ErrorKind::TimedOut => Kind::TimedOut,
            _ => Kind::Error,
        };
        Failure::of(
            kind,
            format!("cannot get the server's address from {host} TCP port {port}: {error}"),
        )
        .because("the host is down, a firewall blocks that port, or another program has it")
    };
    let stream = TcpStream::connect_timeout(&(host, port).into(), limit).map_err(failure)?;
    stream.set_read_timeout(Some(SLICE)).map_err(failure)?;
    let (mut stream, mut message) = (stream.take(most as u64), Vec::new());
    loop {
        match stream.read_to_end(&mut message) {
            Ok(_) => return Ok(message),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(failure(error)),
            Err(_) if start.elapsed() >= limit => return Err(failure(ErrorKind::TimedOut.into())),
            Err(_) => sys::check_interrupt()?,
        }
    }
}

fn manager(address: Address) -> &'static str {
    match address {
        Address::Ip(_) => "scm",
        Address::Ucm(_) => "ucm",
    }
}

pub fn encode(address: Address) -> String {
    match address {
        Address::Ip(ip) => format!("dtrs scm {ip}\n"),
        Address::Ucm(UcmAddress { lid, qpn, gid, scope }) => {
            format!("dtrs ucm {lid} {qpn} {gid} {}\n", u32::from_be_bytes(scope))
        }
    }
}

pub fn decode(line: &[u8]) -> Option<Address> {
    let words: Vec<_> = str::from_utf8(line).ok()?.strip_suffix('\n')?.split(' ').collect();
    match words[..] {
        ["dtrs", "scm", ip] => ip.parse().ok().map(Address::Ip),
        ["dtrs", "ucm", lid, qpn, gid, scope] => Some(Address::Ucm(UcmAddress {
            lid: lid.parse().ok()?,
            qpn: qpn.parse().ok()?,
            gid: gid.parse().ok()?,
            scope: u32::to_be_bytes(scope.parse().ok()?),
        })),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_line_gives_its_address_and_a_part_gives_none() {
        let gid = Ipv6Addr::from(u128::MAX - 1);
        let ucm = UcmAddress { lid: u16::MAX, qpn: u32::MAX, gid, scope: [255, 2, 3, 4] };
        for address in [Address::Ip([192, 0, 2, 11].into()), Address::Ucm(ucm)] {
            let line = encode(address).into_bytes();
            assert!(line.len() <= LONGEST_LINE);
            assert_eq!(decode(&line), Some(address));
            assert!((0..line.len()).all(|length| decode(&line[..length]).is_none()));
        }
        assert_eq!(decode(b"dtrs ucm 65536 1 :: 4\n"), None);
    }

    #[test]
    fn a_server_that_says_nothing_is_given_up() {
        let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let at = silent.local_addr().unwrap();
        let outcome = read_message(at.ip(), at.port(), LONGEST_LINE, SLICE);
        assert_eq!(outcome.unwrap_err().kind, Kind::TimedOut);
    }
}
