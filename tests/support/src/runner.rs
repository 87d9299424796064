//! Runs each test in a process of its own, so that a crash or a hang names its test, and so that a
//! test may change its environment and its limits and read its own log.
//!
//! libdat2 reads `DAT_OVERRIDE` only as it is loaded, so the runner first executes itself again.
//! From then on it only forks, since starting a program is slow in an emulated guest; the exception
//! is a test that calls [`add_entries`].
//!
//! libtest-mimic reads the command line and selects the tests. It does not run them, because it
//! would do so on threads, and a process with several threads cannot fork safely.

mod options;

use std::{
    collections::{BTreeMap, HashMap},
    env,
    fs::{self, File},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    panic,
    path::{Path, PathBuf},
    process::{self, Command, ExitCode, ExitStatus},
    time::Instant,
};

use clap::Parser;
use options::Options;

use crate::{
    ENTRY, THREADSAFE_ENTRY, adapter, call, fabric, fabric_name, is_infiniband, library,
    load_provider, repository, require_fresh_library,
};

/// The runner's folder. Being set, it also says that `DAT_OVERRIDE` is ours.
const FOLDER: &str = "DAPL_TEST_FOLDER";
/// The test that this process runs.
const RUNNING: &str = "DAPL_TEST_RUNNING";
/// The entry under test with `qp=uc`, for the survey.
const UC_ENTRY: &str = "under-test-uc";
const TIME_LIMIT_SECONDS: u32 = 120;
const TESTS_AT_ONCE: usize = 2;

#[derive(Clone, Copy)]
pub struct Test {
    /// `crate::module::function`.
    pub path: &'static str,
    pub run: fn(),
}

impl Test {
    /// `module::function`.
    pub fn name(&self) -> &'static str {
        self.path.split_once("::").unwrap().1
    }
}

/// Lists a module's tests as its `TESTS`. The compiler reports one left out as dead code.
#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[$crate::runner::Test] = &[$($crate::runner::Test {
            path: concat!(module_path!(), "::", stringify!($test)),
            run: $test,
        }),*];
    };
}

/// What a run showed.
#[derive(Default)]
pub struct Report {
    /// For each test that passed: the DAT functions it called, and whether they succeeded.
    pub passed: BTreeMap<&'static str, Vec<(String, bool)>>,
    pub failed: Vec<&'static str>,
    /// Whether the command line left some tests out.
    pub filtered: bool,
}

/// Runs the tests that the command line selects, which takes libtest's filters and options.
/// `excluded` gives the reason why a test cannot run here, and `alone` says whether it disturbs
/// others. A test also fails if it writes to standard output, or if the provider panics.
pub fn run(
    tests: &[Test],
    excluded: impl Fn(&str) -> Option<&'static str>,
    alone: impl Fn(&str) -> bool,
) -> Report {
    if let Ok(name) = env::var(RUNNING) {
        run_here(tests.iter().find(|test| test.name() == name).unwrap());
    }
    let options = Options::parse();
    let chosen: Vec<_> = tests.iter().filter(|test| options.selects(test.name())).collect();
    if options.libtest.list {
        chosen.iter().for_each(|test| println!("{}: test", test.name()));
        process::exit(0);
    }
    let mut report = Report { filtered: chosen.len() < tests.len(), ..Report::default() };
    if chosen.is_empty() {
        println!("{}: none of the {} tests is selected", fabric_name(), tests.len());
        return report;
    }
    if env::var_os(FOLDER).is_none() {
        require_fresh_library(&library());
        let folder = env::temp_dir().join(format!("daplrs-tests-{}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        restart(&folder, &folder.join("dat.conf"), &[]);
    }
    load_provider();
    crate::survey::survey(UC_ENTRY);

    let start = Instant::now();
    let usual_at_once = options.libtest.test_threads.unwrap_or(TESTS_AT_ONCE).max(1);
    let mut running = HashMap::new();
    for test in &chosen {
        if let Some(reason) = excluded(test.name()) {
            println!("excluded {}: {reason}", test.name());
            continue;
        }
        let at_once = if alone(test.name()) { 1 } else { usual_at_once };
        report.reap(&mut running, at_once - 1);
        running.insert(start_test(test), (test.name(), Instant::now()));
        report.reap(&mut running, at_once - 1);
    }
    report.reap(&mut running, 0);
    fs::remove_dir_all(env::var_os(FOLDER).unwrap()).unwrap();

    let (passed, failed) = (report.passed.len(), report.failed.len());
    report.failed.iter().for_each(|name| println!("failed: {name}"));
    let (excluded, time) = (chosen.len() - passed - failed, start.elapsed());
    println!(
        "{}: {passed} passed, {failed} failed, {excluded} excluded, {time:.1?}",
        fabric_name()
    );
    report
}

impl Report {
    /// Success if no test failed and one passed.
    ///
    /// `cargo test NAME` gives its filter to every suite, so under cargo a filter may leave nothing
    /// to run. A script that starts one suite with such a filter has a wrong name, and fails.
    pub fn exit_code(&self) -> ExitCode {
        let started_by_cargo = env::var_os("CARGO_MANIFEST_DIR").is_some();
        if !self.failed.is_empty() {
            ExitCode::FAILURE
        } else if !self.passed.is_empty() || self.filtered && started_by_cargo {
            ExitCode::SUCCESS
        } else {
            println!("FAILED   no test passed");
            ExitCode::FAILURE
        }
    }

    /// Waits until at most `left` tests run.
    fn reap(&mut self, running: &mut HashMap<i32, (&'static str, Instant)>, left: usize) {
        while running.len() > left {
            let (pid, status) = wait_for(-1);
            let Some((name, start)) = running.remove(&pid) else { continue };
            // SAFETY: the group holds only what the test started and left behind.
            unsafe { libc::killpg(pid, libc::SIGKILL) };
            let read =
                |kind| String::from_utf8_lossy(&fs::read(file_of(name, kind)).unwrap()).into();
            let [output, log, calls]: [String; 3] = ["stdout", "stderr", "calls"].map(read);
            let fault = match status.signal() {
                Some(libc::SIGALRM) => format!("still running after {TIME_LIMIT_SECONDS} s"),
                _ if !status.success() => status.to_string(),
                _ if !output.is_empty() => "wrote to standard output".into(),
                _ if log.contains("internal error") => "the provider panicked".into(),
                _ => {
                    println!("ok       {name} ({:.2} s)", start.elapsed().as_secs_f32());
                    let calls = calls.lines().filter_map(|line| line.split_once(' '));
                    let calls = calls.map(|(call, ok)| (call.into(), ok == "true"));
                    self.passed.insert(name, calls.collect());
                    continue;
                }
            };
            println!("FAILED   {name}: {fault}");
            output.lines().chain(log.lines()).for_each(|line| println!("    {line}"));
            self.failed.push(name);
        }
    }
}

fn file_of(test: &str, kind: &str) -> PathBuf {
    Path::new(&env::var_os(FOLDER).unwrap()).join(format!("{test}.{kind}"))
}

/// The path of a file that the running test may create, and that is removed after the run.
pub fn scratch(name: &str) -> PathBuf {
    file_of(&env::var(RUNNING).unwrap(), name)
}

/// Makes dat.conf also have an entry for each of these parameter strings, named by that string.
/// The test starts again from its top, so this comes first.
pub fn add_entries(parameters: &[String]) {
    let configuration = scratch("conf");
    if !configuration.exists() {
        restart(configuration.parent().unwrap(), &configuration, parameters);
    }
}

fn restart(folder: &Path, configuration: &Path, extra: &[String]) -> ! {
    let entry = |name: &str, safety: &str, parameters: &str| {
        let library = library();
        format!("{name:?} u2.0 {safety} default {library:?} daplrs.2.0 {parameters:?} \"\"\n")
    };
    let mut entries = entry(ENTRY, "nonthreadsafe", &fabric().parameters());
    entries += &entry(THREADSAFE_ENTRY, "threadsafe", &fabric().parameters());
    entries += &entry(UC_ENTRY, "nonthreadsafe", &(fabric().parameters() + " qp=uc"));
    entries.extend(extra.iter().map(|parameters| entry(parameters, "nonthreadsafe", parameters)));
    fs::write(configuration, entries).unwrap();
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(env::args_os().skip(1)).env(FOLDER, folder).env("DAT_OVERRIDE", configuration);
    // Freed blocks that a thread keeps for itself would count as in use.
    again.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    if is_infiniband() && crate::site_entry().is_none() {
        again.env("LD_PRELOAD", repository().join("target/imitate-infiniband.so"));
    }
    if !adapter().is_empty() {
        again.env("LD_PRELOAD", repository().join("target/imitate-adapter.so"));
        again.env("IMITATE_ADAPTER", adapter());
    }
    panic!("cannot start again: {}", again.exec());
}

fn start_test(test: &Test) -> i32 {
    let create = |kind| {
        let path = file_of(test.name(), kind);
        File::options().read(true).append(true).create(true).open(path).unwrap()
    };
    let [output, log, _] = ["stdout", "stderr", "calls"].map(create);
    fork(move || {
        // SAFETY: these change only the new process, which has one thread.
        unsafe {
            libc::setpgid(0, 0);
            libc::dup2(output.as_raw_fd(), libc::STDOUT_FILENO);
            libc::dup2(log.as_raw_fd(), libc::STDERR_FILENO);
            libc::alarm(TIME_LIMIT_SECONDS);
            env::set_var(RUNNING, test.name());
        }
        drop((output, log));
        run_here(test)
    })
}

fn run_here(test: &Test) -> ! {
    // Unwinding would close adapters under threads that still use them.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(101) }
    }));
    let mut calls = File::create(scratch("calls")).unwrap();
    (test.run)();
    let made: String = call::made().iter().map(|(call, ok)| format!("{call} {ok}\n")).collect();
    calls.write_all(made.as_bytes()).unwrap();
    process::exit(0)
}

/// Runs `work` in a copy of this process, and gives its id. Only while no IA is open.
pub fn fork(work: impl FnOnce()) -> i32 {
    // SAFETY: with no IA open the process has one thread, so the copy may do anything.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    if pid == 0 {
        work();
        process::exit(0);
    }
    pid
}

/// Waits for that child, or with -1 for any.
pub fn wait_for(pid: i32) -> (i32, ExitStatus) {
    let mut status = 0;
    // SAFETY: `status` is valid for the call.
    let pid = unsafe { libc::waitpid(pid, &mut status, 0) };
    assert!(pid > 0);
    (pid, ExitStatus::from_raw(status))
}
