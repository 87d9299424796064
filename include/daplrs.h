/*
 * What daplrs adds to <dat2/udat.h>. Link with -ldat2 -ldaplrs.
 * Made by cbindgen: do not edit.
 */

#ifndef DAPLRS_H
#define DAPLRS_H

#include <stdint.h>
#include <netinet/in.h>
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>

/* The counter macros of <dat2/dat_ib_extensions.h> use these names, which it does not define. */
#define DAT_QUERY_COUNTERS_OP DAT_IB_QUERY_COUNTERS_OP
#define DAT_PRINT_COUNTERS_OP DAT_IB_PRINT_COUNTERS_OP
#define DAT_COUNTER_TYPE DAT_IA_COUNTER_TYPE

/**
 * The number of the asynchronous event for a watermark, for which DAT 2.0 has a reason but no
 * number. The reason is `DAT_SRQ_LOW_WATERMARK_EVENT` or `DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT`.
 */
#define DAPLRS_ASYNC_WATERMARK 32774

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Creates a CNO with a descriptor for poll(2), which is readable while an attached EVD has an
 * event. Do not read or close it: dequeue from the EVDs, and free the CNO.
 */
DAT_RETURN dat_cno_fd_create(DAT_IA_HANDLE ia, DAT_FD *descriptor, DAT_CNO_HANDLE *cno);

/**
 * Names an attached EVD that has an event, or `DAT_HANDLE_NULL`. It does not block.
 */
DAT_RETURN dat_cno_trigger(DAT_CNO_HANDLE cno, DAT_EVD_HANDLE *evd);

/**
 * Listens on the port in `address`, or on any free one for port 0.
 */
DAT_RETURN dat_csp_create(DAT_IA_HANDLE ia,
                          DAT_COMM *communicator,
                          DAT_IA_ADDRESS_PTR address,
                          DAT_EVD_HANDLE evd,
                          DAT_CSP_HANDLE *csp);

/**
 * Describes a common service point. Its address holds the port.
 */
DAT_RETURN dat_csp_query(DAT_CSP_HANDLE csp, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM *parameters);

/**
 * Stops listening. Connections and requests already reported live on.
 */
DAT_RETURN dat_csp_free(DAT_CSP_HANDLE csp);

/**
 * Connects to the port in `address`.
 */
DAT_RETURN dat_ep_common_connect(DAT_EP_HANDLE ep,
                                 DAT_IA_ADDRESS_PTR address,
                                 DAT_TIMEOUT timeout,
                                 DAT_COUNT private_data_size,
                                 DAT_PVOID private_data);

/**
 * Creates an RMR for the peer of the endpoint that binds it. That peer may invalidate it.
 */
DAT_RETURN dat_rmr_create_for_ep(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);

/**
 * A send that, if `invalidate` is true, also revokes the peer's RMR with this key.
 */
DAT_RETURN dat_ep_post_send_with_invalidate(DAT_EP_HANDLE ep,
                                            DAT_COUNT count,
                                            DAT_LMR_TRIPLET *segments,
                                            DAT_DTO_COOKIE cookie,
                                            DAT_COMPLETION_FLAGS flags,
                                            DAT_BOOLEAN invalidate,
                                            DAT_RMR_CONTEXT key);

/**
 * An RDMA read into local memory that is named by its remote key.
 */
DAT_RETURN dat_ep_post_rdma_read_to_rmr(DAT_EP_HANDLE ep,
                                        const DAT_RMR_TRIPLET *sink,
                                        DAT_DTO_COOKIE cookie,
                                        const DAT_RMR_TRIPLET *source,
                                        DAT_COMPLETION_FLAGS flags);

#ifdef __cplusplus
} // extern "C"
#endif // __cplusplus

#endif /* DAPLRS_H */
