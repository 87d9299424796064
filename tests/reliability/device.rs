//! What only a device can lack: locked memory, objects, and existence. These run in the guest.

use std::{fs, path::Path, process::Command, thread};

use support::*;

use crate::{
    exhaustion::Squeeze,
    flow::{Flow, LARGE, SMALL, assert_ended, exchange},
    scarce::{Scarce, status_bytes},
};

tests![
    without_locked_memory_registration_is_refused_and_then_works,
    without_device_objects_each_call_is_refused_and_then_works,
    a_removed_device_ends_every_connection_and_goes_after_the_close,
];

/// A command of iproute2, or another that changes the guest.
pub fn command(line: &str) -> Command {
    assert!(in_guest());
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

#[track_caller]
pub fn run(line: &str) -> String {
    output_of(&mut command(line))
}

/// `ulimit -l`, which does not bind root.
struct LockedMemory;

impl Scarce for LockedMemory {
    fn take_all(&mut self) {
        set_limit(libc::RLIMIT_MEMLOCK, status_bytes("VmPin"));
    }

    fn give(&mut self, times: u32) {
        set_limit(libc::RLIMIT_MEMLOCK, status_bytes("VmPin") + (4096 << times));
    }

    fn give_all(&mut self) {
        set_limit(libc::RLIMIT_MEMLOCK, libc::RLIM_INFINITY);
    }
}

fn without_locked_memory_registration_is_refused_and_then_works() {
    const NOBODY: u32 = 65534;
    // SAFETY: these change only who this process is, and leave it the owner of its /proc.
    unsafe { assert!(libc::setuid(NOBODY) == 0 && libc::prctl(libc::PR_SET_DUMPABLE, 1) == 0) };
    Squeeze::live_without(LockedMemory, &["lmr"]);
}

/// The soft devices allow more objects than the guest has memory for, so a control group sets the
/// limit. The kernel then refuses them as a full adapter does.
struct DeviceObjects;

const GROUP: &str = "/sys/fs/cgroup/scarce";

impl DeviceObjects {
    fn device() -> &'static str {
        fabric().pick("", "rxe0", "siw0")
    }

    fn in_use() -> u32 {
        let all = fs::read_to_string(format!("{GROUP}/rdma.current")).unwrap();
        let line = all.lines().find(|line| line.starts_with(Self::device())).unwrap();
        line.split_once("hca_object=").unwrap().1.trim().parse().unwrap()
    }

    fn allow(count: impl std::fmt::Display) {
        let limit = format!("{} hca_object={count}", Self::device());
        fs::write(format!("{GROUP}/rdma.max"), limit).unwrap();
    }
}

impl Scarce for DeviceObjects {
    fn take_all(&mut self) {
        self.give(0);
        Self::allow(Self::in_use());
    }

    fn give(&mut self, times: u32) {
        Self::allow(Self::in_use() + times + 1);
    }

    fn give_all(&mut self) {
        Self::allow("max");
    }
}

fn without_device_objects_each_call_is_refused_and_then_works() {
    if !Path::new(GROUP).exists() {
        run("busybox mount -t cgroup2 none /sys/fs/cgroup");
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+rdma").unwrap();
        fs::create_dir(GROUP).unwrap();
    }
    DeviceObjects.give_all();
    fs::write(format!("{GROUP}/cgroup.procs"), "0").unwrap();
    let calls = ["open", "pz", "evd", "srq", "ep", "lmr", "connect", "accept"];
    Squeeze::live_without(DeviceObjects, &calls);
    assert_eq!(DeviceObjects::in_use(), 0);
}

fn a_removed_device_ends_every_connection_and_goes_after_the_close() {
    let (name, driver) = fabric().pick(("", ""), ("doomed0", "rxe"), ("doomed1", "siw"));
    let entry = format!("{name} 0");
    runner::add_entries(std::slice::from_ref(&entry));
    run(&format!("ip link add {name} up type dummy"));
    run(&format!("ip address add 203.0.113.{}/32 dev {name}", fabric().pick(0, 101, 102)));
    run(&format!("rdma link add {driver}9 type {driver} netdev {name}"));
    eventually(|| Ia::open_entry(&entry).is_ok());

    let [near, far] = [(); 2].map(|()| Ia::open_entry(&entry).unwrap());
    let listener = far.listen();
    let mut idle = Flow::pair(&near, &far, &listener, SMALL);
    let mut busy = Flow::pair(&near, &far, &listener, LARGE);
    exchange(&mut busy, 5);
    let mut removal = command(&format!("rdma link delete {driver}9")).spawn().unwrap();
    thread::scope(|scope| {
        for flow in busy.iter_mut().chain(&mut idle) {
            scope.spawn(|| assert_ended(flow.run_out(PATIENCE)));
        }
    });
    for ia in [near, far] {
        ia.async_evd.expect(DAT_ASYNC_ERROR_IA_CATASTROPHIC);
        ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
    }
    eventually(|| removal.try_wait().unwrap().is_some());
    assert!(removal.wait().unwrap().success());

    Ia::open_entry(&entry).unwrap_err().is(DAT_INVALID_ADDRESS);
    let (client, server) = pair();
    client.tell(&server, b"the other device still works");
}
