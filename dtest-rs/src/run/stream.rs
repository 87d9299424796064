//! Bandwidth: streams of RDMA writes and of RDMA reads.
//!
//! A stream runs in batches, each transfer to a slot of its own. The clock stops between batches,
//! while the slots are checked and filled afresh.

use std::time::Instant;

use super::{causes, channel::Tag, session::Session};
use crate::{
    dat::Operation,
    failure::{Failure, Result},
    report::{Meter, Stream},
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Write,
    Read,
}

pub fn writes(session: &mut Session) -> Result<Stream> {
    stream(session, Kind::Write)
}

pub fn reads(session: &mut Session) -> Result<Stream> {
    stream(session, Kind::Read)
}

fn stream(session: &mut Session, kind: Kind) -> Result<Stream> {
    let Session { plan, is_client, channel, outgoing, incoming, .. } = session;
    let (size, is_client) = (plan.size as usize, *is_client);
    let one_way = kind == Kind::Write && plan.unidirectional;
    let (gives, gets) = (is_client || !one_way, !is_client || !one_way);
    let label = if kind == Kind::Write { "RDMA write" } else { "RDMA read" };
    let progress = session.run.progress(label, plan.count.into());
    let mut meter = Meter::default();

    for first in (0..plan.count).step_by(plan.slots() as usize) {
        let last = first + (plan.slots() - 1).min(plan.count - 1 - first);
        let batch = (first..=last).map(|number| (number, (number - first) as usize * size));
        let pattern =
            |from_client, number: u32| plan.pattern(kind as u8, from_client, number.into());
        for (number, offset) in batch.clone().filter(|_| gives) {
            pattern(is_client, number).fill(outgoing.span(offset, size));
        }
        channel.exchange(Tag::Ready, &[])?;
        let start = Instant::now();
        let transfers = meter.time(|| {
            for (number, offset) in batch.clone().filter(|_| gives) {
                let (operation, local) = match kind {
                    Kind::Write => (Operation::Write(session.peer_incoming.at(offset)), &outgoing),
                    Kind::Read => (Operation::Read(session.peer_outgoing.at(offset)), &incoming),
                };
                let signal = kind == Kind::Read || (number + 1) % plan.signal_rate == 0;
                channel.link.post(operation, local.span(offset, size), signal)?;
            }
            if kind == Kind::Read {
                channel.link.settle()?;
            } else {
                // A send arrives after the writes before it, so this shows that the peer's landed.
                channel.exchange(Tag::Sent, &[])?;
            }
            // And this, that the peer has all of ours, so that they may be overwritten.
            channel.exchange(Tag::Landed, &[]).map(drop)
        });
        transfers.map_err(|failure| match (kind, first) {
            (Kind::Write, 0) => causes::mtu(failure, u64::from(last + 1) * size as u64, start),
            _ => failure,
        })?;
        for (number, offset) in batch.filter(|_| gets) {
            pattern(!is_client, number).check(incoming.span(offset, size)).map_err(|failure| {
                let error = format!("{} in transfer {}", failure.error, number + 1);
                let failure = Failure { error, ..failure };
                match session.is_unreliable {
                    true => {
                        failure.because("a write was lost, and a UC queue pair does not resend")
                    }
                    false => failure,
                }
            })?;
        }
        progress.set_position(u64::from(last) + 1);
    }
    Ok(Stream::new(plan.size, plan.count, !one_way, &meter))
}
