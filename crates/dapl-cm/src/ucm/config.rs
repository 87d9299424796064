//! The timers and limits of ucm.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// For a REQ, until the REP comes.
    pub req: Resending,
    /// For a REP, until the RTU comes.
    pub rep: Resending,
    /// For a DREQ, until the DREP comes.
    pub dreq: Resending,
    /// How long the passive side remembers a connection that has ended, so that a late copy of its
    /// REQ raises no new request.
    pub time_wait: Duration,
    /// Connections in any state. The oldest in timewait makes room for a new one.
    pub max_connections: usize,
    /// Requests that the owner has not answered. A REQ beyond these is dropped, and its sender
    /// sends it again later.
    pub max_pending: usize,
}

/// A message is sent at most `sends` times. The time since the first send doubles from each resend
/// to the next, and once more until the sender gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resending {
    /// The latest time for the first resend.
    pub first_wait: Duration,
    pub sends: u8,
}

impl Resending {
    /// The time from the first send until the sender gives up.
    pub fn limit(self) -> Duration {
        self.latest(self.sends)
    }

    /// The time from the first send until the timer expires that was set by send number `sent`.
    ///
    /// A resend comes at a random time in the later half of its interval. Otherwise the ranks of a
    /// job that started together would resend together, and overflow the same receive queue again.
    pub(super) fn due(self, sent: u8, random: &mut fastrand::Rng) -> Duration {
        let latest = self.latest(sent);
        if sent >= self.sends { latest } else { latest.mul_f64(1.0 - random.f64() / 2.0) }
    }

    fn latest(self, sent: u8) -> Duration {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let factor = 2u32.saturating_pow(sent.saturating_sub(1).into());
        self.first_wait.saturating_mul(factor).min(YEAR)
    }
}
