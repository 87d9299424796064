//! `--p2p`: which end may send first?

use super::{
    Run,
    address_exchange::Server,
    channel::Tag,
    plan::{Mode, ORDERS, Plan},
    session::Session,
};
use crate::{
    cli::{First, spelling},
    failure::{Failure, Kind, Result},
    report::{Order, Report},
    sys,
};

pub fn client(run: Run, mut plan: Plan, to: &Server, report: &mut Report) -> Result<()> {
    let progress = run.progress("connections", u64::from(run.args.rounds) * 3);
    let mut orders = Vec::new();
    for first in ORDERS {
        plan.first = first;
        let mut order = Order { first, tried: 0, passed: 0, failure: None };
        while order.tried < run.args.rounds {
            // Without the very first connection there is no server, and nothing to judge.
            let is_very_first = orders.is_empty() && order.tried == 0;
            let outcome = match Session::connect(run, plan, to, is_very_first) {
                Err(failure) if is_very_first => return Err(failure),
                session => session.and_then(|session| session.carry_out(report)),
            };
            sys::check_interrupt()?;
            order.tried += 1;
            progress.inc(1);
            match outcome {
                Ok(()) => order.passed += 1,
                Err(failure) => {
                    run.tell(format_args!("{} first: {}", spelling(first), failure.error));
                    let was_slow = failure.kind == Kind::TimedOut;
                    order.failure.get_or_insert(failure.error);
                    if was_slow {
                        break; // one failure settles the verdict, and more would take long
                    }
                }
            }
        }
        orders.push(order);
    }
    drop(progress);
    report.p2p = orders;
    (plan.mode, plan.first) = (Mode::Verdict, First::Client);
    let told = Session::connect(run, plan, to, false).and_then(|s| s.carry_out(report));
    report.verdict().and(told)
}

/// Gives the server the client's score, so that both ends report the same verdicts.
pub fn share_score(session: &mut Session, report: &mut Report) -> Result<()> {
    let ours = report.p2p.iter().flat_map(|order| [order.tried, order.passed]);
    let ours: Vec<_> = ours.flat_map(u32::to_be_bytes).collect();
    let theirs = session.channel.exchange(Tag::Score, &ours)?;
    if !session.is_client {
        let (pairs, _) = theirs.as_chunks::<4>().0.as_chunks::<2>();
        if pairs.len() != ORDERS.len() {
            return Err(Failure::new("the client's score is malformed"));
        }
        let order = |(first, pair): (First, &[[u8; 4]; 2])| {
            let [tried, passed] = pair.map(u32::from_be_bytes);
            Order { first, tried, passed, failure: None }
        };
        report.p2p = ORDERS.into_iter().zip(pairs).map(order).collect();
    }
    Ok(())
}
