/* What the tests share. It compiles for DAT 1.2, and with -DDAT_2_0 for DAT 2.0. */
#define _GNU_SOURCE
#ifdef DAT_2_0
#include <dat2/udat.h>
#else
#include <dat/udat.h>
#endif
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SECONDS = 1000000, WAIT = 20 * SECONDS, BUFFER = 16384 };

#define EQUAL(found, wanted) equal((DAT_UINT64)(found), (DAT_UINT64)(wanted), #found, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, DAT_SUCCESS)
#define FAILS(call, type, subtype) EQUAL(call, DAT_CLASS_ERROR | (type) | (subtype))

static inline void equal(DAT_UINT64 found, DAT_UINT64 wanted, const char *what, const char *file, int line) {
    if (found == wanted) return;
    fprintf(stderr, "%s:%d, DAT %d.%d: %s is %#llx, not %#llx\n", file, line, DAT_VERSION_MAJOR,
            DAT_VERSION_MINOR, what, (unsigned long long)found, (unsigned long long)wanted);
    _exit(1);
}

/* Declares a pointer to a structure that is full of 0xa5. The bytes behind it are a page that cannot
 * be read or written, so a call that overruns it ends the test. */
#define GUARDED(type, name) type *name = guarded(sizeof(type))

static inline void *guarded(size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *start = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(size <= page && start != MAP_FAILED && mprotect(start + page, page, PROT_NONE) == 0);
    return memset(start + page - size, 0xa5, size);
}

static inline DAT_CONTEXT cookie(DAT_UINT64 number) { return (DAT_CONTEXT){.as_64 = number}; }

/* An adapter, with a zone, a registered buffer and an EVD for connection requests. */
struct adapter {
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async, requests;
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT lkey;
    DAT_RMR_CONTEXT rkey;
    DAT_IA_ADDRESS_PTR address;
    unsigned char *buffer;
};

/* An endpoint and its EVDs. */
struct end {
    DAT_EP_HANDLE ep;
    DAT_EVD_HANDLE receives, requests, connection;
};

static inline struct adapter open_adapter(char *name) {
    struct adapter it = {.buffer = calloc(1, BUFFER)};
    DAT_REGION_DESCRIPTION region = {.for_va = it.buffer};
    GUARDED(DAT_IA_ATTR, attributes);
    GUARDED(DAT_VLEN, size);
    GUARDED(DAT_VADDR, start);
    OK(dat_ia_open(name, 8, &it.async, &it.ia));
    OK(dat_ia_query(it.ia, NULL, DAT_IA_FIELD_ALL, attributes, 0, NULL));
    it.address = attributes->ia_address_ptr;
    OK(dat_pz_create(it.ia, &it.pz));
    OK(dat_evd_create(it.ia, 8, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG, &it.requests));
    OK(dat_lmr_create(it.ia, DAT_MEM_TYPE_VIRTUAL, region, BUFFER, it.pz, DAT_MEM_PRIV_ALL_FLAG,
#ifdef DAT_2_0
                      DAT_VA_TYPE_VA,
#endif
                      &it.lmr, &it.lkey, &it.rkey, size, start));
    CHECK(*start <= (DAT_VADDR)it.buffer && *start + *size >= (DAT_VADDR)it.buffer + BUFFER);
    return it;
}

static inline struct end create_evds(const struct adapter *on) {
    struct end it = {0};
    OK(dat_evd_create(on->ia, 32, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &it.receives));
    OK(dat_evd_create(on->ia, 32, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG, &it.requests));
    OK(dat_evd_create(on->ia, 8, DAT_HANDLE_NULL, DAT_EVD_CONNECTION_FLAG, &it.connection));
    return it;
}

static inline struct end create_end(const struct adapter *on) {
    struct end it = create_evds(on);
    OK(dat_ep_create(on->ia, on->pz, it.receives, it.requests, it.connection, NULL, &it.ep));
    return it;
}

/* A part of the adapter's buffer. In DAT 1.2 its `pad` is left as garbage. */
static inline DAT_LMR_TRIPLET *local(const struct adapter *on, size_t offset, DAT_VLEN length) {
    GUARDED(DAT_LMR_TRIPLET, it);
    it->lmr_context = on->lkey, it->virtual_address = (DAT_VADDR)on->buffer + offset, it->segment_length = length;
    return it;
}

static inline DAT_RMR_TRIPLET *remote(DAT_RMR_CONTEXT key, DAT_VADDR address, DAT_VLEN length) {
    GUARDED(DAT_RMR_TRIPLET, it);
    it->rmr_context = key, it->segment_length = length;
#ifdef DAT_2_0
    it->virtual_address = address;
#else
    it->target_address = address;
#endif
    return it;
}

/* Waits for the next event, which must have this number. */
static inline DAT_EVENT_DATA *await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    GUARDED(DAT_EVENT, event);
    GUARDED(DAT_COUNT, more);
    OK(dat_evd_wait(evd, WAIT, 1, event, more));
    EQUAL(event->event_number, number);
    EQUAL(event->evd_handle, evd);
    return &event->event_data;
}

/* Waits for the success of the transfer with this cookie, and gives its length. */
static inline DAT_VLEN completed(DAT_EVD_HANDLE evd, DAT_UINT64 number) {
    DAT_DTO_COMPLETION_EVENT_DATA *it = &await(evd, DAT_DTO_COMPLETION_EVENT)->dto_completion_event_data;
    EQUAL(it->status, DAT_DTO_SUCCESS);
    EQUAL(it->user_cookie.as_64, number);
    return it->transfered_length;
}

static inline DAT_CR_HANDLE await_request(const struct adapter *on) {
    return await(on->requests, DAT_CONNECTION_REQUEST_EVENT)->cr_arrival_event_data.cr_handle;
}

static inline void fill(unsigned char *bytes, size_t length, int seed) {
    for (size_t i = 0; i < length; i++) bytes[i] = seed + i % 251;
}

static inline int holds(const void *bytes, size_t length, int seed) {
    for (size_t i = 0; i < length; i++)
        if (((const unsigned char *)bytes)[i] != (unsigned char)(seed + i % 251)) return 0;
    return 1;
}
