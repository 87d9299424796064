//! What should be the same on every node, and the nodes on which it is not.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    env,
};

use rdma_node::Node;

use super::results::NodeResult;
use crate::{conf, dat::AdapterInfo, output, registry, sys};

pub type Settings = BTreeMap<String, String>;

/// The nodes that share a value which is not the commonest. `None` stands for "not set".
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    pub setting: &'a str,
    pub nodes: Vec<usize>,
    pub value: Option<&'a str>,
    pub usual: Option<&'a str>,
    /// The number of nodes that have the usual value.
    pub usual_count: usize,
}

pub fn of_this_node(node: &Node, adapter: Option<&AdapterInfo>) -> Settings {
    let mut settings = Settings::new();
    let mut set = |name: &str, value: Option<String>| {
        settings.extend(value.map(|value| (name.to_owned(), value)));
    };
    set("dtest-rs", Some(env!("CARGO_PKG_VERSION").into()));
    set("registry", Some(registry::in_use().to_string()));
    set("locked memory", Some(sys::locked_memory_limit().map_or("unlimited".into(), output::size)));
    if let Some(info) = adapter {
        set("entry", Some(info.entry.clone()));
        set("library", Some(info.library.path.clone()));
        set("provider", Some(info.library.version.clone()));
        set("transport", info.transport.clone());
        set("fabric", info.fabric.clone());
        set("cm", info.cm.clone().filter(|_| info.transport.as_deref() != Some("tcp")));
        set("MTU", info.max_datagram.map(|bytes| bytes.to_string()));
        set("parameters", parameters(node, &info.entry));
    }
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("DAPL_") || name.starts_with("DAPLRS_") {
            set(&name, Some(value.to_string_lossy().into_owned()));
        }
    }
    settings
}

/// The entry's KEY=VALUE parameters. Its other words name an address or a port, which may differ.
fn parameters(node: &Node, name: &str) -> Option<String> {
    let file = conf::as_served(None, node).ok()?;
    let (_, entry) = file.entries().find(|(_, entry)| entry.name == name)?;
    let words: BTreeSet<_> =
        entry.parameters.split_whitespace().filter(|word| word.contains('=')).collect();
    (!words.is_empty()).then(|| Vec::from_iter(words).join(" "))
}

/// Compares the nodes whose entry opened.
pub fn differences(nodes: &[NodeResult]) -> Vec<Difference<'_>> {
    let opened = || nodes.iter().enumerate().filter(|(_, node)| node.address.is_some());
    let names: BTreeSet<_> = opened().flat_map(|(_, node)| node.settings.keys()).collect();
    let mut differences = Vec::new();
    for setting in names {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (place, node) in opened() {
            groups.entry(node.settings.get(setting).map(String::as_str)).or_default().push(place);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, nodes)| (Reverse(nodes.len()), nodes[0]));
        let (usual, usual_nodes) = groups.remove(0);
        let unusual = groups.into_iter();
        differences.extend(unusual.map(|(value, nodes)| Difference {
            setting,
            nodes,
            value,
            usual,
            usual_count: usual_nodes.len(),
        }));
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minority_is_pointed_out_even_if_it_is_the_first_node() {
        let node = |settings: &[(&str, &str)]| NodeResult {
            address: Some("192.0.2.1".into()),
            settings: settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ..NodeResult::default()
        };
        let new = ("version", "2");
        let nodes = [
            node(&[("version", "1")]),
            node(&[new]),
            NodeResult::default(),
            node(&[new, ("X", "y")]),
        ];
        assert_eq!(
            differences(&nodes),
            [
                Difference {
                    setting: "X",
                    nodes: vec![3],
                    value: Some("y"),
                    usual: None,
                    usual_count: 2
                },
                Difference {
                    setting: "version",
                    nodes: vec![0],
                    value: Some("1"),
                    usual: Some("2"),
                    usual_count: 2
                },
            ]
        );
    }
}
