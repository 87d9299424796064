//! One entry of dat.conf.

use std::{fmt, net::IpAddr};

use crate::{node::Node, output};

pub const OUR_LIBRARY: &str = "libdaplrs.so.2";
pub const OUR_VERSION: &str = "daplrs.2.0";
/// libdat2 drops an entry whose name is longer.
pub const MAX_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub api: Api,
    pub thread_safe: bool,
    pub is_default: bool,
    pub library: String,
    pub version: String,
    pub parameters: String,
    pub platform: String,
}

/// The second field, such as `u2.0`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Api {
    /// `u` for user space, `k` for the kernel.
    pub level: char,
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Ours,
    /// The stock provider that uses rdma_cm, as ours does.
    Cma,
    /// The stock providers with connection protocols of their own.
    Scm,
    Ucm,
    Mcm,
    Other,
}

impl Api {
    pub const CURRENT: Self = Self { level: 'u', major: 2, minor: 0 };

    /// libdat2 takes a missing number for 0.
    pub fn parse(text: &str) -> Option<Self> {
        let level = text.chars().next().filter(|level| matches!(level, 'u' | 'k'))?;
        let (major, minor) = text[1..].split_once('.').unwrap_or((&text[1..], ""));
        Some(Self { level, major: number(major)?, minor: number(minor)? })
    }
}

fn number(digits: &str) -> Option<u32> {
    if digits.is_empty() { Some(0) } else { digits.parse().ok() }
}

/// Whether `text` is a provider version such as `dapl.2.0`.
pub fn is_version(text: &str) -> bool {
    matches!(text.split('.').collect::<Vec<_>>()[..], [id, major, minor]
        if !id.is_empty() && number(major).and(number(minor)).is_some())
}

impl Entry {
    pub fn ours(name: &str, library: &str, parameters: &str) -> Self {
        Self {
            name: name.into(),
            api: Api::CURRENT,
            thread_safe: false,
            is_default: true,
            library: library.into(),
            version: OUR_VERSION.into(),
            parameters: parameters.into(),
            platform: String::new(),
        }
    }

    /// The same entry, served by daplrs.
    pub fn moved_to(self, library: &str) -> Self {
        Self { library: library.into(), version: OUR_VERSION.into(), ..self }
    }

    /// Accepts what libdat2 accepts. The error says why libdat2 would drop the line.
    pub fn parse(fields: &[&str]) -> Result<Self, String> {
        let [name, api, safety, default, library, version, parameters, platform] = *fields else {
            return Err(format!(
                "it has {}, not 8",
                output::count(fields.len(), "field", "fields")
            ));
        };
        let wrong = |found: &str, wanted| format!("\"{found}\" stands where {wanted} belongs");
        // libdat2 compares only as many letters as the keyword has.
        let choice = |found: &str, word: &str| match found.strip_prefix("non") {
            Some(rest) if rest.starts_with(word) => Ok(false),
            _ if found.starts_with(word) => Ok(true),
            _ => Err(wrong(found, format!("{word} or non{word}"))),
        };
        if name.len() > MAX_NAME {
            return Err(format!("its name is longer than {MAX_NAME} bytes"));
        }
        let entry = Self {
            name: name.into(),
            api: Api::parse(api).ok_or_else(|| wrong(api, "u2.0".into()))?,
            thread_safe: choice(safety, "threadsafe")?,
            is_default: choice(default, "default")?,
            library: library.into(),
            version: version.into(),
            parameters: parameters.into(),
            platform: platform.into(),
        };
        if !is_version(version) {
            return Err(wrong(version, "a version such as dapl.2.0".into()));
        }
        Ok(entry)
    }

    /// Whether libdat2 lists it.
    pub fn is_listed(&self) -> bool {
        self.is_default && self.api.level == 'u'
    }

    /// Whether a DAT 2.0 program can ask for it.
    pub fn is_openable(&self) -> bool {
        self.is_default && self.api == Api::CURRENT
    }

    /// What libdat2 looks an entry up by.
    pub fn key(&self) -> (&str, Api, bool) {
        (&self.name, self.api, self.thread_safe)
    }

    pub fn provider(&self) -> Provider {
        let file = self.library.rsplit('/').next().unwrap_or_default();
        match file.split('.').next().unwrap_or_default() {
            "libdaplrs" => Provider::Ours,
            "libdaplofa" | "libdaplcma" => Provider::Cma,
            "libdaploscm" | "libdaplscm" => Provider::Scm,
            "libdaploucm" => Provider::Ucm,
            "libdaplomcm" => Provider::Mcm,
            _ => Provider::Other,
        }
    }

    pub fn is_stock(&self) -> bool {
        !matches!(self.provider(), Provider::Ours | Provider::Other)
    }

    pub fn is_tcp(&self) -> bool {
        self.parameters.split_whitespace().any(|word| word == "transport=tcp")
    }

    /// The address, interface or device that the parameters begin with.
    pub fn place(&self) -> &str {
        self.parameters.split_whitespace().next().unwrap_or_default()
    }

    /// What the entry needs and this node lacks. This spares an open, which for the stock provider
    /// can mean a wait for a name server.
    pub fn missing_hardware(&self, node: &Node) -> Option<String> {
        let (place, provider) = (self.place(), self.provider());
        let is_device = node.device(place).is_some();
        let is_address = |address: IpAddr| {
            address.is_loopback()
                || matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
                || node.interfaces.iter().any(|i| i.addresses.contains(&address))
        };
        let short = |name: &str| name.split('.').next().map(str::to_lowercase);
        let is_on_network = node.interface(place).is_some()
            || place.split('%').next().is_some_and(|ip| ip.parse().is_ok_and(is_address))
            || short(place) == short(&node.host_name);
        let (is_here, kinds) = match provider {
            Provider::Other => return None,
            // The provider's own account of bad parameters is better than ours.
            Provider::Ours if place.is_empty() || place.contains('=') => return None,
            Provider::Ours => {
                (is_on_network || is_device || place == "auto", "interface, address or device")
            }
            Provider::Cma => (is_on_network, "interface or address"),
            Provider::Scm | Provider::Ucm | Provider::Mcm => (is_device, "RDMA device"),
        };
        if node.devices.is_empty() && !(provider == Provider::Ours && self.is_tcp()) {
            return Some(format!("this host has no RDMA device for \"{place}\""));
        }
        (!is_here).then(|| format!("this host has no {kinds} \"{place}\""))
    }
}

/// A field, in quotes if it needs them.
pub fn field(text: &str) -> String {
    let is_plain = !text.is_empty() && !text.contains([' ', '\t', '"', '#']);
    if is_plain { text.to_owned() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}.{}", self.level, self.major, self.minor)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let not = |yes| if yes { "" } else { "non" };
        write!(f, "{} {} ", field(&self.name), self.api)?;
        write!(f, "{}threadsafe {}default ", not(self.thread_safe), not(self.is_default))?;
        write!(f, "{} {} ", field(&self.library), field(&self.version))?;
        write!(f, "{} {}", quoted(&self.parameters), quoted(&self.platform))
    }
}
