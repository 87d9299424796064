//! What is under test: `DAPL_TEST_FABRIC` or `DAPL_TEST_ENTRY`, and `DAPL_TEST_LIBRARY`.

use std::{
    env,
    net::{IpAddr, Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::{is_hardware, site_entry, survey::finding};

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

/// The value of `DAPL_TEST_FABRIC`, or what a site's entry amounts to.
pub fn fabric_name() -> String {
    let of_site = site_entry().and_then(|_| finding("fabric"));
    of_site.or(env::var("DAPL_TEST_FABRIC").ok()).unwrap_or("tcp".into())
}

/// The profile of tests/lab/adapters that follows a `+` in the fabric's name, or "".
pub fn adapter() -> String {
    fabric_name().split_once('+').map_or("", |(_, profile)| profile).into()
}

fn under_test() -> (Fabric, Manager) {
    match fabric_name().split('+').next().unwrap() {
        "tcp" => (Fabric::Tcp, Manager::Cma),
        "roce" | "cma-ib" => (Fabric::Roce, Manager::Cma),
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

/// Of a transfer's statuses, the one that the device gives. The soft devices depart from the standard.
pub fn status_of<T>(standard: T, soft_roce: T, soft_iwarp: T) -> T {
    if is_hardware() { standard } else { fabric().pick(standard, soft_roce, soft_iwarp) }
}

/// In the lab, soft-RoCE then passes for InfiniBand under tests/lab/imitate-infiniband.c.
pub fn is_infiniband() -> bool {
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
        match site_entry().and_then(|_| finding("address")) {
            Some(address) => address.parse().unwrap(),
            None => self.pick([127, 0, 0, 1], [192, 0, 2, 1], [198, 51, 100, 1]).into(),
        }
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
        let place =
            self.pick("127.0.0.1 0", manager().pick("roce0 0", "rxe0 1", "rxe0 1"), "iwarp0 0");
        site_entry().unwrap_or_else(|| self.at(place))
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
