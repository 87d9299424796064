//! The parameter field of a dat.conf entry: `WHERE [PORT] [KEY=VALUE ...]`.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransportKind {
    #[default]
    Verbs,
    Tcp,
}

/// With every key at its default, our bytes on the wire are the stock provider's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// `WHERE` as it is written. The provider resolves it at each open, since addresses change.
    pub place: String,
    /// The device's port, or 0 for any.
    pub port: u8,
    pub transport: TransportKind,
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

/// The name of a value, and the change that it makes to the parameters.
type Value = (&'static str, fn(&mut Parameters));

/// Every key. After a change here, `make tables` updates the manual.
pub const KEYS: &[Key] = &[
    Key {
        name: "transport",
        values: &[
            ("verbs", |it| it.transport = TransportKind::Verbs),
            ("tcp", |it| it.transport = TransportKind::Tcp),
        ],
        help: "With verbs, the entry uses an RDMA device, and does not open without one. With tcp, \
            it speaks iWARP over an ordinary socket, with no authentication or encryption",
    },
    Key {
        name: "flow",
        values: &[("off", |it| it.credits = false), ("credits", |it| it.credits = true)],
        help: "With credits at both ends, a send on an iWARP device waits until the peer has posted \
            a receive, and the server may send first. Other fabrics ignore this key",
    },
    Key {
        name: "qp",
        values: &[("rc", |it| it.unreliable = false), ("uc", |it| it.unreliable = true)],
        help: "The type of queue pair: reliable connected (rc) or unreliable connected (uc). Only \
            InfiniBand and RoCE have uc",
    },
    Key {
        name: "extensions",
        values: &[("on", |it| it.hide_extensions = false), ("off", |it| it.hide_extensions = true)],
        help: "Whether programs are offered RDMA writes with immediate data, and atomic operations. \
            Turn them off if the peer lacks them",
    },
    Key {
        name: "crc",
        values: &[("off", |it| it.crc = false), ("on", |it| it.crc = true)],
        help: "With transport=tcp, whether this end asks for a CRC on each frame. CRCs are used if \
            either end asks for them",
    },
];

impl Key {
    /// The default comes first.
    pub fn value_names(&self) -> Vec<&'static str> {
        self.values.iter().map(|(name, _)| *name).collect()
    }

    fn apply(&self, value: &str, parameters: &mut Parameters) -> Result<(), String> {
        let Self { name, values, help } = self;
        let Some((_, set)) = values.iter().find(|(known, _)| *known == value) else {
            let names = self.value_names();
            let (others, last) = (names[..names.len() - 1].join(", "), names[names.len() - 1]);
            return Err(format!("`{name}={value}`: {name} is {others} or {last}. {help}"));
        };
        set(parameters);
        Ok(())
    }
}

impl FromStr for Parameters {
    /// What is wrong, in words for the administrator.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace().peekable();
        let place = words
            .next_if(|word| !word.contains('='))
            .ok_or("the first word must be an address, an interface, a device or `auto`")?;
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
            credits: true,
            unreliable: false,
            hide_extensions: true,
            crc: true,
        };
        assert_eq!("eth0 2 crc=on transport=tcp extensions=off flow=credits".parse(), Ok(expected));
        assert!("ib0 qp=uc".parse::<Parameters>().unwrap().unreliable);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("", "first word"),
            ("transport=tcp", "first word"),
            ("eth0 one", "port `one`"),
            ("eth0 256", "port `256`"),
            ("eth0 0 tcp", "`tcp` is not KEY=VALUE"),
            ("eth0 0 transprot=tcp", "`transprot` is not one of transport,"),
            ("eth0 0 transport=udp", "transport is verbs or tcp"),
            ("eth0 0 crc=on crc=off", "twice"),
            ("eth0 0 transport=tcp qp=uc", "needs InfiniBand or RoCE"),
        ] {
            let complaint = text.parse::<Parameters>().unwrap_err();
            assert!(complaint.contains(words), "{text:?} gave {complaint:?}");
        }
    }

    #[test]
    fn a_key_may_have_more_than_two_values() {
        let key = Key {
            name: "port",
            values: &[("a", |it| it.port = 0), ("b", |it| it.port = 1), ("c", |it| it.port = 2)],
            help: "Help",
        };
        let mut parameters = Parameters::default();
        assert_eq!(key.apply("c", &mut parameters), Ok(()));
        assert_eq!(parameters.port, 2);
        let error = key.apply("d", &mut parameters).unwrap_err();
        assert_eq!(error, "`port=d`: port is a, b or c. Help");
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
