//! Every test that does not run everywhere, and why.

use support::{Fabric::*, Manager::*, *};

const LAST_WORD: &str = "rxe can place a write's last word first, with plain verbs too";

/// A row names a test, or the start of several tests' names, and the first that fits decides.
const ON_FABRICS: &[(&str, &[Fabric], &str)] = &[
    ("adapter::limits_are_the_devices_own", &[Tcp], "there is no device"),
    ("agents::a_cno_sleeps_after_the_device_is_gone", &[Tcp], "there is no device"),
    ("places::a_verbs_device_and_its_port", &[Tcp], "there is no device"),
    (
        "faults::exceeding_the_locked_memory_limit_is_named_in_the_log",
        &[Tcp],
        "no memory is locked",
    ),
    (
        "variables::cm_tos_marks_outgoing_connections",
        &[Roce, Iwarp],
        "one guest has no RoCE packet to look at, and siw does not mark its socket",
    ),
    (
        "other_services::a_port_of_another_service_gives_a_non_peer_rejection",
        &[Iwarp],
        "a text greeting makes siw crash the kernel, with rping too",
    ),
    ("transfers::a_send_waits_for_a_late_receive", &[Iwarp], "iWARP ends the connection instead"),
    (
        "windows::the_limit_on_rmrs_leaves_a_registration_for_their_lmr",
        &[Tcp],
        "there is no device",
    ),
    (
        "waiting::only_a_solicited_message_wakes_a_solicited_wait",
        &[Iwarp],
        "siw cannot tell them apart",
    ),
    (
        "faults::a_stale_key_breaks_the_connection_and_the_log_says_where",
        &[Iwarp],
        "siw only closes the connection",
    ),
    (
        "guest::an_abrupt_disconnect_does_not_wait_for_a_cut_link",
        &[Roce],
        "only two guests have a link to cut",
    ),
    ("placement::the_last_word_of_a_write_lands_last", &[Roce], LAST_WORD),
    ("placement::the_last_word_lands_last_with_credits", &[Tcp, Roce], "it has no credits"),
    ("credits::other_fabrics_are_unchanged", &[Iwarp], "it is about the others"),
    ("credits::", &[Tcp, Roce], "only iWARP devices have credits"),
    ("unreliable::other_fabrics_refuse_the_entry_with_a_reason", &[Roce], "it is about the others"),
    ("long_lists::long_lists_wait_for_credit_with_the_rest", &[Roce], "it has no credits"),
];

const BY_IP: &str = "it is about choosing a device by its IP address";

/// As above, by connection manager. A test runs only if neither table excludes it.
const ON_MANAGERS: &[(&str, &[Manager], &str)] = &[
    ("datagrams::entries_without_the_extension_neither_advertise_nor_create_one", &[], ""),
    ("datagrams::", &[Cma], "only scm and ucm have UD"),
    ("managers::scm_", &[Cma, Ucm], "it is about scm"),
    ("managers::ucm_", &[Cma, Scm], "it is about ucm"),
    ("managers::", &[Cma], "it is about scm and ucm"),
    ("places::an_ipv4_address_with_or_without_a_port_or_its_interface", &[Scm, Ucm], BY_IP),
    ("places::an_ipv6_address", &[Scm, Ucm], BY_IP),
    ("guest::bonds_vlans_and_interfaces_named_like_devices_open", &[Scm, Ucm], BY_IP),
    ("guest::an_interface_opens_once_it_has_its_address", &[Scm, Ucm], BY_IP),
    ("guest::the_hosts_own_name_opens", &[Scm, Ucm], BY_IP),
    ("example::", &[Ucm], "the example finds its peer by IP address"),
    ("connections::a_killed_peer_ends_the_connection", &[Ucm], "ucm has no means to notice that"),
    ("other_services::", &[Ucm], "ucm's ports are private to one adapter"),
    ("demands::addresses_compare_bytewise_and_their_port_is_ignored", &[Ucm], "it is about IPv4"),
];

/// Tests that run only under tests/lab/imitate-infiniband.c, or only without it.
const ON_LINK_LAYERS: &[(&str, &[bool], &str)] = &[
    ("managers::on_roce_", &[true], "it is about RoCE"),
    ("managers::on_infiniband_", &[false], "it needs the imitation of InfiniBand"),
    ("managers::ucm_on_infiniband_", &[false], "it needs the imitation of InfiniBand"),
];

/// Tests that need a feature, by the name that [`lacks`] has for it.
const NEEDS: &[(&str, &str, &str)] = &[
    ("unreliable::other_fabrics_refuse_the_entry_with_a_reason", "", ""),
    ("unreliable::", "uc", "it has no unreliable connections"),
    (
        "managers::a_reliable_entry_refuses_a_peer_of_an_unreliable_one",
        "uc",
        "it has no unreliable connections",
    ),
    ("extensions::a_write_with_immediate_uses_up_a_receive", "immediates", "it has no immediates"),
    ("extensions::atomics_return_the_old_value", "atomics", NO_ATOMICS),
    ("extensions::additions_from_several_connections_are_atomic", "atomics", NO_ATOMICS),
    ("windows::an_atomic_stays_inside_its_window", "atomics", NO_ATOMICS),
    ("windows::a_send_can_invalidate_the_peers_window", "invalidation", NO_TYPE_2),
    ("windows::an_invalidated_key_is_dead_at_once", "invalidation", NO_TYPE_2),
    ("shared_queues::", "srq", "it has no shared receive queues"),
    ("variables::short_messages_are_taken_at_post_time_by_default", "inline", SHORT_INLINE),
    ("variables::max_inline_", "inline", SHORT_INLINE),
    ("variables::junk_in_any_variable_gives_one_warning_and_the_default", "inline", SHORT_INLINE),
    ("long_lists::an_inline_send_has_taken_its_data", "inline", SHORT_INLINE),
];
const NO_ATOMICS: &str = "it has no atomics";
const NO_TYPE_2: &str = "it has no memory windows of type 2";
const SHORT_INLINE: &str = "it copies fewer than 64 bytes at post time";

/// Tests that name the lab's interfaces, addresses or devices, and so do not run on a site's entry.
const OF_THE_LAB: &[&str] = &[
    "places::an_ipv4_",
    "places::an_ipv6_address",
    "places::a_verbs_device_and_its_port",
    "managers::an_iwarp_device_or_an_interface_is_refused_with_a_reason",
    "managers::on_",
    "managers::scm_takes_its_address_from_the_named_interface",
    "guest::",
    RMRS_ARE_MRS,
];

/// As above, by profile of tests/lab/adapters.
const ON_PROFILES: &[(&str, &[&str], &str)] = &[
    (
        "placement::",
        &["cxgb4", "irdma-iwarp"],
        "siw can place a write's last word first, and the profile hides that it is siw",
    ),
    (
        "adapter::limits_are_the_devices_own",
        &["mlx5", "bnxt_re"],
        "ibv_devinfo asks by a call that the profile leaves alone",
    ),
    (RMRS_ARE_MRS, &["mlx5", "irdma"], "its RMRs are windows"),
];
const RMRS_ARE_MRS: &str = "windows::the_limit_on_rmrs_leaves_a_registration_for_their_lmr";

/// A test of tests/consumer/adapters.rs begins with the name of its profile, or with `any`.
fn lacks_profile(test: &str) -> bool {
    let wanted = match test.strip_prefix("adapters::") {
        Some(name) if name.starts_with("any_") => return adapter().is_empty(),
        Some(name) if name.starts_with("irdma_iwarp_") => "irdma-iwarp",
        Some(name) if name.starts_with("bnxt_re_") => "bnxt_re",
        Some(name) => name.split('_').next().unwrap(),
        None if test.starts_with("guest::an_address_that_moves") => "lossy",
        None => return false,
    };
    adapter() != wanted
}

fn names(row: &str, test: &str) -> bool {
    row == test || row.ends_with([':', '_']) && test.starts_with(row)
}

pub fn changes_the_system(test: &str) -> bool {
    test.starts_with("guest::")
}

/// Why `test` cannot run here, if it cannot.
pub fn reason(test: &str) -> Option<&'static str> {
    if changes_the_system(test) && !in_guest() {
        return Some("it changes the system, so it runs only in the guest");
    }
    if test == "stat::only_the_same_user_and_root_get_an_answer"
        && !rustix::process::geteuid().is_root()
    {
        return Some("only root can act as other users");
    }
    if lacks_profile(test) {
        return Some("it needs another profile of tests/lab/adapters");
    }
    if site_entry().is_some() && OF_THE_LAB.iter().any(|row| names(row, test)) {
        return Some("it is about the lab's own interfaces and devices");
    }
    let needs = NEEDS.iter().find(|row| names(row.0, test));
    if let Some((_, _, reason)) = needs.filter(|row| lacks(row.1)) {
        return Some(reason);
    }
    if test == "windows::invalidation_is_refused_where_the_device_lacks_it"
        && !lacks("invalidation")
    {
        return Some("it has invalidation");
    }
    // For tests/lab/baselines, which shows an excluded test's failure beside that of plain verbs.
    if in_guest() && std::env::var_os("DAPL_TEST_EXCLUDED").is_some() {
        return None;
    }
    excluded_by(ON_FABRICS, fabric(), test)
        .or(excluded_by(ON_MANAGERS, manager(), test))
        .or(excluded_by(ON_PROFILES, adapter().as_str(), test))
        .or(excluded_by(ON_LINK_LAYERS, is_infiniband(), test))
}

fn excluded_by<T: PartialEq>(
    table: &[(&str, &[T], &'static str)],
    here: T,
    test: &str,
) -> Option<&'static str> {
    let row = table.iter().find(|row| names(row.0, test))?;
    row.1.contains(&here).then_some(row.2)
}

/// Exclusions of tests that do not exist.
pub fn stale(tests: &[runner::Test]) -> impl Iterator<Item = String> {
    let rows = ON_FABRICS.iter().map(|row| row.0).chain(ON_MANAGERS.iter().map(|row| row.0));
    let rows = rows.chain(ON_LINK_LAYERS.iter().map(|row| row.0));
    let rows = rows.chain(NEEDS.iter().map(|row| row.0)).chain(OF_THE_LAB.iter().copied());
    let rows = rows.chain(ON_PROFILES.iter().map(|row| row.0));
    let unknown = rows.filter(|row| tests.iter().all(|test| !names(row, test.name())));
    unknown.map(|row| format!("{row} is excluded, but there is no such test"))
}
