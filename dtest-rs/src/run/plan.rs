//! What a run does. The client decides, and tells the server in the connect's private data.
//!
//! | Bytes | Field                                                          |
//! |-------|----------------------------------------------------------------|
//! | 0-3   | `dtrs`                                                         |
//! | 4-7   | version, mode, who sends first, flags                          |
//! | 8-31  | size, message size, count, signal rate, increment, random seed |
//!
//! Numbers are big-endian. The accept carries the same bytes, inverted.

use std::iter;

use super::pattern::{self, Pattern};
use crate::{
    cli::{First, MAX_SIZE, TestArgs},
    output,
};

const MAGIC: [u8; 4] = *b"dtrs";
const VERSION: u8 = 1;
const MODES: [Mode; 6] =
    [Mode::Full, Mode::WriteOnly, Mode::PingPong, Mode::Probe, Mode::Verdict, Mode::Datagram];
pub const ORDERS: [First; 3] = [First::Client, First::Server, First::Both];

/// The bytes in flight in each direction between two checks of a stream. Twice this and the
/// messages stay under an 8 MiB limit on locked memory.
const WINDOW: u32 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Full,
    WriteOnly,
    PingPong,
    /// One of the connections of --p2p: the first messages and the closing handshake alone.
    Probe,
    /// The last connection of --p2p, which brings the server the score.
    Verdict,
    /// --ud. A server that does not know this mode answers [`Refusal::Version`].
    Datagram,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub mode: Mode,
    pub first: First,
    pub unidirectional: bool,
    pub data_check: bool,
    all_sizes: bool,
    /// Large sizes get fewer rounds.
    tapered: bool,
    pub size: u32,
    pub message_size: u32,
    pub count: u32,
    pub signal_rate: u32,
    /// The step between sizes, or 0 to double.
    increment: u32,
    pub seed: u32,
}

impl Plan {
    pub fn new(args: &TestArgs, default_order: First) -> Self {
        let pingpong = &args.pingpong;
        let all_sizes = pingpong.all_sizes || pingpong.increment.is_some();
        let (mode, size) = match () {
            () if args.p2p => (Mode::Probe, 1),
            () if args.ud => (Mode::Datagram, 64),
            () if all_sizes => (Mode::PingPong, 1 << 20),
            () if pingpong.write_pingpong || pingpong.data_check => (Mode::PingPong, 1),
            () if args.write_only => (Mode::WriteOnly, 64 << 10),
            () => (Mode::Full, 64 << 10),
        };
        Self {
            mode,
            first: args.first.unwrap_or(default_order),
            unidirectional: args.unidirectional,
            data_check: pingpong.data_check,
            all_sizes,
            tapered: all_sizes && args.count.is_none(),
            size: args.size.unwrap_or(size),
            message_size: if mode == Mode::Full { args.size.unwrap_or(64) } else { 1 },
            count: args.count.unwrap_or(500),
            signal_rate: args.signal_rate,
            increment: pingpong.increment.unwrap_or(0),
            seed: pattern::random() as u32,
        }
    }

    /// How many transfers fit in each RDMA buffer.
    pub fn slots(&self) -> u32 {
        match self.mode {
            Mode::Full | Mode::WriteOnly => (WINDOW / self.size).clamp(1, 256).min(self.count),
            _ => 1,
        }
    }

    /// Each size of the write ping-pong, with its number of rounds. The last is always `size`.
    pub fn sizes(self) -> impl Iterator<Item = (u32, u32)> {
        let first = if self.all_sizes { self.increment.clamp(1, self.size) } else { self.size };
        let next = move |&size: &u32| {
            let step = if self.increment == 0 { size } else { self.increment };
            (size < self.size).then(|| size.saturating_add(step).min(self.size))
        };
        let most =
            move |size: u32| if self.tapered { ((8 << 20) / size).max(10) } else { u32::MAX };
        iter::successors(Some(first), next).map(move |size| (size, self.count.min(most(size))))
    }

    /// The data of one transfer.
    pub fn pattern(&self, step: u8, from_client: bool, number: u64) -> Pattern {
        Pattern::new(&[self.seed.into(), step.into(), from_client.into(), number])
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = [self.unidirectional, self.data_check, self.all_sizes, self.tapered];
        let flags = flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag));
        let numbers =
            [self.size, self.message_size, self.count, self.signal_rate, self.increment, self.seed];
        iter::once(MAGIC)
            .chain([[VERSION, self.mode as u8, self.first as u8, flags]])
            .chain(numbers.map(u32::to_be_bytes))
            .flatten()
            .collect()
    }

    /// InfiniBand and RoCE pad private data, so more bytes may follow.
    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let (words, _) = bytes.as_chunks::<4>();
        let [MAGIC, [version, mode, first, flags], numbers @ ..] = words else {
            return Err(Refusal::Stranger);
        };
        let decode = || {
            let [size, message_size, count, signal_rate, increment, seed] =
                numbers.first_chunk()?.map(u32::from_be_bytes);
            let [unidirectional, data_check, all_sizes, tapered] =
                [1, 2, 4, 8].map(|bit| flags & bit != 0);
            let sane = (1..=MAX_SIZE).contains(&size)
                && (1..=size).contains(&message_size)
                && count.min(signal_rate) > 0;
            (*version == VERSION && sane).then_some(Self {
                mode: *MODES.get(usize::from(*mode))?,
                first: *ORDERS.get(usize::from(*first))?,
                unidirectional,
                data_check,
                all_sizes,
                tapered,
                size,
                message_size,
                count,
                signal_rate,
                increment,
                seed,
            })
        };
        decode().ok_or(Refusal::Version)
    }

    pub fn answer(&self) -> Vec<u8> {
        self.encode().iter().map(|byte| !byte).collect()
    }
}

/// Why a server rejects a client. It travels in the reject's private data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Stranger,
    Version,
    TooLarge(u32),
    Resources,
    /// The server runs with --stock-peer, and the client does not.
    Stock,
    /// The server's largest datagram, or 0 if it has no UD.
    Mtu(u32),
    Busy,
}

impl Refusal {
    pub fn encode(self) -> Vec<u8> {
        let (code, limit) = match self {
            Self::Stranger => (0, 0),
            Self::Version => (1, 0),
            Self::TooLarge(limit) => (2, limit),
            Self::Resources => (3, 0),
            Self::Stock => (4, 0),
            Self::Mtu(limit) => (5, limit),
            Self::Busy => (6, 0),
        };
        [MAGIC, u32::to_be_bytes(code), limit.to_be_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [MAGIC, code, limit, ..] = *bytes.as_chunks::<4>().0 else { return None };
        let all = [
            Self::Stranger,
            Self::Version,
            Self::TooLarge(u32::from_be_bytes(limit)),
            Self::Resources,
            Self::Stock,
            Self::Mtu(u32::from_be_bytes(limit)),
            Self::Busy,
        ];
        all.get(u32::from_be_bytes(code) as usize).copied()
    }

    pub fn reason(self) -> String {
        match self {
            Self::Stranger => {
                "the client is not a plain dtest-rs; a stock dtest needs --stock-peer".into()
            }
            Self::Stock => "only the server was given --stock-peer".into(),
            Self::Mtu(0) => "the server's entry has no UD".into(),
            Self::Mtu(limit) => {
                format!("the datagrams exceed the server's MTU; give -b {limit} or less")
            }
            Self::Busy => "the server has another client".into(),
            Self::Version => "the two ends run different versions of dtest-rs".into(),
            Self::TooLarge(limit) => {
                format!(
                    "the client asks for more than the server's -b, {}",
                    output::size(limit.into())
                )
            }
            Self::Resources => "the server could not set up its end; its locked-memory limit \
                (ulimit -l) may be too low for this -b"
                .into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::Cli;

    fn plan(arguments: &str) -> Plan {
        let cli = Cli::parse_from(iter::once("dtest-rs").chain(arguments.split_whitespace()));
        Plan::new(&cli.test, First::Both)
    }

    #[test]
    fn a_plan_survives_the_wire_and_its_padding() {
        for arguments in
            ["", "-u -b 7 -B 3 -S 2", "-w --first server", "-D -i 9", "-a", "--p2p", "--ud"]
        {
            let plan = plan(arguments);
            let mut bytes = plan.encode();
            assert_eq!(Plan::decode(&bytes), Ok(plan));
            bytes.resize(56, 0);
            assert_eq!(Plan::decode(&bytes), Ok(plan));
        }
    }

    #[test]
    fn nonsense_is_refused() {
        let good = plan("").encode();
        assert_eq!(Plan::decode(&[]), Err(Refusal::Stranger));
        assert_eq!(Plan::decode(&[1; 48]), Err(Refusal::Stranger));
        assert_eq!(Plan::decode(&good[..31]), Err(Refusal::Version));
        // The version, mode, order, size, message size and signal rate.
        for (at, byte) in [(4, 2), (5, 6), (6, 3), (8, 0x41), (9, 0), (12, 1), (15, 0), (23, 0)] {
            let mut bytes = good.clone();
            bytes[at] = byte;
            assert_eq!(Plan::decode(&bytes), Err(Refusal::Version), "byte {at}");
        }
    }

    #[test]
    fn sizes_end_at_the_largest() {
        let sizes = |arguments| plan(arguments).sizes().map(|(size, _)| size).collect::<Vec<_>>();
        assert_eq!(sizes("-W"), [1]);
        assert_eq!(sizes("-a -b 10"), [1, 2, 4, 8, 10]);
        assert_eq!(sizes("-i 4 -b 10"), [4, 8, 10]);
        assert_eq!(sizes("-i 40 -b 10"), [10]);
        assert_eq!(plan("-a").sizes().last(), Some((1 << 20, 10)));
        assert_eq!(plan("-a -B 77").sizes().last(), Some((1 << 20, 77)));
    }
}
