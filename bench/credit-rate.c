/* The message rate of a one-way stream on two dat.conf entries, and the ratio between them.
 *
 *   credit-rate BASE_ENTRY OTHER_ENTRY ROUNDS MESSAGES
 *
 * Both ends are threads of this process, and poll. The receiver posts each receive again as soon as
 * it completes. The sender stays within AHEAD messages of that, by way of shared memory, so that the
 * stream also survives on an entry without flow control.
 */
#include <dat2/udat.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIZE = 64, RECEIVES = 256, AHEAD = 64, MOST_ROUNDS = 1000 };

#define TRY(call) check((call), #call)

struct end {
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE transfers, connection;
    DAT_EP_HANDLE ep;
    DAT_LMR_TRIPLET segment;
    char bytes[SIZE];
};

struct link {
    struct end sender, receiver;
    long messages;
    _Alignas(64) atomic_long received;
};

static void check(DAT_RETURN status, const char *what) {
    if (status != DAT_SUCCESS) {
        fprintf(stderr, "credit-rate: %s: %#x\n", what, status);
        exit(1);
    }
}

static DAT_EVD_HANDLE make_evd(struct end *end, DAT_EVD_FLAGS flags) {
    DAT_EVD_HANDLE evd;
    TRY(dat_evd_create(end->ia, RECEIVES + AHEAD, NULL, flags, &evd));
    return evd;
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    TRY(dat_evd_wait(evd, 10000000, 1, &event, &more));
    check(event.event_number == number ? DAT_SUCCESS : event.event_number, "unexpected event");
    return event;
}

static void open_end(struct end *end, char *entry) {
    DAT_EVD_HANDLE async = NULL;
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    DAT_EP_ATTR attributes = {.max_recv_dtos = RECEIVES, .max_request_dtos = AHEAD};
    TRY(dat_ia_openv(entry, 8, &async, &end->ia, 2, 0, DAT_FALSE));
    TRY(dat_pz_create(end->ia, &pz));
    end->segment = (DAT_LMR_TRIPLET){(DAT_VADDR)end->bytes, SIZE, 0};
    TRY(dat_lmr_create(end->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){end->bytes}, SIZE, pz,
                       DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &end->segment.lmr_context, NULL,
                       NULL, NULL));
    end->transfers = make_evd(end, DAT_EVD_DTO_FLAG);
    end->connection = make_evd(end, DAT_EVD_CONNECTION_FLAG);
    TRY(dat_ep_create(end->ia, pz, end->transfers, end->transfers, end->connection, &attributes,
                      &end->ep));
}

static void post_receive(struct end *end) {
    TRY(dat_ep_post_recv(end->ep, 1, &end->segment, (DAT_DTO_COOKIE){0}, 0));
}

static void open_link(struct link *link, char *entry, long messages) {
    struct end *sender = &link->sender, *receiver = &link->receiver;
    DAT_IA_ATTR adapter;
    DAT_CONN_QUAL port;
    DAT_PSP_HANDLE psp;
    link->messages = messages;
    open_end(sender, entry);
    open_end(receiver, entry);
    for (int posted = 0; posted < RECEIVES; posted++) post_receive(receiver);
    DAT_EVD_HANDLE requests = make_evd(receiver, DAT_EVD_CR_FLAG);
    TRY(dat_psp_create_any(receiver->ia, &port, requests, DAT_PSP_CONSUMER_FLAG, &psp));
    TRY(dat_ia_query(receiver->ia, NULL, DAT_IA_FIELD_ALL, &adapter, 0, NULL));
    TRY(dat_ep_connect(sender->ep, adapter.ia_address_ptr, port, DAT_TIMEOUT_INFINITE, 0, NULL, 0, 0));
    DAT_EVENT request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    TRY(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, receiver->ep, 0, NULL));
    await(sender->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    await(receiver->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

/* Takes one completion, if there is one. */
static int completes(struct end *end) {
    DAT_EVENT event;
    if (dat_evd_dequeue(end->transfers, &event) != DAT_SUCCESS) return 0;
    check(event.event_data.dto_completion_event_data.status, "a transfer failed");
    return 1;
}

static void *receive(void *argument) {
    struct link *link = argument;
    while (link->received < link->messages) {
        if (!completes(&link->receiver)) continue;
        post_receive(&link->receiver);
        link->received++;
    }
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Messages a second. */
static double stream(struct link *link) {
    struct end *end = &link->sender;
    pthread_t receiver;
    link->received = 0;
    check(pthread_create(&receiver, NULL, receive, link), "pthread_create");
    double start = now();
    for (long sent = 0, done = 0; done < link->messages; done += completes(end)) {
        if (sent < link->messages && sent - done < AHEAD && sent - link->received < AHEAD) {
            TRY(dat_ep_post_send(end->ep, 1, &end->segment, (DAT_DTO_COOKIE){0}, 0));
            sent++;
        }
    }
    pthread_join(receiver, NULL);
    return link->messages / (now() - start);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void summarise(const char *name, double *values, int count, int digits) {
    qsort(values, count, sizeof *values, ascending);
    printf("%-8s median %.*f, quartiles %.*f to %.*f, range %.*f to %.*f\n", name, digits,
           values[count / 2], digits, values[count / 4], digits, values[count - 1 - count / 4],
           digits, values[0], digits, values[count - 1]);
}

int main(int count, char **words) {
    static struct link links[2];
    static double rates[2][MOST_ROUNDS], ratios[MOST_ROUNDS];
    int rounds = count == 5 ? atoi(words[3]) : 0;
    long messages = count == 5 ? atol(words[4]) : 0;
    if (rounds < 1 || rounds > MOST_ROUNDS || messages < 1) {
        fprintf(stderr, "usage: credit-rate BASE_ENTRY OTHER_ENTRY ROUNDS MESSAGES\n");
        return 2;
    }
    for (int which = 0; which < 2; which++) {
        open_link(&links[which], words[1 + which], messages);
        stream(&links[which]); /* to warm up */
    }
    for (int round = 0; round < rounds; round++) {
        int first = round % 2;
        rates[first][round] = stream(&links[first]);
        rates[!first][round] = stream(&links[!first]);
        ratios[round] = rates[1][round] / rates[0][round];
    }
    printf("Messages a second: %d rounds of %ld x %d bytes, %d receives posted, %d in flight\n",
           rounds, messages, SIZE, RECEIVES, AHEAD);
    summarise(words[1], rates[0], rounds, 0);
    summarise(words[2], rates[1], rounds, 0);
    summarise("ratio", ratios, rounds, 3);
    return 0;
}
