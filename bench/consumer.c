/* The DAT program that the benchmarks time. It forks, and its two halves talk through one entry.
 *
 *   consumer ENTRY poll|wait|spin SIZE SECONDS IDLE   prints half a round trip in microseconds
 *   consumer ENTRY stream SIZE SECONDS 0              prints messages a second, as received
 *   consumer ENTRY scale 8 0 COUNT                    prints, for each connection, the microseconds
 *                                                     to make it and to end it, and the bytes that it
 *                                                     has allocated and that are resident
 *
 * poll and wait exchange sends. spin exchanges RDMA writes and watches the last byte, with no DAT
 * call meanwhile. IDLE more connections share the EVD and carry nothing.
 * If SERVER_NETNS names a file, the server half enters that network namespace. */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <fcntl.h>
#include <malloc.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

enum { PATIENCE_US = 60000000, IDLE_DEPTH = 16, DEPTH = 256, BURST = 100, PAGE = 4096 };
enum { SENT, RECEIVED };

static int is_server, blocks;
static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;
static DAT_EVD_HANDLE transfers, connections, requests;
static DAT_EP_HANDLE ep;
static struct { DAT_SOCK_ADDR6 address; DAT_CONN_QUAL qualifier; } server;
static DAT_LMR_TRIPLET inbox, outbox;
static DAT_RMR_TRIPLET own_inbox, peer_inbox;

static double heap(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

/* Pages that are this process's own and in use. A driver's queues are mappings of its device. */
static double resident(void) {
    char line[256];
    double kib = -1;
    FILE *status = fopen("/proc/self/smaps_rollup", "r");
    while (status && fgets(line, sizeof line, status) && sscanf(line, "Anonymous: %lf", &kib) != 1) {}
    EXPECT(kib >= 0 && fclose(status) == 0);
    return kib * 1024;
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    OK(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    EXPECT(event.event_number == number);
    return event;
}

/* The server tells the client where it listens through `pipe_ends`. */
static void set_up(char *entry, size_t size, int count, int pipe_ends[2]) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_ATTR attributes;
    DAT_LMR_HANDLE lmr;
    DAT_PSP_HANDLE psp;
    size_t half = (size + PAGE - 1) / PAGE * PAGE;
    char *memory = aligned_alloc(PAGE, 2 * half);
    EXPECT(memory);
    memset(memory, 0, 2 * half);
    OK(dat_ia_open(entry, 8, &async, &ia));
    OK(dat_ia_query(ia, &async, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
    OK(dat_pz_create(ia, &pz));
    OK(dat_evd_create(ia, 4 * DEPTH, NULL, DAT_EVD_DTO_FLAG, &transfers));
    OK(dat_evd_create(ia, 2 * count + 8, NULL, DAT_EVD_CONNECTION_FLAG, &connections));
    OK(dat_evd_create(ia, 2 * BURST, NULL, DAT_EVD_CR_FLAG, &requests));
    OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory}, 2 * half,
                      pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &inbox.lmr_context,
                      &own_inbox.rmr_context, NULL, NULL));
    inbox.virtual_address = own_inbox.virtual_address = (uintptr_t)memory;
    inbox.segment_length = own_inbox.segment_length = size;
    outbox = inbox;
    outbox.virtual_address += half;
    if (is_server) {
        memcpy(&server.address, attributes.ia_address_ptr, sizeof server.address);
        OK(dat_psp_create_any(ia, &server.qualifier, requests, DAT_PSP_CONSUMER_FLAG, &psp));
        EXPECT(write(pipe_ends[1], &server, sizeof server) == sizeof server);
    } else {
        EXPECT(read(pipe_ends[0], &server, sizeof server) == sizeof server);
    }
}

static DAT_EP_HANDLE begin_connection(int depth) {
    DAT_EP_HANDLE created;
    DAT_EP_ATTR attributes = {.max_recv_dtos = depth, .max_request_dtos = depth,
                              .max_recv_iov = 1, .max_request_iov = 1};
    OK(dat_ep_create(ia, pz, transfers, transfers, connections, &attributes, &created));
    if (is_server) {
        DAT_CR_PARAM request;
        DAT_CR_HANDLE cr =
            await(requests, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data.cr_handle;
        OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
        memcpy(&peer_inbox, request.private_data, sizeof peer_inbox);
        OK(dat_cr_accept(cr, created, sizeof own_inbox, &own_inbox));
    } else {
        OK(dat_ep_connect(created, (DAT_IA_ADDRESS_PTR)&server.address, server.qualifier, PATIENCE_US,
                          sizeof own_inbox, &own_inbox, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
    }
    return created;
}

static void connect_all(DAT_EP_HANDLE *eps, int count, int depth) {
    for (int first = 0; first < count; first += BURST) {
        int end = first + BURST < count ? first + BURST : count;
        for (int i = first; i < end; i++)
            eps[i] = begin_connection(depth);
        for (int i = first; i < end; i++) {
            DAT_EVENT event = await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
            if (!is_server)
                memcpy(&peer_inbox, event.event_data.connect_event_data.private_data, sizeof peer_inbox);
        }
    }
}

/* The next completion. The server's work ends with the client's disconnect. */
static DAT_DTO_COMPLETION_EVENT_DATA next(void) {
    DAT_EVENT event;
    if (blocks)
        event = await(transfers, DAT_DTO_COMPLETION_EVENT);
    else
        while (dat_evd_dequeue(transfers, &event) != DAT_SUCCESS) {}
    DAT_DTO_COMPLETION_EVENT_DATA done = event.event_data.dto_completion_event_data;
    if (is_server && done.status != DAT_DTO_SUCCESS)
        exit(0);
    EXPECT(done.status == DAT_DTO_SUCCESS);
    return done;
}

/* Waits for a message, replaces its receive, and returns its length. */
static size_t receive(void) {
    DAT_DTO_COMPLETION_EVENT_DATA done;
    while ((done = next()).user_cookie.as_64 != RECEIVED) {}
    OK(dat_ep_post_recv(ep, 1, &inbox, done.user_cookie, 0));
    return done.transfered_length;
}

static void post_receives(int count) {
    while (count--)
        OK(dat_ep_post_recv(ep, 1, &inbox, (DAT_DTO_COOKIE){.as_64 = RECEIVED}, 0));
}

static void post_send(int segments) {
    OK(dat_ep_post_send(ep, segments, &outbox, (DAT_DTO_COOKIE){.as_64 = SENT}, 0));
}

static volatile char *last_byte(DAT_LMR_TRIPLET box) {
    return (char *)(uintptr_t)box.virtual_address + box.segment_length - 1;
}

/* A mark of -1 tells a spinning server to end. */
static void speak(int spins, char mark) {
    if (spins) {
        *last_byte(outbox) = mark;
        OK(dat_ep_post_rdma_write(ep, 1, &outbox, (DAT_DTO_COOKIE){.as_64 = SENT}, &peer_inbox, 0));
        next();
    } else {
        post_send(1);
    }
}

static void listen_for(int spins, char mark) {
    if (!spins)
        receive();
    while (spins && *last_byte(inbox) != mark)
        if (*last_byte(inbox) == (char)-1)
            exit(0);
}

/* A tenth of the time goes first, to warm up. The result is a mean, as the peers report. */
static void ping_pong(int spins, double seconds) {
    post_receives(4);
    double begun = now(), started = 0, elapsed = 0;
    long timed = 0;
    for (long round = 0; is_server || elapsed < seconds; round++) {
        char mark = 1 + round % 100;
        if (is_server) {
            listen_for(spins, mark);
            speak(spins, mark);
            continue;
        }
        speak(spins, mark);
        listen_for(spins, mark);
        if (started) {
            timed++;
            elapsed = now() - started;
        } else if (now() - begun > seconds / 10) {
            started = now();
        }
    }
    printf("%f\n", elapsed / timed / 2 * 1e6);
    if (spins)
        speak(spins, -1);
}

/* An empty message ends the stream, and the clock runs until the server has answered it. */
static void stream(double seconds) {
    int window = inbox.segment_length > PAGE ? 8 : DEPTH / 2;
    post_receives(window);
    while (is_server)
        if (receive() == 0)
            post_send(0);
    long sent = 0;
    double started = now();
    for (; sent % 16 || now() - started < seconds; sent++) {
        if (sent >= window)
            next();
        post_send(1);
    }
    post_send(0);
    receive();
    printf("%f\n", sent / (now() - started));
}

static void scale(DAT_EP_HANDLE *eps, int count) {
    double pages_before = resident(), heap_before = heap(), started = now();
    connect_all(eps, count, IDLE_DEPTH);
    double connected = now(), bytes = heap() - heap_before, pages = resident() - pages_before;
    /* The client ends nothing before the server has seen all of it established. */
    post_receives(1);
    is_server ? post_send(0) : (void)receive();
    double ending = now();
    for (int i = 0; i < count && !is_server; i++)
        OK(dat_ep_disconnect(eps[i], DAT_CLOSE_ABRUPT_FLAG));
    for (int i = 0; i < count; i++)
        await(connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    for (int i = 0; i < count; i++)
        OK(dat_ep_free(eps[i]));
    if (is_server) {
        post_send(0);
        await(connections, DAT_CONNECTION_EVENT_DISCONNECTED);
        exit(0);
    }
    double ended = now();
    receive();
    printf("%f %f %f %f\n", (connected - started) / count * 1e6, (ended - ending) / count * 1e6,
           bytes / count, pages / count);
}

int main(int argc, char **argv) {
    EXPECT(argc == 6);
    char *mode = argv[2];
    int count = atoi(argv[5]), pipe_ends[2], status;
    DAT_EP_HANDLE *eps = calloc(count + 1, sizeof *eps);
    EXPECT(eps && pipe(pipe_ends) == 0);
    is_server = fork() == 0;
    alarm(300);
    if (is_server && getenv("SERVER_NETNS"))
        EXPECT(setns(open(getenv("SERVER_NETNS"), O_RDONLY), CLONE_NEWNET) == 0);
    blocks = !strcmp(mode, "wait") || !strcmp(mode, "scale");
    if (strcmp(mode, "scale"))
        pin_to_processor(!is_server);
    set_up(argv[1], atol(argv[3]), count, pipe_ends);
    connect_all(&ep, 1, DEPTH);
    if (!strcmp(mode, "scale")) {
        scale(eps, count);
    } else {
        connect_all(eps, count, IDLE_DEPTH);
        if (!strcmp(mode, "stream"))
            stream(atof(argv[4]));
        else
            ping_pong(!strcmp(mode, "spin"), atof(argv[4]));
    }
    OK(dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
    EXPECT(wait(&status) > 0 && status == 0);
    return 0;
}
