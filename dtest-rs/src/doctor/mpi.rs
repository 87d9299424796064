//! The `I_MPI_*` variables, held against the entries that work.

use dat_conf::{Api, ConfFile, variables::DAPLRS_MPI_IGNORE_MEMLOCK};

use super::{Finding, Level, entries::Usable};
use crate::{conf, installation::PRELOAD, intel_mpi::*, registry, sys};

const ENV: &str = "eval \"$(dtest-rs env --intel-mpi)\"";

/// The variables that are judged here, and others whose names are close to theirs.
const KNOWN: [&str; 14] = [
    FABRICS,
    FABRICS_LIST,
    FALLBACK,
    PROVIDER,
    PROVIDER_LIST,
    UD,
    UD_PROVIDER,
    DAT_LIBRARY,
    BUFFER_SIZE,
    DIRECT_COPY_THRESHOLD,
    SPIN_COUNT,
    WAIT_MODE,
    "I_MPI_PMI_LIBRARY",
    "I_MPI_DAPL_BUFFER_NUM",
];

/// An error among these keeps Intel MPI from starting on DAPL. `names` are all the variables'.
pub fn check(names: &[String], file: &ConfFile, usable: &[Usable]) -> Vec<Finding> {
    let job = Job { file, usable };
    let mut findings: Vec<_> = names.iter().filter_map(|name| slip(name)).collect();
    findings.extend(fabrics());
    findings.extend(job.registry());
    let list = setting(PROVIDER_LIST);
    match (&list, setting(PROVIDER)) {
        (Some(list), single) => {
            findings.extend(list.split(',').map(|name| job.entry(PROVIDER_LIST, name)));
            let text = format!("has no effect, since {PROVIDER_LIST} is set");
            findings.extend(single.map(|_| about(Level::Warning, PROVIDER, text)));
        }
        (None, single) => findings.extend(single.map(|name| job.entry(PROVIDER, &name))),
    }
    findings.extend(job.datagrams());
    if is_on(FALLBACK) {
        let text = "lets a job go on silently with another entry or fabric if its own fails";
        findings.push(about(Level::Warning, FALLBACK, text));
    }
    if is_on(WAIT_MODE) {
        findings.push(about(Level::Warning, WAIT_MODE, WAIT_MODE_FAULT));
    }
    let asks_for_dapl = match setting(FABRICS) {
        Some(fabrics) => is_dapl_between_nodes(&fabrics),
        None => names.iter().any(|name| name.starts_with("I_MPI_DAPL_")),
    };
    if asks_for_dapl {
        findings.extend(job.preload_and_locked_memory());
    }
    findings
}

/// A finding that begins with the variable and its value.
fn about(level: Level, name: &str, text: impl AsRef<str>) -> Finding {
    let text = format!("{name}={} {}", setting(name).unwrap_or_default(), text.as_ref());
    let finding = Finding::new(level, text.trim_end());
    if level == Level::Error { finding.remedy(format!("Correct {name}")) } else { finding }
}

fn slip(name: &str) -> Option<Finding> {
    // Intel MPI has hundreds of variables, so only a name that is one letter off is suspected.
    let is_near = |known: &&str| strsim::osa_distance(&name.to_uppercase(), known) <= 1;
    let near = KNOWN.into_iter().find(is_near).filter(|_| !KNOWN.contains(&name))?;
    Some(about(Level::Warning, name, format!("may be a slip for {near}")))
}

fn fabrics() -> Option<Finding> {
    const ALL: [&str; 6] = ["shm", "dapl", "tcp", "tmi", "ofa", "ofi"];
    let fabrics = setting(FABRICS).map(|fabrics| fabrics.to_lowercase());
    let is_dapl = fabrics.as_deref().map(is_dapl_between_nodes);
    if is_dapl != Some(false) && setting(FABRICS_LIST).is_some_and(|list| !lists_dapl(&list)) {
        let level = if is_dapl.is_some() { Level::Error } else { Level::Warning };
        return Some(about(level, FABRICS_LIST, "leaves out dapl"));
    }
    Some(if is_dapl? {
        about(Level::Ok, FABRICS, "")
    } else if fabrics?.splitn(2, ':').all(|fabric| ALL.contains(&fabric)) {
        about(Level::Warning, FABRICS, "does not use DAPL between nodes; shm:dapl does")
    } else {
        about(Level::Error, FABRICS, "names no fabric of Intel MPI 2018; write shm:dapl")
    })
}

struct Job<'a> {
    file: &'a ConfFile,
    usable: &'a [Usable],
}

impl Job<'_> {
    fn registry(&self) -> Option<Finding> {
        let library = setting(DAT_LIBRARY)?;
        Some(match registry::is_registry(&library) {
            true => about(Level::Ok, DAT_LIBRARY, ""),
            false => about(Level::Error, DAT_LIBRARY, "is not a libdat2 or libdat that loads"),
        })
    }

    /// The usable entry that Intel MPI gets by this name.
    fn usable(&self, name: &str) -> Option<&Usable> {
        self.usable.iter().find(|it| it.entry.name == name && !it.entry.thread_safe)
    }

    /// Judges an entry's `name` that `variable` holds.
    fn entry(&self, variable: &str, name: &str) -> Finding {
        let error = |text: String| about(Level::Error, variable, text);
        let named = || self.file.entries().filter(|(_, entry)| entry.name == name);
        let has = |api| named().any(|(_, entry)| entry.is_openable(api));
        let Some((line, first)) = named().next() else {
            let names = self.file.entries().map(|(_, entry)| entry.name.as_str());
            let hint = match conf::nearest(name, names) {
                Some(near) => format!("a slip for {near}?"),
                None => format!("{ENV} chooses one"),
            };
            return error(format!(
                "names \"{name}\", which {} lacks; {hint}",
                self.file.path.display()
            ));
        };
        let chosen = setting(DAT_LIBRARY).map(|library| api_of_registry(&library));
        let api = chosen.unwrap_or(Api::CURRENT);
        if !has(api) && first.is_default && first.api.is_served() {
            let (level, registry) = match chosen {
                Some(_) => (Level::Error, format!("{DAT_LIBRARY} names the other version's")),
                None => (Level::Warning, format!("{DAT_LIBRARY} names none")),
            };
            let text = format!(
                "names a {} entry, which needs the registry of that version, and {registry}; \
                 `dtest-rs env --intel-mpi -P {name}` sets it",
                first.api
            );
            about(level, variable, text)
        } else if has(api) && api != registry::api() {
            let text =
                format!("is for DAT {0}; `dtest-rs doctor --dat {0}` tries it", api.number());
            about(Level::Note, variable, text)
        } else if self.usable(name).is_some() {
            about(Level::Ok, variable, format!("names the entry on line {line}"))
        } else if self.usable.iter().any(|it| it.entry.name == name) {
            error("names a threadsafe entry, and Intel MPI opens only nonthreadsafe ones".into())
        } else {
            error(format!("names the entry on line {line}, which is not usable"))
        }
    }

    /// With UD, Intel MPI tries the entry of `UD_PROVIDER`, or else that of `PROVIDER`.
    fn datagrams(&self) -> Option<Finding> {
        if !is_on(UD) {
            let is_off = ["0", "off", "no", "disable"].contains(&&*setting(UD)?.to_lowercase());
            return (!is_off).then(|| about(Level::Warning, UD, "does not turn UD on; 1 does"));
        }
        let has_ud = |it: &&Usable| it.adapter.max_datagram.is_some();
        let Some(first) = self.usable.iter().find(has_ud) else {
            let text = "needs a DAT 2.0 entry with cm=ucm or cm=scm, and no usable one has UD";
            return Some(about(Level::Error, UD, text));
        };
        Some(match setting(UD_PROVIDER).or_else(|| setting(PROVIDER)) {
            Some(name) if self.usable(&name).filter(has_ud).is_none() => {
                let fit = &first.entry.name;
                let text = format!(
                    "needs an entry with UD, which \"{name}\" is not; set {UD_PROVIDER}={fit}"
                );
                about(Level::Warning, UD, text)
            }
            _ => about(Level::Ok, UD, ""),
        })
    }

    fn preload_and_locked_memory(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let is_preloaded = setting("LD_PRELOAD").is_some_and(|list| list.contains(PRELOAD));
        if !is_preloaded {
            let text = format!(
                "LD_PRELOAD lacks {PRELOAD}, without which Intel MPI 2018 crashes on a current \
                 glibc; {ENV} adds it"
            );
            findings.push(Finding::new(Level::Warning, text));
        }
        let is_ignored = is_preloaded && setting(DAPLRS_MPI_IGNORE_MEMLOCK).as_deref() == Some("1");
        if let Some(text) =
            refuses_locked_memory(sys::locked_memory_limit()).filter(|_| !is_ignored)
        {
            let chosen = setting(PROVIDER).map_or(self.usable.first(), |name| self.usable(&name));
            let (text, remedy) = match chosen.is_some_and(|it| it.entry.is_tcp()) {
                true => (format!("{text}; it does so even on transport=tcp"), format!("Run {ENV}")),
                false => (text, "Lift the limit on locked memory".into()),
            };
            findings.push(Finding::new(Level::Error, text).remedy(remedy));
        }
        findings
    }
}
