/* The message rate of a one-way stream on two dat.conf entries, and the ratio between them.
 *
 *   credit-rate BASE_ENTRY OTHER_ENTRY ROUNDS MESSAGES
 *
 * Both ends are threads of this process, and poll on a processor each. The receiver posts each
 * receive again as soon as it completes. The sender stays within AHEAD messages of that, by way of
 * shared memory, so that the stream also survives on an entry without flow control.
 */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "common.h"

enum { SIZE = 64, RECEIVES = 256, AHEAD = 64, MOST_ROUNDS = 1000, LINKS = 8 };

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
    double seconds;
    _Alignas(64) atomic_long received;
};

static pthread_barrier_t start;

static DAT_EVD_HANDLE make_evd(struct end *end, DAT_EVD_FLAGS flags) {
    DAT_EVD_HANDLE evd;
    OK(dat_evd_create(end->ia, RECEIVES + AHEAD, NULL, flags, &evd));
    return evd;
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    OK(dat_evd_wait(evd, 10000000, 1, &event, &more));
    EXPECT(event.event_number == number);
    return event;
}

static void open_end(struct end *end, char *entry) {
    DAT_EVD_HANDLE async = NULL;
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    DAT_EP_ATTR attributes = {.max_recv_dtos = RECEIVES, .max_request_dtos = AHEAD};
    OK(dat_ia_openv(entry, 8, &async, &end->ia, 2, 0, DAT_FALSE));
    OK(dat_pz_create(end->ia, &pz));
    end->segment = (DAT_LMR_TRIPLET){(DAT_VADDR)end->bytes, SIZE, 0};
    OK(dat_lmr_create(end->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){end->bytes}, SIZE, pz,
                       DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &end->segment.lmr_context, NULL,
                       NULL, NULL));
    end->transfers = make_evd(end, DAT_EVD_DTO_FLAG);
    end->connection = make_evd(end, DAT_EVD_CONNECTION_FLAG);
    OK(dat_ep_create(end->ia, pz, end->transfers, end->transfers, end->connection, &attributes,
                      &end->ep));
}

static void post_receive(struct end *end) {
    OK(dat_ep_post_recv(end->ep, 1, &end->segment, (DAT_DTO_COOKIE){0}, 0));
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
    OK(dat_psp_create_any(receiver->ia, &port, requests, DAT_PSP_CONSUMER_FLAG, &psp));
    OK(dat_ia_query(receiver->ia, NULL, DAT_IA_FIELD_ALL, &adapter, 0, NULL));
    OK(dat_ep_connect(sender->ep, adapter.ia_address_ptr, port, DAT_TIMEOUT_INFINITE, 0, NULL, 0, 0));
    DAT_EVENT request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    OK(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, receiver->ep, 0, NULL));
    await(sender->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    await(receiver->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

/* Takes one completion, if there is one. Otherwise the kernel's threads may have work: soft-iWARP
 * needs them, and behind a spinning consumer the rate would be the scheduler's. */
static int completes(struct end *end) {
    DAT_EVENT event;
    if (dat_evd_dequeue(end->transfers, &event) != DAT_SUCCESS) {
        sched_yield();
        return 0;
    }
    EXPECT(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
    return 1;
}

static void *receive(void *argument) {
    struct link *link = argument;
    pin_to_processor(1);
    pthread_barrier_wait(&start);
    while (link->received < link->messages) {
        if (!completes(&link->receiver)) continue;
        post_receive(&link->receiver);
        link->received++;
    }
    return NULL;
}

static void *transmit(void *argument) {
    struct link *link = argument;
    struct end *end = &link->sender;
    pin_to_processor(0);
    pthread_barrier_wait(&start);
    double started = now();
    for (long sent = 0, done = 0; done < link->messages; done += completes(end)) {
        if (sent < link->messages && sent - done < AHEAD && sent - link->received < AHEAD) {
            OK(dat_ep_post_send(end->ep, 1, &end->segment, (DAT_DTO_COOKIE){0}, 0));
            sent++;
        }
    }
    while (link->received < link->messages) sched_yield();
    link->seconds = now() - started;
    return NULL;
}

/* Messages a second. */
static double stream(struct link *link) {
    pthread_t sender, receiver;
    link->received = 0;
    EXPECT(pthread_create(&receiver, NULL, receive, link) == 0);
    EXPECT(pthread_create(&sender, NULL, transmit, link) == 0);
    pthread_join(sender, NULL);
    pthread_join(receiver, NULL);
    return link->messages / link->seconds;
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
    static struct link links[LINKS];
    static double rates[2][MOST_ROUNDS], ratios[MOST_ROUNDS];
    int rounds = count == 5 ? atoi(words[3]) : 0;
    long messages = count == 5 ? atol(words[4]) : 0;
    if (rounds < 1 || rounds > MOST_ROUNDS || messages < 1) {
        fprintf(stderr, "usage: credit-rate BASE_ENTRY OTHER_ENTRY ROUNDS MESSAGES\n");
        return 2;
    }
    pthread_barrier_init(&start, NULL, 2);
    /* A connection's speed depends on its place in this order, so each entry has every kind of place. */
    struct link *of_entry[2][LINKS / 2];
    for (int place = 0; place < LINKS; place++) {
        int which = (place + place / 2) % 2;
        open_link(&links[place], words[1 + which], messages);
        stream(of_entry[which][place / 2] = &links[place]); /* to warm up */
    }
    for (int round = 0; round < rounds; round++) {
        int first = round % 2, pair = round / 2 % (LINKS / 2);
        rates[first][round] = stream(of_entry[first][pair]);
        rates[!first][round] = stream(of_entry[!first][pair]);
        ratios[round] = rates[0][round] / rates[1][round];
    }
    printf("Messages a second: %d rounds of %ld x %d bytes, %d receives posted, %d in flight\n",
           rounds, messages, SIZE, RECEIVES, AHEAD);
    summarise(words[1], rates[0], rounds, 0);
    summarise(words[2], rates[1], rounds, 0);
    printf("Time for a message, %s divided by %s:\n", words[2], words[1]);
    summarise("ratio", ratios, rounds, 3);
    return 0;
}
