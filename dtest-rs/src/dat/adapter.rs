//! An open interface adapter, its protection zone, and what it says about itself.

use std::{ffi::CString, net::IpAddr, ptr, rc::Rc};

use dat_abi::*;
use dat_conf::Api;
use rdma_node::{Node, Port};
use serde::{Deserialize, Serialize};

use super::{
    Address, Evd, Object, UcmAddress, attribute,
    library::{self, lib},
    words,
};
use crate::{
    failure::{Failure, Result},
    output, registry, sys,
};

#[derive(Clone, Deserialize, Serialize)]
pub struct AdapterInfo {
    pub entry: String,
    pub library: Library,
    pub device: String,
    /// The device's port.
    pub port: Option<u32>,
    /// The connection manager, such as "cma", "scm" or "ucm".
    pub cm: Option<String>,
    pub address: Option<IpAddr>,
    /// What a ucm adapter has in place of `address`.
    pub ucm_address: Option<UcmAddress>,
    /// The largest datagram, if the entry has the UD extension.
    pub max_datagram: Option<u32>,
    /// "verbs" or "tcp". Only daplrs reports this and the next three.
    pub transport: Option<String>,
    /// "InfiniBand", "RoCE", "iWARP" or "TCP".
    pub fabric: Option<String>,
    pub flow: Option<String>,
    pub max_inline: Option<u32>,
    pub rdma_read: bool,
    pub max_message_size: u32,
    pub max_rdma_size: u32,
    pub max_endpoints: i32,
    pub max_queue_depth: i32,
    pub max_segments: i32,
    pub max_reads_in: i32,
    pub max_reads_out: i32,
    pub max_private_data: i32,
}

/// The provider that serves an entry.
#[derive(Clone, Deserialize, Serialize)]
pub struct Library {
    pub path: String,
    /// Such as "daplrs 0.1.0". Other providers state only two numbers.
    pub version: String,
}

pub struct Adapter {
    pub info: AdapterInfo,
    /// Where the provider reports errors that belong to no call.
    pub errors: Evd,
    pub(super) zone: Rc<Object>,
    pub(super) ia: Rc<Object>,
    /// The link that an IPv6 link-local address is on.
    pub(super) scope: u32,
}

unsafe extern "C" fn close(ia: DAT_IA_HANDLE) -> DAT_RETURN {
    // SAFETY: `Object` passes the live handle that the open gave.
    unsafe { (lib().dat_ia_close)(ia, DAT_CLOSE_ABRUPT_FLAG) }
}

impl Adapter {
    pub fn open(entry: &str, thread_safe: bool) -> Result<Self> {
        library::load()?;
        let name = CString::new(entry).map_err(|_| Failure::new("the name holds a zero byte"))?;
        let mut errors = DAT_HANDLE_NULL;
        let ia = Object::create("dat_ia_open", ("dat_ia_close", close), &[], |ia| {
            let (Api { major, minor, .. }, safe) = (registry::api(), thread_safe.into());
            // SAFETY: the name is a C string, and both results have a place.
            unsafe {
                (lib().dat_ia_openv)(
                    name.as_ptr().cast_mut(),
                    8,
                    &mut errors,
                    ia,
                    major,
                    minor,
                    safe,
                )
            }
        })?;
        let free = ("dat_pz_free", lib().dat_pz_free);
        // SAFETY: the IA is live, and the result has a place.
        let create = |zone: &mut _| unsafe { (lib().dat_pz_create)(ia.handle, zone) };
        let zone = Object::create("dat_pz_create", free, &[&ia], create)?;
        let (info, scope) = query(entry, &ia)?;
        Ok(Self { info, errors: Evd::owned_by(&ia, errors), zone, ia, scope })
    }
}

fn query(entry: &str, ia: &Object) -> Result<(AdapterInfo, u32)> {
    let (mut device, mut provider) = (DAT_IA_ATTR::default(), DAT_PROVIDER_ATTR::default());
    // SAFETY: the IA is live, and both structures are whole.
    words::check("dat_ia_query", unsafe {
        let all = DAT_PROVIDER_FIELD_ALL;
        let no_evd = ptr::null_mut();
        (lib().dat_ia_query)(ia.handle, no_evd, DAT_IA_FIELD_ALL, &mut device, all, &mut provider)
    })?;
    // SAFETY: the provider keeps the attributes for as long as the IA is open.
    let named = |name| unsafe {
        attribute(provider.provider_specific_attr, provider.num_provider_specific_attr, name)
    };
    let cm = named("DAT_IB_PROVIDER_NAME").map(|name| name.to_lowercase());
    // SAFETY: it keeps the address likewise.
    let (address, ucm_address) =
        match unsafe { Address::read(device.ia_address_ptr, cm.as_deref() == Some("ucm")) } {
            Some(Address::Ip(address)) => (Some(address), None),
            Some(Address::Ucm(address)) => (None, Some(address)),
            None => (None, None),
        };
    let number = |name| named(name).and_then(|digits| digits.parse().ok());
    let scope = match address {
        // SAFETY: the family says that this is a `sockaddr_in6`.
        Some(IpAddr::V6(_)) => unsafe {
            device.ia_address_ptr.cast::<libc::sockaddr_in6>().read_unaligned().sin6_scope_id
        },
        _ => 0,
    };
    let name = device.adapter_name.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&c| c != 0);
    let (major, minor) = (provider.provider_version_major, provider.provider_version_minor);
    let version = named("DAPLRS_VERSION")
        .map_or(format!("version {major}.{minor}"), |it| format!("daplrs {it}"));
    let info = AdapterInfo {
        entry: entry.to_owned(),
        library: Library { path: provider_path(ia).unwrap_or_default(), version },
        device: output::printable(&name.collect::<Vec<_>>()),
        port: number("DAT_IB_PORT_NUMBER"),
        cm,
        address,
        ucm_address,
        max_datagram: named("DAT_IB_UD")
            .filter(|value| value != "FALSE")
            .and(number("DAT_IB_TRANSPORT_MTU")),
        transport: named("DAPLRS_TRANSPORT"),
        fabric: named("DAPLRS_FABRIC"),
        flow: named("DAPLRS_FLOW"),
        max_inline: number("DAPLRS_MAX_INLINE"),
        rdma_read: named("DAT_IB_RDMA_READ").is_none_or(|value| value != "FALSE")
            && device.max_rdma_read_per_ep_in.min(device.max_rdma_read_per_ep_out) > 0,
        max_message_size: device.max_message_size,
        max_rdma_size: device.max_rdma_size,
        max_endpoints: device.max_eps,
        max_queue_depth: device.max_dto_per_ep,
        max_segments: device.max_iov_segments_per_dto,
        max_reads_in: device.max_rdma_read_per_ep_in,
        max_reads_out: device.max_rdma_read_per_ep_out,
        max_private_data: provider.max_private_data_size,
    };
    Ok((info, scope))
}

/// The file that holds the functions of the IA's provider table.
fn provider_path(ia: &Object) -> Option<String> {
    let mut own = DAT_HANDLE_NULL;
    // SAFETY: the IA is live, and the provider's own handle begins with the address of its table.
    // That begins as the shorter table of DAT 1.2 does.
    let table = unsafe {
        words::check("dats_get_ia_handle", (lib().dats_get_ia_handle)(ia.handle, &mut own)).ok()?;
        &**own.cast::<*const v1::DAT_PROVIDER>()
    };
    Some(sys::file_of(table.ia_query_func? as *const _)?.to_string_lossy().into_owned())
}

impl AdapterInfo {
    pub fn ia_address(&self) -> Option<Address> {
        self.address.map(Address::Ip).or(self.ucm_address.map(Address::Ucm))
    }

    pub fn is_scm_or_ucm(&self) -> bool {
        matches!(self.cm.as_deref(), Some("scm" | "ucm"))
    }

    /// The stock ucm opens on a port that has no LID, though it addresses peers by LID alone.
    pub fn why_ucm_cannot_connect(&self) -> Option<&'static str> {
        let is_stuck = self.ucm_address?.lid == 0 && !self.library.version.starts_with("daplrs");
        is_stuck.then_some(
            "the stock ucm cannot connect from a port that has no LID, as on RoCE; daplrs with cm=ucm can",
        )
    }

    /// Adds the fabric and the transport for a provider that does not report them.
    pub fn complete(&mut self, node: &Node) {
        let Some(device) = node.device(&self.device) else { return };
        let is_own = |port: &&Port| {
            // scm's address has nothing to do with the device.
            if self.is_scm_or_ucm() {
                return Some(port.number) == self.port;
            }
            node.addressed(port).flat_map(|i| &i.addresses).any(|&a| Some(a) == self.address)
        };
        let port = device.ports.iter().find(is_own).or(device.ports.first());
        self.fabric = self.fabric.take().or(port.map(|port| port.fabric.to_owned()));
        self.transport.get_or_insert_with(|| "verbs".into());
    }
}

impl std::fmt::Display for Library {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "served by {} ({})", self.path, self.version)
    }
}

impl std::fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let flow = self.flow.as_ref().filter(|flow| *flow != "off");
        let has_device = self.transport.as_deref() != Some("tcp");
        let parts = [
            Some(self.device.clone()).filter(|_| has_device),
            self.fabric.clone().filter(|_| has_device),
            self.transport.as_ref().map(|transport| format!("transport={transport}")),
            flow.map(|flow| format!("flow={flow}")),
            self.cm.as_ref().filter(|cm| *cm != "cma").map(|cm| format!("cm={cm}")),
            self.ia_address().map(|address| address.to_string()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
