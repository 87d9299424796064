/* Part of daplrs. Made by "make header": edit crates/dat-abi, and not this file. */
/* The IB extension: immediates, atomics, unreliable datagrams and counters. */
#ifndef _DAT_IB_EXTENSIONS_H_
#define _DAT_IB_EXTENSIONS_H_

#include <dat2/udat.h>

struct ibv_ah;

#define DAT_IB_EXTENSION_VERSION 209

/**
 * The operations of `dat_extension_op`.
 */
typedef uint32_t DAT_IB_OP;

typedef uint32_t DAT_IB_EVENT_NUMBER;

/**
 * What an extension event reports.
 */
typedef uint32_t DAT_IB_EXT_TYPE;

typedef uint32_t DAT_IB_STATUS;

typedef uint32_t DAT_IB_RETURN;

/**
 * More values of `DAT_DTOS`.
 */
typedef uint32_t DAT_IB_DTOS;

typedef uint32_t DAT_IB_HANDLE_TYPE;

typedef uint32_t DAT_IB_EVD_EXTENSION_FLAGS;

typedef uint32_t DAT_IB_MEM_PRIV_FLAGS;

typedef uint32_t DAT_IB_SERVICE_TYPE;

typedef uint32_t DAT_IB_COLLECTIVE_DATA_TYPE;

typedef uint32_t DAT_IB_COLLECTIVE_REDUCE_DATA_OP;

/**
 * The groups of counters that can be started and stopped.
 */
typedef uint32_t DAT_IA_COUNTER_TYPE;

typedef uint32_t DAT_IA_COUNTERS;

typedef uint32_t DAT_EP_COUNTERS;

typedef uint32_t DAT_EVD_COUNTERS;

/**
 * Where a datagram goes.
 */
typedef struct dat_ib_addr_handle {
  struct ibv_ah *ah;
  DAT_UINT32 qpn;
  DAT_SOCK_ADDR6 ia_addr;
} DAT_IB_ADDR_HANDLE;

typedef struct dat_ib_immed_data {
  DAT_UINT32 data;
} DAT_IB_IMMED_DATA;

typedef struct dat_ib_collective_event_data {
  DAT_HANDLE handle;
  DAT_CONTEXT context;
} DAT_IB_COLLECTIVE_EVENT_DATA;

typedef union dat_ib_event_value {
  struct dat_ib_immed_data immed;
} DAT_IB_EVENT_VALUE;

typedef union dat_ib_event_source {
  struct dat_ib_addr_handle remote_ah;
  struct dat_ib_collective_event_data coll;
} DAT_IB_EVENT_SOURCE;

/**
 * Laid over an event's `event_extension_data`.
 */
typedef struct dat_ib_extension_event_data {
  DAT_IB_EXT_TYPE type;
  DAT_IB_STATUS status;
  union dat_ib_event_value val;
  __extension__ union { DAT_IB_ADDR_HANDLE remote_ah; DAT_IB_COLLECTIVE_EVENT_DATA coll; };
  DAT_CONTEXT context;
} DAT_IB_EXTENSION_EVENT_DATA;

typedef DAT_HANDLE DAT_IB_COLLECTIVE_HANDLE;

typedef uint32_t DAT_IB_COLLECTIVE_RANK;

typedef uint32_t DAT_IB_COLLECTIVE_ID;

typedef DAT_PVOID DAT_IB_COLLECTIVE_MEMBER;

typedef struct dat_ib_collective_group {
  int local_size;
  int local_rank;
  int *local_ranks;
  int external_size;
  int external_rank;
  int *external_ranks;
  int *intranode_table;
  int *internode_table;
  int is_comm_world;
} DAT_IB_COLLECTIVE_GROUP;

#define DAT_IB_FETCH_AND_ADD_OP 0

#define DAT_IB_CMP_AND_SWAP_OP 1

#define DAT_IB_RDMA_WRITE_IMMED_OP 2

#define DAT_IB_UD_SEND_OP 3

#define DAT_IB_QUERY_COUNTERS_OP 4

#define DAT_IB_PRINT_COUNTERS_OP 5

#define DAT_IB_COLLECTIVE_CREATE_MEMBER_OP 6

#define DAT_IB_COLLECTIVE_FREE_MEMBER_OP 7

#define DAT_IB_COLLECTIVE_CREATE_GROUP_OP 8

#define DAT_IB_COLLECTIVE_FREE_GROUP_OP 9

#define DAT_IB_COLLECTIVE_SET_CLOCK_OP 10

#define DAT_IB_COLLECTIVE_READ_CLOCK_OP 11

#define DAT_IB_COLLECTIVE_SCATTER_OP 12

#define DAT_IB_COLLECTIVE_SCATTERV_OP 13

#define DAT_IB_COLLECTIVE_GATHER_OP 14

#define DAT_IB_COLLECTIVE_GATHERV_OP 15

#define DAT_IB_COLLECTIVE_ALLGATHER_OP 16

#define DAT_IB_COLLECTIVE_ALLGATHERV_OP 17

#define DAT_IB_COLLECTIVE_ALLTOALL_OP 18

#define DAT_IB_COLLECTIVE_ALLTOALLV_OP 19

#define DAT_IB_COLLECTIVE_REDUCE_OP 20

#define DAT_IB_COLLECTIVE_ALLREDUCE_OP 21

#define DAT_IB_COLLECTIVE_REDUCE_SCATTER_OP 22

#define DAT_IB_COLLECTIVE_SCAN_OP 23

#define DAT_IB_COLLECTIVE_BROADCAST_OP 24

#define DAT_IB_COLLECTIVE_BARRIER_OP 25

#define DAT_IB_START_COUNTERS_OP 26

#define DAT_IB_STOP_COUNTERS_OP 27

#define DAT_IB_UD_CM_FREE_OP 28

#define DAT_IB_UD_AH_FREE_OP 29

#define DAT_IB_OPEN_QUERY_OP 4096

#define DAT_IB_CLOSE_QUERY_OP 8192

#define DAT_IB_DTO_EVENT 262144

#define DAT_IB_UD_CONNECTION_REQUEST_EVENT 262145

#define DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED 262146

#define DAT_IB_UD_CONNECTION_REJECT_EVENT 262147

#define DAT_IB_UD_CONNECTION_ERROR_EVENT 262148

#define DAT_IB_COLLECTIVE_EVENT 262149

#define DAT_IB_FETCH_AND_ADD 0

#define DAT_IB_CMP_AND_SWAP 1

#define DAT_IB_RDMA_WRITE_IMMED 2

#define DAT_IB_RDMA_WRITE_IMMED_DATA 3

#define DAT_IB_RECV_IMMED_DATA 4

#define DAT_IB_UD_CONNECT_REQUEST 5

#define DAT_IB_UD_REMOTE_AH 6

#define DAT_IB_UD_PASSIVE_REMOTE_AH 7

#define DAT_IB_UD_SEND 8

#define DAT_IB_UD_RECV 9

#define DAT_IB_UD_CONNECT_REJECT 10

#define DAT_IB_UD_CONNECT_ERROR 11

#define DAT_IB_COLLECTIVE_CREATE_STATUS 12

#define DAT_IB_COLLECTIVE_CREATE_DATA 13

#define DAT_IB_COLLECTIVE_CLOCK_SET_STATUS 14

#define DAT_IB_COLLECTIVE_SCATTER_STATUS 15

#define DAT_IB_COLLECTIVE_SCATTERV_STATUS 16

#define DAT_IB_COLLECTIVE_GATHER_STATUS 17

#define DAT_IB_COLLECTIVE_GATHERV_STATUS 18

#define DAT_IB_COLLECTIVE_ALLGATHER_STATUS 19

#define DAT_IB_COLLECTIVE_ALLGATHERV_STATUS 20

#define DAT_IB_COLLECTIVE_ALLTOALL_STATUS 21

#define DAT_IB_COLLECTIVE_ALLTOALLV_STATUS 22

#define DAT_IB_COLLECTIVE_REDUCE_STATUS 23

#define DAT_IB_COLLECTIVE_ALLREDUCE_STATUS 24

#define DAT_IB_COLLECTIVE_REDUCE_SCATTER_STATUS 25

#define DAT_IB_COLLECTIVE_SCAN_STATUS 26

#define DAT_IB_COLLECTIVE_BROADCAST_STATUS 27

#define DAT_IB_COLLECTIVE_BARRIER_STATUS 28

#define DAT_OP_SUCCESS 0

#define DAT_IB_OP_ERR 1

#define DAT_IB_COLL_COMP_ERR 2

#define DAT_IB_ERR 268435456

#define DAT_IB_COLLECTIVE_ERR 268435457

#define DAT_IB_DTO_RDMA_WRITE_IMMED 8

#define DAT_IB_DTO_RECV_IMMED 9

#define DAT_IB_DTO_FETCH_ADD 10

#define DAT_IB_DTO_CMP_SWAP 11

#define DAT_IB_DTO_RECV_MSG_IMMED 12

#define DAT_IB_DTO_SEND_UD 13

#define DAT_IB_DTO_RECV_UD 14

#define DAT_IB_DTO_RECV_UD_IMMED 15

#define DAT_IB_DTO_COLLECTIVES 16

#define DAT_IB_HANDLE_TYPE_EXT 12

#define DAT_IB_HANDLE_TYPE_COLLECTIVE 13

#define DAT_IB_EVD_EXTENSION_FLAG 512

#define DAT_IB_MEM_PRIV_REMOTE_ATOMIC 64

#define DAT_IB_SERVICE_TYPE_UD 1

#define DAT_IB_COLLECTIVE_TYPE_INT8 0

#define DAT_IB_COLLECTIVE_TYPE_UINT8 1

#define DAT_IB_COLLECTIVE_TYPE_INT16 2

#define DAT_IB_COLLECTIVE_TYPE_UINT16 3

#define DAT_IB_COLLECTIVE_TYPE_INT32 4

#define DAT_IB_COLLECTIVE_TYPE_UINT32 5

#define DAT_IB_COLLECTIVE_TYPE_INT64 6

#define DAT_IB_COLLECTIVE_TYPE_UINT64 7

#define DAT_IB_COLLECTIVE_TYPE_FLOAT 8

#define DAT_IB_COLLECTIVE_TYPE_DOUBLE 9

#define DAT_IB_COLLECTIVE_TYPE_LONG_DOUBLE 10

#define DAT_IB_COLLECTIVE_TYPE_SHORT_INT 11

#define DAT_IB_COLLECTIVE_TYPE_2INT 12

#define DAT_IB_COLLECTIVE_TYPE_FLOAT_INT 13

#define DAT_IB_COLLECTIVE_TYPE_LONG_INT 14

#define DAT_IB_COLLECTIVE_TYPE_DOUBLE_INT 15

#define DAT_IB_COLLECTIVE_REDUCE_OP_MAX 0

#define DAT_IB_COLLECTIVE_REDUCE_OP_MIN 1

#define DAT_IB_COLLECTIVE_REDUCE_OP_SUM 2

#define DAT_IB_COLLECTIVE_REDUCE_OP_PROD 3

#define DAT_IB_COLLECTIVE_REDUCE_OP_LAND 4

#define DAT_IB_COLLECTIVE_REDUCE_OP_BAND 5

#define DAT_IB_COLLECTIVE_REDUCE_OP_LOR 6

#define DAT_IB_COLLECTIVE_REDUCE_OP_BOR 7

#define DAT_IB_COLLECTIVE_REDUCE_OP_LXOR 8

#define DAT_IB_COLLECTIVE_REDUCE_OP_BXOR 9

#define DAT_IB_COLLECTIVE_REDUCE_OP_MAXLOC 10

#define DAT_IB_COLLECTIVE_REDUCE_OP_MINLOC 11

#define DCNT_IA_CM 0

#define DCNT_IA_LNK 1

#define DCNT_IA_DIAG 2

#define DCNT_IA_PZ_CREATE 0

#define DCNT_IA_PZ_FREE 1

#define DCNT_IA_LMR_CREATE 2

#define DCNT_IA_LMR_FREE 3

#define DCNT_IA_RMR_CREATE 4

#define DCNT_IA_RMR_FREE 5

#define DCNT_IA_PSP_CREATE 6

#define DCNT_IA_PSP_CREATE_ANY 7

#define DCNT_IA_PSP_FREE 8

#define DCNT_IA_RSP_CREATE 9

#define DCNT_IA_RSP_FREE 10

#define DCNT_IA_EVD_CREATE 11

#define DCNT_IA_EVD_FREE 12

#define DCNT_IA_EP_CREATE 13

#define DCNT_IA_EP_FREE 14

#define DCNT_IA_SRQ_CREATE 15

#define DCNT_IA_SRQ_FREE 16

#define DCNT_IA_SP_CR 17

#define DCNT_IA_SP_CR_ACCEPTED 18

#define DCNT_IA_SP_CR_REJECTED 19

#define DCNT_IA_MEM_ALLOC 20

#define DCNT_IA_MEM_ALLOC_DATA 21

#define DCNT_IA_MEM_FREE 22

#define DCNT_IA_ASYNC_ERROR 23

#define DCNT_IA_ASYNC_QP_ERROR 24

#define DCNT_IA_ASYNC_CQ_ERROR 25

#define DCNT_IA_CM_LISTEN 26

#define DCNT_IA_CM_REQ_TX 27

#define DCNT_IA_CM_REQ_RX 28

#define DCNT_IA_CM_REP_TX 29

#define DCNT_IA_CM_REP_RX 30

#define DCNT_IA_CM_RTU_TX 31

#define DCNT_IA_CM_RTU_RX 32

#define DCNT_IA_CM_USER_REJ_TX 33

#define DCNT_IA_CM_USER_REJ_RX 34

#define DCNT_IA_CM_ACTIVE_EST 35

#define DCNT_IA_CM_PASSIVE_EST 36

#define DCNT_IA_CM_AH_REQ_TX 37

#define DCNT_IA_CM_AH_REQ_RX 38

#define DCNT_IA_CM_AH_RESOLVED 39

#define DCNT_IA_CM_DREQ_TX 40

#define DCNT_IA_CM_DREQ_RX 41

#define DCNT_IA_CM_DREP_TX 42

#define DCNT_IA_CM_DREP_RX 43

#define DCNT_IA_CM_MRA_TX 44

#define DCNT_IA_CM_MRA_RX 45

#define DCNT_IA_CM_REQ_FULLQ_POLL 46

#define DCNT_IA_CM_ERR 47

#define DCNT_IA_CM_ERR_REQ_FULLQ 48

#define DCNT_IA_CM_ERR_REQ_DUP 49

#define DCNT_IA_CM_ERR_REQ_RETRY 50

#define DCNT_IA_CM_ERR_REP_DUP 51

#define DCNT_IA_CM_ERR_REP_RETRY 52

#define DCNT_IA_CM_ERR_RTU_DUP 53

#define DCNT_IA_CM_ERR_RTU_RETRY 54

#define DCNT_IA_CM_ERR_REFUSED 55

#define DCNT_IA_CM_ERR_RESET 56

#define DCNT_IA_CM_ERR_TIMEOUT 57

#define DCNT_IA_CM_ERR_REJ_TX 58

#define DCNT_IA_CM_ERR_REJ_RX 59

#define DCNT_IA_CM_ERR_DREQ_DUP 60

#define DCNT_IA_CM_ERR_DREQ_RETRY 61

#define DCNT_IA_CM_ERR_DREP_DUP 62

#define DCNT_IA_CM_ERR_DREP_RETRY 63

#define DCNT_IA_CM_ERR_MRA_DUP 64

#define DCNT_IA_CM_ERR_MRA_RETRY 65

#define DCNT_IA_CM_ERR_UNEXPECTED 66

#define DCNT_IA_LNK_ERR_RCV 67

#define DCNT_IA_LNK_ERR_RCV_REM_PHYS 68

#define DCNT_IA_LNK_ERR_RCV_CONSTRAINT 69

#define DCNT_IA_LNK_ERR_XMT_DISCARDS 70

#define DCNT_IA_LNK_ERR_XMT_CONTRAINT 71

#define DCNT_IA_LNK_ERR_INTEGRITY 72

#define DCNT_IA_LNK_ERR_EXC_BUF_OVERRUN 73

#define DCNT_IA_LNK_WARN_RCV_SW_RELAY 74

#define DCNT_IA_LNK_WARN_XMT_WAIT 75

#define DCNT_IA_DIAG_ERR_RQ_RAE 76

#define DCNT_IA_DIAG_ERR_RQ_OOS 77

#define DCNT_IA_DIAG_ERR_RQ_RIRE 78

#define DCNT_IA_DIAG_ERR_RQ_UDSDPRD 79

#define DCNT_IA_DIAG_ERR_SQ_RAE 80

#define DCNT_IA_DIAG_ERR_SQ_OOS 81

#define DCNT_IA_DIAG_ERR_SQ_RIRE 82

#define DCNT_IA_DIAG_ERR_SQ_RREE 83

#define DCNT_IA_DIAG_ERR_SQ_TREE 84

#define DCNT_IA_ALL_COUNTERS 85

#define DCNT_EP_CONNECT 0

#define DCNT_EP_DISCONNECT 1

#define DCNT_EP_POST_SEND 2

#define DCNT_EP_POST_SEND_DATA 3

#define DCNT_EP_POST_SEND_UD 4

#define DCNT_EP_POST_SEND_UD_DATA 5

#define DCNT_EP_POST_RECV 6

#define DCNT_EP_POST_RECV_DATA 7

#define DCNT_EP_POST_WRITE 8

#define DCNT_EP_POST_WRITE_DATA 9

#define DCNT_EP_POST_WRITE_IMM 10

#define DCNT_EP_POST_WRITE_IMM_DATA 11

#define DCNT_EP_POST_READ 12

#define DCNT_EP_POST_READ_DATA 13

#define DCNT_EP_POST_CMP_SWAP 14

#define DCNT_EP_POST_FETCH_ADD 15

#define DCNT_EP_RECV 16

#define DCNT_EP_RECV_DATA 17

#define DCNT_EP_RECV_UD 18

#define DCNT_EP_RECV_UD_DATA 19

#define DCNT_EP_RECV_IMM 20

#define DCNT_EP_RECV_IMM_DATA 21

#define DCNT_EP_RECV_RDMA_IMM 22

#define DCNT_EP_RECV_RDMA_IMM_DATA 23

#define DCNT_EP_ALL_COUNTERS 24

#define DCNT_EVD_WAIT 0

#define DCNT_EVD_WAIT_BLOCKED 1

#define DCNT_EVD_WAIT_NOTIFY 2

#define DCNT_EVD_DEQUEUE 3

#define DCNT_EVD_DEQUEUE_FOUND 4

#define DCNT_EVD_DEQUEUE_NOT_FOUND 5

#define DCNT_EVD_DEQUEUE_POLL 6

#define DCNT_EVD_DEQUEUE_POLL_FOUND 7

#define DCNT_EVD_CONN_CALLBACK 8

#define DCNT_EVD_DTO_CALLBACK 9

#define DCNT_EVD_ALL_COUNTERS 10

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
