//! What is under test: `DAPL_TEST_FABRIC` and `DAPL_TEST_LIBRARY`.

use std::{
    env,
    net::{IpAddr, Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

/// The dat.conf entry for the fabric under test.
pub const ENTRY: &str = "under-test";
/// The same, declared `threadsafe`.
pub const THREADSAFE_ENTRY: &str = "under-test-threadsafe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    Tcp,
    Roce,
    Iwarp,
}

pub fn fabric() -> Fabric {
    match env::var("DAPL_TEST_FABRIC").as_deref() {
        Ok("tcp") | Err(_) => Fabric::Tcp,
        Ok("roce") => Fabric::Roce,
        Ok("iwarp") => Fabric::Iwarp,
        Ok(other) => panic!("DAPL_TEST_FABRIC is tcp, roce or iwarp, not {other:?}"),
    }
}

impl Fabric {
    /// The one of three values that is for this fabric.
    pub fn pick<T>(self, tcp: T, roce: T, iwarp: T) -> T {
        match self {
            Self::Tcp => tcp,
            Self::Roce => roce,
            Self::Iwarp => iwarp,
        }
    }

    pub fn address(self) -> IpAddr {
        self.pick([127, 0, 0, 1], [192, 0, 2, 1], [198, 51, 100, 1]).into()
    }

    /// An entry's parameters for `place`, on this fabric's transport.
    pub fn at(self, place: &str) -> String {
        format!("{place}{}", self.pick(" transport=tcp", "", ""))
    }

    /// The parameters of [`ENTRY`].
    pub fn parameters(self) -> String {
        self.at(self.pick("127.0.0.1 0", "roce0 0", "iwarp0 0"))
    }
}

/// Whether this is the guest of `tests/lab/rdma-vm`, whose system a test may change.
pub fn in_guest() -> bool {
    Path::new("/run/job/boot").exists()
}

/// The top of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The provider's file.
pub fn library() -> PathBuf {
    env::var_os("DAPL_TEST_LIBRARY")
        .map_or_else(|| repository().join("target/release/libdaplrs.so"), PathBuf::from)
}

/// A port that nobody uses. It lies below the ephemeral range and differs between processes.
pub fn unused_port() -> u64 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (process::id() % 1250 * 16 + TAKEN.fetch_add(1, Relaxed)) as u16;
    let free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    std::iter::repeat_with(next).find(free).unwrap().into()
}
