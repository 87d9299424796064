/* Shows the soft devices' faults with plain verbs and rdma_cm, and no DAPL provider.
 *
 *   baseline ADDRESS TRIALS CASE...       tests/lab/baselines builds it, and runs it in the guest
 *
 * Each trial has a new connection from ADDRESS to itself. A case says how many showed its fault. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <time.h>
#include <unistd.h>

#define NEED(what) ((what) ? (void)0 : (perror(#what), exit(2)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { SIZE = 4 << 20, DEPTH = 64, TIMEOUT_MS = 1000, NOTHING = -1 };
enum { RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

struct end {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_comp_channel *wakeups;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    volatile char *bytes;
};

enum speaker { NOBODY, CLIENT, SERVER };

static struct end client, server;
static struct sockaddr_in address = {.sin_family = AF_INET};
static struct ibv_pd *pd;
static enum speaker first;
static bool is_connected;

/* What the last trial saw, for the report. */
static const char *seen;

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static bool is_readable(int fd, int ms) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, ms) == 1; }

/* The type of the next event. A request's identifier becomes the end's. */
static int next_event(struct end *end) {
    struct rdma_cm_event *event;
    NEED(is_readable(end->events->fd, 20 * TIMEOUT_MS) && !rdma_get_cm_event(end->events, &event));
    int type = event->event;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) end->id = event->id;
    rdma_ack_cm_event(event);
    return type;
}

/* The next completion, or one whose status is NOTHING. */
static struct ibv_wc completion(struct end *end) {
    struct ibv_wc wc;
    for (double start = now_ms(); now_ms() < start + TIMEOUT_MS; usleep(100))
        if (ibv_poll_cq(end->cq, 1, &wc) == 1) return wc;
    return (struct ibv_wc){.status = (enum ibv_wc_status)NOTHING};
}

static bool succeeds(struct end *end) { return completion(end).status == IBV_WC_SUCCESS; }

static bool ends_otherwise(struct end *end, enum ibv_wc_status wanted) {
    enum ibv_wc_status status = completion(end).status;
    seen = (int)status == NOTHING ? "no completion" : ibv_wc_status_str(status);
    return status != wanted;
}

static struct ibv_sge piece(struct end *end, size_t offset, uint32_t length) {
    return (struct ibv_sge){(uintptr_t)end->bytes + offset, length, end->mr->lkey};
}

static void post_with_key(struct end *end, int opcode, struct ibv_sge local, size_t offset,
                          uint32_t key, int flags) {
    struct end *peer = end == &client ? &server : &client;
    /* Soft-iWARP's library reads six segments, whatever the count. */
    struct ibv_sge list[6] = {local};
    struct ibv_send_wr *refused, wr = {
        .wr_id = opcode, .sg_list = list, .num_sge = 1, .opcode = opcode, .send_flags = flags,
        .wr.rdma = {(uintptr_t)peer->bytes + offset, key}};
    ibv_post_send(end->id->qp, &wr, &refused);
}

static void post(struct end *end, int opcode, struct ibv_sge local, size_t offset, int flags) {
    struct end *peer = end == &client ? &server : &client;
    post_with_key(end, opcode, local, offset, opcode == IBV_WR_SEND ? 0 : peer->mr->rkey, flags);
}

static void post_receive(struct end *end, struct ibv_sge local) {
    struct ibv_sge list[6] = {local};
    struct ibv_recv_wr *refused, wr = {.sg_list = list, .num_sge = 1};
    NEED(!ibv_post_recv(end->id->qp, &wr, &refused));
}

/* An end's queues and memory last from one trial to the next, unless a case has freed them. */
static void equip(struct end *end) {
    if (!end->cq) {
        NEED(end->wakeups = ibv_create_comp_channel(pd->context));
        /* A queue of this size covers an mmap offset that rdma-core 44 refuses on soft-iWARP. */
        NEED(end->cq = ibv_create_cq(pd->context, 24 << 10, NULL, end->wakeups, 0));
        end->bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (!end->mr) NEED(end->mr = ibv_reg_mr(pd, (void *)end->bytes, SIZE, RIGHTS));
    struct ibv_qp_init_attr wanted = {
        .send_cq = end->cq, .recv_cq = end->cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    NEED(!rdma_create_qp(end->id, pd, &wanted));
    if (first == (end == &client ? SERVER : CLIENT)) post_receive(end, piece(end, 0, 8));
}

static struct rdma_conn_param terms = {
    .responder_resources = 4, .initiator_depth = 4, .retry_count = 7, .rnr_retry_count = 7};

static void *serve(void *unused) {
    /* On one processor, the client then runs whenever the kernel can preempt the server. */
    if (first == CLIENT) NEED(!sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}));
    NEED(next_event(&server) == RDMA_CM_EVENT_CONNECT_REQUEST);
    equip(&server);
    NEED(!rdma_accept(server.id, &terms));
    if (next_event(&server) == RDMA_CM_EVENT_ESTABLISHED && first == SERVER)
        post(&server, IBV_WR_SEND, piece(&server, 8, 8), 0, 0);
    return unused;
}

static void begin_listening(void) {
    struct rdma_cm_id *listener;
    client = server = (struct end){0};
    address.sin_port = htons(20000 + getpid() % 10000);
    NEED((client.events = rdma_create_event_channel()) && (server.events = rdma_create_event_channel()));
    NEED(!rdma_create_id(server.events, &listener, NULL, RDMA_PS_TCP));
    NEED(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 8));
    NEED(listener->verbs && (pd = ibv_alloc_pd(listener->verbs)));
}

/* `first` sends a message as soon as it is connected. */
static void connect_ends(void) {
    pthread_t thread;
    NEED(!rdma_create_id(client.events, &client.id, NULL, RDMA_PS_TCP));
    uint8_t service = 0x48;
    NEED(!rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
    NEED(!rdma_resolve_addr(client.id, NULL, (struct sockaddr *)&address, 2000));
    NEED(next_event(&client) == RDMA_CM_EVENT_ADDR_RESOLVED && !rdma_resolve_route(client.id, 2000));
    NEED(next_event(&client) == RDMA_CM_EVENT_ROUTE_RESOLVED);
    equip(&client);
    NEED(!pthread_create(&thread, NULL, serve, NULL) && !rdma_connect(client.id, &terms));
    is_connected = next_event(&client) == RDMA_CM_EVENT_ESTABLISHED;
    if (is_connected && first == CLIENT) post(&client, IBV_WR_SEND, piece(&client, 8, 8), 0, 0);
    pthread_join(thread, NULL);
    NEED(is_connected || first == SERVER);
}

static void dismiss(struct end *end) {
    struct ibv_wc wc;
    rdma_destroy_qp(end->id);
    rdma_destroy_id(end->id);
    while (ibv_poll_cq(end->cq, 1, &wc) == 1) {}
}

static void fill(struct end *end, int value, size_t length) { memset((void *)end->bytes, value, length); }

static bool holds(struct end *end, int value, size_t length) {
    return memchr((void *)end->bytes, value, length);
}

static void keep_to_processor(int index) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int cpu = 0; cpu < 2; cpu++)
        if (index < 0 || cpu == index) CPU_SET(cpu, &set);
    NEED(!sched_setaffinity(0, sizeof set, &set));
}

enum { WATCHED = 3000, WRITES = 32 };
static _Atomic int watched_round;

static void *write_in_turn(void *unused) {
    keep_to_processor(1);
    for (int round = 1; round <= WRITES; round++) {
        while (watched_round < round) {}
        fill(&client, round, WATCHED);
        post(&client, IBV_WR_RDMA_WRITE, piece(&client, 0, WATCHED), round * 8, IBV_SEND_SIGNALED);
        NEED(succeeds(&client));
    }
    return unused;
}

static bool last_word(void) {
    pthread_t thread;
    bool is_early = false;
    fill(&server, 0, 4096);
    watched_round = 0;
    NEED(!pthread_create(&thread, NULL, write_in_turn, NULL));
    keep_to_processor(0);
    for (int round = 1; round <= WRITES; round++) {
        watched_round = round;
        while (server.bytes[round * 8 + WATCHED - 1] != round) {}
        is_early |= server.bytes[round * 8] != round;
    }
    pthread_join(thread, NULL);
    keep_to_processor(-1);
    return is_early;
}

static bool window_bounds(void) {
    struct ibv_mr *mr = ibv_reg_mr(pd, (void *)server.bytes, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    NEED(mr && mw);
    struct ibv_mw_bind bind = {0, IBV_SEND_SIGNALED, {mr, (uintptr_t)server.bytes, 64, IBV_ACCESS_REMOTE_READ}};
    NEED(!ibv_bind_mw(server.id->qp, mw, &bind) && succeeds(&server));
    post_with_key(&client, IBV_WR_RDMA_READ, piece(&client, 0, 8), 1000, mw->rkey, IBV_SEND_SIGNALED);
    bool is_read = succeeds(&client);
    NEED(!ibv_dealloc_mw(mw) && !ibv_dereg_mr(mr));
    return is_read;
}

static bool server_first(void) { return !is_connected; }

/* The message must come once a second frame has, or it was lost and not overlooked. */
static bool first_frame(void) {
    if (succeeds(&server)) return false;
    post(&client, IBV_WR_RDMA_WRITE, piece(&client, 0, 8), 64, 0);
    NEED(succeeds(&server));
    return true;
}

static void *send_at_low_priority(void *unused) {
    NEED(!sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}));
    post(&client, IBV_WR_SEND, piece(&client, 0, 8192), 0, IBV_SEND_SIGNALED);
    return unused;
}

/* The server disconnects as soon as it has the message, which on one processor is within the post. */
static bool early_close(void) {
    pthread_t thread;
    struct ibv_cq *cq;
    void *context;
    /* The accept is over, so the message cannot be overlooked. */
    post_receive(&server, piece(&server, 0, 8192));
    NEED(!ibv_req_notify_cq(server.cq, 0) && !pthread_create(&thread, NULL, send_at_low_priority, NULL));
    NEED(!ibv_get_cq_event(server.wakeups, &cq, &context) && succeeds(&server) && !rdma_disconnect(server.id));
    pthread_join(thread, NULL);
    return ends_otherwise(&client, IBV_WC_SUCCESS);
}

/* Returns when the server has placed all that the client has posted. */
static void settle(void) {
    post(&client, IBV_WR_RDMA_READ, piece(&client, SIZE - 8, 8), SIZE - 8, IBV_SEND_SIGNALED);
    NEED(succeeds(&client));
}

static bool lent_pages(void) {
    enum { LENGTH = 16 << 10 };
    fill(&client, 1, LENGTH);
    post(&client, IBV_WR_RDMA_WRITE, piece(&client, 0, LENGTH), 0, 0);
    post(&client, IBV_WR_RDMA_WRITE, piece(&client, 0, 8), LENGTH, IBV_SEND_SIGNALED);
    NEED(succeeds(&client));
    fill(&client, 2, LENGTH);
    settle();
    return holds(&server, 2, LENGTH);
}

static void free_region(struct end *end) {
    NEED(!ibv_dereg_mr(end->mr));
    end->mr = NULL;
}

/* Starts a long read by the client, and returns when its first bytes have come. */
static void begin_long_read(void) {
    fill(&server, 1, SIZE);
    fill(&client, 0, SIZE);
    post(&client, IBV_WR_RDMA_READ, piece(&client, 0, SIZE), 0, IBV_SEND_SIGNALED);
    while (!client.bytes[0]) {}
}

static bool freed_source(void) {
    begin_long_read();
    free_region(&server);
    fill(&server, 2, SIZE);
    completion(&client);
    return holds(&client, 2, SIZE);
}

static bool freed_sink(void) {
    begin_long_read();
    free_region(&client);
    bool was_placed = client.bytes[SIZE - 1];
    completion(&client);
    return !was_placed && client.bytes[SIZE - 1];
}

/* The reads queue behind one another, so the empty ones reuse the entries of others. */
static bool empty_read(void) {
    for (int round = 0; round < 8; round++) {
        for (int index = 0; index < 3; index++)
            post(&client, IBV_WR_RDMA_READ, piece(&client, 0, index == 2 ? 0 : index ? 8 : 1 << 17), 0,
                 IBV_SEND_SIGNALED);
        for (int index = 0; index < 3; index++)
            if (ends_otherwise(&client, IBV_WC_SUCCESS)) return true;
    }
    return false;
}

static bool read_overtaken(void) {
    post(&client, IBV_WR_RDMA_READ, piece(&client, 0, 1 << 18), 0, IBV_SEND_SIGNALED);
    post(&client, IBV_WR_RDMA_WRITE, piece(&client, SIZE - 8, 8), SIZE - 8, IBV_SEND_SIGNALED);
    bool is_overtaken = completion(&client).wr_id == IBV_WR_RDMA_WRITE;
    NEED(succeeds(&client));
    return is_overtaken;
}

static bool crossed_fences(void) {
    struct end *ends[] = {&client, &server};
    for (int index = 0; index < 2; index++) {
        post(ends[index], IBV_WR_RDMA_READ, piece(ends[index], 0, 8), 8, 0);
        post(ends[index], IBV_WR_RDMA_WRITE, piece(ends[index], 16, 8), 24, IBV_SEND_SIGNALED | IBV_SEND_FENCE);
    }
    return ends_otherwise(&client, IBV_WC_SUCCESS);
}

static bool solicited(void) {
    struct ibv_cq *cq;
    void *context;
    post_receive(&server, piece(&server, 0, 8));
    NEED(!ibv_req_notify_cq(server.cq, 1));
    post(&client, IBV_WR_SEND, piece(&client, 0, 8), 0, IBV_SEND_SOLICITED);
    NEED(succeeds(&server));
    if (!is_readable(server.wakeups->fd, TIMEOUT_MS / 5)) return true;
    NEED(!ibv_get_cq_event(server.wakeups, &cq, &context));
    return false;
}

static bool refused_read(void) {
    post_with_key(&client, IBV_WR_RDMA_READ, piece(&client, 0, 8), SIZE, server.mr->rkey, IBV_SEND_SIGNALED);
    return ends_otherwise(&client, IBV_WC_REM_ACCESS_ERR);
}

static bool bad_local_key(void) {
    struct ibv_sge local = piece(&client, 0, 4096);
    free_region(&client);
    post_receive(&server, piece(&server, 0, 4096));
    post(&client, IBV_WR_SEND, local, 0, IBV_SEND_SIGNALED);
    return ends_otherwise(&client, IBV_WC_LOC_PROT_ERR);
}

static bool short_receive(void) {
    post_receive(&server, piece(&server, 0, 100));
    post(&client, IBV_WR_SEND, piece(&client, 0, 101), 0, 0);
    return ends_otherwise(&server, IBV_WC_LOC_LEN_ERR);
}

static bool unmarked(void) {
    char command[100];
    snprintf(command, sizeof command, "ss -Htn --tos dport = :%d | grep -q tos:0x48", ntohs(address.sin_port));
    return system(command) != 0;
}

static const struct {
    const char *name;
    bool (*shows_fault)(void);
    enum speaker first;
    const char *fault;
} cases[] = {
    {"last-word", last_word, NOBODY, "a write's last byte is placed before its first"},
    {"window-bounds", window_bounds, NOBODY, "a window's key reads outside its range"},
    {"server-first", server_first, SERVER, "the connect fails if the server sends at once"},
    {"first-frame", first_frame, CLIENT, "the client's first message arrives only with its second"},
    {"early-close", early_close, NOBODY, "a send that arrived fails if its receiver disconnects at once"},
    {"lent-pages", lent_pages, NOBODY, "an unsignalled write carries bytes stored after a later completion"},
    {"freed-source", freed_source, NOBODY, "a read fetches bytes stored after their region was freed"},
    {"freed-sink", freed_sink, NOBODY, "a read is placed after its region was freed"},
    {"empty-read", empty_read, NOBODY, "a read of no bytes fails behind others"},
    {"read-overtaken", read_overtaken, NOBODY, "a write completes before an earlier read"},
    {"crossed-fences", crossed_fences, NOBODY, "two ends that read and then fence wait for each other"},
    {"solicited", solicited, NOBODY, "a solicited message raises no event"},
    {"refused-read", refused_read, NOBODY, "a refused read gives no remote access error"},
    {"bad-local-key", bad_local_key, NOBODY, "a bad local key gives no local protection error"},
    {"short-receive", short_receive, NOBODY, "too short a receive gives no local length error"},
    
    {"unmarked", unmarked, NOBODY, "the TCP socket lacks the type of service that was asked for"},
};

static void run(size_t index, int trials) {
    int faults = 0;
    const char *status = NULL;
    first = cases[index].first;
    for (int trial = 0; trial < trials; trial++) {
        seen = NULL;
        connect_ends();
        if (cases[index].shows_fault()) faults++, status = seen;
        dismiss(&client);
        dismiss(&server);
    }
    printf("%-15s %4d of %-4d %s%s%s\n", cases[index].name, faults, trials, cases[index].fault,
           status ? ": " : "", status ? status : "");
    fflush(stdout);
}

int main(int count, char **arguments) {
    if (count < 4 || inet_pton(AF_INET, arguments[1], &address.sin_addr) != 1) {
        fputs("usage: baseline ADDRESS TRIALS CASE...\n", stderr);
        for (size_t index = 0; index < COUNT(cases); index++)
            fprintf(stderr, "  %-15s %s\n", cases[index].name, cases[index].fault);
        return 2;
    }
    /* Soft-iWARP raises it in a post whose peer has gone. */
    signal(SIGPIPE, SIG_IGN);
    begin_listening();
    for (int named = 3; named < count; named++) {
        size_t index = 0;
        while (index < COUNT(cases) && strcmp(cases[index].name, arguments[named])) index++;
        NEED(index < COUNT(cases));
        run(index, atoi(arguments[2]));
    }
}
