//! The state machine of an rdma_cm connection, with no I/O.
#![forbid(unsafe_code)]

use rdma_sys::rdma_cm_event_type::{self, *};

use crate::config::variables::RetryPolicy;

/// How the two steps before a connect are retried.
#[derive(Clone, Copy)]
pub struct ResolvePolicy {
    pub address: RetryPolicy,
    pub route: RetryPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Idle,
    ResolvingAddress {
        attempt: u32,
    },
    ResolvingRoute {
        attempt: u32,
    },
    /// Our connect or accept is on its way.
    Handshake,
    Established,
    /// The connection or the attempt has ended, and later events are ignored.
    Ended,
}

/// What to do, or to report, after an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    ResolveAddress,
    ResolveRoute,
    Connect,
    /// Take the QP to RTS and send the RTU. The connection is then established.
    Establish,
    Established,
    Rejected,
    Unreachable,
    Closed,
    /// The peer has closed a connection that we had not yet seen established.
    ClosedEarly,
    Broken,
}

impl Stage {
    pub fn advance(
        &mut self,
        event: rdma_cm_event_type::Type,
        status: i32,
        policy: ResolvePolicy,
    ) -> Action {
        use Stage::*;
        let may_retry =
            |attempt, limit: RetryPolicy| status == -libc::ETIMEDOUT && attempt < limit.attempts;
        let action;
        (*self, action) = match (*self, event) {
            (Ended, _) => return Action::Nothing,
            (ResolvingAddress { .. }, RDMA_CM_EVENT_ADDR_RESOLVED) => {
                (ResolvingRoute { attempt: 1 }, Action::ResolveRoute)
            }
            (ResolvingAddress { attempt }, RDMA_CM_EVENT_ADDR_ERROR)
                if may_retry(attempt, policy.address) =>
            {
                (ResolvingAddress { attempt: attempt + 1 }, Action::ResolveAddress)
            }
            (ResolvingRoute { .. }, RDMA_CM_EVENT_ROUTE_RESOLVED) => (Handshake, Action::Connect),
            (ResolvingRoute { attempt }, RDMA_CM_EVENT_ROUTE_ERROR)
                if may_retry(attempt, policy.route) =>
            {
                (ResolvingRoute { attempt: attempt + 1 }, Action::ResolveRoute)
            }
            (Handshake, RDMA_CM_EVENT_ESTABLISHED) => (Established, Action::Established),
            (Handshake, RDMA_CM_EVENT_CONNECT_RESPONSE) => (Established, Action::Establish),
            (_, RDMA_CM_EVENT_REJECTED) => (Ended, Action::Rejected),
            (
                _,
                RDMA_CM_EVENT_ADDR_ERROR
                | RDMA_CM_EVENT_ROUTE_ERROR
                | RDMA_CM_EVENT_UNREACHABLE
                | RDMA_CM_EVENT_CONNECT_ERROR,
            ) => (Ended, Action::Unreachable),
            (Handshake, RDMA_CM_EVENT_DISCONNECTED) => (Ended, Action::ClosedEarly),
            (_, RDMA_CM_EVENT_DISCONNECTED) => (Ended, Action::Closed),
            (_, RDMA_CM_EVENT_DEVICE_REMOVAL) => (Ended, Action::Broken),
            _ => return Action::Nothing,
        };
        action
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: ResolvePolicy = ResolvePolicy {
        address: RetryPolicy { timeout_ms: 1, attempts: 3 },
        route: RetryPolicy { timeout_ms: 1, attempts: 2 },
    };
    const TIMEOUT: i32 = -libc::ETIMEDOUT;

    fn steps(mut stage: Stage, events: &[(rdma_cm_event_type::Type, i32)]) -> Vec<Action> {
        events.iter().map(|&(event, status)| stage.advance(event, status, POLICY)).collect()
    }

    #[test]
    fn each_resolution_has_its_own_number_of_attempts() {
        let start = Stage::ResolvingAddress { attempt: 1 };
        assert_eq!(
            steps(start, &[(RDMA_CM_EVENT_ADDR_ERROR, TIMEOUT); 4]),
            [Action::ResolveAddress, Action::ResolveAddress, Action::Unreachable, Action::Nothing]
        );
        let lost = (RDMA_CM_EVENT_ROUTE_ERROR, TIMEOUT);
        assert_eq!(
            steps(start, &[(RDMA_CM_EVENT_ADDR_RESOLVED, 0), lost, lost]),
            [Action::ResolveRoute, Action::ResolveRoute, Action::Unreachable]
        );
    }

    #[test]
    fn only_a_timeout_is_tried_again() {
        let refused = [(RDMA_CM_EVENT_ADDR_ERROR, -libc::ENODEV)];
        assert_eq!(steps(Stage::ResolvingAddress { attempt: 1 }, &refused), [Action::Unreachable]);
    }

    #[test]
    fn a_connection_ends_once() {
        let events = [
            RDMA_CM_EVENT_ESTABLISHED,
            RDMA_CM_EVENT_ADDR_CHANGE,
            RDMA_CM_EVENT_DISCONNECTED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
        ];
        assert_eq!(
            steps(Stage::Handshake, &events.map(|event| (event, 0))),
            [Action::Established, Action::Nothing, Action::Closed, Action::Nothing]
        );
    }
}
