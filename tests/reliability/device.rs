//! What only a device can lack: locked memory, objects, and existence. These run in the guest.

use std::{env, fs, path::Path, process::Command, thread, time::Instant};

use support::*;

use crate::{
    exhaustion::Squeeze,
    flow::{Flow, LARGE, SMALL, assert_ended, exchange},
    scarce::{Scarce, status_bytes},
};

tests![
    without_locked_memory_registration_is_refused_and_then_works,
    without_device_objects_each_call_is_refused_and_then_works,
    a_silent_removal_spares_the_transfers_and_ends_with_the_close,
    an_announced_removal_ends_every_connection_and_the_adapter,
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
    let calls = ["open", "pz", "evd", "srq", "ep", "lmr"];
    Squeeze::live_without(DeviceObjects, &calls);

    let side = Ia::open().side();
    let parameters = get!(dat_ep_query(*side.ep, DAT_EP_FIELD_ALL));
    DeviceObjects.take_all();
    ok!(dat_ep_modify(*side.ep, DAT_EP_FIELD_EP_ATTR_ALL, &parameters));
    DeviceObjects.give_all();
    drop(side);
    assert_eq!(DeviceObjects::in_use(), 0);
}

/// Whether the kernel tells rdma_cm of a removal before it waits for the device's users. That
/// depends on the order in which their modules were loaded, which tests/lab/fault-suite changes.
pub fn removal_is_announced() -> bool {
    env::var_os("DAPL_TEST_CM_RELOADED").is_some()
}

/// Runs `meanwhile` on two connections of a device that `rdma link delete` is waiting for.
fn during_removal(meanwhile: impl FnOnce(&mut [[Flow; 2]; 2], &[Ia; 2])) {
    // A number that no earlier run in this guest has used.
    let is_free = |number: &u8| !Path::new(&format!("/sys/class/net/doomed{number}")).exists();
    let number = (100..).find(is_free).unwrap();
    let (name, driver) = (format!("doomed{number}"), fabric().pick("", "rxe", "siw"));
    let entry = fabric().at(&format!("{driver}{number} 1"));
    runner::add_entries(std::slice::from_ref(&entry));
    run(&format!("ip link add {name} up type dummy"));
    run(&format!("ip address add 203.0.113.{number}/32 dev {name}"));
    run(&format!("rdma link add {driver}{number} type {driver} netdev {name}"));
    eventually(|| Ia::open_entry(&entry).is_ok());

    let ias = [(); 2].map(|()| Ia::open_entry(&entry).unwrap());
    let listener = ias[1].listen();
    let mut flows = [SMALL, LARGE].map(|size| Flow::pair(&ias[0], &ias[1], &listener, size));
    flows.iter_mut().for_each(|pair| exchange(pair, 5));
    let mut removal = command(&format!("rdma link delete {driver}{number}")).spawn().unwrap();
    meanwhile(&mut flows, &ias);

    assert!(removal.try_wait().unwrap().is_none(), "the device went while it was open");
    ias.iter().for_each(|ia| ia.close(DAT_CLOSE_ABRUPT_FLAG).ok());
    eventually(|| removal.try_wait().unwrap().is_some());
    assert!(removal.wait().unwrap().success());
    Ia::open_entry(&entry).unwrap_err().is(DAT_INVALID_ADDRESS);
    let (client, server) = pair();
    client.tell(&server, b"the other device still works");
}

fn a_silent_removal_spares_the_transfers_and_ends_with_the_close() {
    during_removal(|flows, _| {
        let devices = || fs::read_dir("/sys/class/infiniband_verbs").unwrap().count();
        // The two devices of the guest, and the file `abi_version`.
        while devices() > 3 {
            exchange(&mut flows[0], 1);
        }
        flows.iter_mut().for_each(|pair| exchange(pair, 20));
    });
}

fn an_announced_removal_ends_every_connection_and_the_adapter() {
    during_removal(|flows, ias| {
        let start = Instant::now();
        thread::scope(|scope| {
            for flow in flows.as_flattened_mut() {
                scope.spawn(|| {
                    flow.run_until(|it| it.end.is_some() || start.elapsed() > TIMEOUT);
                    assert_ended(flow.end.expect("the connection goes on"));
                    flow.run_out(TIMEOUT);
                });
            }
        });
        ias.iter().for_each(|ia| _ = ia.async_evd.expect(DAT_ASYNC_ERROR_IA_CATASTROPHIC));
    });
}
