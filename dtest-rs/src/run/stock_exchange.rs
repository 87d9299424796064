//! How a stock dtest's client learns the server's address: over TCP, before any DAT call.
//!
//! The server's message is `LID:QPN:SCOPE:ADDRESS:ENTRY`. The first three are for ucm, whose GID is
//! left out, and the fourth is an IPv4 address. Each is in hex.

use std::{
    io::{self, ErrorKind, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    time::Instant,
};

use super::{Run, address_exchange::read_message, connect::until_served, link::SLICE};
use crate::{
    dat::{Address, UcmAddress},
    failure::{Context, Failure, Kind, Result},
    output, sys,
};

const EXCHANGE_PORT: u16 = 15828;
const MESSAGE_SIZE: usize = 128;

pub fn ask_address(run: Run, host: IpAddr) -> Result<Address> {
    let read = |left| read_message(host, EXCHANGE_PORT, MESSAGE_SIZE, left);
    let message = until_served(run, host, EXCHANGE_PORT, read)?;
    let message = output::printable(message.split(|&byte| byte == 0).next().unwrap_or_default());
    let is_ucm = run.adapter.info.ucm_address.is_some();
    decode(&message, is_ucm).ok_or_else(|| {
        let wanted = if is_ucm { "LID" } else { "IPv4 address" };
        Failure::new(format!("the server's message \"{message}\" has no {wanted}"))
            .because("it is not a dtest, or only one of the two ends uses a ucm entry")
    })
}

pub fn tell_address(run: Run) -> Result<()> {
    let mut message =
        format!("{}:{}", encode(run.address()?)?, run.adapter.info.entry).into_bytes();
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

/// The LID, the QPN and the IPv4 address are printed as the numbers that their big-endian bytes make in
/// memory.
fn encode(address: Address) -> Result<String> {
    let (lid, qpn, scope, ip) = match address {
        Address::Ip(IpAddr::V4(ip)) => (0, 0, [0; 4], ip.octets()),
        Address::Ip(_) => {
            return Err(Failure::new("the stock dtest knows only IPv4, and this entry is on IPv6"));
        }
        Address::Ucm(UcmAddress { lid: 0, .. }) => {
            return Err(Failure::new(
                "the stock dtest reaches a ucm peer by LID, and this port has none",
            )
            .because("it is a RoCE port; use scm, or run dtest-rs at both ends"));
        }
        Address::Ucm(UcmAddress { lid, qpn, scope, .. }) => (lid, qpn, scope, [0; 4]),
    };
    let (lid, qpn) = (u16::to_be(lid), u32::to_be(qpn));
    let (scope, ip) = (u32::from_be_bytes(scope), u32::from_ne_bytes(ip));
    Ok(format!("{lid:04x}:{qpn:08x}:{scope:08x}:{ip:08x}"))
}

fn decode(message: &str, is_ucm: bool) -> Option<Address> {
    let mut numbers = message.split(':').map(|hex| u32::from_str_radix(hex, 16).ok());
    let (lid, qpn) =
        (u16::from_be(numbers.next()??.try_into().ok()?), u32::from_be(numbers.next()??));
    let (scope, ip) = (numbers.next()??.to_be_bytes(), numbers.next()??);
    match is_ucm {
        true => (lid != 0).then_some(Address::Ucm(UcmAddress {
            lid,
            qpn,
            gid: Ipv6Addr::UNSPECIFIED,
            scope,
        })),
        false => (ip != 0).then(|| Address::Ip(ip.to_ne_bytes().into())),
    }
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    /// The messages are those that the stock dtest sent on scm and on ucm.
    #[test]
    fn addresses_are_written_as_the_stock_dtest_writes_them() {
        let ucm = UcmAddress { lid: 1, qpn: 0x14, gid: Ipv6Addr::UNSPECIFIED, scope: [0, 0, 0, 4] };
        for (message, address, is_ucm) in [
            ("0000:00000000:00000000:010200c0", Address::Ip([192, 0, 2, 1].into()), false),
            ("0100:14000000:00000004:00000000", Address::Ucm(ucm), true),
        ] {
            assert_eq!(encode(address).unwrap(), message);
            assert_eq!(decode(message, is_ucm), Some(address));
            assert_eq!(decode(message, !is_ucm), None);
        }
    }
}
