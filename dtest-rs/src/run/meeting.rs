//! How a stock dtest's client learns the server's address: over TCP, before any DAT call.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, TcpListener, TcpStream},
    time::Instant,
};

use super::{Run, connect::until_served, link::SLICE};
use crate::{
    failure::{Context, Failure, Kind, Result},
    output, sys,
};

const MEETING_PORT: u16 = 15828;
const MEETING_SIZE: usize = 128;

/// The server's note is `LID:QPN:PORT:ADDRESS:NAME`. The address is an `in_addr`, printed in hex as
/// the number that its bytes make in memory.
pub fn ask_address(run: Run, host: IpAddr) -> Result<IpAddr> {
    let mut stream = until_served(run, host, MEETING_PORT, |left| {
        TcpStream::connect_timeout(&(host, MEETING_PORT).into(), left).map_err(|error| {
            let refused = error.kind() == ErrorKind::ConnectionRefused;
            Failure::of(if refused { Kind::NoListener } else { Kind::Error }, error.to_string())
        })
    })?;
    let mut note = [0; MEETING_SIZE];
    stream
        .set_read_timeout(Some(run.args.timeout))
        .and_then(|()| stream.read_exact(&mut note))
        .context("read the server's address")?;
    let note = output::printable(note.split(|&byte| byte == 0).next().unwrap_or_default());
    match note.split(':').nth(3).and_then(|hex| u32::from_str_radix(hex, 16).ok()) {
        Some(address @ 1..) => Ok(address.to_ne_bytes().into()),
        _ => Err(Failure::new(format!("the server's note \"{note}\" has no IPv4 address"))
            .because("it is not a dtest, or it uses a ucm entry; give it a cma entry with -P")),
    }
}

pub fn tell_address(run: Run) -> Result<()> {
    let IpAddr::V4(address) = run.address()? else {
        return Err(Failure::new("the stock dtest knows only IPv4, and this entry is on IPv6"));
    };
    let address = u32::from_ne_bytes(address.octets());
    let mut note =
        format!("0000:00000000:00000000:{address:08x}:{}", run.adapter.info.entry).into_bytes();
    note.truncate(MEETING_SIZE - 1);
    note.resize(MEETING_SIZE, 0);

    // On every address, as the stock server does: a client may come by the management network.
    let listen = || -> io::Result<_> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, MEETING_PORT))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    let listener = listen().context(format_args!("listen on TCP port {MEETING_PORT}"))?;
    run.say(format_args!("Waiting for dtest on TCP port {MEETING_PORT}"));
    let start = Instant::now();
    while start.elapsed() < run.args.timeout {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => sys::pause(SLICE / 10)?,
            client => return client.and_then(|(mut c, _)| c.write_all(&note)).context("answer"),
        }
    }
    Err(Failure::of(Kind::TimedOut, format!("no client came within {:?}", run.args.timeout))
        .because(format!("none was started, or a firewall blocks TCP port {MEETING_PORT}")))
}
