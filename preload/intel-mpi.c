/* What Intel MPI 2018 needs preloaded in order to start DAPL, on the stock provider too:
 * `tests/lab/baselines shim` shows both needs. On transport=tcp it also makes Intel MPI faster.
 *
 * `dtest-rs env --intel-mpi` puts this library in LD_PRELOAD, so it enters every program that a job
 * script starts. It must change nothing for any of them but Intel MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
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

static bool is_in_mpi_library(const void *code) {
    Dl_info object;
    return dladdr(code, &object) && object.dli_fname &&
           strncmp(basename(object.dli_fname), "libmpi", strlen("libmpi")) == 0;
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

/* The provider stores a function here when it opens a transport=tcp entry. That serves the sockets once,
 * and says whether any bytes have moved. */
bool (*_Atomic daplrs_yield_hook)(void);

/* is_in_mpi_library is too slow for every yield, so its answers are kept. */
static bool is_mpi_call(const void *caller) {
    enum { KEPT = 16 };
    static __thread struct { const void *caller; bool is_mpi; } answers[KEPT];
    static __thread unsigned count;
    for (int i = 0; i < KEPT; i++)
        if (answers[i].caller == caller) return answers[i].is_mpi;
    answers[count % KEPT].caller = caller;
    return answers[count++ % KEPT].is_mpi = is_in_mpi_library(caller);
}

/* Intel MPI waits for a message by spinning on memory and yielding. On transport=tcp the message
 * arrives only when some thread reads the socket, and waking the provider's costs several round trips.
 * So the MPI library's yields read it. Other callers may hold locks that the provider needs, as
 * allocators do. */
int sched_yield(void) {
    bool (*serve_sockets)(void) = daplrs_yield_hook;
    if (serve_sockets && is_mpi_call(__builtin_return_address(0)) && serve_sockets()) return 0;
    return syscall(SYS_sched_yield);
}
