//! An endpoint's states. Events and the time go in and a step comes out: no device, lock or clock.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use dat_sys::*;

use crate::error::{Error, Result};

/// While a graceful disconnect waits, we poll for its requests at intervals that double.
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Unconnected,
    /// An RSP has the endpoint.
    Reserved,
    /// That RSP's request has come.
    Requested,
    /// We made the endpoint for a request.
    Tentative,
    Connecting {
        deadline: Option<Instant>,
    },
    Accepting,
    Connected,
    /// A graceful disconnect waits for posted requests.
    Draining {
        look_at: Instant,
        pause: Duration,
    },
    Disconnected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Established,
    Rejected {
        by_consumer: bool,
    },
    Unreachable,
    /// By the peer.
    Closed,
    Broken,
    /// A transfer failed, or a hard watermark was passed.
    Failed,
    /// Time has passed. `idle`: no request is unfinished.
    Tick {
        idle: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Stay,
    Establish,
    /// Take no more requests, and tick.
    Drain,
    /// Tear down, flush, and queue this event. It is the connection's last.
    End(DAT_EVENT_NUMBER),
}

impl Phase {
    pub fn advance(&mut self, input: Input, now: Instant) -> Step {
        use {Input::*, Phase::*};
        let event = match (*self, input) {
            (Connecting { .. } | Accepting, Established) => {
                *self = Connected;
                return Step::Establish;
            }
            (Connecting { .. }, Rejected { by_consumer: true }) => {
                DAT_CONNECTION_EVENT_PEER_REJECTED
            }
            (Connecting { .. }, Rejected { .. } | Closed | Broken) => {
                DAT_CONNECTION_EVENT_NON_PEER_REJECTED
            }
            (Connecting { .. }, Unreachable) => DAT_CONNECTION_EVENT_UNREACHABLE,
            (Connecting { deadline: Some(deadline) }, Tick { .. }) if now >= deadline => {
                DAT_CONNECTION_EVENT_TIMED_OUT
            }
            (Accepting, Rejected { .. } | Unreachable | Broken) => {
                DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR
            }
            (Accepting | Connected | Draining { .. }, Closed)
            | (Draining { .. }, Tick { idle: true }) => DAT_CONNECTION_EVENT_DISCONNECTED,
            (Connected | Draining { .. }, Rejected { .. } | Unreachable | Broken | Failed) => {
                DAT_CONNECTION_EVENT_BROKEN
            }
            (Draining { look_at, pause }, Tick { .. }) if now >= look_at => {
                let pause = (pause * 2).min(LONGEST_PAUSE);
                *self = Draining { look_at: now + pause, pause };
                return Step::Stay;
            }
            _ => return Step::Stay,
        };
        *self = Disconnected;
        Step::End(event)
    }

    pub fn disconnect(&mut self, graceful: bool, now: Instant) -> Result<Step> {
        use Phase::*;
        match *self {
            Unconnected | Reserved | Requested | Tentative => Err(self.refusal()),
            Disconnected => Ok(Step::Stay),
            Draining { .. } if graceful => Ok(Step::Stay),
            Connected if graceful => {
                *self = Draining { look_at: now + FIRST_PAUSE, pause: FIRST_PAUSE };
                Ok(Step::Drain)
            }
            Connecting { .. } | Accepting | Connected | Draining { .. } => {
                *self = Disconnected;
                Ok(Step::End(DAT_CONNECTION_EVENT_DISCONNECTED))
            }
        }
    }

    /// When the next tick is due.
    pub fn alarm(self) -> Option<Instant> {
        match self {
            Self::Connecting { deadline } => deadline,
            Self::Draining { look_at, .. } => Some(look_at),
            _ => None,
        }
    }

    /// Whether neither connect nor accept has been called yet.
    pub fn is_early(self) -> bool {
        self == Self::Unconnected || self.is_promised()
    }

    /// Whether a service point or a request has a claim on the endpoint.
    pub fn is_promised(self) -> bool {
        matches!(self, Self::Reserved | Self::Requested | Self::Tentative)
    }

    pub fn state(self) -> DAT_EP_STATE {
        self.names().0
    }

    /// The error of a call that this state does not allow.
    pub fn refusal(self) -> Error {
        Error::state(self.names().1)
    }

    fn names(self) -> (DAT_EP_STATE, DAT_RETURN_SUBTYPE) {
        use Phase::*;
        match self {
            Unconnected => (DAT_EP_STATE_UNCONNECTED, DAT_INVALID_STATE_EP_UNCONNECTED),
            Reserved => (DAT_EP_STATE_RESERVED, DAT_INVALID_STATE_EP_RESERVED),
            Requested => {
                (DAT_EP_STATE_PASSIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_PASSCONNPENDING)
            }
            Tentative => {
                (DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_TENTCONNPENDING)
            }
            Connecting { .. } => {
                (DAT_EP_STATE_ACTIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_ACTCONNPENDING)
            }
            Accepting => (DAT_EP_STATE_COMPLETION_PENDING, DAT_INVALID_STATE_EP_COMPLPENDING),
            Connected => (DAT_EP_STATE_CONNECTED, DAT_INVALID_STATE_EP_CONNECTED),
            Draining { .. } => (DAT_EP_STATE_DISCONNECT_PENDING, DAT_INVALID_STATE_EP_DISCPENDING),
            Disconnected => (DAT_EP_STATE_DISCONNECTED, DAT_INVALID_STATE_EP_DISCONNECTED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Input::*, Phase::*, *};

    const INPUTS: [Input; 9] = [
        Established,
        Rejected { by_consumer: true },
        Rejected { by_consumer: false },
        Unreachable,
        Closed,
        Broken,
        Failed,
        Tick { idle: true },
        Tick { idle: false },
    ];

    #[test]
    fn a_connect_times_out_at_its_deadline_and_not_before() {
        let now = Instant::now();
        let deadline = now + Duration::from_secs(5);
        let mut phase = Connecting { deadline: Some(deadline) };
        assert_eq!(phase.alarm(), Some(deadline));
        assert_eq!(phase.advance(Tick { idle: true }, now), Step::Stay);
        let timed_out = Step::End(DAT_CONNECTION_EVENT_TIMED_OUT);
        assert_eq!(phase.advance(Tick { idle: true }, deadline), timed_out);
        assert_eq!(phase.advance(Established, deadline), Step::Stay);
    }

    #[test]
    fn a_graceful_disconnect_backs_off_until_the_requests_are_done() {
        let (mut phase, mut now) = (Connected, Instant::now());
        assert_eq!(phase.disconnect(true, now), Ok(Step::Drain));
        assert_eq!(phase.disconnect(true, now), Ok(Step::Stay));
        for _ in 0..20 {
            now = phase.alarm().unwrap();
            assert_eq!(phase.advance(Tick { idle: false }, now), Step::Stay);
        }
        assert_eq!(phase.alarm(), Some(now + LONGEST_PAUSE));
        let disconnected = Step::End(DAT_CONNECTION_EVENT_DISCONNECTED);
        assert_eq!(phase.clone().disconnect(false, now), Ok(disconnected));
        assert_eq!(phase.advance(Tick { idle: true }, now), disconnected);
    }

    #[test]
    fn any_four_inputs_and_a_disconnect_end_a_connection_exactly_once() {
        let now = Instant::now();
        let draining = Draining { look_at: now, pause: FIRST_PAUSE };
        for start in [Connecting { deadline: Some(now) }, Accepting, Connected, draining] {
            for code in 0..INPUTS.len().pow(4) {
                let mut phase = start;
                let input = |place| INPUTS[code / INPUTS.len().pow(place) % INPUTS.len()];
                let mut steps: Vec<_> = (0..4).map(|n| phase.advance(input(n), now)).collect();
                steps.push(phase.disconnect(false, now).unwrap());
                steps.retain(|step| *step != Step::Stay);
                assert!(
                    matches!(steps[..], [Step::End(_)] | [Step::Establish, Step::End(_)]),
                    "{start:?}, inputs {code}: {steps:?}"
                );
                assert_eq!((phase, phase.alarm()), (Disconnected, None));
            }
        }
    }

    #[test]
    fn an_endpoint_with_no_connection_cannot_be_disconnected() {
        for mut phase in [Unconnected, Reserved, Requested, Tentative] {
            assert_eq!(phase.disconnect(false, Instant::now()), Err(phase.refusal()));
        }
    }
}
