//! The parameter field of a dat.conf entry: `WHERE [PORT] [KEY=VALUE ...]`.

use std::str::FromStr;

use Value::{Number, Word};

use crate::Subnet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransportKind {
    #[default]
    Verbs,
    Tcp,
}

/// The connection manager. Two ends can connect only if they have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manager {
    /// rdma_cm, and the same handshake on `transport=tcp`.
    #[default]
    Cma,
    /// A TCP connection for each connection.
    Scm,
    /// Unreliable datagrams on the fabric itself.
    Ucm,
}

impl Manager {
    /// As the value of `cm=`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cma => "cma",
            Self::Scm => "scm",
            Self::Ucm => "ucm",
        }
    }
}

/// With every key at its default, our bytes on the wire are the stock provider's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// `WHERE` as it is written. The provider resolves it at each open, since addresses change.
    pub place: String,
    /// The device's port, or 0 for any.
    pub port: u8,
    pub transport: TransportKind,
    pub manager: Manager,
    /// `gid=N`.
    pub gid_index: Option<u8>,
    /// `flow=credits`.
    pub credits: bool,
    /// `qp=uc`.
    pub unreliable: bool,
    /// `extensions=off`.
    pub hide_extensions: bool,
    /// `crc=on`.
    pub crc: bool,
}

/// One `KEY` of the parameters, with the values that it takes.
pub struct Key {
    pub name: &'static str,
    /// The default comes first.
    values: &'static [Value],
    /// The manual's description, without a final full stop.
    pub help: &'static str,
}

/// What a key may be set to, with the change that this makes to the parameters.
enum Value {
    Word(&'static str, fn(&mut Parameters)),
    Number(fn(&mut Parameters, u8)),
}

/// How the manual writes a [`Value::Number`].
const NUMBERS: &str = "0..255";

/// Every key. After a change here, `make tables` updates the manual.
pub const KEYS: &[Key] = &[
    Key {
        name: "transport",
        values: &[
            Word("verbs", |it| it.transport = TransportKind::Verbs),
            Word("tcp", |it| it.transport = TransportKind::Tcp),
        ],
        help: "With verbs, the entry uses an RDMA device, and does not open without one. With tcp, \
            it speaks iWARP over an ordinary socket, with no authentication or encryption",
    },
    Key {
        name: "cm",
        values: &[
            Word("cma", |it| it.manager = Manager::Cma),
            Word("scm", |it| it.manager = Manager::Scm),
            Word("ucm", |it| it.manager = Manager::Ucm),
        ],
        help: "The connection manager, which must be the peer's too. cma uses rdma_cm. scm uses a \
            TCP connection and ucm uses unreliable datagrams: both need InfiniBand or RoCE, take a \
            device as the first word, and offer UD endpoints",
    },
    Key {
        name: "gid",
        values: &[
            Word("auto", |it| it.gid_index = None),
            Number(|it, index| it.gid_index = Some(index)),
        ],
        help: "With scm or ucm, the index of the port's GID to send from. On InfiniBand auto is 0. \
            On RoCE it is the first RoCE v2 GID that has an IPv4 address, or else a routable IPv6 \
            one, or else 0",
    },
    Key {
        name: "flow",
        values: &[Word("off", |it| it.credits = false), Word("credits", |it| it.credits = true)],
        help: "With credits at both ends, a send on an iWARP device waits until the peer has posted \
            a receive, and the server may send first. Other fabrics ignore this key",
    },
    Key {
        name: "qp",
        values: &[Word("rc", |it| it.unreliable = false), Word("uc", |it| it.unreliable = true)],
        help: "The type of queue pair: reliable connected (rc) or unreliable connected (uc). Only \
            InfiniBand and RoCE have uc",
    },
    Key {
        name: "extensions",
        values: &[
            Word("on", |it| it.hide_extensions = false),
            Word("off", |it| it.hide_extensions = true),
        ],
        help: "Whether programs are offered RDMA writes with immediate data, atomic operations and UD. \
            Turn them off if the peer lacks them",
    },
    Key {
        name: "crc",
        values: &[Word("off", |it| it.crc = false), Word("on", |it| it.crc = true)],
        help: "With transport=tcp, whether this end asks for a CRC on each frame. CRCs are used if \
            either end asks for them",
    },
];

impl Key {
    /// The default comes first.
    pub fn value_names(&self) -> Vec<&'static str> {
        let name = |value: &Value| if let Word(word, _) = value { *word } else { NUMBERS };
        self.values.iter().map(name).collect()
    }

    fn apply(&self, value: &str, parameters: &mut Parameters) -> Result<(), String> {
        let Self { name, values, help } = self;
        let mut set = |known: &Value| match known {
            Word(word, set) => (*word == value).then(|| set(parameters)),
            Number(set) => value.parse().ok().map(|number| set(parameters, number)),
        };
        values.iter().find_map(&mut set).ok_or_else(|| {
            let names = self.value_names();
            let (others, last) = (names[..names.len() - 1].join(", "), names[names.len() - 1]);
            format!("`{name}={value}`: {name} is {others} or {last}. {help}")
        })
    }
}

impl FromStr for Parameters {
    /// What is wrong, in words for the administrator.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace().peekable();
        let place = words.next_if(|word| !word.contains('=')).ok_or(
            "the first word must be an address, a subnet, an interface, a device or `auto`",
        )?;
        let subnet = Subnet::of(place)?;
        let mut parameters = Self { place: place.to_owned(), ..Self::default() };
        if let Some(port) = words.next_if(|word| !word.contains('=')) {
            parameters.port =
                port.parse().map_err(|_| format!("the port `{port}` is not from 0 to 255"))?;
        }
        let mut seen = Vec::new();
        for word in words {
            let (name, value) =
                word.split_once('=').ok_or_else(|| format!("`{word}` is not KEY=VALUE"))?;
            let key = KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
                let names: Vec<_> = KEYS.iter().map(|key| key.name).collect();
                format!("`{name}` is not one of {}", names.join(", "))
            })?;
            key.apply(value, &mut parameters)?;
            if seen.contains(&name) {
                return Err(format!("`{name}` is given twice"));
            }
            seen.push(name);
        }
        if parameters.unreliable && parameters.transport == TransportKind::Tcp {
            return Err("qp=uc needs InfiniBand or RoCE: transport=tcp is always reliable".into());
        }
        let manager = parameters.manager;
        if manager != Manager::Cma && parameters.transport == TransportKind::Tcp {
            let name = manager.name();
            return Err(format!(
                "cm={name} needs InfiniBand or RoCE: transport=tcp has no queue pair numbers to exchange"
            ));
        }
        if manager != Manager::Cma && subnet.is_some() {
            return Err(format!("cm={} takes an RDMA device, not a subnet", manager.name()));
        }
        if manager == Manager::Cma && parameters.gid_index.is_some() {
            return Err(
                "gid= needs cm=scm or cm=ucm: otherwise the IP address chooses the GID".into()
            );
        }
        Ok(parameters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_and_every_key_are_optional() {
        let bare = Parameters { place: "192.0.2.1".into(), ..Parameters::default() };
        assert_eq!("192.0.2.1".parse(), Ok(bare.clone()));
        let spelled_out = " 192.0.2.1\t0 transport=verbs flow=off qp=rc extensions=on crc=off ";
        assert_eq!(spelled_out.parse(), Ok(bare));
    }

    #[test]
    fn each_key_sets_its_own_field() {
        let expected = Parameters {
            place: "eth0".into(),
            port: 2,
            transport: TransportKind::Tcp,
            manager: Manager::Cma,
            gid_index: None,
            credits: true,
            unreliable: false,
            hide_extensions: true,
            crc: true,
        };
        assert_eq!("eth0 2 crc=on transport=tcp extensions=off flow=credits".parse(), Ok(expected));
        assert!("ib0 qp=uc".parse::<Parameters>().unwrap().unreliable);
        let Parameters { manager, gid_index, .. } = "mlx5_0 1 cm=ucm gid=3".parse().unwrap();
        assert_eq!((manager, gid_index), (Manager::Ucm, Some(3)));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("", "first word"),
            ("transport=tcp", "first word"),
            ("192.0.2.0/33", "`192.0.2.0/33` is not a subnet"),
            ("192.0.2.0/24 0 cm=ucm", "cm=ucm takes an RDMA device"),
            ("eth0 one", "port `one`"),
            ("eth0 256", "port `256`"),
            ("eth0 0 tcp", "`tcp` is not KEY=VALUE"),
            ("eth0 0 transprot=tcp", "`transprot` is not one of transport,"),
            ("eth0 0 transport=udp", "transport is verbs or tcp"),
            ("eth0 0 crc=on crc=off", "twice"),
            ("mlx5_0 1 cm=mcm", "cm is cma, scm or ucm"),
            ("mlx5_0 1 cm=scm gid=256", "gid is auto or 0..255"),
            ("mlx5_0 1 gid=1", "needs cm=scm or cm=ucm"),
            ("eth0 0 transport=tcp cm=scm", "cm=scm needs InfiniBand or RoCE"),
            ("eth0 0 transport=tcp qp=uc", "needs InfiniBand or RoCE"),
        ] {
            let complaint = text.parse::<Parameters>().unwrap_err();
            assert!(complaint.contains(words), "{text:?} gave {complaint:?}");
        }
    }

    #[test]
    fn the_first_value_of_each_key_is_its_default() {
        for key in KEYS {
            let text = format!("ib0 {}={}", key.name, key.value_names()[0]);
            assert_eq!(text.parse::<Parameters>(), "ib0".parse());
        }
    }

    #[test]
    fn the_manual_lists_every_key_as_declared() {
        let manual = include_str!("../../../docs/configuration.md");
        let man_page = include_str!("../../../docs/daplrs.7");
        for key @ Key { name, help, .. } in KEYS {
            let row = format!("| `{name}` | `{}` | {help} |", key.value_names().join("`, `"));
            assert!(manual.contains(&row), "docs/configuration.md lacks\n{row}");
            let item = format!(".B {name}={}\n{help}.", key.value_names().join("|"));
            assert!(man_page.contains(&item), "daplrs.7 lacks\n{item}");
        }
    }
}
