/* What Intel MPI 2018 needs preloaded in order to start DAPL, on the stock provider too:
 * `baselines shim` shows both. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* On a current glibc it crashes unless strtok accepts NULL on its first call. */
char *strtok(char *text, const char *separators) {
    static __thread char *rest;
    return text || rest ? strtok_r(text, separators, &rest) : NULL;
}

/* It refuses DAPL under a small locked-memory limit, even if the provider locks nothing, as on
 * transport=tcp. This changes only what it is told: the kernel's limit stays in force. */
int getrlimit(__rlimit_resource_t resource, struct rlimit *limit) {
    int result = prlimit(0, resource, NULL, limit);
    if (result == 0 && resource == RLIMIT_MEMLOCK && getenv("PROVIDER_LOCKS_NO_MEMORY"))
        limit->rlim_cur = limit->rlim_max = RLIM_INFINITY;
    return result;
}
