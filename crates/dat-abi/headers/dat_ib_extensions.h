/* The IB extension: immediates, atomics, unreliable datagrams and counters. */
#ifndef _DAT_IB_EXTENSIONS_H_
#define _DAT_IB_EXTENSIONS_H_

#include <dat2/udat.h>

struct ibv_ah;

@types ib counters

/* Named attributes of a provider. Each is "TRUE" if it has the feature. */
#define DAT_IB_ATTR_CMP_AND_SWAP "DAT_IB_CMP_AND_SWAP"
#define DAT_IB_ATTR_COUNTERS "DAT_COUNTERS"
#define DAT_IB_ATTR_FETCH_AND_ADD "DAT_IB_FETCH_AND_ADD"
#define DAT_IB_ATTR_IMMED_DATA "DAT_IB_IMMED_DATA"
#define DAT_IB_ATTR_UD "DAT_IB_UD"

/* dat_extension_op is variadic, so each macro converts its arguments to the types that are read. */

/* Adds to 8 aligned bytes of the peer's. Their old value goes to `result`. */
#define dat_ib_post_fetch_and_add(ep, add, result, cookie, target, flags) \
  dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_FETCH_AND_ADD_OP, (DAT_UINT64)(add), \
                   (DAT_LMR_TRIPLET *)(result), (cookie), (DAT_RMR_TRIPLET *)(target), \
                   (DAT_COMPLETION_FLAGS)(flags))

/* Replaces 8 aligned bytes of the peer's if they hold `compare`. Their old value goes to `result`. */
#define dat_ib_post_cmp_and_swap(ep, compare, swap, result, cookie, target, flags) \
  dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_CMP_AND_SWAP_OP, (DAT_UINT64)(compare), \
                   (DAT_UINT64)(swap), (DAT_LMR_TRIPLET *)(result), (cookie), \
                   (DAT_RMR_TRIPLET *)(target), (DAT_COMPLETION_FLAGS)(flags))

/* An RDMA write that also completes one of the peer's receives, with `immediate`. */
#define dat_ib_post_rdma_write_immed(ep, count, segments, cookie, target, immediate, flags) \
  dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_RDMA_WRITE_IMMED_OP, (DAT_COUNT)(count), \
                   (DAT_LMR_TRIPLET *)(segments), (cookie), (DAT_RMR_TRIPLET *)(target), \
                   (DAT_UINT32)(immediate), (DAT_COMPLETION_FLAGS)(flags))

/* Sends a datagram. */
#define dat_ib_post_send_ud(ep, count, segments, destination, cookie, flags) \
  dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_UD_SEND_OP, (DAT_COUNT)(count), \
                   (DAT_LMR_TRIPLET *)(segments), (DAT_IB_ADDR_HANDLE *)(destination), (cookie), \
                   (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_post_recv_ud dat_ep_post_recv

/* Free what resolving a datagram peer has made: the connection manager's state, and the address. */
#define dat_ib_ud_cm_free(ep, context) \
  dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_UD_CM_FREE_OP, (DAT_CONTEXT)(context))
#define dat_ib_ud_ah_free(ep, destination) \
  dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_UD_AH_FREE_OP, (DAT_IB_ADDR_HANDLE *)(destination))

/* The counters of an IA, an endpoint or an EVD. */
#define dat_ib_query_counters(handle, counter, values, reset) \
  dat_extension_op((DAT_HANDLE)(handle), DAT_IB_QUERY_COUNTERS_OP, (int)(counter), \
                   (DAT_UINT64 *)(values), (int)(reset))
#define dat_ib_print_counters(handle, counter, reset) \
  dat_extension_op((DAT_HANDLE)(handle), DAT_IB_PRINT_COUNTERS_OP, (int)(counter), (int)(reset))
#define dat_ib_start_counter(ia, group) \
  dat_extension_op((DAT_HANDLE)(ia), DAT_IB_START_COUNTERS_OP, (DAT_COUNTER_TYPE)(group))
#define dat_ib_stop_counter(ia, group) \
  dat_extension_op((DAT_HANDLE)(ia), DAT_IB_STOP_COUNTERS_OP, (DAT_COUNTER_TYPE)(group))

/* Opens an entry only to read its attributes, which is quicker than dat_ia_open. */
#define dat_ib_open_query(name, ia, ia_mask, ia_attributes, provider_mask, provider_attributes) \
  dat_extension_op((DAT_HANDLE)(NULL), DAT_IB_OPEN_QUERY_OP, (DAT_NAME_PTR)(name), \
                   (DAT_HANDLE *)(ia), (DAT_IA_ATTR_MASK)(ia_mask), (DAT_IA_ATTR *)(ia_attributes), \
                   (DAT_PROVIDER_ATTR_MASK)(provider_mask), (DAT_PROVIDER_ATTR *)(provider_attributes))
#define dat_ib_close_query(ia) dat_extension_op((DAT_HANDLE)(ia), DAT_IB_CLOSE_QUERY_OP)

/* Like dat_strerror, for a return code that may be the extension's own. */
static __inline__ DAT_RETURN dat_strerror_extension(DAT_IB_RETURN status, const char **name) {
  *name = "DAT_IB_ERR";
  return DAT_GET_TYPE(status) == DAT_IB_ERR ? DAT_SUCCESS : dat_strerror(status, name, NULL);
}

/* Names the status of an extension's event. Success is one blank. */
static __inline__ DAT_RETURN dat_strerror_ext_status(DAT_IB_STATUS status, const char **name) {
  static const char *const names[] = {" ", "DAT_IB_OP_ERR", "DAT_IB_COLL_COMP_ERR"};
  int is_known = status <= DAT_IB_COLL_COMP_ERR;
  *name = is_known ? names[status] : "unknown extension status";
  return is_known ? DAT_SUCCESS : DAT_INVALID_PARAMETER;
}

/* Other names for the same things. */
#define DAT_ATTR_COUNTERS DAT_IB_ATTR_COUNTERS
#define DAT_COUNTER_TYPE DAT_IA_COUNTER_TYPE
#define DAT_PRINT_COUNTERS_OP DAT_IB_PRINT_COUNTERS_OP
#define DAT_QUERY_COUNTERS_OP DAT_IB_QUERY_COUNTERS_OP
#define dat_print_counters dat_ib_print_counters
#define dat_query_counters dat_ib_query_counters

#endif
