/* One end of a connection, as a library that pair.c loads. It is built once for each version of DAT.
 *
 * The server rejects a first request and accepts a second. Each end sends the most private data that
 * it may, and then a message, an RDMA write and an RDMA read.
 * ACCEPT_DATA is the number of bytes in the accept. The entry "stock" is the stock provider.
 */
#include "common.h"

/* The parts of each end's buffer. */
enum { SIZE = 3000, INBOX = 0, OUTBOX = 4000, WRITTEN = 8000, READ = 12000, LAST_INBOX = INBOX + SIZE };
enum { CLIENT_SEED = 3, SERVER_SEED = 7 };

/* What a 2.0 end sends fits every manager and the stock provider. It is more than a 1.2 server sees. */
#ifdef DAT_2_0
enum { CONNECT_DATA = 56 };
#else
enum { CONNECT_DATA = 48 };
#endif

/* What the server tells the client through a pipe. */
struct invitation {
    DAT_SOCK_ADDR6 address;
    DAT_CONN_QUAL qualifier;
    DAT_COUNT accept_data;
};

/* The start of a message. */
struct keys {
    DAT_VADDR address;
    DAT_RMR_CONTEXT key;
};

static struct end ready_end(const struct adapter *on) {
    struct end it = create_end(on);
    OK(dat_ep_post_recv(it.ep, 1, local(on, INBOX, SIZE), cookie(1), 0));
    OK(dat_ep_post_recv(it.ep, 1, local(on, LAST_INBOX, 1), cookie(2), 0));
    return it;
}

/* Both ends send. On iWARP the client must do so first. */
static void swap(const struct adapter *on, struct end it, int is_server, DAT_VLEN length, DAT_UINT64 number) {
    if (is_server) EQUAL(completed(it.receives, number), length);
    OK(dat_ep_post_send(it.ep, 1, local(on, OUTBOX, length), cookie(3), 0));
    completed(it.requests, 3);
    if (!is_server) EQUAL(completed(it.receives, number), length);
}

static void exchange(const struct adapter *on, struct end it, int is_server) {
    int own = is_server ? SERVER_SEED : CLIENT_SEED, other = CLIENT_SEED + SERVER_SEED - own;
    struct keys peer = {(DAT_VADDR)on->buffer, on->rkey};
    memcpy(on->buffer + OUTBOX, &peer, sizeof peer);
    fill(on->buffer + OUTBOX + sizeof peer, SIZE, own);
    swap(on, it, is_server, SIZE, 1);
    memcpy(&peer, on->buffer + INBOX, sizeof peer);
    CHECK(holds(on->buffer + INBOX + sizeof peer, SIZE - sizeof peer, other));

    OK(dat_ep_post_rdma_write(it.ep, 1, local(on, OUTBOX + sizeof peer, SIZE), cookie(4),
                              remote(peer.key, peer.address + WRITTEN, SIZE), 0));
    completed(it.requests, 4);
    OK(dat_ep_post_rdma_read(it.ep, 1, local(on, READ, SIZE), cookie(5),
                             remote(peer.key, peer.address + OUTBOX + sizeof peer, SIZE), 0));
    completed(it.requests, 5);
    swap(on, it, is_server, 1, 2);
    CHECK(holds(on->buffer + WRITTEN, SIZE, other) && holds(on->buffer + READ, SIZE, other));
}

/* A query must name the IA by the index of the registry that opened it. */
static void close_adapter(const struct adapter *it, int is_daplrs) {
    GUARDED(DAT_PZ_PARAM, zone);
    OK(dat_pz_query(it->pz, DAT_PZ_FIELD_ALL, zone));
    if (is_daplrs) EQUAL(zone->ia_handle, it->ia);
    OK(dat_ia_close(it->ia, DAT_CLOSE_ABRUPT_FLAG));
}

void serve(char *entry, int pipe) {
    struct adapter on = open_adapter(entry);
    struct end it = ready_end(&on);
    struct invitation invitation = {.accept_data = atoi(getenv("ACCEPT_DATA"))};
    unsigned char data[256];
    DAT_PSP_HANDLE psp;
    fill(data, sizeof data, SERVER_SEED);
    memcpy(&invitation.address, on.address, sizeof invitation.address);
    invitation.qualifier = 20000 + getpid() % 10000;
    OK(dat_psp_create(on.ia, invitation.qualifier, on.requests, DAT_PSP_CONSUMER_FLAG, &psp));
    EQUAL(write(pipe, &invitation, sizeof invitation), sizeof invitation);
#ifdef DAT_2_0
    OK(dat_cr_reject(await_request(&on), 8, data));
#else
    OK(dat_cr_reject(await_request(&on)));
#endif

    DAT_CR_HANDLE cr = await_request(&on);
    GUARDED(DAT_CR_PARAM, request);
    OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, request));
    CHECK(request->private_data_size >= 48 && request->private_data_size <= CONNECT_DATA);
    CHECK(holds(request->private_data, 48, CLIENT_SEED));
#ifndef DAT_2_0
    FAILS(dat_cr_accept(cr, it.ep, 197, data), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
#endif
    OK(dat_cr_accept(cr, it.ep, invitation.accept_data, data));
    await(it.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    exchange(&on, it, 1);
    await(it.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    close_adapter(&on, strcmp(entry, "stock"));
}

void call(char *entry, int pipe) {
    struct invitation to;
    EQUAL(read(pipe, &to, sizeof to), sizeof to);
    struct adapter on = open_adapter(entry);
    struct end refused = create_end(&on), it = ready_end(&on);
    DAT_IA_ADDRESS_PTR address = (DAT_IA_ADDRESS_PTR)&to.address;
    unsigned char data[256];
    fill(data, sizeof data, CLIENT_SEED);

    GUARDED(DAT_EVENT, rejection);
    DAT_COUNT more;
    OK(dat_ep_connect(refused.ep, address, to.qualifier, WAIT, 0, NULL, DAT_QOS_BEST_EFFORT, 0));
    OK(dat_evd_wait(refused.connection, WAIT, 1, rejection, &more));
    /* On iWARP, the stock provider does not tell a consumer's reject from any other. */
    if (strcmp(entry, "stock") || rejection->event_number != DAT_CONNECTION_EVENT_NON_PEER_REJECTED)
        EQUAL(rejection->event_number, DAT_CONNECTION_EVENT_PEER_REJECTED);
#ifndef DAT_2_0
    EQUAL(rejection->event_data.connect_event_data.private_data_size, 0);
    FAILS(dat_ep_connect(it.ep, address, to.qualifier, WAIT, 49, data, DAT_QOS_BEST_EFFORT, 0),
          DAT_INVALID_PARAMETER, DAT_INVALID_ARG5);
    if (to.accept_data > 196) to.accept_data = 196;
#endif

    OK(dat_ep_connect(it.ep, address, to.qualifier, WAIT, CONNECT_DATA, data, DAT_QOS_BEST_EFFORT, 0));
    DAT_CONNECTION_EVENT_DATA *answer = &await(it.connection, DAT_CONNECTION_EVENT_ESTABLISHED)->connect_event_data;
    CHECK(answer->private_data_size >= to.accept_data && answer->private_data_size <= 196);
    CHECK(holds(answer->private_data, to.accept_data, SERVER_SEED));
    exchange(&on, it, 0);
    OK(dat_ep_disconnect(it.ep, DAT_CLOSE_GRACEFUL_FLAG));
    await(it.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    close_adapter(&on, strcmp(entry, "stock"));
}
