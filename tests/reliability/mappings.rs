//! Registration, whatever has become of the process's main thread or of a mapped file.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    process, thread,
};

use support::*;

tests![
    registration_works_after_the_main_thread_has_exited,
    a_mapping_past_the_end_of_its_file_is_refused,
    one_page_without_the_right_is_found_wherever_it_lies,
    a_hole_is_found_when_the_process_has_all_the_mappings_that_it_may,
];

/// From now on `PROCMAP_QUERY` fails in this thread, as it does before Linux 6.11.
fn refuse_procmap_query() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    const PROCMAP_QUERY: u32 = 0xc068_6611;
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    // The call's number is at offset 0, and its second argument at 24.
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_ioctl as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, 24, 0),
        step(BPF_JMP | BPF_JEQ, PROCMAP_QUERY, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOTTY as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn on_new_and_old_kernels(check: impl Fn()) {
    check();
    refuse_procmap_query();
    check();
}

fn registration_works_after_the_main_thread_has_exited() {
    let child = runner::fork(|| {
        thread::spawn(|| {
            eventually(|| fs::read_to_string("/proc/self/stat").unwrap().contains(") Z "));
            on_new_and_old_kernels(|| {
                let (client, server) = pair();
                client.tell(&server, b"no main thread");
            });
            process::exit(0);
        });
        // SAFETY: this ends only the calling thread, as `pthread_exit` does after unwinding, and
        // the other thread borrows nothing from it.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    });
    assert!(runner::wait_for(child).1.success());
}

fn one_page_without_the_right_is_found_wherever_it_lies() {
    const PAGES: usize = 5;
    let page = page_size();
    let (ia, bytes) = (Ia::open(), pattern(1, PAGES * page));
    let buffer = ia.buffer(bytes.len());
    buffer.put(0, &bytes);
    ok!(dat_lmr_free(*buffer.lmr));
    let register = |rights| ia.register(buffer.address + 1, bytes.len() - 2, rights).map(drop);
    let reading = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG;
    on_new_and_old_kernels(|| {
        for odd in (0..PAGES).map(|index| buffer.address as usize + index * page) {
            // SAFETY: no reference points into the page.
            let protect = |rights| assert_eq!(unsafe { libc::mprotect(odd as _, page, rights) }, 0);
            protect(libc::PROT_NONE);
            register(reading).unwrap_err().is(DAT_INVALID_PARAMETER);
            protect(libc::PROT_READ);
            register(DAT_MEM_PRIV_ALL_FLAG).unwrap_err().is(DAT_INVALID_PARAMETER);
            register(reading).unwrap();
            protect(libc::PROT_READ | libc::PROT_WRITE);
            register(DAT_MEM_PRIV_ALL_FLAG).unwrap();
        }
        buffer.holds(0, &bytes);
    });
}

fn a_hole_is_found_when_the_process_has_all_the_mappings_that_it_may() {
    let page = page_size();
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let pages = limit.trim().parse::<usize>().unwrap() + 8;
    let (ia, start) = (Ia::open(), map_pages(None, pages * page));
    // SAFETY: no reference points into the pages.
    let protect = |index: usize| unsafe {
        libc::mprotect((start as usize + index * page) as _, page, libc::PROT_NONE) == 0
    };
    assert!(protect(1));
    // Each page splits a mapping in three.
    assert!(!(5..pages).step_by(2).all(protect), "the limit was not reached");
    let with_hole = ia.register(start, 5 * page, DAT_MEM_PRIV_ALL_FLAG).map(drop);
    // SAFETY: as above.
    assert_eq!(unsafe { libc::munmap(start as _, pages * page) }, 0);
    with_hole.unwrap_err().is(DAT_INVALID_PARAMETER);
}

fn a_mapping_past_the_end_of_its_file_is_refused() {
    let page = page_size();
    let path = format!("/dev/shm/daplrs-test-{}", process::id());
    fs::create_dir_all("/dev/shm").unwrap();
    let file = File::create_new(&path).unwrap();
    fs::remove_file(path).unwrap();
    file.set_len(page as u64 + 1).unwrap();
    let (client, server) = pair();
    client.tell(&server, b"first");
    on_new_and_old_kernels(|| {
        for sharing in [libc::MAP_SHARED, libc::MAP_PRIVATE] {
            // Two pages that the file reaches, one that it does not, and an anonymous one.
            let start = map_pages(None, 4 * page);
            let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_FIXED);
            // SAFETY: it replaces fresh pages, into which no reference points.
            let at =
                unsafe { libc::mmap(start as _, 3 * page, rights, flags, file.as_raw_fd(), 0) };
            assert_eq!(at as u64, start);
            for privileges in [
                DAT_MEM_PRIV_ALL_FLAG,
                DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG,
            ] {
                for (offset, length) in [(0, 2 * page + 1), (2 * page + 5, 1), (0, 4 * page)] {
                    let refused = server.ia.register(start + offset as u64, length, privileges);
                    refused.unwrap_err().is(DAT_INVALID_PARAMETER);
                }
            }
            let within = server.ia.register(start, 2 * page, DAT_MEM_PRIV_ALL_FLAG).unwrap();
            let (source, end) = (client.buffer.put(0, &[sharing as u8]), 2 * page);
            client.ep.write(source, within.remote(end - 1..end), 1).ok();
            client.requests.completes(1, 1);
            eventually(|| within.peek(end - 1) == sharing as u8);
        }
    });
}
