//! An endpoint's state machine. An input and the time go in, and a step comes out. It touches no
//! device, lock or clock.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use crate::{
    dat::{CloseMode, event::ConnectionEvent},
    error::{Conflict, EpState, Error, Result},
};

const FIRST_POLL_INTERVAL: Duration = Duration::from_micros(50);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long a device may take to flush a QP. After that we flush what is left from our own rings.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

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
    /// A UD endpoint's QP is at work. As with the stock providers, the state shows whether the last
    /// address resolution was an accept.
    Datagram {
        has_accepted: bool,
    },
    /// A graceful disconnect waits for the outstanding requests.
    Draining(PollTimer),
    /// The connection or the attempt has ended, and the QP's work is being flushed. The consumer
    /// never sees this phase: its calls wait for the next.
    Flushing {
        ending: Ending,
        timer: PollTimer,
        /// Set once the transport has begun to flush.
        deadline: Option<Instant>,
    },
    Disconnected,
}

/// How a connection, or an attempt at one, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub event: ConnectionEvent,
    /// The consumer's own call cut it short, so work that fails is no fault.
    pub is_abrupt: bool,
}

/// When to poll the CQs next, for work that no event announces. The intervals double.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PollTimer {
    due: Instant,
    interval: Duration,
}

impl PollTimer {
    fn start(now: Instant) -> Self {
        Self { due: now + FIRST_POLL_INTERVAL, interval: FIRST_POLL_INTERVAL }
    }

    fn advance(&mut self, now: Instant) {
        if now >= self.due {
            self.interval = (self.interval * 2).min(LONGEST_POLL_INTERVAL);
            self.due = now + self.interval;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Established,
    PeerRejected,
    NonPeerRejected,
    Unreachable,
    PeerClosed,
    Broken,
    /// A transfer failed, or a hard watermark was passed.
    Failed,
    /// Time has passed, and this is how far the work that the phase waits for has got.
    Tick(Progress),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The transport has not begun to flush yet.
    NotBegun,
    Outstanding,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Stay,
    Establish,
    /// Take no more requests, and tick.
    Drain,
    /// Take no more posts, disconnect the QP, and tick.
    Flush,
    /// Destroy the QP, and queue the connection's last event.
    End(Ending),
}

impl Phase {
    pub fn advance(&mut self, input: Input, now: Instant) -> Step {
        use Input::*;
        use Phase::*;
        let event = match (&mut *self, input) {
            (Connecting { .. } | Accepting, Established) => {
                *self = Connected;
                return Step::Establish;
            }
            (Connecting { .. }, PeerRejected) => ConnectionEvent::PeerRejected,
            (Connecting { .. }, NonPeerRejected | PeerClosed | Broken) => {
                ConnectionEvent::NonPeerRejected
            }
            (Connecting { .. }, Unreachable) => ConnectionEvent::Unreachable,
            (Connecting { deadline: Some(deadline) }, Tick(_)) if now >= *deadline => {
                ConnectionEvent::TimedOut
            }
            (Accepting, PeerRejected | NonPeerRejected | Unreachable | Broken) => {
                ConnectionEvent::AcceptCompletionError
            }
            (Accepting | Connected | Draining(_), PeerClosed)
            | (Draining(_), Tick(Progress::Done)) => ConnectionEvent::Disconnected,
            (
                Connected | Draining(_),
                PeerRejected | NonPeerRejected | Unreachable | Broken | Failed,
            ) => ConnectionEvent::Broken,
            (Datagram { .. }, Broken | Failed) => ConnectionEvent::Broken,
            (Draining(timer), Tick(_)) => {
                timer.advance(now);
                return Step::Stay;
            }
            (Flushing { ending, timer, deadline }, Tick(progress)) => {
                let is_over = match progress {
                    Progress::NotBegun => false,
                    Progress::Outstanding => now >= *deadline.get_or_insert(now + FLUSH_TIMEOUT),
                    Progress::Done => true,
                };
                if !is_over {
                    timer.advance(now);
                    return Step::Stay;
                }
                let ending = *ending;
                *self = Disconnected;
                return Step::End(ending);
            }
            _ => return Step::Stay,
        };
        self.begin_flush(Ending { event, is_abrupt: false }, now)
    }

    pub fn disconnect(&mut self, mode: CloseMode, now: Instant) -> Result<Step> {
        use Phase::*;
        match (*self, mode) {
            (Unconnected | Reserved | Requested | Tentative, _) => Err(self.refusal()),
            (Flushing { .. } | Disconnected, _) | (Draining(_), CloseMode::Graceful) => {
                Ok(Step::Stay)
            }
            (Connected, CloseMode::Graceful) => {
                *self = Draining(PollTimer::start(now));
                Ok(Step::Drain)
            }
            (Connecting { .. } | Accepting | Connected | Datagram { .. } | Draining(_), _) => {
                let ending = Ending { event: ConnectionEvent::Disconnected, is_abrupt: true };
                Ok(self.begin_flush(ending, now))
            }
        }
    }

    fn begin_flush(&mut self, ending: Ending, now: Instant) -> Step {
        *self = Self::Flushing { ending, timer: PollTimer::start(now), deadline: None };
        Step::Flush
    }

    /// When the next tick is due.
    pub fn next_tick(self) -> Option<Instant> {
        match self {
            Self::Connecting { deadline } => deadline,
            Self::Draining(timer) | Self::Flushing { timer, .. } => Some(timer.due),
            _ => None,
        }
    }

    /// Whether neither connect nor accept has been called yet.
    pub fn is_before_connect(self) -> bool {
        self == Self::Unconnected || self.is_claimed()
    }

    /// Whether a service point or a request has a claim on the endpoint.
    pub fn is_claimed(self) -> bool {
        matches!(self, Self::Reserved | Self::Requested | Self::Tentative)
    }

    /// Whether there is a connection, or an attempt at one, that has not ended.
    pub fn is_live(self) -> bool {
        self.takes_requests()
            || matches!(self, Self::Connecting { .. } | Self::Accepting | Self::Draining(_))
    }

    pub fn takes_requests(self) -> bool {
        matches!(self, Self::Connected | Self::Datagram { .. })
    }

    pub fn is_flushing(self) -> bool {
        matches!(self, Self::Flushing { .. })
    }

    pub fn state(self) -> EpState {
        match self {
            Self::Unconnected => EpState::Unconnected,
            Self::Reserved => EpState::Reserved,
            Self::Requested => EpState::PassiveConnectionPending,
            Self::Tentative => EpState::TentativeConnectionPending,
            Self::Connecting { .. } | Self::Datagram { has_accepted: false } => {
                EpState::ActiveConnectionPending
            }
            Self::Accepting | Self::Datagram { has_accepted: true } => EpState::CompletionPending,
            Self::Connected => EpState::Connected,
            Self::Draining(_) | Self::Flushing { .. } => EpState::DisconnectPending,
            Self::Disconnected => EpState::Disconnected,
        }
    }

    /// The error of a call that this phase does not allow.
    pub fn refusal(self) -> Error {
        Error::InvalidState(Conflict::Ep(self.state()))
    }
}

#[cfg(test)]
mod tests {
    use super::{CloseMode::*, Input::*, Phase::*, Progress::*, *};

    const INPUTS: [Input; 10] = [
        Established,
        PeerRejected,
        NonPeerRejected,
        Unreachable,
        PeerClosed,
        Broken,
        Failed,
        Tick(NotBegun),
        Tick(Outstanding),
        Tick(Done),
    ];

    fn end(event: ConnectionEvent, is_abrupt: bool) -> Step {
        Step::End(Ending { event, is_abrupt })
    }

    #[test]
    fn a_connect_times_out_at_its_deadline_and_not_before() {
        let now = Instant::now();
        let deadline = now + Duration::from_secs(5);
        let mut phase = Connecting { deadline: Some(deadline) };
        assert_eq!(phase.next_tick(), Some(deadline));
        assert_eq!(phase.advance(Tick(Done), now), Step::Stay);
        assert_eq!(phase.advance(Tick(Done), deadline), Step::Flush);
        assert_eq!(phase.advance(Established, deadline), Step::Stay);
        assert_eq!(phase.advance(Tick(Done), deadline), end(ConnectionEvent::TimedOut, false));
    }

    #[test]
    fn a_graceful_disconnect_backs_off_until_the_requests_are_done() {
        let (mut phase, mut now) = (Connected, Instant::now());
        assert_eq!(phase.disconnect(Graceful, now), Ok(Step::Drain));
        assert_eq!(phase.disconnect(Graceful, now), Ok(Step::Stay));
        for _ in 0..20 {
            now = phase.next_tick().unwrap();
            assert_eq!(phase.advance(Tick(Outstanding), now), Step::Stay);
        }
        assert_eq!(phase.next_tick(), Some(now + LONGEST_POLL_INTERVAL));

        let mut cut_short = phase;
        assert_eq!(cut_short.disconnect(Abrupt, now), Ok(Step::Flush));
        assert_eq!(cut_short.advance(Tick(Done), now), end(ConnectionEvent::Disconnected, true));
        assert_eq!(phase.advance(Tick(Done), now), Step::Flush);
        assert_eq!(phase.advance(Tick(Done), now), end(ConnectionEvent::Disconnected, false));
    }

    #[test]
    fn the_wait_for_a_flush_is_limited_from_when_the_transport_begins_it() {
        let (mut phase, start) = (Connected, Instant::now());
        assert_eq!(phase.advance(Broken, start), Step::Flush);
        let begun = start + 2 * FLUSH_TIMEOUT;
        assert_eq!(phase.advance(Tick(NotBegun), begun), Step::Stay);
        let mut now = begun;
        while now < begun + FLUSH_TIMEOUT {
            assert_eq!(phase.advance(Tick(Outstanding), now), Step::Stay);
            now = phase.next_tick().unwrap();
        }
        assert_eq!(phase.advance(Tick(Outstanding), now), end(ConnectionEvent::Broken, false));
    }

    #[test]
    fn any_four_inputs_and_a_disconnect_end_a_connection_exactly_once() {
        let now = Instant::now();
        let draining = Draining(PollTimer::start(now));
        let datagram = Datagram { has_accepted: false };
        for start in [Connecting { deadline: Some(now) }, Accepting, Connected, datagram, draining]
        {
            for code in 0..INPUTS.len().pow(4) {
                let mut phase = start;
                let input = |digit| INPUTS[code / INPUTS.len().pow(digit) % INPUTS.len()];
                let mut steps: Vec<_> = (0..4).map(|n| phase.advance(input(n), now)).collect();
                steps.push(phase.disconnect(Abrupt, now).unwrap());
                steps.push(phase.advance(Tick(Done), now));
                steps.retain(|step| *step != Step::Stay);
                let ending = steps.strip_prefix(&[Step::Establish]).unwrap_or(&steps);
                assert!(
                    matches!(ending, [Step::Flush, Step::End(_)]),
                    "{start:?}, inputs {code}: {steps:?}"
                );
                assert_eq!((phase, phase.next_tick()), (Disconnected, None));
            }
        }
    }

    #[test]
    fn an_endpoint_with_no_connection_cannot_be_disconnected() {
        for mut phase in [Unconnected, Reserved, Requested, Tentative] {
            assert_eq!(phase.disconnect(Abrupt, Instant::now()), Err(phase.refusal()));
        }
    }
}
