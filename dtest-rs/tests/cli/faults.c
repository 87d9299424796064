/* Makes a real provider misbehave. Preloaded, it changes entries of the provider's table as that is
 * registered. FAULT chooses how:
 *
 *   write, read, send  the third large transfer of that kind carries one wrong byte
 *   each-write         every large write does, on a server too
 *   stale-write        the third large write carries the data of the second
 *   client-first       a strict iWARP adapter: a server that sends first loses the connection
 *   lossy              a UC queue pair that drops two of the client's large messages
 *   local-error        soft-iWARP, when the peer dies under a write: it fails as a local error
 *   early-refusal      the same, just before one: the post is refused, and the event comes later
 *   ud-lossy           the client's third and fifth datagrams are lost
 *   ud-silent          all the client's datagrams are lost
 *   ud-send            the last byte of the client's third datagram is wrong
 *   stuck              dat_pz_create never returns
 *   leak               dat_pz_free fails
 *   crash              the provider dies as it starts
 */
#include <dlfcn.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DAT_EXTENSIONS 1
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

/* Longer than any control message. */
#define LARGE 1000

static DAT_PROVIDER real;
static int is_server, is_undecided, is_cut, has_died, large_transfers;
static unsigned char *read_sink;
static DAT_UINT64 read_cookie;
static DAT_RMR_TRIPLET last_target;

static int fault(const char *name) { return !strcmp(getenv("FAULT"), name); }

static int strikes(const char *name, DAT_LMR_TRIPLET *local, int nth) {
    return fault(name) && local->segment_length >= LARGE && ++large_transfers == nth;
}

static unsigned char *victim(DAT_LMR_TRIPLET *local) {
    return (unsigned char *)(uintptr_t)local->virtual_address + 777;
}

/* What the server does first on a new connection reaches the client as a symbolic link. */
static void decide(const char *verdict) {
    is_undecided = 0;
    if (symlink(verdict, getenv("FAULT_LINK"))) abort();
}

static int server_spoke(void) {
    char verdict;
    while (readlink(getenv("FAULT_LINK"), &verdict, 1) != 1) usleep(1000);
    unlink(getenv("FAULT_LINK"));
    return verdict == 's';
}

static DAT_RETURN post_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *local,
                             DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                             DAT_COMPLETION_FLAGS flags) {
    last_target = *remote;
    if (!is_server && strikes("write", local, 3)) *victim(local) ^= 0x10;
    if (fault("each-write") && local->segment_length >= LARGE) *victim(local) ^= 0x10;
    if (!is_server && strikes("stale-write", local, 3))
        local->virtual_address -= local->segment_length;
    if (!is_server && strikes("local-error", local, 3)) has_died = 1;
    if (!is_server && strikes("early-refusal", local, 3)) {
        has_died = 1;
        real.ep_disconnect_func(ep, DAT_CLOSE_ABRUPT_FLAG);
        return DAT_CLASS_ERROR | DAT_INTERNAL_ERROR;
    }
    return real.ep_post_rdma_write_func(ep, count, local, cookie, remote, flags);
}

static DAT_RETURN post_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *local,
                            DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                            DAT_COMPLETION_FLAGS flags) {
    if (!is_server && strikes("read", local, 3))
        read_sink = victim(local), read_cookie = cookie.as_64;
    return real.ep_post_rdma_read_func(ep, count, local, cookie, remote, flags);
}

static DAT_RETURN post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *local,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
    if (!is_server && strikes("send", local, 3)) *victim(local) ^= 0x10;
    if (is_undecided) decide("spoke"), is_cut = 1;
    if (is_cut) return DAT_SUCCESS;
    if (!is_server && (strikes("lossy", local, 3) || (fault("lossy") && large_transfers == 5))) {
        /* As a write it completes like a lost send, and the peer's receives see nothing. */
        return real.ep_post_rdma_write_func(ep, count, local, cookie, &last_target, flags);
    }
    return real.ep_post_send_func(ep, count, local, cookie, flags);
}

static DAT_RETURN real_extension(DAT_HANDLE handle, DAT_EXTENDED_OP operation, ...) {
    va_list arguments;
    va_start(arguments, operation);
    DAT_RETURN status = real.handle_extendedop_func(handle, operation, arguments);
    va_end(arguments);
    return status;
}

/* The only operation that dtest-rs uses is the UD send. */
static DAT_RETURN post_datagram(DAT_HANDLE ep, DAT_EXTENDED_OP operation, va_list arguments) {
    static int sent;
    DAT_COUNT count = va_arg(arguments, DAT_COUNT);
    DAT_LMR_TRIPLET *local = va_arg(arguments, DAT_LMR_TRIPLET *);
    DAT_IB_ADDR_HANDLE to = *va_arg(arguments, DAT_IB_ADDR_HANDLE *);
    DAT_UINT64 cookie = va_arg(arguments, DAT_UINT64);
    int flags = va_arg(arguments, int), nth = is_server ? 0 : ++sent;
    /* No queue pair has this number, so the send completes and nothing arrives. */
    if ((fault("ud-lossy") && (nth == 3 || nth == 5)) || (fault("ud-silent") && nth)) to.qpn = 0xfffff0;
    if (fault("ud-send") && nth == 3)
        ((unsigned char *)(uintptr_t)local->virtual_address)[local->segment_length - 1] ^= 0x10;
    return real_extension(ep, operation, count, local, &to, cookie, flags);
}

static DAT_RETURN cr_accept(DAT_CR_HANDLE cr, DAT_EP_HANDLE ep, DAT_COUNT size, DAT_PVOID data) {
    is_server = 1;
    is_cut = 0;
    return real.cr_accept_func(cr, ep, size, data);
}

static DAT_RETURN seen(DAT_RETURN status, DAT_EVENT *event) {
    if (status != DAT_SUCCESS) return status;
    /* The server hears nothing of the connection that it lost. */
    if (is_cut && event->event_number != DAT_CONNECTION_REQUEST_EVENT) return DAT_QUEUE_EMPTY;
    if (read_sink && event->event_number == DAT_DTO_COMPLETION_EVENT &&
        event->event_data.dto_completion_event_data.user_cookie.as_64 == read_cookie)
        *read_sink ^= 0x10, read_sink = NULL;
    if (has_died && fault("local-error") && event->event_number == DAT_DTO_COMPLETION_EVENT)
        event->event_data.dto_completion_event_data.status = DAT_DTO_ERR_LOCAL_EP;
    if (fault("client-first") && event->event_number == DAT_CONNECTION_EVENT_ESTABLISHED) {
        is_undecided = is_server;
        if (!is_server && server_spoke()) event->event_number = DAT_CONNECTION_EVENT_UNREACHABLE;
    }
    return status;
}

static DAT_RETURN evd_wait(DAT_EVD_HANDLE evd, DAT_TIMEOUT time, DAT_COUNT threshold,
                           DAT_EVENT *event, DAT_COUNT *more) {
    if (is_undecided) decide("waited");
    return seen(real.evd_wait_func(evd, time, threshold, event, more), event);
}

static DAT_RETURN evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT *event) {
    if (has_died && fault("early-refusal")) return DAT_CLASS_ERROR | DAT_QUEUE_EMPTY;
    return seen(real.evd_dequeue_func(evd, event), event);
}

static DAT_RETURN ep_query(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *found) {
    static DAT_NAMED_ATTR unreliable = {"DAPLRS_QP_TYPE", "UC"};
    DAT_RETURN status = real.ep_query_func(ep, mask, found);
    found->ep_attr.ep_transport_specific = &unreliable;
    found->ep_attr.ep_transport_specific_count = 1;
    return status;
}

static DAT_RETURN never_returns(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz) {
    (void)ia, (void)pz;
    while (pause()) {}
    return DAT_SUCCESS;
}

static DAT_RETURN never_frees(DAT_PZ_HANDLE pz) {
    (void)pz;
    return DAT_CLASS_ERROR | DAT_INVALID_STATE;
}

DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER *provider, const DAT_PROVIDER_INFO *info) {
    DAT_PROVIDER *table = (DAT_PROVIDER *)provider;
    real = *table;
    table->ep_post_rdma_write_func = post_write;
    table->ep_post_rdma_read_func = post_read;
    table->ep_post_send_func = post_send;
    table->handle_extendedop_func = post_datagram;
    table->cr_accept_func = cr_accept;
    table->evd_wait_func = evd_wait;
    table->evd_dequeue_func = evd_dequeue;
    if (fault("lossy")) table->ep_query_func = ep_query;
    if (fault("stuck")) table->pz_create_func = never_returns;
    if (fault("leak")) table->pz_free_func = never_frees;
    if (fault("crash")) abort();
    __typeof__(dat_registry_add_provider) *add =
        dlsym(dlopen("libdat2.so.2", RTLD_NOW), "dat_registry_add_provider");
    return add(table, info);
}
