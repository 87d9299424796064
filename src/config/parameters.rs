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
    /// `WHERE`, unresolved: addresses come and go between opens.
    pub place: String,
    /// The device's port, or 0 for any.
    pub port: u8,
    pub transport: TransportKind,
    pub credits: bool,
    pub unreliable: bool,
    pub hide_extensions: bool,
    pub crc: bool,
}

/// A key has two values, the default first.
struct Key {
    name: &'static str,
    values: [&'static str; 2],
    help: &'static str,
    /// Told whether the second value was chosen.
    set: fn(&mut Parameters, bool),
}

const KEYS: [Key; 5] = [
    Key {
        name: "transport",
        values: ["verbs", "tcp"],
        help: "An RDMA device, or the built-in iWARP over an ordinary socket. Never a silent fallback",
        set: |to, tcp| to.transport = if tcp { TransportKind::Tcp } else { TransportKind::Verbs },
    },
    Key {
        name: "flow",
        values: ["off", "credits"],
        help: "On iWARP devices: hold work until the peer can take it",
        set: |to, credits| to.credits = credits,
    },
    Key {
        name: "qp",
        values: ["rc", "uc"],
        help: "Reliable or unreliable connected queue pairs. Only InfiniBand and RoCE have the latter",
        set: |to, unreliable| to.unreliable = unreliable,
    },
    Key {
        name: "extensions",
        values: ["on", "off"],
        help: "Offer immediates and atomics, or hide them for a peer that lacks them",
        set: |to, hide| to.hide_extensions = hide,
    },
    Key {
        name: "crc",
        values: ["off", "on"],
        help: "On the TCP transport: ask for the MPA CRC. A peer's request is always honoured",
        set: |to, crc| to.crc = crc,
    },
];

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
                format!("`{name}` is not one of {}", KEYS.map(|key| key.name).join(", "))
            })?;
            let [default, other] = key.values;
            if value != default && value != other {
                return Err(format!("`{word}`: {name} is {default} or {other}. {}", key.help));
            }
            if seen.contains(&name) {
                return Err(format!("`{name}` is given twice"));
            }
            seen.push(name);
            (key.set)(&mut parameters, value == other);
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
    fn the_manual_lists_every_key_as_declared() {
        let manual = include_str!("../../docs/configuration.md");
        for Key { name, values: [default, other], help, .. } in KEYS {
            let row = format!("| `{name}` | `{default}`, `{other}` | {help} |");
            assert!(manual.contains(&row), "docs/configuration.md lacks\n{row}");
            let item = format!(".B {name}={default}|{other}\n{help}.");
            assert!(include_str!("../../docs/daplrs.7").contains(&item), "daplrs.7 lacks\n{item}");
        }
    }
}
