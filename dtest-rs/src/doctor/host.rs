//! Devices, ports, addresses and the locked-memory limit.

use std::{
    fs::{self, OpenOptions},
    path::{Path, PathBuf},
};

use rdma_node::{Device, IWARP, Node, Port};

use super::{Finding, Level};
use crate::{intel_mpi::LEAST_LOCKED, output, sys};

/// What the default test needs, with room for its queues.
const ENOUGH_LOCKED: u64 = 8 << 20;

pub fn check(node: &Node) -> Vec<Finding> {
    let mut findings: Vec<_> = node.ports().map(|(device, p)| port(node, device, p)).collect();
    if node.devices.is_empty() {
        let text = "this host has no RDMA device, so only entries with transport=tcp can open";
        findings.push(Finding::new(Level::Note, text));
    } else {
        findings.extend(device_files());
    }
    findings.push(locked_memory(
        sys::locked_memory_limit(),
        may_lock_any(),
        !node.devices.is_empty(),
    ));
    findings
}

fn port(node: &Node, device: &Device, port: &Port) -> Finding {
    let name = format!("{} port {} ({})", device.name, port.number, port.fabric);
    if !port.is_active() {
        let remedy = match port.state.as_str() {
            "INIT" | "ARMED" => "no subnet manager has set it up; start opensm on one node",
            _ => "check the cable and the switch, and that its interface is up",
        };
        let finding = Finding::new(Level::Warning, format!("{name} is {}: {remedy}", port.state));
        // A port that is down beside an active one is most often just not cabled.
        let is_any_active = node.ports().any(|(_, port)| port.is_active());
        return if is_any_active { finding } else { finding.remedy(format!("Bring up {name}")) };
    }
    let addressed = node.addressed(port).map(|interface| {
        let addresses: Vec<_> = interface.addresses.iter().map(ToString::to_string).collect();
        format!("{} {}", interface.name, addresses.join(" "))
    });
    let addressed: Vec<_> = addressed.collect();
    if !addressed.is_empty() {
        return Finding::new(Level::Ok, format!("{name} is ACTIVE: {}", addressed.join(", ")));
    }
    let remedy = match port.interfaces.first() {
        Some(interface) => format!("give {interface} one"),
        None => "it has no interface either; load ib_ipoib".into(),
    };
    let text = format!("{name} has no IP address, which rdma_cm needs: {remedy}");
    match port.fabric {
        IWARP => Finding::new(Level::Warning, text),
        _ => Finding::new(Level::Note, format!("{text}, or use an entry with cm=scm or cm=ucm")),
    }
}

fn device_files() -> Vec<Finding> {
    let folder = Path::new("/dev/infiniband");
    let is_verbs = |path: &PathBuf| path.to_string_lossy().contains("/uverbs");
    let mut verbs: Vec<_> = rdma_node::children(folder).into_iter().filter(is_verbs).collect();
    if verbs.is_empty() {
        verbs.push(folder.join("uverbs0"));
    }
    let files = verbs.into_iter().map(|path| (path, "ib_uverbs"));
    let check = |(path, module): (PathBuf, &str)| {
        let error = OpenOptions::new().read(true).write(true).open(&path).err()?;
        let remedy = match error.kind() {
            std::io::ErrorKind::NotFound => {
                format!("load the module {module} or, in a container, pass the device in")
            }
            _ => "rdma-core's udev rules normally open it to every user".into(),
        };
        let path = path.display();
        let finding = Finding::new(Level::Error, format!("cannot open {path}: {error}; {remedy}"));
        Some(finding.remedy(format!("Make {path} available to this user")))
    };
    files.chain([(folder.join("rdma_cm"), "rdma_ucm")]).filter_map(check).collect()
}

/// Whether this process has CAP_IPC_LOCK, which lifts the limit.
fn may_lock_any() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0)
}

fn locked_memory(limit: Option<u64>, is_exempt: bool, has_devices: bool) -> Finding {
    let Some(limit) = limit else { return Finding::new(Level::Ok, "locked memory is unlimited") };
    let state = format!("the locked-memory limit (ulimit -l) is {}", output::size(limit));
    let least = output::size(LEAST_LOCKED);
    if !has_devices {
        let state = format!("{state}; transport=tcp locks none");
        if limit >= LEAST_LOCKED {
            return Finding::new(Level::Ok, state);
        }
        let text = format!(
            "{state}, but Intel MPI refuses less than {least} even there, unless the job is set up \
             by `dtest-rs env --intel-mpi`"
        );
        return Finding::new(Level::Note, text);
    }
    let (level, verdict) = match limit {
        ..ENOUGH_LOCKED => (Level::Warning, "too little for almost any RDMA program".into()),
        ENOUGH_LOCKED..LEAST_LOCKED => (
            Level::Note,
            format!("enough for dtest-rs, but Intel MPI refuses less than {least}, even on tcp"),
        ),
        _ => (Level::Note, "enough for dtest-rs, but MPI jobs need far more".into()),
    };
    let exempt = if is_exempt { " The kernel exempts root; Intel MPI does not." } else { "" };
    let remedy = "Set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity \
        for the batch system's daemon";
    Finding::new(level, format!("{state}: {verdict}.{exempt} {remedy}"))
}
