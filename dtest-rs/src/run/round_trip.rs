//! Latency: round trips of messages and of RDMA writes. The client holds the clock.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{causes, channel::Tag, link::SLICE, pattern::Pattern, session::Session};
use crate::{
    dat::{Operation, Span},
    failure::{Failure, Result},
    report::{Meter, RoundTrips, Samples},
};

/// Keys of the patterns, after those of the streams.
const MESSAGE: u8 = 2;
const WRITE: u8 = 3;

/// On an unreliable queue pair, an echo that takes longer than this is lost.
const LOSS_LIMIT: Duration = Duration::from_secs(1);

/// The server sends each message back as it came, and the client checks it.
pub fn messages(session: &mut Session) -> Result<RoundTrips> {
    let (mut meter, mut samples) = (Meter::default(), Samples::new());
    session.channel.exchange(Tag::Ready, &[])?;
    let lost = meter.time(|| match session.is_client {
        true => send_messages(session, &mut samples),
        false => echo_messages(session).map(|()| 0),
    })?;
    // Only the client knows of a lost echo.
    let theirs = session.channel.exchange(Tag::Sent, &lost.to_be_bytes())?;
    let lost = lost.max(theirs.first_chunk().copied().map_or(0, u32::from_be_bytes));
    let mut trips =
        RoundTrips::new(session.plan.message_size, session.plan.count, &samples, &meter);
    trips.lost = session.is_unreliable.then_some(lost);
    Ok(trips)
}

/// Gives the number of round trips lost.
fn send_messages(session: &mut Session, samples: &mut Samples) -> Result<u32> {
    let Session { plan, channel, .. } = session;
    let memory = channel.memory.clone();
    let message = session.outgoing.span(0, plan.message_size as usize);
    let pattern = |number: u32| plan.pattern(MESSAGE, true, number.into());
    let progress = session.run.progress("messages", plan.count.into());
    let (mut lost, mut last_echo) = (Vec::new(), Instant::now());

    for number in 0..plan.count {
        pattern(number).fill(message);
        let start = Instant::now();
        channel.link.post(Operation::Send, message, true)?;
        loop {
            let arrival = if session.is_unreliable && last_echo.elapsed() < channel.link.timeout {
                channel.link.receive_within(LOSS_LIMIT.min(channel.link.timeout / 4))?
            } else {
                Some(channel.link.receive()?)
            };
            let Some(arrival) = arrival else {
                lost.push(number);
                break;
            };
            last_echo = Instant::now();
            channel.control(arrival)?;
            let echo = channel.contents(&memory, arrival)?;
            let verdict = check_echo(echo, message.len(), pattern(number));
            let is_late = verdict.is_err() && lost.iter().any(|&n| pattern(n).check(echo).is_ok());
            channel.release(arrival)?;
            if !is_late {
                verdict?;
                samples.record(last_echo - start);
                break;
            }
        }
        channel.link.settle()?;
        progress.inc(1);
    }
    Ok(lost.len() as u32)
}

pub fn check_echo(echo: Span, length: usize, pattern: Pattern) -> Result<()> {
    if echo.len() != length {
        return Err(Failure::new(format!(
            "a message of {length} bytes came back as {}",
            echo.len()
        )));
    }
    pattern.check(echo)
}

/// Echoes until a control message comes, and leaves that for the caller.
fn echo_messages(session: &mut Session) -> Result<()> {
    let channel = &mut session.channel;
    let memory = channel.memory.clone();
    loop {
        let arrival = channel.link.receive()?;
        if channel.control(arrival)?.is_some() {
            channel.link.arrived.push_front(arrival);
            return Ok(());
        }
        let message = channel.contents(&memory, arrival)?;
        channel.link.post(Operation::Send, message, true)?;
        channel.link.settle()?;
        channel.release(arrival)?;
    }
}

/// Adds a row for each size as it finishes.
pub fn writes(session: &mut Session, rows: &mut Vec<RoundTrips>) -> Result<()> {
    let total = session.plan.sizes().map(|(_, rounds)| u64::from(rounds)).sum();
    let progress = session.run.progress("ping-pong", total);
    for (size, rounds) in session.plan.sizes() {
        let (mut meter, mut samples) = (Meter::default(), Samples::new());
        bounce(session, size, rounds, &mut meter, |time| {
            samples.record(time);
            progress.inc(1);
        })?;
        rows.push(RoundTrips::new(size, rounds, &samples, &meter));
    }
    Ok(())
}

/// Each end learns of the other's write as MPI libraries do: by watching its last byte. Without -D
/// only that byte changes from round to round, and the rest is checked at the end.
fn bounce(
    session: &mut Session,
    size: u32,
    rounds: u32,
    meter: &mut Meter,
    mut record: impl FnMut(Duration),
) -> Result<()> {
    let Session { plan, is_client, channel, .. } = session;
    let (is_client, last) = (*is_client, size as usize - 1);
    let [ours, theirs] = [&session.outgoing, &session.incoming].map(|r| r.span(0, size as usize));
    let pattern = |from_client, round: u32| {
        let round = if plan.data_check { round } else { 0 };
        plan.pattern(WRITE, from_client, u64::from(size) << 32 | u64::from(round))
    };
    let check = |round| check_landed(theirs.part(0, last), pattern(!is_client, round));
    let write = Operation::Write(session.peer_incoming);

    theirs.write(last, &[0]);
    pattern(is_client, 0).fill(ours);
    channel.exchange(Tag::Ready, &[])?;
    let (first_start, mut has_arrived) = (Instant::now(), false);
    let bounces = meter.time(|| {
        for round in 0..rounds {
            let marker = (round % 255) as u8 + 1;
            let signal = (round + 1) % plan.signal_rate == 0;
            if !is_client {
                channel.link.watch(theirs, marker)?;
            }
            if plan.data_check {
                if !is_client {
                    check(round)?;
                }
                pattern(is_client, round).fill(ours);
            }
            ours.write(last, &[marker]);
            let start = Instant::now();
            channel.link.post(write, ours, signal)?;
            if is_client {
                channel.link.watch(theirs, marker)?;
                record(start.elapsed());
                if plan.data_check {
                    check(round)?;
                }
            }
            has_arrived = true;
        }
        Ok(())
    });
    bounces.map_err(|failure| match has_arrived {
        true => failure,
        false => causes::mtu(failure, size.into(), first_start),
    })?;
    check(rounds - 1)?;
    channel.exchange(Tag::Landed, &[]).map(drop)
}

/// Tells corrupted data from data that was still on its way when its last byte had landed.
fn check_landed(body: Span, pattern: Pattern) -> Result<()> {
    pattern.check(body).map_err(|failure| {
        thread::sleep(SLICE);
        match pattern.check(body) {
            Ok(()) => failure.because(
                "the bytes came right a moment later, so this device does not store a write's last \
                 byte last. Programs that watch that byte are unsafe on it",
            ),
            Err(_) => failure,
        }
    })
}
