//! A node of the test's own making: namespaces in which sysfs and the interfaces are as it says.

use std::process::Command;

use crate::support::{Finished, PROGRAM, Running, Site, library};

/// `port DEVICE NUMBER STATE` adds an InfiniBand port to sysfs. `net NAME ADDRESS` adds an interface
/// that is up, and that leads only to another one in the same namespace.
const FUNCTIONS: &str = r#"
port() {
  p=/sys/class/infiniband/$1/ports/$2
  mkdir -p $p && echo '1: CA' >$p/../../node_type && echo InfiniBand >$p/link_layer && echo "4: $3" >$p/state
}
net() {
  ip link add $1 type veth peer name $1-peer && ip address add $2 dev $1
  ip link set $1-peer up && ip link set $1 up
  timeout 10 sh -c "until ip link show $1 | grep -q 'state UP'; do sleep 0.05; done"
}
mount -t tmpfs none /sys/class
ip link set lo up
"#;

impl Site {
    /// Runs the shell commands `setup` in the site's folder, and then dtest-rs, on a node that
    /// starts with no device and no interface but `lo`.
    pub fn run_after(&self, setup: &str, arguments: &str) -> Finished {
        let script = format!("{FUNCTIONS}{setup}\nexec \"$0\" {arguments}");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--net", "sh", "-ec", &script, PROGRAM]);
        Running::start(command.env("DAT_OVERRIDE", &self.conf).current_dir(&self.folder)).finish()
    }
}

/// A line for daplrs on `transport=tcp`, with its newline.
pub fn tcp_line(name: &str, place: &str) -> String {
    line(name, &library(), &format!("{place} 0 transport=tcp"))
}

pub fn line(name: &str, library: &str, parameters: &str) -> String {
    format!("{name} u2.0 nonthreadsafe default {library} dapl.2.0 \"{parameters}\" \"\"\n")
}
