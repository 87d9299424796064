/* What the workloads of `overhead` share. Two endpoints of one process exchange 8-byte messages, and
 * callgrind counts only while the calls of one row run. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { BATCH = 64, SIZE = 8, SETTLE_US = 3000 };

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

/* Null during the first round of a workload, which only warms it up. */
static const char *workload;

/* Runs `call` `count` times, with `i` counting from 0, and then `check`. The calls are added to `row`,
 * unless that is null. */
#define COUNTED(row, count, call, check)                                  \
    do {                                                                  \
        const char *name = workload ? (row) : NULL;                       \
        for (int i = 0; i < (count); i++) {                               \
            if (name) { CALLGRIND_TOGGLE_COLLECT; }                       \
            long result = (call);                                         \
            if (name) { CALLGRIND_TOGGLE_COLLECT; }                       \
            EXPECT(check);                                                \
        }                                                                 \
        if (name) {                                                       \
            char label[96];                                               \
            snprintf(label, sizeof label, "%s %s %d", workload, name, count); \
            CALLGRIND_DUMP_STATS_AT(label);                               \
        }                                                                 \
    } while (0)

/* A poll that comes before its completion would spoil the figure. */
static void await_completions(int count) {
    usleep(SETTLE_US * (count + 10));
}
