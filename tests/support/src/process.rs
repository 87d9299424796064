//! This process, from outside the provider: what it uses, what it logs, and what it runs under.

use std::{
    collections::HashMap,
    env,
    ffi::CString,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, RawFd},
        unix::{ffi::OsStringExt, fs::FileExt},
    },
    path::PathBuf,
    process::Command,
    thread,
    time::Duration,
};

use crate::{MIB, eventually, library};

/// Asserts that, for a third of a second, the threads of a process (other than the caller) neither
/// spin nor keep waking.
#[track_caller]
pub fn assert_idle(pid: u32) {
    const WINDOW: Duration = Duration::from_millis(333);
    let caller = fs::canonicalize("/proc/thread-self").unwrap();
    // Each thread's nanoseconds and turns. A thread may end at any time.
    let usage = || -> HashMap<_, _> {
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|it| it.unwrap().path());
        let read = |task: PathBuf| {
            let stat = fs::read_to_string(task.join("schedstat")).ok()?;
            let fields: Vec<u64> = stat.split_whitespace().map(|it| it.parse().unwrap()).collect();
            Some((task, [fields[0], fields[2]]))
        };
        tasks.filter(|task| *task != caller).filter_map(read).collect()
    };
    let before = usage();
    assert!(before.values().any(|it| *it != [0, 0]), "this kernel keeps no scheduler statistics");
    thread::sleep(WINDOW);
    let after = usage();
    let growth = |field: usize| -> u64 {
        after.iter().map(|(task, it)| it[field] - before.get(task).map_or(0, |it| it[field])).sum()
    };
    let (time, runs) = (Duration::from_nanos(growth(0)), growth(1));
    assert!(time < WINDOW / 10 && runs <= 10, "{time:?} of CPU in {runs} turns while idle");
}

pub fn is_readable(fd: RawFd, within: Duration) -> bool {
    let mut watched = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: one entry is passed.
    assert!(unsafe { libc::poll(&mut watched, 1, within.as_millis() as i32) } >= 0);
    assert_eq!(watched.revents & !libc::POLLIN, 0);
    watched.revents != 0
}

/// What a leak would raise.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub descriptors: usize,
    pub threads: usize,
    /// Bytes in use on the C heap, which Rust's allocator uses too.
    pub heap: usize,
    pub mappings: usize,
}

impl Footprint {
    pub fn now() -> Self {
        let count = |folder| fs::read_dir(folder).unwrap().count();
        // SAFETY: it has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        Self {
            descriptors: count("/proc/self/fd"),
            threads: count("/proc/self/task"),
            heap: heap.uordblks + heap.hblkhd,
            mappings: fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
        }
    }

    /// Asserts that nothing has grown since, but the heap by `slack` bytes.
    #[track_caller]
    pub fn assert_flat(self, slack: usize) {
        // A joined thread stays listed for a moment.
        eventually(|| fs::read_dir("/proc/self/task").unwrap().count() <= self.threads);
        let now = Self::now();
        let flat = now.descriptors == self.descriptors && now.heap <= self.heap + slack;
        assert!(flat && now.mappings <= self.mappings + 8, "{self:?} became {now:?}");
    }
}

/// Asserts that `round` leaks nothing, by running it five times `batch` times. Pools and tables grow
/// now and then, but a leak grows the heap in every batch.
#[track_caller]
pub fn assert_no_leak(batch: usize, round: impl Fn()) {
    let [first, later @ ..] = [(); 5].map(|()| {
        (0..batch).for_each(|_| round());
        Footprint::now()
    });
    first.assert_flat(MIB / 4);
    let stood_still = later.windows(2).any(|pair| pair[1].heap < pair[0].heap + 8 * batch);
    assert!(stood_still, "{later:?}");
}

/// All that this test has written to standard error, where the provider logs.
pub fn log() -> String {
    let file = File::from(io::stderr().as_fd().try_clone_to_owned().unwrap());
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// Asserts that exactly one line of the log has all these words.
#[track_caller]
pub fn logged_once(words: &[&str]) {
    assert_eq!(times_logged(words), 1, "lines with {words:?}");
}

pub fn times_logged(words: &[&str]) -> usize {
    log().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
}

/// Only while no IA is open.
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: with no IA open, a test has one thread.
    unsafe { env::set_var(name, value) };
}

/// Sets the soft limit, as `ulimit -S` does.
pub fn set_limit(resource: libc::__rlimit_resource_t, value: u64) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid structure.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: value, ..limit }), 0);
    }
}

/// Maps the provider ahead of libdat2. That opens no device and starts no thread.
pub fn load_provider() {
    let path = CString::new(library().into_os_string().into_vec()).unwrap();
    // SAFETY: the path ends in NUL, and so does the message of a failure.
    unsafe {
        let loaded = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        assert!(!loaded.is_null(), "{}: run `make` first", crate::text(libc::dlerror()));
    }
}

/// Runs a program that must succeed, and gives its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
