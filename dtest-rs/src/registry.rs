//! Which registry this program uses, and so how dat.conf is read. With `--dat 1.2`, what is said of
//! libdat2 here and elsewhere holds for libdat.so.1.
//!
//! The dynamic linker's choice comes first, as it does for any DAT program. Only on a system that
//! has no libdat2 is the one that came with this program used.

use std::{fmt, path::PathBuf, sync::OnceLock};

use dat_conf::{Api, Dialect, Entry, Fallback};
use serde::Serialize;

use crate::{
    installation,
    sys::{self, SharedLibrary},
};

static API: OnceLock<Api> = OnceLock::new();

/// Sets the version of DAT that this program uses, before anything else is done.
pub fn choose(api: Api) {
    API.get_or_init(|| api);
}

pub fn api() -> Api {
    API.get().copied().unwrap_or(Api::CURRENT)
}

pub fn is_dat_1() -> bool {
    api() == Api::DAT_1_2
}

/// The argument that has a child process use the same version.
pub fn argument() -> String {
    format!("--dat={}", api().number())
}

/// What the registry of that version is called, and its SONAME.
pub fn names() -> (&'static str, &'static str) {
    if is_dat_1() { ("libdat", "libdat.so.1") } else { ("libdat2", "libdat2.so.2") }
}

#[derive(Serialize)]
pub struct Registry {
    /// `None` if there is no libdat2, or if it crashes as it loads.
    pub path: Option<PathBuf>,
    /// Such as "daplrs 0.1.0", or "stock 2.0.0".
    pub version: Option<String>,
    #[serde(skip)]
    pub dialect: Dialect,
    /// The dat.conf that it reads if `DAT_OVERRIDE` is not set. `None` if it has not said.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

/// Loads libdat2, which reads dat.conf at that moment. The error is the dynamic linker's.
pub fn load() -> Result<SharedLibrary, String> {
    let (_, soname) = names();
    SharedLibrary::load(soname).or_else(|error| match installation::registry(soname) {
        Some(ours) => SharedLibrary::load(&ours.to_string_lossy()),
        None => Err(error),
    })
}

/// The first call must come before any thread is started.
pub fn in_use() -> &'static Registry {
    static REGISTRY: OnceLock<Registry> = OnceLock::new();
    REGISTRY.get_or_init(identify)
}

/// Both registries name their file in their log before they read it, and ours names itself.
fn identify() -> Registry {
    const LOADED: &str = "loaded from ";
    let mut variables = vec![("DAT_DBG_TYPE", "2"), ("DAT_DBG_DEST", "1")];
    // The user's file may be a pipe, which can be read only once.
    variables.extend(std::env::var_os("DAT_OVERRIDE").map(|_| ("DAT_OVERRIDE", "/dev/null")));
    let log = sys::output_of_fork(&variables, || {
        let function = load().ok().and_then(|library| library.symbol("dat_ia_openv"));
        if let Some(path) = function.and_then(|address| sys::file_of(address.as_ptr())) {
            eprintln!("\n{LOADED}{}", path.display());
        }
    });
    let after = |words: &str| log.lines().find_map(|line| Some(line.split_once(words)?.1));
    let path = after(LOADED).and_then(|path| PathBuf::from(path).canonicalize().ok());
    let ours = after(&format!("{}: daplrs ", names().0)).and_then(|rest| rest.split(',').next());
    let stock = || Some(format!("stock {}", path.as_ref()?.to_str()?.rsplit_once(".so.")?.1));
    Registry {
        version: ours.map(|version| format!("daplrs {version}")).or_else(stock),
        dialect: if ours.is_some() { Dialect::Ours } else { Dialect::Stock },
        file: after("using config file ").map(PathBuf::from),
        path,
    }
}

impl Registry {
    /// What this registry does with `entry` if its library does not load.
    pub fn fallback(&self, entry: &Entry) -> Fallback {
        if self.dialect == Dialect::Ours { entry.fallback() } else { Fallback::None }
    }

    /// The provider that this registry loads for [`Fallback::Daplrs`].
    pub fn own_provider(&self) -> Option<String> {
        Some(dat_conf::provider_of_registry(self.path.as_ref()?)?.to_string_lossy().into_owned())
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, &self.version) {
            (Some(path), Some(version)) => write!(f, "{} ({version})", path.display()),
            (Some(path), None) => write!(f, "{}", path.display()),
            (None, _) => f.write_str("none loads"),
        }
    }
}

/// Whether the dynamic linker can load a provider's library, as libdat2 would.
pub fn can_load(library: &str) -> bool {
    const LOADS: &str = "the library loads";
    let log = sys::output_of_fork(&[("DAT_OVERRIDE", "/dev/null")], || {
        if load().and_then(|_| SharedLibrary::load(library)).is_ok() {
            eprintln!("{LOADS}");
        }
    });
    log.contains(LOADS)
}
