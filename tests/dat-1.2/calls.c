/* Calls every function of libdat.so.1, with a guard page behind each structure.
 *
 *   calls ENTRY
 */
#include "common.h"

#include <dat/dat_registry.h>
#include <pthread.h>
#include <semaphore.h>

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE, DAT_IA_HANDLE *);

/* It would be 8 if it were cut to 32 bits. */
static const DAT_VLEN TOO_LONG = (1ULL << 32) + 8;

static char *entry;
static struct adapter a;
static DAT_PROVIDER *table;

/* A program that goes round the registry needs every handle to begin with the 1.2 table. */
static void is_a(DAT_HANDLE handle, DAT_HANDLE_TYPE wanted) {
    GUARDED(DAT_HANDLE_TYPE, type);
    EQUAL(DAT_HANDLE_TO_PROVIDER(handle), table);
    OK(DAT_GET_HANDLE_TYPE(handle, type));
    EQUAL(*type, wanted);
}

static DAT_RETURN refuse_to_open(DAT_NAME_PTR name, DAT_COUNT length, DAT_EVD_HANDLE *evd, DAT_IA_HANDLE *ia) {
    (void)name, (void)length, (void)evd, (void)ia;
    return DAT_CLASS_ERROR | DAT_ABORT;
}

static void registry(void) {
    GUARDED(DAT_PROVIDER_INFO, info);
    DAT_COUNT count;
    FAILS(dat_registry_list_providers(0, &count, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
    CHECK(count >= 1);
    OK(dat_registry_list_providers(1, &count, &info));
    CHECK(count == 1 && info->dapl_version_major == 1 && info->dapl_version_minor == 2);

    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
    GUARDED(DAT_PROVIDER, own);
    own->ia_open_func = refuse_to_open;
    strcpy(info->ia_name, "own");
    OK(dat_registry_add_provider(own, info));
    FAILS(dat_ia_open("own", 8, &evd, &ia), DAT_ABORT, 0);
    OK(dat_registry_remove_provider(own, info));
    EQUAL(dat_ia_open("own", 8, &evd, &ia), 0x800a0062);
    EQUAL(dat_ia_openv(entry, 8, &evd, &ia, 2, 0, DAT_FALSE), 0x800a0062);

    const char *type, *subtype;
    OK(dat_strerror(0x800a0062, &type, &subtype));
    CHECK(!strcmp(type, "DAT_PROVIDER_NOT_FOUND") && !strcmp(subtype, "DAT_NAME_NOT_REGISTERED"));
    OK(dat_strerror(0x80060024, &type, &subtype));
    CHECK(!strcmp(subtype, "DAT_INVALID_ARG1"));
    OK(dat_strerror(DAT_NOT_IMPLEMENTED, &type, &subtype));
    CHECK(!strcmp(type, "DAT_NOT_IMPLEMENTED"));
}

static void adapter(void) {
    GUARDED(DAT_IA_ATTR, ia);
    GUARDED(DAT_PROVIDER_ATTR, provider);
    GUARDED(DAT_EVD_HANDLE, async);
    OK(dat_ia_query(a.ia, async, DAT_IA_FIELD_ALL, ia, DAT_PROVIDER_FIELD_ALL, provider));
    is_a(*async, DAT_HANDLE_TYPE_EVD);
    CHECK(ia->max_lmr_block_size > UINT32_MAX && ia->max_mtu_size >= 1 << 20 && ia->max_mtu_size <= UINT32_MAX);
    CHECK(ia->max_rdma_size == ia->max_message_size && ia->max_srqs > 0 && ia->max_rdma_read_out > 0);
    CHECK(ia->num_transport_attr == 0 && ia->num_vendor_attr == 0 && ia->vendor_attr == NULL);
    CHECK(provider->dapl_version_major == 1 && provider->dapl_version_minor == 2);
    EQUAL(provider->max_private_data_size, 48);
    int has_version = 0;
    for (int i = 0; i < provider->num_provider_specific_attr; i++) {
        DAT_NAMED_ATTR named = provider->provider_specific_attr[i];
        has_version |= !strcmp(named.name, "DAPLRS_VERSION");
        CHECK(strcmp(named.name, "DAT_IB_UD"));
        CHECK(strcmp(named.name, "DAT_EXTENSION_INTERFACE") || !strcmp(named.value, "FALSE"));
    }
    CHECK(has_version);
    FAILS(dat_ia_query(a.ia, NULL, DAT_IA_FIELD_ALL, NULL, 0, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
    FAILS(dat_ia_close(a.ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE, DAT_INVALID_STATE_IA_IN_USE);

    GUARDED(DAT_CONTEXT, context);
    GUARDED(DAT_HANDLE_TYPE, type);
    OK(dat_set_consumer_context(a.ia, cookie(TOO_LONG)));
    OK(dat_get_consumer_context(a.ia, context));
    EQUAL(context->as_64, TOO_LONG);
    OK(dat_get_handle_type(a.ia, type));
    EQUAL(*type, DAT_HANDLE_TYPE_IA);
    FAILS(dat_get_handle_type(DAT_HANDLE_NULL, type), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1);
}

static void memory(void) {
    GUARDED(DAT_PZ_PARAM, pz);
    OK(dat_pz_query(a.pz, DAT_PZ_FIELD_ALL, pz));
    EQUAL(pz->ia_handle, a.ia);
    FAILS(dat_pz_free(a.pz), DAT_INVALID_STATE, DAT_INVALID_STATE_PZ_IN_USE);

    GUARDED(DAT_LMR_PARAM, lmr);
    OK(dat_lmr_query(a.lmr, DAT_LMR_FIELD_ALL, lmr));
    CHECK(lmr->ia_handle == a.ia && lmr->pz_handle == a.pz && lmr->mem_priv == DAT_MEM_PRIV_ALL_FLAG);
    CHECK(lmr->lmr_context == a.lkey && lmr->rmr_context == a.rkey && lmr->length == BUFFER);
    CHECK(lmr->registered_size == BUFFER && lmr->registered_address == (DAT_VADDR)a.buffer);
    FAILS(dat_lmr_query(a.lmr, DAT_LMR_FIELD_ALL, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);

    DAT_REGION_DESCRIPTION region = {.for_va = a.buffer};
    DAT_LMR_HANDLE other;
    FAILS(dat_lmr_create(a.ia, DAT_MEM_TYPE_VIRTUAL, region, 8, a.pz, 0x100, &other, NULL, NULL, NULL, NULL),
          DAT_INVALID_PARAMETER, DAT_INVALID_ARG6);
    FAILS(dat_lmr_create(a.ia, DAT_MEM_TYPE_VIRTUAL, region, 8, a.pz, 0, NULL, NULL, NULL, NULL, NULL),
          DAT_INVALID_PARAMETER, DAT_INVALID_ARG7);

    DAT_LMR_TRIPLET list[] = {*local(&a, 0, 8), *local(&a, 8, BUFFER - 8), *local(&a, 8, BUFFER)};
    OK(dat_lmr_sync_rdma_read(a.ia, list, 2));
    OK(dat_lmr_sync_rdma_write(a.ia, local(&a, 0, 8), 1));
    OK(dat_lmr_sync_rdma_write(a.ia, NULL, 0));
    FAILS(dat_lmr_sync_rdma_read(a.ia, list, 3), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_lmr_sync_rdma_write(a.ia, local(&a, 0, TOO_LONG), 1), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_lmr_sync_rdma_write(a.ia, list, TOO_LONG), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
}

static DAT_EVD_HANDLE triggering;

static void agent(DAT_PVOID called, DAT_EVD_HANDLE evd) {
    triggering = evd;
    sem_post(called);
}

static void *wait_for_ever(void *evd) {
    GUARDED(DAT_EVENT, event);
    return (void *)(uintptr_t)dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, event, NULL);
}

static void dispatchers(void) {
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE evd;
    GUARDED(DAT_EVD_PARAM, of_evd);
    GUARDED(DAT_CNO_PARAM, of_cno);
    GUARDED(DAT_EVD_HANDLE, ready);
    GUARDED(DAT_EVENT, posted);
    GUARDED(DAT_EVENT, event);
    OK(dat_cno_create(a.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, of_cno));
    CHECK(of_cno->ia_handle == a.ia && of_cno->agent.proxy_agent_func == NULL);
    OK(dat_evd_create(a.ia, 4, DAT_HANDLE_NULL, DAT_EVD_SOFTWARE_FLAG, &evd));
    OK(dat_evd_resize(evd, 100));
    OK(dat_evd_modify_cno(evd, cno));
    OK(dat_evd_disable(evd));
    OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, of_evd));
    CHECK(of_evd->ia_handle == a.ia && of_evd->evd_qlen >= 100 && of_evd->evd_state & DAT_EVD_STATE_DISABLED);
    is_a(of_evd->cno_handle, DAT_HANDLE_TYPE_CNO);
    OK(dat_evd_enable(evd));

    EQUAL(dat_evd_dequeue(evd, event), DAT_QUEUE_EMPTY | DAT_CLASS_ERROR);
    FAILS(dat_evd_dequeue(evd, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_evd_wait(evd, 1000, 0, event, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    FAILS(dat_evd_wait(evd, 1000, 1, event, NULL), DAT_TIMEOUT_EXPIRED, 0);
    FAILS(dat_cno_wait(cno, 1000, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    FAILS(dat_evd_post_se(evd, posted), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    posted->event_number = DAT_SOFTWARE_EVENT, posted->event_data.software_event_data.pointer = &a;
    OK(dat_evd_post_se(evd, posted));
    OK(dat_cno_wait(cno, WAIT, ready));
    EQUAL(*ready, evd);
    OK(dat_evd_dequeue(evd, event));
    CHECK(event->event_number == DAT_SOFTWARE_EVENT && event->event_data.software_event_data.pointer == &a);

    static sem_t called;
    sem_init(&called, 0, 0);
    OK(dat_cno_modify_agent(cno, (DAT_OS_WAIT_PROXY_AGENT){&called, agent}));
    OK(dat_cno_query(cno, DAT_CNO_FIELD_AGENT, of_cno));
    CHECK(of_cno->agent.instance_data == &called && of_cno->agent.proxy_agent_func == agent);
    OK(dat_evd_post_se(evd, posted));
    sem_wait(&called);
    EQUAL(triggering, evd);
    await(evd, DAT_SOFTWARE_EVENT);

    /* A wait that has gone to sleep can be cancelled, and returns 1.2's subtypes too. */
    for (int cancel = 0; cancel <= 1; cancel++) {
        pthread_t waiter;
        void *status;
        pthread_create(&waiter, NULL, wait_for_ever, evd);
        usleep(200000);
        OK(cancel ? (DAT_RETURN)pthread_cancel(waiter) : dat_evd_set_unwaitable(evd));
        pthread_join(waiter, &status);
        if (cancel) EQUAL(status, PTHREAD_CANCELED);
        else FAILS(status, DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_UNWAITABLE);
        OK(dat_evd_clear_unwaitable(evd));
    }
    FAILS(dat_cno_free(cno), DAT_INVALID_STATE, DAT_INVALID_STATE_CNO_IN_USE);
    OK(dat_evd_free(evd));
    OK(dat_cno_free(cno));
}

static DAT_EP_PARAM *query(DAT_EP_HANDLE ep) {
    GUARDED(DAT_EP_PARAM, parameters);
    OK(dat_ep_query(ep, DAT_EP_FIELD_ALL, parameters));
    return parameters;
}

static void endpoints(void) {
    struct end it = create_end(&a), spare = create_evds(&a);
    DAT_EP_PARAM *found = query(it.ep);
    CHECK(found->ia_handle == a.ia && found->ep_state == DAT_EP_STATE_UNCONNECTED && found->pz_handle == a.pz);
    CHECK(found->local_ia_address_ptr == a.address && found->recv_evd_handle == it.receives);
    CHECK(found->connect_evd_handle == it.connection && found->srq_handle == DAT_HANDLE_NULL);

    GUARDED(DAT_EP_ATTR, wanted);
    *wanted = found->ep_attr;
    wanted->max_message_size = 1000, wanted->max_rdma_size = 2000, wanted->max_request_dtos = 9;
    OK(dat_ep_create(a.ia, a.pz, it.receives, it.requests, it.connection, wanted, &spare.ep));
    found = query(spare.ep);
    CHECK(found->ep_attr.max_message_size == 1000 && found->ep_attr.max_rdma_size == 2000);
    CHECK(found->ep_attr.max_request_dtos >= 9);
    OK(dat_ep_free(spare.ep));
    wanted->max_rdma_size = TOO_LONG;
    FAILS(dat_ep_create(a.ia, a.pz, NULL, NULL, NULL, wanted, &spare.ep), DAT_INVALID_PARAMETER, DAT_INVALID_ARG6);
    /* The service type that is UD in DAT 2.0. */
    wanted->max_rdma_size = 0, wanted->service_type = 1;
    FAILS(dat_ep_create(a.ia, a.pz, NULL, NULL, NULL, wanted, &spare.ep), DAT_MODEL_NOT_SUPPORTED, 0);

    /* In DAT 2.0 this bit is the zone's. Every field that the mask leaves out is garbage. */
    GUARDED(DAT_EP_PARAM, change);
    change->recv_evd_handle = spare.receives;
    OK(dat_ep_modify(it.ep, 0x80, change));
    found = query(it.ep);
    CHECK(found->recv_evd_handle == spare.receives && found->request_evd_handle == it.requests);
    change->connect_evd_handle = spare.connection, change->ep_attr.max_message_size = 512;
    OK(dat_ep_modify(it.ep, DAT_EP_FIELD_CONNECT_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE, change));
    found = query(it.ep);
    CHECK(found->connect_evd_handle == spare.connection && found->ep_attr.max_message_size == 512);
    change->ep_attr.max_message_size = TOO_LONG;
    FAILS(dat_ep_modify(it.ep, DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE, change), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    FAILS(dat_ep_modify(it.ep, DAT_EP_FIELD_SRQ_HANDLE, change), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_ep_modify(it.ep, 0x800, change), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

    GUARDED(DAT_COUNT, held);
    GUARDED(DAT_COUNT, span);
    OK(dat_ep_post_recv(it.ep, 1, local(&a, 0, 8), cookie(0), 0));
    OK(dat_ep_recv_query(it.ep, held, span));
    CHECK(*held == 1 && *span == 1);
    OK(dat_ep_set_watermark(it.ep, DAT_WATERMARK_INFINITE, DAT_WATERMARK_INFINITE));
    FAILS(dat_ep_set_watermark(it.ep, 1, -5), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    FAILS(dat_ep_post_send(it.ep, 0, NULL, cookie(0), 0), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_UNCONNECTED);
    OK(dat_ep_free(it.ep));
    FAILS(dat_ep_free(it.ep), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EP);
}

static void connect_to(struct end client, DAT_CONN_QUAL qualifier) {
    OK(dat_ep_connect(client.ep, a.address, qualifier, WAIT, 0, NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

static void accept_request(struct end client, struct end server) {
    OK(dat_cr_accept(await_request(&a), server.ep, 0, NULL));
    is_a(await(server.connection, DAT_CONNECTION_EVENT_ESTABLISHED)->connect_event_data.ep_handle, DAT_HANDLE_TYPE_EP);
    EQUAL(await(client.connection, DAT_CONNECTION_EVENT_ESTABLISHED)->connect_event_data.ep_handle, client.ep);
}

static void disconnect(struct end client, struct end server) {
    OK(dat_ep_disconnect(client.ep, DAT_CLOSE_GRACEFUL_FLAG));
    await(client.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    await(server.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

static void transfers(struct end client, struct end server) {
    /* Three segments into two. */
    DAT_LMR_TRIPLET from[] = {*local(&a, 0, 100), *local(&a, 100, 1), *local(&a, 101, 899)};
    DAT_LMR_TRIPLET to[] = {*local(&a, 2000, 500), *local(&a, 2500, 1000)};
    fill(a.buffer, 1000, 1);
    OK(dat_ep_post_recv(server.ep, 2, to, cookie(1), 0));
    OK(dat_ep_post_send(client.ep, 3, from, cookie(2), 0));
    EQUAL(completed(server.receives, 1), 1000);
    EQUAL(completed(client.requests, 2), 1000);
    CHECK(holds(a.buffer + 2000, 1000, 1));

    /* As Intel MPI does: through the handles' table, and polling. */
    GUARDED(DAT_EVENT, event);
    DAT_DTO_COMPLETION_EVENT_DATA *dto = &event->event_data.dto_completion_event_data;
    EQUAL(dat_evd_dequeue(server.receives, event), DAT_QUEUE_EMPTY);
    for (int i = 0; i < 8; i++) OK(DAT_EP_POST_RECV(server.ep, 1, local(&a, 2000, 8), cookie(TOO_LONG + i), 0));
    for (int i = 0; i < 8; i++)
        OK(DAT_EP_POST_SEND(client.ep, 1, local(&a, 0, i + 1), cookie(0), DAT_COMPLETION_SUPPRESS_FLAG));
    for (DAT_VLEN i = 0; i < 8; i++) {
        DAT_RETURN status;
        while ((status = DAT_EVD_DEQUEUE(server.receives, event)) == DAT_QUEUE_EMPTY) usleep(100);
        OK(status);
        CHECK(event->event_number == DAT_DTO_COMPLETION_EVENT && event->evd_handle == server.receives);
        CHECK(dto->ep_handle == server.ep && dto->user_cookie.as_64 == TOO_LONG + i);
        CHECK(dto->status == DAT_DTO_SUCCESS && dto->transfered_length == i + 1);
    }

    DAT_RMR_TRIPLET *target = remote(a.rkey, (DAT_VADDR)a.buffer + 4000, 1000);
    OK(dat_ep_post_rdma_write(client.ep, 3, from, cookie(3), target, 0));
    completed(client.requests, 3);
    OK(dat_ep_post_rdma_read(client.ep, 1, local(&a, 6000, 1000), cookie(4), target, 0));
    EQUAL(completed(client.requests, 4), 1000);
    CHECK(holds(a.buffer + 4000, 1000, 1) && holds(a.buffer + 6000, 1000, 1));

    from[2].segment_length = TOO_LONG;
    FAILS(dat_ep_post_send(client.ep, 3, from, cookie(0), 0), DAT_LENGTH_ERROR, 0);
    FAILS(dat_ep_post_send(client.ep, 1, &from[2], cookie(0), 0), DAT_LENGTH_ERROR, 0);
    FAILS(dat_ep_post_recv(client.ep, 1, &from[2], cookie(0), 0), DAT_LENGTH_ERROR, 0);
    FAILS(dat_ep_post_rdma_write(client.ep, 1, &from[2], cookie(0), target, 0), DAT_LENGTH_ERROR, 0);
    target->segment_length = TOO_LONG;
    FAILS(dat_ep_post_rdma_read(client.ep, 1, from, cookie(0), target, 0), DAT_LENGTH_ERROR, 0);
    FAILS(dat_ep_post_send(client.ep, 1 << 30, local(&a, 0, 8), cookie(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_ep_post_send(client.ep, -1, from, cookie(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_ep_post_send(client.ep, 1, NULL, cookie(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    FAILS(dat_ep_post_rdma_write(client.ep, 1, from, cookie(0), NULL, 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG5);
}

static void windows(struct end client, struct end server) {
    const DAT_MEM_PRIV_FLAGS rights = DAT_MEM_PRIV_REMOTE_READ_FLAG;
    DAT_RMR_HANDLE rmr;
    DAT_LMR_TRIPLET *part = local(&a, 0, 1000), *unknown = local(&a, 0, 8);
    GUARDED(DAT_RMR_CONTEXT, key);
    GUARDED(DAT_RMR_PARAM, found);
    OK(dat_rmr_create(a.pz, &rmr));
    unknown->lmr_context ^= 0x5500;
    FAILS(dat_rmr_bind(rmr, unknown, rights, server.ep, cookie(0), 0, key), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_rmr_bind(rmr, local(&a, 0, TOO_LONG), rights, server.ep, cookie(0), 0, key), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_rmr_bind(rmr, local(&a, 1, BUFFER), rights, server.ep, cookie(0), 0, key), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_rmr_bind(rmr, part, 0x100, server.ep, cookie(0), 0, key), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    FAILS(dat_rmr_bind(rmr, part, rights, server.ep, cookie(0), 0x100, key), DAT_INVALID_PARAMETER, DAT_INVALID_ARG6);

    OK(dat_rmr_bind(rmr, part, rights, server.ep, cookie(5), 0, key));
    DAT_RMR_BIND_COMPLETION_EVENT_DATA *bound = &await(server.requests, DAT_RMR_BIND_COMPLETION_EVENT)->rmr_completion_event_data;
    CHECK(bound->status == DAT_RMR_BIND_SUCCESS && bound->user_cookie.as_64 == 5);
    is_a(bound->rmr_handle, DAT_HANDLE_TYPE_RMR);
    OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, found));
    CHECK(found->ia_handle == a.ia && found->pz_handle == a.pz && found->mem_priv == rights && found->rmr_context == *key);
    CHECK(found->lmr_triplet.lmr_context == a.lkey && found->lmr_triplet.segment_length == 1000);
    EQUAL(found->lmr_triplet.virtual_address, a.buffer);
    OK(dat_ep_post_rdma_read(client.ep, 1, local(&a, 8000, 1000), cookie(6), remote(*key, (DAT_VADDR)a.buffer, 1000), 0));
    completed(client.requests, 6);
    CHECK(holds(a.buffer + 8000, 1000, 1));
    FAILS(dat_lmr_free(a.lmr), DAT_INVALID_STATE, DAT_INVALID_STATE_LMR_IN_USE);

    /* An unbind names no LMR. */
    unknown->segment_length = 0;
    OK(dat_rmr_bind(rmr, unknown, 0, server.ep, cookie(7), 0, key));
    await(server.requests, DAT_RMR_BIND_COMPLETION_EVENT);
    OK(dat_rmr_free(rmr));
}

/* A second connection to the service point that `first` is connected to, whose server has an SRQ. */
static void shared_queues(struct end first) {
    struct end client = create_end(&a), server = create_evds(&a);
    DAT_SRQ_HANDLE srq;
    GUARDED(DAT_SRQ_ATTR, wanted);
    GUARDED(DAT_SRQ_PARAM, found);
    *wanted = (DAT_SRQ_ATTR){.max_recv_dtos = 4, .max_recv_iov = 2};
    OK(dat_srq_create(a.ia, a.pz, wanted, &srq));
    OK(dat_srq_resize(srq, 3));
    FAILS(dat_srq_post_recv(srq, 1, local(&a, 0, TOO_LONG), cookie(0)), DAT_LENGTH_ERROR, 0);
    OK(dat_srq_post_recv(srq, 1, local(&a, 10000, 100), cookie(8)));
    OK(dat_srq_set_lw(srq, 1));
    OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, found));
    CHECK(found->ia_handle == a.ia && found->srq_state == DAT_SRQ_STATE_OPERATIONAL);
    CHECK(found->max_recv_dtos == 3 && found->low_watermark == 1 && found->available_dto_count == 1);

    DAT_EP_ATTR *attributes = &query(client.ep)->ep_attr;
    OK(dat_ep_create_with_srq(a.ia, a.pz, server.receives, server.requests, server.connection, srq, attributes, &server.ep));
    is_a(query(server.ep)->srq_handle, DAT_HANDLE_TYPE_SRQ);
    attributes->max_message_size = TOO_LONG;
    FAILS(dat_ep_create_with_srq(a.ia, a.pz, NULL, NULL, NULL, srq, attributes, &server.ep), DAT_INVALID_PARAMETER, DAT_INVALID_ARG7);
    OK(dat_ep_dup_connect(client.ep, first.ep, WAIT, 0, NULL, DAT_QOS_BEST_EFFORT));
    accept_request(client, server);
    OK(dat_ep_post_send(client.ep, 1, local(&a, 0, 50), cookie(9), 0));
    EQUAL(completed(server.receives, 8), 50);
    completed(client.requests, 9);
    CHECK(holds(a.buffer + 10000, 50, 1));
    /* The low watermark's event, which has no name in DAT. */
    EQUAL(await(a.async, 0x8006)->asynch_error_event_data.dat_handle, srq);
    FAILS(dat_srq_free(srq), DAT_INVALID_STATE, DAT_INVALID_STATE_SRQ_IN_USE);
    disconnect(client, server);
    OK(dat_ep_free(server.ep));
    OK(dat_srq_free(srq));
}

static void connections(void) {
    struct end client = create_end(&a), server = create_end(&a);
    DAT_PSP_HANDLE psp, second;
    DAT_RSP_HANDLE rsp;
    GUARDED(DAT_CONN_QUAL, qualifier);
    GUARDED(DAT_PSP_PARAM, of_psp);
    GUARDED(DAT_RSP_PARAM, of_rsp);
    GUARDED(DAT_CR_PARAM, of_cr);
    OK(dat_psp_create_any(a.ia, qualifier, a.requests, DAT_PSP_CONSUMER_FLAG, &psp));
    OK(dat_psp_query(psp, DAT_PSP_FIELD_ALL, of_psp));
    CHECK(of_psp->ia_handle == a.ia && of_psp->conn_qual == *qualifier && of_psp->evd_handle == a.requests);
    FAILS(dat_psp_create(a.ia, *qualifier, a.requests, DAT_PSP_CONSUMER_FLAG, &second), DAT_CONN_QUAL_IN_USE, 0);

    connect_to(client, *qualifier);
    accept_request(client, server);
    GUARDED(DAT_EP_STATE, state);
    GUARDED(DAT_BOOLEAN, idle);
    OK(dat_ep_get_status(client.ep, state, idle, NULL));
    CHECK(*state == DAT_EP_STATE_CONNECTED && *idle == DAT_TRUE);
    EQUAL(query(client.ep)->remote_port_qual, *qualifier);
    transfers(client, server);
    windows(client, server);
    shared_queues(client);

    OK(dat_ep_post_recv(server.ep, 1, local(&a, 0, 8), cookie(10), 0));
    disconnect(client, server);
    DAT_DTO_COMPLETION_EVENT_DATA *flushed = &await(server.receives, DAT_DTO_COMPLETION_EVENT)->dto_completion_event_data;
    CHECK(flushed->status == DAT_DTO_ERR_FLUSHED && flushed->user_cookie.as_64 == 10 && flushed->transfered_length == 0);
    OK(dat_ep_reset(client.ep));
    OK(dat_ep_reset(server.ep));

    /* A request is handed to a reserved service point, and rejected there. */
    DAT_CONN_QUAL reserved;
    OK(dat_psp_create_any(a.ia, &reserved, a.requests, DAT_PSP_CONSUMER_FLAG, &second));
    OK(dat_psp_free(second));
    OK(dat_rsp_create(a.ia, reserved, server.ep, a.requests, &rsp));
    OK(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, of_rsp));
    CHECK(of_rsp->ia_handle == a.ia && of_rsp->conn_qual == reserved && of_rsp->ep_handle == server.ep);
    connect_to(client, *qualifier);
    OK(dat_cr_handoff(await_request(&a), reserved));
    DAT_CR_ARRIVAL_EVENT_DATA *arrival = &await(a.requests, DAT_CONNECTION_REQUEST_EVENT)->cr_arrival_event_data;
    EQUAL(arrival->conn_qual, reserved);
    is_a(arrival->sp_handle.rsp_handle, DAT_HANDLE_TYPE_RSP);
    is_a(arrival->cr_handle, DAT_HANDLE_TYPE_CR);
    OK(dat_cr_query(arrival->cr_handle, DAT_CR_FIELD_ALL, of_cr));
    EQUAL(of_cr->local_ep_handle, server.ep);
    OK(dat_cr_reject(arrival->cr_handle));
    EQUAL(await(client.connection, DAT_CONNECTION_EVENT_PEER_REJECTED)->connect_event_data.private_data_size, 0);
    OK(dat_rsp_free(rsp));
    OK(dat_psp_free(psp));
}

int main(int count, char **words) {
    CHECK(count == 2);
    entry = words[1];
    registry();
    a = open_adapter(entry);
    DAT_IA_HANDLE own;
    OK(dats_get_ia_handle(a.ia, &own));
    table = DAT_HANDLE_TO_PROVIDER(own);
    CHECK(!strcmp(table->device_name, entry));
    adapter();
    memory();
    dispatchers();
    endpoints();
    connections();
    OK(dat_lmr_free(a.lmr));
    OK(dat_ia_close(a.ia, DAT_CLOSE_ABRUPT_FLAG));
    FAILS(dat_pz_free(a.pz), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_PZ);
    return 0;
}
