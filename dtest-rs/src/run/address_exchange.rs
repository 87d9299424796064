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

const EXCHANGE_PORT: u16 = 15828;
const MESSAGE_SIZE: usize = 128;

/// The server's message is `LID:QPN:PORT:ADDRESS:NAME`. The address is an `in_addr`, printed in hex as
/// the number that its bytes make in memory.
pub fn ask_address(run: Run, host: IpAddr) -> Result<IpAddr> {
    let mut stream = until_served(run, host, EXCHANGE_PORT, |left| {
        TcpStream::connect_timeout(&(host, EXCHANGE_PORT).into(), left).map_err(|error| {
            let refused = error.kind() == ErrorKind::ConnectionRefused;
            Failure::of(if refused { Kind::NoListener } else { Kind::Error }, error.to_string())
        })
    })?;
    let mut message = [0; MESSAGE_SIZE];
    stream
        .set_read_timeout(Some(run.args.timeout))
        .and_then(|()| stream.read_exact(&mut message))
        .context("read the server's address")?;
    let message = output::printable(message.split(|&byte| byte == 0).next().unwrap_or_default());
    match message.split(':').nth(3).and_then(|hex| u32::from_str_radix(hex, 16).ok()) {
        Some(address @ 1..) => Ok(address.to_ne_bytes().into()),
        _ => Err(Failure::new(format!("the server's message \"{message}\" has no IPv4 address"))
            .because("it is not a dtest, or it uses a ucm entry; give it a cma entry with -P")),
    }
}

pub fn tell_address(run: Run) -> Result<()> {
    let IpAddr::V4(address) = run.address()? else {
        return Err(Failure::new("the stock dtest knows only IPv4, and this entry is on IPv6"));
    };
    let address = u32::from_ne_bytes(address.octets());
    let mut message =
        format!("0000:00000000:00000000:{address:08x}:{}", run.adapter.info.entry).into_bytes();
    message.truncate(MESSAGE_SIZE - 1);
    message.resize(MESSAGE_SIZE, 0);

    // On every address, as the stock server does: a client may come by the management network.
    let listen = || -> io::Result<_> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, EXCHANGE_PORT))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    let listener = listen().context(format_args!("listen on TCP port {EXCHANGE_PORT}"))?;
    run.say(format_args!("Waiting for dtest on TCP port {EXCHANGE_PORT}"));
    let start = Instant::now();
    while start.elapsed() < run.args.timeout {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => sys::pause(SLICE / 10)?,
            client => return client.and_then(|(mut c, _)| c.write_all(&message)).context("answer"),
        }
    }
    Err(Failure::of(Kind::TimedOut, format!("no client came within {:?}", run.args.timeout))
        .because(format!("none was started, or a firewall blocks TCP port {EXCHANGE_PORT}")))
}
