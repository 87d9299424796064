/* What Intel MPI 2018 needs preloaded in order to start DAPL, on the stock provider too:
 * `tests/lab/baselines shim` shows both needs. On transport=tcp it also makes Intel MPI faster.
 *
 * `dtest-rs env --intel-mpi` puts this library in LD_PRELOAD, so it enters every program that a job
 * script starts. It must change nothing for any of them but Intel MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Intel MPI passes NULL in its first call, on which the strtok of a current glibc crashes. */
char *strtok(char *text, const char *separators) {
    static char *rest;
    return text || rest ? strtok_r(text, separators, &rest) : NULL;
}

static bool is_mpi_library(const char *path) {
    return path && strncmp(basename(path), "libmpi", strlen("libmpi")) == 0;
}

static bool is_in_mpi_library(const void *code) {
    Dl_info object;
    return dladdr(code, &object) && is_mpi_library(object.dli_fname);
}

/* The second variable is an older name for the first. */
static bool is_limit_ignored(void) {
    const char *value = getenv("DAPLRS_MPI_IGNORE_MEMLOCK");
    return (value && strcmp(value, "1") == 0) || getenv("PROVIDER_LOCKS_NO_MEMORY");
}

/* Intel MPI refuses DAPL under a small locked-memory limit, even on transport=tcp, which locks
 * nothing. With DAPLRS_MPI_IGNORE_MEMLOCK=1, the MPI library is told that there is no limit. The
 * kernel's limit stays in force, and other callers, such as a shell or srun, are told the truth. */
int getrlimit(__rlimit_resource_t resource, struct rlimit *limit) {
    int result = prlimit(0, resource, NULL, limit);
    if (result != 0 || resource != RLIMIT_MEMLOCK) return result;
    if (is_limit_ignored() && is_in_mpi_library(__builtin_return_address(0)))
        limit->rlim_cur = limit->rlim_max = RLIM_INFINITY;
    return 0;
}

/* Serves the provider's sockets once, and says whether any bytes have moved. */
typedef bool yield_hook(void);
static yield_hook *_Atomic serve_sockets;

/* The code of the MPI libraries. It is looked up in advance, since a yield must not wait for the
 * dynamic loader's lock. */
enum { MAX_SEGMENTS = 16 };
static struct { uintptr_t start, size; } mpi_code[MAX_SEGMENTS];
static size_t segments;

static int note_mpi_code(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!is_mpi_library(object->dlpi_name)) return 0;
    for (int i = 0; i < object->dlpi_phnum && segments < MAX_SEGMENTS; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        mpi_code[segments].start = object->dlpi_addr + segment->p_vaddr;
        mpi_code[segments++].size = segment->p_memsz;
    }
    return 0;
}

/* The provider calls this whenever it opens a transport=tcp entry, from one thread at a time. False
 * means that no MPI library is loaded, and that the hook will not be called. */
bool daplrs_set_yield_hook(yield_hook *hook) {
    if (segments == 0) dl_iterate_phdr(note_mpi_code, NULL);
    if (segments > 0) serve_sockets = hook;
    return segments > 0;
}

static bool is_mpi_call(const void *caller) {
    for (size_t i = 0; i < segments; i++)
        if ((uintptr_t)caller - mpi_code[i].start < mpi_code[i].size) return true;
    return false;
}

/* Intel MPI waits for a message by spinning on memory and yielding. On transport=tcp the message
 * arrives only when some thread reads the socket, and waking the provider's costs several round trips.
 * So the MPI library's yields read it. Other callers may hold locks that the provider needs, as
 * allocators do. */
int sched_yield(void) {
    yield_hook *hook = serve_sockets;
    if (hook && is_mpi_call(__builtin_return_address(0)) && hook()) return 0;
    return syscall(SYS_sched_yield);
}
