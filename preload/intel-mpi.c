/* What Intel MPI 2018 needs preloaded in order to start DAPL, on the stock provider too:
 * `tests/lab/baselines shim` shows both needs.
 *
 * `dtest-rs env --intel-mpi` puts this library in LD_PRELOAD, so it enters every program that a job
 * script starts. It must change nothing for any of them but Intel MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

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
