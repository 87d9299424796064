/* The MPI program that the benchmarks time, on two ranks. For each SIZE it prints a mean in microseconds.
 * A median would hide rare stalls. A tenth as many rounds go first, to warm up.
 *
 *   mpi pingpong SIZE...          half a round trip
 *   mpi exchange SIZE...          both ranks send two messages at once, and receive two
 *   mpi allreduce SIZE...         a sum of doubles
 *   mpi stream SIZE...            one of 1,000 messages that go one way
 *   mpi threaded-stream SIZE...   the same under MPI_THREAD_MULTIPLE */
#define _GNU_SOURCE
#include <mpi.h>
#include <string.h>

#include "common.h"

enum { MOST_ROUNDS = 2000, STREAM = 1000, LARGEST = 4 << 20 };

static int rank;
static char *outbox, *inbox;

static void send(int size) { MPI_Send(outbox, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD); }
static void receive(int size) { MPI_Recv(inbox, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void pingpong(int size) {
    if (rank == 0) send(size);
    receive(size);
    if (rank == 1) send(size);
}

static void exchange(int size) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < 2; i++)
        MPI_Isend(outbox + i * size, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &requests[i]);
    receive(size);
    receive(size);
    MPI_Waitall(2, requests, statuses);
}

static void allreduce(int size) {
    MPI_Allreduce(outbox, inbox, size / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void stream(int size) {
    for (int i = 0; i < STREAM; i++)
        rank == 0 ? send(size) : receive(size);
    MPI_Barrier(MPI_COMM_WORLD);
}

static const struct mode {
    const char *name;
    void (*round)(int size);
    /* What a round's time is divided by. */
    int parts, threads;
} modes[] = {
    {"pingpong", pingpong, 2, MPI_THREAD_SINGLE},
    {"exchange", exchange, 1, MPI_THREAD_SINGLE},
    {"allreduce", allreduce, 1, MPI_THREAD_SINGLE},
    {"stream", stream, STREAM, MPI_THREAD_SINGLE},
    {"threaded-stream", stream, STREAM, MPI_THREAD_MULTIPLE},
};

int main(int argc, char **argv) {
    const struct mode *mode = modes;
    int granted;
    EXPECT(argc > 2);
    while (strcmp(mode->name, argv[1]))
        EXPECT(++mode < modes + sizeof modes / sizeof *modes);
    MPI_Init_thread(NULL, NULL, mode->threads, &granted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    outbox = malloc(3 * LARGEST), inbox = outbox + 2 * LARGEST;
    EXPECT(outbox && granted >= mode->threads);
    memset(outbox, 0, 3 * LARGEST);
    for (int argument = 2; argument < argc; argument++) {
        int size = atoi(argv[argument]), count = MOST_ROUNDS * 32768.0 / (32768 + size) + 15;
        EXPECT(size <= LARGEST);
        if (mode->round == stream) count = 15;
        for (int i = 0; i <= count / 10; i++)
            mode->round(size);
        double started = now();
        for (int i = 0; i < count; i++)
            mode->round(size);
        if (rank == 0) printf("%f\n", (now() - started) / count / mode->parts * 1e6);
    }
    return MPI_Finalize();
}
