/* dat ENTRY WORKLOAD...: the DAT calls that `overhead` counts. With DAT_1_2 it is a DAT 1.2 program. */
#include <netinet/in.h>
#include <stdint.h>
#include <string.h>
#ifdef DAT_1_2
#include <dat/udat.h>
#define virtual_address_of(triplet) (triplet).target_address
#define VA_TYPE
#else
#define DAT_EXTENSIONS
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>
#define virtual_address_of(triplet) (triplet).virtual_address
#define VA_TYPE DAT_VA_TYPE_VA,
#endif

#include "counting.h"

#define OK(call) EXPECT((call) == DAT_SUCCESS)
#define COOKIE(number) ((DAT_DTO_COOKIE){.as_64 = (number)})
#define POSTS(row, count, call) COUNTED(row, count, call, result == DAT_SUCCESS)

enum { MOST_SEGMENTS = 4, GRH = 40, FIRST_QUALIFIER = 41000 };

static int is_ud, segments;
static DAT_EP_HANDLE sender, receiver;
static DAT_SRQ_HANDLE srq;
static DAT_EVD_HANDLE requests, receives;
static DAT_LMR_TRIPLET source[MOST_SEGMENTS], sink[MOST_SEGMENTS];
static DAT_RMR_TRIPLET target;
static DAT_EVENT established;

static DAT_EVENT await(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    DAT_COUNT more;
    OK(dat_evd_wait(evd, 30000000, 1, &event, &more));
    return event;
}

static void register_buffers(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz) {
    static char memory[2 * SIZE + GRH];
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT key;
    DAT_VLEN length;
    DAT_VADDR address;
    OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory}, sizeof memory, pz,
                      DAT_MEM_PRIV_ALL_FLAG, VA_TYPE &lmr, &key, &target.rmr_context, &length, &address));
    for (int i = 0, each = SIZE / segments; i < segments; i++) {
        source[i] = sink[i] = (DAT_LMR_TRIPLET){
            .lmr_context = key, .virtual_address = (uintptr_t)memory + i * each, .segment_length = each};
        sink[i].virtual_address += SIZE;
    }
    sink[0].segment_length += is_ud * GRH;
    virtual_address_of(target) = (uintptr_t)memory + SIZE;
    target.segment_length = SIZE;
}

static void connect_pair(char *entry, int has_srq, int is_thread_safe) {
    static DAT_CONN_QUAL qualifier = FIRST_QUALIFIER;
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL, listens, connections;
    DAT_PZ_HANDLE pz;
    DAT_PSP_HANDLE psp;
    DAT_IA_ATTR ia_attr;
    DAT_EP_ATTR attr = {
        .service_type = DAT_SERVICE_TYPE_RC, .max_message_size = SIZE, .max_rdma_size = SIZE,
        .max_recv_dtos = 2 * BATCH, .max_request_dtos = 2 * BATCH, .max_recv_iov = segments,
        .max_request_iov = segments, .max_rdma_write_iov = segments};
#ifndef DAT_1_2
    if (is_ud) attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
#endif
    OK(dat_ia_openv(entry, 8, &async, &ia, DAT_VERSION_MAJOR, DAT_VERSION_MINOR, is_thread_safe));
    OK(dat_ia_query(ia, &async, DAT_IA_FIELD_ALL, &ia_attr, 0, NULL));
    OK(dat_pz_create(ia, &pz));
    OK(dat_evd_create(ia, 8, NULL, DAT_EVD_CR_FLAG, &listens));
    OK(dat_evd_create(ia, 8, NULL, DAT_EVD_CONNECTION_FLAG, &connections));
    OK(dat_evd_create(ia, 4 * BATCH, NULL, DAT_EVD_DTO_FLAG, &requests));
    OK(dat_evd_create(ia, 4 * BATCH, NULL, DAT_EVD_DTO_FLAG, &receives));
    OK(dat_ep_create(ia, pz, receives, requests, connections, &attr, &sender));
    srq = NULL;
    if (has_srq) {
        OK(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){.max_recv_dtos = 2 * BATCH, .max_recv_iov = 1}, &srq));
        OK(dat_ep_create_with_srq(ia, pz, receives, requests, connections, srq, &attr, &receiver));
    } else {
        OK(dat_ep_create(ia, pz, receives, requests, connections, &attr, &receiver));
    }
    register_buffers(ia, pz);
    OK(dat_psp_create(ia, ++qualifier, listens, DAT_PSP_CONSUMER_FLAG, &psp));
    OK(dat_ep_connect(sender, ia_attr.ia_address_ptr, qualifier, 30000000, 0, NULL, DAT_QOS_BEST_EFFORT,
                      DAT_CONNECT_DEFAULT_FLAG));
    OK(dat_cr_accept(await(listens).event_data.cr_arrival_event_data.cr_handle, receiver, 0, NULL));
    for (int side = 0; side < 2; side++) {
        DAT_EVENT event = await(connections);
        EXPECT(is_ud || event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED);
        if (event.event_data.connect_event_data.ep_handle == sender) established = event;
    }
}

static int is_success(const DAT_EVENT *event, uint64_t cookie) {
    const DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
    return data->status == DAT_DTO_SUCCESS && data->user_cookie.as_64 == cookie;
}

static void dequeue(const char *row, DAT_EVD_HANDLE evd, int count) {
    DAT_EVENT event;
    COUNTED(row, count, dat_evd_dequeue(evd, &event), result == DAT_SUCCESS && is_success(&event, i));
}

static void wait_for(const char *row, DAT_EVD_HANDLE evd, int count) {
    DAT_EVENT event;
    DAT_COUNT more;
    COUNTED(row, count, dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more),
            result == DAT_SUCCESS && is_success(&event, i));
}

static void post_receives(const char *row, int count) {
    POSTS(row, count, srq ? dat_srq_post_recv(srq, segments, sink, COOKIE(i))
                          : dat_ep_post_recv(receiver, segments, sink, COOKIE(i), 0));
}

static DAT_RETURN post_send(uint64_t cookie) {
#ifndef DAT_1_2
    DAT_IB_EXTENSION_EVENT_DATA *peer = (void *)established.event_extension_data;
    if (is_ud) return dat_ib_post_send_ud(sender, segments, source, &peer->remote_ah, COOKIE(cookie), 0);
#endif
    return dat_ep_post_send(sender, segments, source, COOKIE(cookie), 0);
}

/* The posts count only if `row` is that of a busy dequeue. With an SRQ, so do only the receives' events. */
static void exchange(int count, void (*take)(const char *, DAT_EVD_HANDLE, int), const char *row) {
    int counts_posts = strcmp(row, "dequeue_busy") == 0;
    post_receives(counts_posts ? "post_recv" : NULL, count);
    POSTS(counts_posts && !srq ? "post_send" : NULL, count, post_send(i));
    await_completions(count);
    take(srq ? NULL : row, requests, count);
    take(row, receives, count);
}

static void messages(void) {
    exchange(BATCH, dequeue, "dequeue_busy");
}

static void messages_and_writes(void) {
    messages();
    POSTS("post_rdma_write", BATCH, dat_ep_post_rdma_write(sender, segments, source, COOKIE(i), &target, 0));
    await_completions(BATCH);
    dequeue(NULL, requests, BATCH);
}

static void everything(void) {
    DAT_EVENT event;
    messages_and_writes();
    exchange(1, dequeue, "dequeue_one");
    COUNTED("dequeue_empty", BATCH, dat_evd_dequeue(receives, &event), DAT_GET_TYPE(result) == DAT_QUEUE_EMPTY);
    exchange(BATCH, wait_for, "wait_busy");
    exchange(1, wait_for, "wait_one");
}

#ifndef DAT_1_2
static void immediates(void) {
    post_receives(NULL, BATCH);
    POSTS("post_rdma_write", BATCH, dat_ib_post_rdma_write_immed(sender, 1, source, COOKIE(i), &target, i, 0));
    await_completions(BATCH);
    dequeue("dequeue_busy", requests, BATCH);
    dequeue("dequeue_busy", receives, BATCH);
}
#endif

static const struct {
    const char *name;
    void (*round)(void);
    int segments, has_srq, is_thread_safe, is_ud;
} workloads[] = {
#ifdef DAT_1_2
    {"DAT-1.2", messages, .segments = 1},
#else
    {"immediate", immediates, .segments = 1},
#endif
    {"plain", everything, .segments = 1},
    {"4-segments", messages_and_writes, .segments = MOST_SEGMENTS},
    {"threadsafe", messages_and_writes, .segments = 1, .is_thread_safe = 1},
    {"SRQ", messages, .segments = 1, .has_srq = 1},
    {"UD", messages, .segments = 1, .is_ud = 1},
};

int main(int argc, char **argv) {
    for (int argument = 2; argument < argc; argument++) {
        size_t i = 0;
        while (strcmp(workloads[i].name, argv[argument])) EXPECT(++i < sizeof workloads / sizeof *workloads);
        is_ud = workloads[i].is_ud, segments = workloads[i].segments;
        connect_pair(argv[1], workloads[i].has_srq, workloads[i].is_thread_safe);
        workload = NULL;
        workloads[i].round();
        workload = workloads[i].name;
        workloads[i].round();
    }
    /* A provider may take long to close what is left open. */
    _exit(0);
}
