/* Times what a DAT program does before it connects. Each mode prints one figure.
 *
 *   setup ENTRY open                            median microseconds of dat_ia_open
 *   setup ENTRY register SIZE MAPPINGS new|old  the same of dat_lmr_create, in a process with that many more
 *                                               mappings. `old` takes away what Linux 6.11 has added
 *   setup ENTRY descriptors                     descriptors for an endpoint with three EVDs of its own */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common.h"

enum { SAMPLES = 41, ENDPOINTS = 50, PAGE = 4096 };

static DAT_IA_HANDLE open_ia(char *entry) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    OK(dat_ia_open(entry, 8, &async, &ia));
    return ia;
}

/* No other IA is open, so each sample includes what the first open of a process does but for loading
 * a provider that stays loaded. */
static double time_open(char *entry) {
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        double started = now();
        DAT_IA_HANDLE ia = open_ia(entry);
        samples[i] = now() - started;
        OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    }
    return median(samples, SAMPLES) * 1e6;
}

static void refuse_procmap_query(void) {
    const unsigned procmap_query = 0xc0686611;
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, procmap_query, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOTTY),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    EXPECT(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void *map(size_t size, int rights) {
    void *start = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    EXPECT(start != MAP_FAILED);
    return start;
}

static double time_registration(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, size_t size, int mappings) {
    DAT_REGION_DESCRIPTION memory = {.for_va = map(size, PROT_READ | PROT_WRITE)};
    double samples[SAMPLES];
    /* The kernel would merge neighbours that have the same rights. */
    for (int i = 0; i < mappings; i++)
        map(PAGE, i % 2 ? PROT_NONE : PROT_READ);
    for (int i = 0; i < SAMPLES; i++) {
        DAT_LMR_HANDLE lmr;
        DAT_LMR_CONTEXT local;
        DAT_RMR_CONTEXT remote;
        double started = now();
        OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, memory, size, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
                          &lmr, &local, &remote, NULL, NULL));
        samples[i] = now() - started;
        OK(dat_lmr_free(lmr));
    }
    return median(samples, SAMPLES) * 1e6;
}

static int descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    EXPECT(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static double count_descriptors(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz) {
    int before = 0;
    /* The first endpoint may make what all share. */
    for (int i = 0; i <= ENDPOINTS; i++) {
        DAT_EVD_HANDLE receives, requests, connections;
        DAT_EP_HANDLE ep;
        OK(dat_evd_create(ia, 32, NULL, DAT_EVD_DTO_FLAG, &receives));
        OK(dat_evd_create(ia, 32, NULL, DAT_EVD_DTO_FLAG, &requests));
        OK(dat_evd_create(ia, 8, NULL, DAT_EVD_CONNECTION_FLAG, &connections));
        OK(dat_ep_create(ia, pz, receives, requests, connections, NULL, &ep));
        if (i == 0)
            before = descriptors();
    }
    return (double)(descriptors() - before) / ENDPOINTS;
}

int main(int argc, char **argv) {
    EXPECT(argc == 3 || argc == 6);
    if (!strcmp(argv[2], "open"))
        return printf("%f\n", time_open(argv[1])) < 0;
    if (argc == 6 && !strcmp(argv[5], "old"))
        refuse_procmap_query();
    DAT_IA_HANDLE ia = open_ia(argv[1]);
    DAT_PZ_HANDLE pz;
    OK(dat_pz_create(ia, &pz));
    printf("%f\n", argc == 6 ? time_registration(ia, pz, atol(argv[3]), atoi(argv[4])) : count_descriptors(ia, pz));
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
