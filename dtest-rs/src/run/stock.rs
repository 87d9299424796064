//! `--stock-peer`: the default exchange of the stock dtest, as it appears from outside.
//!
//! 1. The server tells its address and its entry's name over TCP port 15828.
//! 2. The client connects to port 45248 with the bytes 1 to 48; the server answers 2 to 49.
//! 3. Each end sends a triplet for its buffer: address, length and key, big-endian.
//! 4. Each writes to the other's buffer, then sends its triplet again, the client first.
//! 5. Each puts a new text at the start of its own buffer, reads the other's, and sends again.
//! 6. After a second's sleep, 100 round trips of messages as long as the buffer. The client
//!    disconnects.

use std::{
    net::IpAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    Run,
    connect::{Backlog, accept, blame_order, connect, until_served},
    link::Link,
    listen, pattern,
    plan::Refusal,
    stock_exchange::{ask_address, tell_address},
};
use crate::{
    cli::{First, MAX_SIZE},
    dat::{Operation, Region, Remote, Span},
    failure::{Failure, Result},
    report::{Meter, Report, RoundTrips, Samples, Stream},
    sys,
};

const PORT: u16 = 45248;
const DEFAULT_SIZE: u32 = 4 << 20;
const TRIPLET: usize = 16;
const READS: u32 = 4;
const ROUND_TRIPS: u32 = 100;
/// What follows the text in a buffer that is written.
const FILLER: u8 = b'b';
/// What the stock dtest's buffer holds if nobody writes to it.
const UNWRITTEN: u8 = b'a';
/// What the stock dtest puts in its buffer before it reads. It does not wait for its last writes
/// first, so on a busy host they can carry this.
const PLACEHOLDER: &[u8] = b"blah, blah, blah\n\0";
/// Room for the longest text.
const TEXT: usize = 32;
/// Writes and reads go in pieces, so that the stock 4 MiB fit an 8 MiB limit on locked memory.
const PIECE: usize = 1 << 20;

pub fn client(run: Run, host: IpAddr, report: &mut Report) -> Result<()> {
    let address = run.step("meet the server", || ask_address(run, host))?;
    let size = run.args.size.unwrap_or(DEFAULT_SIZE);
    // The server listens only after it has sent its address.
    let attempt = |left| {
        let mut peer = StockPeer::new(run, true)?;
        let buffers = peer.buffers(size)?;
        let limit = left + run.args.delay;
        let answer = connect(&mut peer.link, First::Both, address, PORT, limit, &private_data(1))?;
        if !answer.starts_with(&private_data(2)) {
            return Err(Failure::new("the accept's private data is not the stock dtest's"));
        }
        Ok((peer, buffers))
    };
    let (mut peer, buffers) = run.step("connect", || until_served(run, host, PORT, attempt))?;
    run.step("exchange keys", || {
        peer.send_triplet(&buffers)?;
        match peer.receive_triplet().map_err(|failure| blame_order(run, failure, First::Both))? {
            theirs if theirs == size => Ok(()),
            theirs => {
                Err(Failure::new(format!("the server's buffer is {theirs} bytes, not {size}"))
                    .because(format!("the two ends need the same -b: give this one -b {theirs}")))
            }
        }
    })?;
    peer.transfer(&buffers, report)
}

pub fn server(run: Run, report: &mut Report) -> Result<()> {
    let backlog = Backlog::new(listen(run, PORT)?);
    run.step("meet the client", || tell_address(run))?;
    let is_stock =
        |bytes: &[u8]| bytes.starts_with(&private_data(1)).then_some(()).ok_or(Refusal::Stock);
    let (request, ()) = backlog.next(run, is_stock)?;
    sys::pause(run.args.delay)?;
    let mut peer = StockPeer::new(run, false)?;
    run.step("accept", || accept(&mut peer.link, request, &private_data(2)))?;
    // Waiting for the client's triplet tells us the size, and suits iWARP.
    let buffers = run.step("exchange keys", || {
        let (size, limit) = (peer.receive_triplet()?, run.args.size.unwrap_or(MAX_SIZE));
        if !(1..=limit).contains(&size) {
            return Err(Failure::new(format!("the client asks for {size} bytes"))
                .because(Refusal::TooLarge(limit).reason()));
        }
        let buffers = peer.buffers(size)?;
        peer.send_triplet(&buffers).map(|()| buffers)
    })?;
    peer.transfer(&buffers, report)
}

fn private_data(first: u8) -> Vec<u8> {
    (first..first + 48).collect()
}

struct Buffers {
    size: usize,
    /// The peer writes to it and reads from it, and then the messages use it.
    shared: Rc<Region>,
    /// The source of our writes, then the sink of our reads.
    piece: Rc<Region>,
}

impl Buffers {
    fn whole(&self) -> Span<'_> {
        self.shared.span(0, self.size)
    }

    /// Each piece's offset and length.
    fn pieces(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..self.size).step_by(PIECE).map(|offset| (offset, PIECE.min(self.size - offset)))
    }
}

struct StockPeer<'a> {
    run: Run<'a>,
    is_client: bool,
    link: Link<'a>,
    /// The peer's three triplets, then ours.
    triplets: Rc<Region>,
    remote: Remote,
}

impl<'a> StockPeer<'a> {
    fn new(run: Run<'a>, is_client: bool) -> Result<Self> {
        let mut link = Link::new(run, 5, 64)?;
        let triplets = link.endpoint.register(run.adapter, 4 * TRIPLET, false)?;
        for slot in 0..3 {
            link.post_receive(triplets.span(slot * TRIPLET, TRIPLET), slot as u64)?;
        }
        Ok(Self { run, is_client, link, triplets, remote: Remote::default() })
    }

    fn buffers(&mut self, size: u32) -> Result<Buffers> {
        let (size, endpoint) = (size as usize, &mut self.link.endpoint);
        let shared = endpoint.register(self.run.adapter, size, true)?;
        let piece = endpoint.register(self.run.adapter, size.min(PIECE) + TEXT, true)?;
        // For the first message. Each later one is posted before the send that asks for it.
        self.link.post_receive(shared.span(0, size), 0)?;
        Ok(Buffers { size, shared, piece })
    }

    fn send_triplet(&mut self, buffers: &Buffers) -> Result<()> {
        let (Remote { address, key }, size) = (buffers.shared.remote(), buffers.size as u32);
        let message = self.triplets.span(3 * TRIPLET, TRIPLET);
        message.write(
            0,
            &[&address.to_be_bytes()[..], &size.to_be_bytes(), &key.to_be_bytes()].concat(),
        );
        self.link.post(Operation::Send, message, true)?;
        self.link.settle()
    }

    /// Gives the size of the peer's buffer.
    fn receive_triplet(&mut self) -> Result<u32> {
        let arrival = self.link.receive()?;
        if arrival.length != TRIPLET || arrival.cookie > 2 {
            return Err(out_of_step(arrival.length));
        }
        let mut bytes = [0; TRIPLET];
        self.triplets.span(arrival.cookie as usize * TRIPLET, TRIPLET).read(0, &mut bytes);
        let triplet = u128::from_be_bytes(bytes);
        self.remote = Remote { address: (triplet >> 64) as u64, key: triplet as u32 };
        Ok((triplet >> 32) as u32)
    }

    fn transfer(&mut self, buffers: &Buffers, report: &mut Report) -> Result<()> {
        let run = self.run;
        (report.peer, report.qp_type) = self.link.endpoint.query()?;
        report.rdma_write = run.step("RDMA write", || self.writes(buffers))?;
        report.rdma_read = Some(run.step("RDMA read", || self.reads(buffers))?);
        report.messages = Some(run.step("messages", || self.messages(buffers))?);
        run.step("disconnect", || self.link.close(self.is_client))
    }

    /// The peer's count is its own affair, so the figure covers this end's writes alone.
    fn writes(&mut self, buffers: &Buffers) -> Result<Option<Stream>> {
        let args = self.run.args;
        let (gives, gets) =
            (self.is_client || !args.unidirectional, !self.is_client || !args.unidirectional);
        let count = args.count.unwrap_or(100);
        let mut source = text(self.is_client, "write");
        source.resize(buffers.size.min(PIECE) + TEXT, FILLER);
        buffers.piece.span(0, source.len()).write(0, &source);

        let mut meter = Meter::default();
        meter.time(|| {
            for number in (1..=count).filter(|_| gives) {
                for (offset, length) in buffers.pieces() {
                    let piece = buffers.piece.span(offset.min(TEXT), length);
                    let signal = number % args.signal_rate == 0 || number == count;
                    self.link.post(Operation::Write(self.remote.at(offset)), piece, signal)?;
                }
            }
            self.link.settle()
        })?;
        if self.is_client {
            self.send_triplet(buffers)?;
        }
        self.receive_triplet()?;
        if gets {
            let head = either(buffers.whole(), &text(!self.is_client, "write"), PLACEHOLDER);
            check(buffers.whole(), 0, &head, FILLER)?;
        }
        let ours = text(self.is_client, "read");
        buffers.whole().write(0, &ours[..ours.len().min(buffers.size)]);
        if !self.is_client {
            self.send_triplet(buffers)?;
        }
        Ok(gives.then(|| Stream::new(buffers.size as u32, count, false, &meter)))
    }

    fn reads(&mut self, buffers: &Buffers) -> Result<Stream> {
        if !self.run.adapter.info.rdma_read {
            return Err(Failure::new(
                "this entry has no RDMA reads, and the stock dtest needs them",
            ));
        }
        let was_written = self.is_client || !self.run.args.unidirectional;
        let (mut before, rest) =
            if was_written { (text(self.is_client, "write"), FILLER) } else { (vec![], UNWRITTEN) };
        before.resize(TEXT, rest);
        let after = text(!self.is_client, "read");

        let mut meter = Meter::default();
        for (offset, length) in (0..READS).flat_map(|_| buffers.pieces()) {
            let sink = buffers.piece.span(0, length);
            pattern::Pattern::new(&[]).fill(sink);
            meter.time(|| {
                self.link.post(Operation::Read(self.remote.at(offset)), sink, true)?;
                self.link.settle()
            })?;
            // Nothing tells when the peer has changed its text, so each byte may be old or new.
            let head = either(sink, &before, &after);
            check(sink, offset, &head, rest)?;
        }
        self.send_triplet(buffers)?;
        self.receive_triplet()?;
        Ok(Stream::new(buffers.size as u32, READS, false, &meter))
    }

    /// The messages carry nothing but a first byte that tells the sender.
    fn messages(&mut self, buffers: &Buffers) -> Result<RoundTrips> {
        let (ours, theirs) = if self.is_client { (0x55, 0xaa) } else { (0xaa, 0x55) };
        let (message, link) = (buffers.whole(), &mut self.link);
        let receive = |link: &mut Link| {
            let (length, mut first) = (link.receive()?.length, [0]);
            let time = Instant::now();
            message.read(0, &mut first);
            if length == buffers.size && first == [theirs] {
                Ok(time)
            } else {
                Err(out_of_step(length))
            }
        };
        if self.is_client {
            // The server posts its receives now and does not say when. It allows a second for that.
            sys::pause(Duration::from_secs(1))?;
        }
        let (mut meter, mut samples) = (Meter::default(), Samples::new());
        meter.time(|| {
            for round in 1..=ROUND_TRIPS {
                if !self.is_client {
                    receive(link)?;
                }
                if round < ROUND_TRIPS {
                    link.post_receive(message, 0)?;
                }
                message.write(0, &[ours]);
                let start = Instant::now();
                // No completion is awaited for the last answer, which the disconnect may overtake.
                link.post(Operation::Send, message, false)?;
                if self.is_client {
                    samples.record(receive(link)? - start);
                }
            }
            Ok(())
        })?;
        Ok(RoundTrips::new(buffers.size as u32, ROUND_TRIPS, &samples, &meter))
    }
}

fn text(of_client: bool, operation: &str) -> Vec<u8> {
    format!("{} RDMA {operation} data...\0", if of_client { "client" } else { "server" }).into()
}

/// What `buffer` should start with while the peer changes its text from `old` to `new`.
fn either(buffer: Span, old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut found = [0; TEXT];
    buffer.read(0, &mut found[..TEXT.min(buffer.len())]);
    blend(&found, old, new)
}

fn blend(found: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let choose = |(at, (&old, &found))| if new.get(at) == Some(&found) { found } else { old };
    old.iter().zip(found).enumerate().map(choose).collect()
}

/// Checks the part, from `start` on, of a buffer that holds `head` and then only `rest`.
fn check(part: Span, start: usize, head: &[u8], rest: u8) -> Result<()> {
    let checked = pattern::check(part, |offset, chunk| {
        chunk.fill(rest);
        for (place, byte) in chunk.iter_mut().zip(head.get(start + offset..).unwrap_or_default()) {
            *place = *byte;
        }
    });
    checked.map_err(|failure| {
        let otherwise = failure.cause.clone().unwrap_or_default();
        failure.because(format!("only one end was given -u; otherwise, {otherwise}"))
    })
}

fn out_of_step(length: usize) -> Failure {
    Failure::new(format!("an unexpected message of {length} bytes"))
        .because("the stock dtest was given -w, -W, -D or -a, or data was corrupted")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_may_carry_the_next_text_in_part_and_no_other() {
        let written = text(false, "write");
        for found in [b"blah, blah, blah\n\0data...\0", b"blah, blDMA write data...\0"] {
            assert_eq!(blend(found, &written, PLACEHOLDER), found);
        }
        let wrong = b"blah, blah, blah!\0data...\0";
        assert_ne!(blend(wrong, &written, PLACEHOLDER), wrong);
    }
}
