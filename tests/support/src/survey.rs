//! What the adapter under test is and lacks, as one open of it shows. The runner surveys it once, and
//! its tests inherit the result in their environment.

use std::{
    env,
    io::{self, Read, Write},
};

use crate::*;

const FINDINGS: &str = "DAPL_TEST_SURVEY";

/// The parameters of a site's own entry, if the tests run on that and not in the lab.
pub fn site_entry() -> Option<String> {
    env::var("DAPL_TEST_ENTRY").ok().filter(|entry| !entry.is_empty())
}

/// Whether the adapter lacks `atomics`, `immediates`, `invalidation`, `inline` data, an `srq` or `uc`.
pub fn lacks(feature: &str) -> bool {
    finding(feature).is_some_and(|has| has == "false")
}

/// Whether the device is a site's real one, whose completions have the statuses of the standard.
pub fn is_hardware() -> bool {
    site_entry().is_some() && finding("soft").is_some_and(|it| it == "false")
}

pub(crate) fn finding(name: &str) -> Option<String> {
    let all = env::var(FINDINGS).ok()?;
    all.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// The open happens in a child, because the runner must stay a process with one thread.
pub(crate) fn survey(uc_entry: &str) {
    let (mut from_child, mut to_parent) = io::pipe().unwrap();
    let child = runner::fork(move || {
        set_variable("DAPL_DBG_TYPE", "0");
        let has_uc = Ia::open_entry(uc_entry).is_ok();
        // The second open logs why it fails.
        let ia = Ia::open_entry(ENTRY).or_else(|_| {
            set_variable("DAPL_DBG_TYPE", "0x21");
            Ia::open_entry(ENTRY)
        });
        let ia = ia.expect("the entry under test opens");
        write!(to_parent, "{} uc={has_uc}", describe(&ia)).unwrap();
    });
    let mut findings = String::new();
    from_child.read_to_string(&mut findings).unwrap();
    assert!(runner::wait_for(child).1.success(), "the adapter cannot be surveyed");
    set_variable(FINDINGS, &findings);
}

fn describe(ia: &Ia) -> String {
    let is = |name| ia.named(name) == "TRUE";
    let (adapter, manager) = (ia.attributes(), ia.named("DAT_IB_PROVIDER_NAME").to_lowercase());
    let fabric = match (ia.named("DAPLRS_FABRIC").as_str(), manager.as_str()) {
        ("InfiniBand", _) => format!("{manager}-ib"),
        (fabric, "cma") => fabric.to_lowercase(),
        _ => manager,
    };
    // SAFETY: every IA address begins with a family.
    let is_ip = i32::from(unsafe { (*adapter.ia_address_ptr).sa_family }) == libc::AF_INET;
    let address = match is_ip || ia.named("DAT_IB_PROVIDER_NAME") == "CMA" {
        true => ia.address().ip(),
        false => ia.named("DAT_IB_GID").parse::<std::net::Ipv6Addr>().unwrap().to_canonical(),
    };
    let vendor = text(adapter.vendor_name.as_ptr());
    let is_soft = ["0xffffff", "0x626d74", "daplrs"].iter().any(|soft| vendor.starts_with(soft));
    format!(
        "fabric={fabric} address={address} soft={is_soft} atomics={} immediates={} invalidation={} inline={} srq={}",
        is("DAT_IB_FETCH_AND_ADD"),
        is("DAT_IB_IMMED_DATA"),
        is("DAPLRS_SEND_WITH_INVALIDATE"),
        ia.named("DAPLRS_MAX_INLINE").parse::<u32>().unwrap() >= 64,
        adapter.max_srqs > 0,
    )
}
