/* What the benchmarks' programs share. They define _GNU_SOURCE first. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) EXPECT((call) == DAT_SUCCESS)

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static inline double median(double *samples, int count) {
    qsort(samples, count, sizeof *samples, compare_doubles);
    return samples[count / 2];
}

/* Ties this thread, and those that it starts, to one of the processors that it may use. */
static inline void pin_to_processor(int index) {
    cpu_set_t set;
    EXPECT(sched_getaffinity(0, sizeof set, &set) == 0 && index < CPU_COUNT(&set));
    int cpu = 0;
    while (!CPU_ISSET(cpu, &set) || index--)
        cpu++;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    EXPECT(sched_setaffinity(0, sizeof set, &set) == 0);
}
