//! One entry of dat.conf.

use std::fmt;

use crate::{Manager, variables::parse_number};

/// The library field of an entry for an installed daplrs.
pub const OUR_LIBRARY: &str = "libdaplrs.so.2";
/// libdat2 drops an entry whose name is longer.
pub const MAX_NAME: usize = 255;

/// The eight fields of a line, in their order.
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

/// The provider that an entry names, judged by the file name of its library.
#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Ours,
    /// The stock provider that uses rdma_cm, as ours does by default.
    Cma,
    /// The stock providers with connection protocols of their own.
    Scm,
    Ucm,
    Mcm,
    Other,
}

/// What our libdat2 does with an entry whose library does not load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fallback {
    /// It loads the daplrs provider that was installed with it, and gives it
    /// [`Entry::parameters_for_daplrs`].
    Daplrs,
    /// The entry is for a stock provider that daplrs cannot stand in for, for this reason.
    Refused(&'static str),
    None,
}

impl Api {
    pub const CURRENT: Self = Self { level: 'u', major: 2, minor: 0 };
    pub const DAT_1_2: Self = Self { level: 'u', major: 1, minor: 2 };

    /// Whether daplrs has a provider table and a registry for it.
    pub fn is_served(self) -> bool {
        self == Self::CURRENT || self == Self::DAT_1_2
    }

    /// Such as "2.0".
    pub fn number(self) -> String {
        format!("{}.{}", self.major, self.minor)
    }

    /// The provider version field of an entry for daplrs.
    pub fn our_version(self) -> String {
        format!("daplrs.{}", if self.major == 1 { Self::DAT_1_2 } else { Self::CURRENT }.number())
    }

    /// A missing major or minor number counts as 0, as it does for libdat2.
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
            version: Api::CURRENT.our_version(),
            parameters: parameters.into(),
            platform: String::new(),
        }
    }

    /// The same entry, served by daplrs with the same connection manager.
    pub fn moved_to(self, library: &str) -> Self {
        let parameters = self.parameters_for_daplrs();
        Self { library: library.into(), version: self.api.our_version(), parameters, ..self }
    }

    /// An entry of daplrs, for the programs of `api`.
    pub fn for_api(self, api: Api) -> Self {
        Self { api, version: api.our_version(), ..self }
    }

    /// The parameters that mean to daplrs what these mean to the entry's own library. The stock scm
    /// and ucm are chosen by their library, and read the port as a number in C syntax.
    pub fn parameters_for_daplrs(&self) -> String {
        let manager = match self.provider() {
            Provider::Scm => Manager::Scm,
            Provider::Ucm => Manager::Ucm,
            _ => return self.parameters.clone(),
        };
        let mut words: Vec<_> = self.parameters.split_whitespace().map(String::from).collect();
        if let Some(port) = words.get_mut(1)
            && let Some(number) = parse_number(port)
        {
            *port = number.to_string();
        }
        if !self.is_tcp() && !words.iter().any(|word| word.starts_with("cm=")) {
            words.push(format!("cm={}", manager.name()));
        }
        words.join(" ")
    }

    /// The connection manager, even if the parameters are otherwise malformed. `None` if it is not
    /// one that daplrs has.
    pub fn manager(&self) -> Option<Manager> {
        let is_named = |manager: &Manager| {
            let mut words = self.parameters.split_whitespace();
            words.any(|word| word.strip_prefix("cm=") == Some(manager.name()))
        };
        match self.provider() {
            Provider::Ours => {
                [Manager::Scm, Manager::Ucm].into_iter().find(is_named).or(Some(Manager::Cma))
            }
            Provider::Cma => Some(Manager::Cma),
            Provider::Scm => Some(Manager::Scm),
            Provider::Ucm => Some(Manager::Ucm),
            Provider::Mcm | Provider::Other => None,
        }
    }

    /// Accepts what libdat2 accepts. The error says why libdat2 would drop the line.
    pub fn parse(fields: &[&str]) -> Result<Self, String> {
        let [name, api, safety, default, library, version, parameters, platform] = *fields else {
            return Err(match fields.len() {
                1 => "it has 1 field, not 8".into(),
                count => format!("it has {count} fields, not 8"),
            });
        };
        let wrong = |found: &str, wanted| format!("\"{found}\" stands where {wanted} belongs");
        // libdat2 ignores any letters after a keyword, so `defaults` counts as `default`.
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

    /// Whether `dat_registry_list_providers` returns this entry.
    pub fn is_listed(&self) -> bool {
        self.is_default && self.api.level == 'u'
    }

    /// Whether a program of `api` can open this entry.
    pub fn is_openable(&self, api: Api) -> bool {
        self.is_default && self.api == api
    }

    /// The name, API version and thread safety, by which libdat2 looks an entry up.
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

    pub fn fallback(&self) -> Fallback {
        match self.provider() {
            Provider::Other => Fallback::None,
            _ if !self.api.is_served() => Fallback::Refused("daplrs serves DAT 2.0 and 1.2 only"),
            // A path names one build of daplrs, and no other may be taken for it.
            Provider::Ours if self.library != OUR_LIBRARY => Fallback::None,
            Provider::Scm | Provider::Ucm if self.api == Api::DAT_1_2 => {
                Fallback::Refused("of the stock DAT 1.2 providers, daplrs can talk only to cma")
            }
            Provider::Ours | Provider::Cma | Provider::Scm | Provider::Ucm => Fallback::Daplrs,
            Provider::Mcm => Fallback::Refused("daplrs does not have the mcm connection manager"),
        }
    }

    /// The one version of DAT that a stock library implements, judged by its file name.
    pub fn api_of_stock_library(&self) -> Option<Api> {
        let file = self.library.rsplit('/').next().filter(|_| self.is_stock())?;
        match file.split_once(".so.")?.1.split('.').next()? {
            "1" => Some(Api::DAT_1_2),
            "2" => Some(Api::CURRENT),
            _ => None,
        }
    }

    pub fn is_stock(&self) -> bool {
        !matches!(self.provider(), Provider::Ours | Provider::Other)
    }

    /// Whether the parameters say `transport=tcp`, even if they are otherwise malformed.
    pub fn is_tcp(&self) -> bool {
        self.parameters.split_whitespace().any(|word| word == "transport=tcp")
    }

    /// The address, interface or device that the parameters begin with.
    pub fn place(&self) -> &str {
        self.parameters.split_whitespace().next().unwrap_or_default()
    }
}

/// `text` as one field of a line: in quotes if it is empty or has a blank, a quote or a `#`.
pub fn quote_if_needed(text: &str) -> String {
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
        write!(f, "{} {} ", quote_if_needed(&self.name), self.api)?;
        write!(f, "{}threadsafe {}default ", not(self.thread_safe), not(self.is_default))?;
        write!(f, "{} {} ", quote_if_needed(&self.library), quote_if_needed(&self.version))?;
        write!(f, "{} {}", quoted(&self.parameters), quoted(&self.platform))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_entry_keeps_its_manager_and_its_port() {
        for (library, before, after) in [
            ("libdaplofa.so.2", "ib0  0", "ib0  0"),
            ("libdaploscm.so.2", "mlx5_0 1", "mlx5_0 1 cm=scm"),
            ("/usr/lib64/libdaploucm.so.2", " mlx5_0\t0x2 ", "mlx5_0 2 cm=ucm"),
            ("libdaploucm.so.2", "mlx5_0 010", "mlx5_0 8 cm=ucm"),
            ("libdaploucm.so.2", "mlx5_0 1 gid=3", "mlx5_0 1 gid=3 cm=ucm"),
            ("libdaploscm.so.2", "mlx5_0 1 cm=scm", "mlx5_0 1 cm=scm"),
            (OUR_LIBRARY, "mlx5_0 1 cm=ucm", "mlx5_0 1 cm=ucm"),
        ] {
            let entry = Entry::ours("it", library, before);
            let moved = entry.clone().moved_to(OUR_LIBRARY);
            assert_eq!(moved.parameters, after);
            assert_eq!(moved.manager(), entry.manager());
            assert_eq!(after.parse().ok().map(|it: crate::Parameters| it.manager), entry.manager());
            assert_eq!(entry.fallback(), Fallback::Daplrs);
        }
    }

    #[test]
    fn of_the_stock_dat_1_2_providers_daplrs_stands_in_for_cma_alone() {
        let old = |library| Entry::ours("it", library, "ib0 0").for_api(Api::DAT_1_2);
        assert_eq!(old("libdaplcma.so.1").fallback(), Fallback::Daplrs);
        assert!(matches!(old("libdaplscm.so.1").fallback(), Fallback::Refused(_)));
        assert_eq!(old("libvendor.so.1").fallback(), Fallback::None);
        assert_eq!(old("libdaplcma.so.1").moved_to(OUR_LIBRARY).version, "daplrs.1.2");
    }

    #[test]
    fn daplrs_does_not_stand_in_for_mcm() {
        let entry = Entry::ours("it", "libdaplomcm.so.2", "mlx4_0 1");
        assert!(matches!(entry.fallback(), Fallback::Refused(why) if why.contains("mcm")));
        assert_eq!(entry.manager(), None);
    }
}
