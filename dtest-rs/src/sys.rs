//! The few calls into the C library that `std` lacks.

use std::{
    env,
    ffi::{CStr, CString, OsStr, OsString, c_int, c_void},
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsRawFd, RawFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command},
    ptr::{self, NonNull},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::failure::{Context, Failure, Kind, Result};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes the first SIGINT, SIGTERM or SIGHUP end the current wait. A second one kills.
pub fn catch_interrupts() {
    extern "C" fn note(_: c_int) {
        INTERRUPTED.store(true, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler only stores to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
                continue; // under nohup
            }
            action.sa_sigaction = note as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.load(Relaxed) {
        return Err(Failure::of(Kind::Interrupted, "interrupted"));
    }
    Ok(())
}

/// Sleeps, unless interrupted.
pub fn pause(time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        check_interrupt()?;
        thread::sleep(left.min(Duration::from_millis(50)));
    }
    check_interrupt()
}

pub fn point_stdout_at_stderr() {
    // SAFETY: both descriptors belong to the process, and descriptor 1 stays open.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
}

/// Makes what C code prints appear at once, and survive a crash.
pub fn unbuffer_c_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is the C library's own stream, and an unbuffered one needs no buffer.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

/// Ends the process without running destructors, which could need a lock that is stuck.
pub fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}

/// Sleeps until `fd` is readable, a signal comes or the time is up.
pub fn poll_readable(fd: RawFd, time: Duration) -> Result<()> {
    let mut watched = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let milliseconds = time.as_millis().try_into().unwrap_or(c_int::MAX);
    // SAFETY: one valid `pollfd` is passed.
    if unsafe { libc::poll(&mut watched, 1, milliseconds) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error).context("poll");
        }
    }
    if watched.revents & libc::POLLNVAL != 0 {
        return Err(Failure::new(format!("cannot poll: descriptor {fd} is not open")));
    }
    Ok(())
}

/// The processor time of all threads so far.
pub fn cpu_time() -> Duration {
    // SAFETY: all zeros is a valid `rusage`, and the call fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
    time(usage.ru_utime) + time(usage.ru_stime)
}

/// The limit on locked memory in bytes, if there is one.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is to a valid `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// Takes the advisory lock on `file`, if it is free, until the file is closed.
pub fn try_lock(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open for as long as `file` is borrowed.
    match unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// If this program was started as `ld.so OPTION... PROGRAM`, those words. /proc/self/exe then names
/// the dynamic linker.
fn words_of_dynamic_linker() -> Option<Vec<OsString>> {
    let line = fs::read("/proc/self/cmdline").ok()?;
    let words = line.strip_suffix(b"\0")?.split(|&byte| byte == 0);
    let mut words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
    words.truncate((words.len() + 1).checked_sub(env::args_os().len())?);
    Some(words).filter(|words| words.len() > 1)
}

pub fn program_path() -> io::Result<PathBuf> {
    match words_of_dynamic_linker().and_then(|mut words| words.pop()) {
        Some(program) => fs::canonicalize(program),
        None => env::current_exe(),
    }
}

/// A command that runs this program again, and that does not outlive this process.
pub fn this_program() -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("find this program")?);
    command.args(words_of_dynamic_linker().into_iter().flatten().skip(1));
    // SAFETY: `prctl` is async-signal-safe, as code between fork and exec must be.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    Ok(command)
}

/// Runs `work` in a forked child that has these variables, and gives all that it prints. Its crash
/// only ends the text early. This process must have one thread.
pub fn output_of_fork(variables: &[(&str, &str)], work: impl FnOnce()) -> String {
    let mut output = Vec::new();
    let Ok((mut reader, writer)) = io::pipe() else { return String::new() };
    // SAFETY: with one thread, the child may do anything, and so may change its environment.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            point_stdout_at_stderr();
            unbuffer_c_stdout();
            variables.iter().for_each(|(name, value)| env::set_var(name, value));
            work();
            exit_now(0);
        } else if child > 0 {
            drop(writer);
            let _ = reader.read_to_end(&mut output);
            libc::waitpid(child, ptr::null_mut(), 0);
        }
    }
    String::from_utf8_lossy(&output).into_owned()
}

/// The file that holds the code at `address`.
pub fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeroes are valid for the structure, and on success it has a C string.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Whether `child` ended within the time.
pub fn ends_within(child: &mut Child, time: Duration) -> bool {
    let end = Instant::now() + time;
    while matches!(child.try_wait(), Ok(None)) {
        if Instant::now() >= end {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

/// Asks `child` to clean up and end.
pub fn terminate(child: &mut Child) {
    if matches!(child.try_wait(), Ok(None)) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    }
}

/// A shared library that stays loaded, with its symbols in the global scope.
pub struct SharedLibrary(NonNull<c_void>);

impl SharedLibrary {
    /// The error is the dynamic linker's own text.
    pub fn load(name: &str) -> std::result::Result<Self, String> {
        let name = CString::new(name).map_err(|_| "the name holds a zero byte")?;
        // SAFETY: the name is a C string. The library is libdat2 or one that dat.conf names, which
        // libdat2 would load and run as well. After a failure `dlerror` gives a C string.
        unsafe {
            NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL))
                .map(Self)
                .ok_or_else(|| CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned())
        }
    }

    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle came from `dlopen` and is never closed.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}
