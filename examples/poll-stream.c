/*
 * Copies standard input to the peer's standard output, both ways at once, in 1 MiB messages.
 * One thread waits in poll(2) for its input, its completions and its connection events together.
 *
 *   poll-stream IA_NAME                listens, and prints its port
 *   poll-stream IA_NAME ADDRESS PORT   connects
 *
 * A message is sent only against a credit, which stands for a receive that the peer has posted.
 * The client grants first, so the program also suits iWARP adapters, where the client must send
 * first and a message that finds no receive ends the connection.
 */
#include <netdb.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <dat2/udat.h>
#include <daplrs.h>

/* At most WINDOW data messages are on their way, and as many grants. */
enum { PAYLOAD = 1 << 20, WINDOW = 4, RECEIVES = 2 * WINDOW };

/* A grant if `credits` is not 0. Otherwise data; a message with no data ends the stream. */
struct message {
    uint8_t credits;
    char data[PAYLOAD];
};
enum { HEADER = offsetof(struct message, data) };

static struct {
    struct message in[RECEIVES], out[WINDOW], grant;
} memory;

static DAT_EP_HANDLE ep;
static DAT_LMR_CONTEXT key;

static unsigned credits;        /* messages that we may send */
static unsigned owed = WINDOW;  /* credits that the peer has yet to be given */
static unsigned sent, in_flight;
static size_t filled;           /* bytes in the next message */
static bool may_send, granting, input_ended, sent_end, got_end, closed;

static void die(const char *what)
{
    fprintf(stderr, "poll-stream: %s\n", what);
    exit(1);
}

static void check(DAT_RETURN status, const char *call)
{
    const char *type = "", *subtype = "";
    if (status == DAT_SUCCESS)
        return;
    dat_strerror(status, &type, &subtype);
    fprintf(stderr, "poll-stream: %s: %s %s\n", call, type, subtype);
    exit(1);
}
#define CHECK(call) check(call, #call)

static void post_receive(struct message *message)
{
    DAT_LMR_TRIPLET segment = {(uintptr_t)message, sizeof *message, key};
    CHECK(dat_ep_post_recv(ep, 1, &segment, (DAT_DTO_COOKIE){.as_ptr = message}, 0));
}

static void post_send(struct message *message, size_t size)
{
    DAT_LMR_TRIPLET segment = {(uintptr_t)message, HEADER + size, key};
    CHECK(dat_ep_post_send(ep, 1, &segment, (DAT_DTO_COOKIE){.as_ptr = message}, 0));
}

static void on_completion(const DAT_DTO_COMPLETION_EVENT_DATA *dto)
{
    struct message *message = dto->user_cookie.as_ptr;
    if (dto->status != DAT_DTO_SUCCESS)
        return; /* A connection event follows. */
    if (message == &memory.grant) {
        granting = false;
    } else if (dto->operation == DAT_DTO_SEND) {
        in_flight--;
    } else {
        size_t size = dto->transfered_length - HEADER;
        if (fwrite(message->data, 1, size, stdout) != size || fflush(stdout) != 0)
            die("cannot write the output");
        may_send = true;
        credits += message->credits;
        owed += message->credits == 0;
        got_end |= message->credits == 0 && size == 0;
        post_receive(message);
    }
}

static void on_event(const DAT_EVENT *event, bool is_client)
{
    switch (event->event_number) {
    case DAT_DTO_COMPLETION_EVENT:
        on_completion(&event->event_data.dto_completion_event_data);
        break;
    case DAT_CONNECTION_REQUEST_EVENT:
        CHECK(dat_cr_accept(event->event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
        break;
    case DAT_CONNECTION_EVENT_ESTABLISHED:
        may_send |= is_client;
        break;
    case DAT_CONNECTION_EVENT_DISCONNECTED:
        closed = true;
        break;
    default:
        die("the connection failed");
    }
}

static bool has_room(void)
{
    return !sent_end && credits > 0 && in_flight < WINDOW;
}

static void read_input(void)
{
    ssize_t size = read(STDIN_FILENO, memory.out[sent % WINDOW].data + filled, PAYLOAD - filled);
    if (size < 0)
        die("cannot read the input");
    filled += size;
    input_ended = size == 0;
}

static void send_what_is_ready(void)
{
    if (may_send && owed > 0 && !granting) {
        memory.grant.credits = owed;
        post_send(&memory.grant, 0);
        owed = 0;
        granting = true;
    }
    while (has_room() && (filled == PAYLOAD || input_ended)) {
        post_send(&memory.out[sent++ % WINDOW], filled);
        credits--;
        in_flight++;
        sent_end = filled == 0;
        filled = 0;
    }
}

/* Both streams have ended, and the peer has taken all of ours. */
static bool is_done(void)
{
    return sent_end && got_end && credits == WINDOW && owed == 0;
}

static void run(DAT_CNO_HANDLE cno, int cno_fd, bool is_client)
{
    unsigned empty_wakes = 0, most_empty_wakes = 0;
    while (!closed) {
        struct pollfd watched[] = {
            {.fd = cno_fd, .events = POLLIN},
            {.fd = has_room() ? STDIN_FILENO : -1, .events = POLLIN},
        };
        if (poll(watched, 2, -1) < 0)
            die("poll failed");
        bool worked = watched[1].revents != 0;
        if (worked)
            read_input();

        /* The descriptor stays readable until every EVD of the CNO is drained. Never read it. */
        for (;;) {
            DAT_EVD_HANDLE evd;
            DAT_EVENT event;
            CHECK(dat_cno_trigger(cno, &evd));
            if (evd == DAT_HANDLE_NULL)
                break;
            for (; dat_evd_dequeue(evd, &event) == DAT_SUCCESS; worked = true)
                on_event(&event, is_client);
        }

        send_what_is_ready();
        if (is_client && is_done())
            CHECK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
        empty_wakes = worked ? 0 : empty_wakes + 1;
        if (empty_wakes > most_empty_wakes)
            most_empty_wakes = empty_wakes;
    }
    if (!is_done())
        die("the peer left early");
    fprintf(stderr, "most empty wake-ups in a row: %u\n", most_empty_wakes);
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 4)
        die("usage: poll-stream IA_NAME [ADDRESS PORT]");
    bool is_client = argc == 4;

    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL, completions, control;
    DAT_CNO_HANDLE cno;
    DAT_FD cno_fd;
    CHECK(dat_ia_open(argv[1], 8, &async, &ia));
    CHECK(dat_cno_fd_create(ia, &cno_fd, &cno));
    CHECK(dat_evd_create(ia, RECEIVES + WINDOW + 1, cno, DAT_EVD_DTO_FLAG, &completions));
    CHECK(dat_evd_create(ia, 4, cno, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &control));

    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    CHECK(dat_pz_create(ia, &pz));
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = &memory},
                         sizeof memory, pz,
                         DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
                         DAT_VA_TYPE_VA, &lmr, &key, NULL, NULL, NULL));
    CHECK(dat_ep_create(ia, pz, completions, completions, control, NULL, &ep));
    for (int i = 0; i < RECEIVES; i++)
        post_receive(&memory.in[i]);

    if (is_client) {
        struct addrinfo *peer;
        if (getaddrinfo(argv[2], NULL, NULL, &peer) != 0)
            die("unknown address");
        CHECK(dat_ep_connect(ep, peer->ai_addr, strtoull(argv[3], NULL, 0), DAT_TIMEOUT_INFINITE, 0,
                             NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
        freeaddrinfo(peer);
    } else {
        DAT_PSP_HANDLE psp;
        DAT_CONN_QUAL port;
        CHECK(dat_psp_create_any(ia, &port, control, DAT_PSP_CONSUMER_FLAG, &psp));
        fprintf(stderr, "listening on port %llu\n", (unsigned long long)port);
    }

    run(cno, cno_fd, is_client);
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
