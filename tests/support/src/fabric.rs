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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Cma,
    Scm,
    Ucm,
}

/// The value of `DAPL_TEST_FABRIC`.
pub fn fabric_name() -> String {
    env::var("DAPL_TEST_FABRIC").unwrap_or("tcp".into())
}

fn under_test() -> (Fabric, Manager) {
    match fabric_name().as_str() {
        "tcp" => (Fabric::Tcp, Manager::Cma),
        "roce" => (Fabric::Roce, Manager::Cma),
        "iwarp" => (Fabric::Iwarp, Manager::Cma),
        "scm" | "scm-ib" => (Fabric::Roce, Manager::Scm),
        "ucm" | "ucm-ib" => (Fabric::Roce, Manager::Ucm),
        other => panic!(
            "DAPL_TEST_FABRIC is tcp, roce, iwarp, scm, ucm, scm-ib or ucm-ib, not {other:?}"
        ),
    }
}

pub fn fabric() -> Fabric {
    under_test().0
}

pub fn manager() -> Manager {
    under_test().1
}

/// Whether soft-RoCE passes for InfiniBand, under tests/lab/imitate-infiniband.c.
pub fn imitates_infiniband() -> bool {
    fabric_name().ends_with("-ib")
}

impl Manager {
    /// The one of three values that is for this manager.
    pub fn pick<T>(self, cma: T, scm: T, ucm: T) -> T {
        match self {
            Self::Cma => cma,
            Self::Scm => scm,
            Self::Ucm => ucm,
        }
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

    /// This node's. With ucm on RoCE it stands for the GID.
    pub fn address(self) -> IpAddr {
        self.pick([127, 0, 0, 1], [192, 0, 2, 1], [198, 51, 100, 1]).into()
    }

    /// An entry's parameters for `place`, on this fabric's transport and with the manager under test.
    pub fn at(self, place: &str) -> String {
        format!(
            "{place}{}",
            self.pick(" transport=tcp", manager().pick("", " cm=scm", " cm=ucm"), "")
        )
    }

    /// The parameters of [`ENTRY`].
    pub fn parameters(self) -> String {
        self.at(self.pick("127.0.0.1 0", manager().pick("roce0 0", "rxe0 1", "rxe0 1"), "iwarp0 0"))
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

/// What the manager adds to a qualifier to get its port.
pub fn port_offset() -> u16 {
    manager().pick(0, 1000, 0)
}

/// A qualifier whose port nobody uses. It lies below the ephemeral range and differs between processes.
pub fn unused_port() -> u64 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (process::id() % 1250 * 16 + TAKEN.fetch_add(1, Relaxed)) as u16;
    let free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port + port_offset())).is_ok();
    std::iter::repeat_with(next).find(free).unwrap().into()
}
