//! The last DREQs of an endpoint whose owner is about to go away.
//!
//! They are sent in rounds, each as long as a DREQ's first wait. Another round follows only if a DREP
//! has come. So a dead peer costs one round, and a slow one whose receive queue overflows is still told
//! of every disconnect.

use std::time::Instant;

use super::{Endpoint, Resend, Resending, State};
use crate::message::Op;

const SENDS_PER_ROUND: u8 = 6;
const MAX_ROUNDS: u8 = 50;

#[derive(Clone, Copy)]
pub(super) struct Round {
    number: u8,
    end: Instant,
    pub has_drep: bool,
}

impl Endpoint {
    /// The owner has closed its connections.
    pub fn begin_shutdown(&mut self, now: Instant) {
        self.begin_round(1, now);
    }

    /// When the current round ends. `None` once [`Self::on_timeout`] has ended the last.
    pub fn shutdown_deadline(&self) -> Option<Instant> {
        self.shutdown.map(|round| round.end)
    }

    /// Must come before the resend timers, which give up each DREQ at the end of a round.
    pub(super) fn continue_shutdown(&mut self, now: Instant) {
        if let Some(ended) = self.shutdown.take_if(|round| round.end <= now)
            && ended.has_drep
            && ended.number < MAX_ROUNDS
        {
            self.begin_round(ended.number + 1, now);
        }
    }

    fn begin_round(&mut self, number: u8, now: Instant) {
        let first_wait = self.config.dreq.first_wait / (1 << (SENDS_PER_ROUND - 1));
        let schedule = Resending { first_wait, sends: SENDS_PER_ROUND };
        self.shutdown = Some(Round { number, end: now + schedule.limit(), has_drep: false });
        let closing =
            self.records.iter().filter(|(_, it)| matches!(it.state, State::AwaitingDrep(_)));
        for id in closing.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.wait_for_answer(id, Resend { op: Op::Dreq, schedule, first_sent: now, sent: 1 });
        }
    }
}
