/* Part of daplrs. Made by "make header": edit crates/dat-abi, and not this file. */
/* DAT's objects and calls. Programs include <dat/udat.h>. */
#ifndef _DAT_H_
#define _DAT_H_

#include <dat/dat_error.h>

#define DAT_LMR_COOKIE_SIZE 40

/**
 * How to close an IA, or to disconnect.
 */
typedef uint32_t DAT_CLOSE_FLAGS;

/**
 * Fields of `DAT_IA_ATTR`.
 */
typedef uint64_t DAT_IA_ATTR_MASK;

/**
 * Who may use a post's list of segments once the post has returned.
 */
typedef uint32_t DAT_IOV_OWNERSHIP;

/**
 * Whether the provider makes the endpoint for a request on a PSP.
 */
typedef uint32_t DAT_EP_CREATOR_FOR_PSP;

typedef uint32_t DAT_PZ_SUPPORT;

/**
 * Fields of `DAT_PROVIDER_ATTR`.
 */
typedef uint64_t DAT_PROVIDER_ATTR_MASK;

typedef uint32_t DAT_PZ_PARAM_MASK;

/**
 * The access that a region allows.
 */
typedef uint32_t DAT_MEM_PRIV_FLAGS;

/**
 * Which member of a `DAT_REGION_DESCRIPTION` is set.
 */
typedef uint32_t DAT_MEM_TYPE;

typedef uint32_t DAT_LMR_PARAM_MASK;

typedef uint32_t DAT_RMR_PARAM_MASK;

/**
 * The flags of a post. In attributes, the flags that posts may have.
 */
typedef uint32_t DAT_COMPLETION_FLAGS;

typedef uint32_t DAT_SERVICE_TYPE;

typedef uint32_t DAT_QOS;

typedef uint32_t DAT_EP_STATE;

/**
 * Fields of `DAT_EP_PARAM`.
 */
typedef uint64_t DAT_EP_PARAM_MASK;

typedef uint32_t DAT_SRQ_STATE;

typedef uint32_t DAT_SRQ_PARAM_MASK;

typedef uint32_t DAT_CONNECT_FLAGS;

/**
 * Who makes the endpoint for a request.
 */
typedef uint32_t DAT_PSP_FLAGS;

typedef uint32_t DAT_PSP_PARAM_MASK;

typedef uint32_t DAT_RSP_PARAM_MASK;

typedef uint32_t DAT_CR_PARAM_MASK;

typedef uint32_t DAT_EVENT_NUMBER;

typedef uint32_t DAT_DTO_COMPLETION_STATUS;

typedef uint32_t DAT_IA_ASYNC_ERROR_REASON;

typedef uint32_t DAT_EP_ASYNC_ERROR_REASON;

typedef uint32_t DAT_EVD_ASYNC_ERROR_REASON;

typedef uint32_t DAT_SRQ_ASYNC_ERROR_REASON;

typedef uint32_t DAT_LMR_ASYNC_ERROR_REASON;

typedef uint32_t DAT_RMR_ASYNC_ERROR_REASON;

typedef uint32_t DAT_PZ_ASYNC_ERROR_REASON;

/**
 * The event streams that an EVD takes.
 */
typedef uint32_t DAT_EVD_FLAGS;

typedef uint32_t DAT_EVD_STATE;

typedef uint32_t DAT_EVD_PARAM_MASK;

typedef uint32_t DAT_CNO_PARAM_MASK;

typedef DAT_SOCK_ADDR *DAT_IA_ADDRESS_PTR;

typedef DAT_UINT64 DAT_VLEN;

typedef DAT_UINT64 DAT_VADDR;

/**
 * An adapter's identity and limits.
 */
typedef struct dat_ia_attr {
  char adapter_name[DAT_NAME_MAX_LENGTH];
  char vendor_name[DAT_NAME_MAX_LENGTH];
  DAT_UINT32 hardware_version_major;
  DAT_UINT32 hardware_version_minor;
  DAT_UINT32 firmware_version_major;
  DAT_UINT32 firmware_version_minor;
  DAT_IA_ADDRESS_PTR ia_address_ptr;
  DAT_COUNT max_eps;
  DAT_COUNT max_dto_per_ep;
  DAT_COUNT max_rdma_read_per_ep_in;
  DAT_COUNT max_rdma_read_per_ep_out;
  DAT_COUNT max_evds;
  DAT_COUNT max_evd_qlen;
  DAT_COUNT max_iov_segments_per_dto;
  DAT_COUNT max_lmrs;
  DAT_VLEN max_lmr_block_size;
  DAT_VADDR max_lmr_virtual_address;
  DAT_COUNT max_pzs;
  DAT_VLEN max_message_size;
  DAT_VLEN max_rdma_size;
  DAT_COUNT max_rmrs;
  DAT_VADDR max_rmr_target_address;
  DAT_COUNT max_srqs;
  DAT_COUNT max_ep_per_srq;
  DAT_COUNT max_recv_per_srq;
  DAT_COUNT max_iov_segments_per_rdma_read;
  DAT_COUNT max_iov_segments_per_rdma_write;
  DAT_COUNT max_rdma_read_in;
  DAT_COUNT max_rdma_read_out;
  DAT_BOOLEAN max_rdma_read_per_ep_in_guaranteed;
  DAT_BOOLEAN max_rdma_read_per_ep_out_guaranteed;
  DAT_COUNT num_transport_attr;
  DAT_NAMED_ATTR *transport_attr;
  DAT_COUNT num_vendor_attr;
  DAT_NAMED_ATTR *vendor_attr;
} DAT_IA_ATTR;

/**
 * A provider's identity and features.
 */
typedef struct dat_provider_attr {
  char provider_name[DAT_NAME_MAX_LENGTH];
  DAT_UINT32 provider_version_major;
  DAT_UINT32 provider_version_minor;
  DAT_UINT32 dapl_version_major;
  DAT_UINT32 dapl_version_minor;
  DAT_MEM_TYPE lmr_mem_types_supported;
  DAT_IOV_OWNERSHIP iov_ownership_on_return;
  DAT_QOS dat_qos_supported;
  DAT_COMPLETION_FLAGS completion_flags_supported;
  DAT_BOOLEAN is_thread_safe;
  DAT_COUNT max_private_data_size;
  DAT_BOOLEAN supports_multipath;
  DAT_EP_CREATOR_FOR_PSP ep_creator;
  DAT_PZ_SUPPORT pz_support;
  DAT_UINT32 optimal_buffer_alignment;
  /**
   * Whether two event streams may share an EVD, for each pair of streams.
   */
  DAT_BOOLEAN evd_stream_merging_supported[6][6];
  DAT_BOOLEAN srq_supported;
  DAT_COUNT srq_watermarks_supported;
  DAT_BOOLEAN srq_ep_pz_difference_supported;
  DAT_COUNT srq_info_supported;
  DAT_COUNT ep_recv_info_supported;
  DAT_BOOLEAN lmr_sync_req;
  DAT_BOOLEAN dto_async_return_guaranteed;
  DAT_BOOLEAN rdma_write_for_rdma_read_req;
  DAT_COUNT num_provider_specific_attr;
  DAT_NAMED_ATTR *provider_specific_attr;
} DAT_PROVIDER_ATTR;

/**
 * The four values by which the registry finds a dat.conf entry.
 */
typedef struct dat_provider_info {
  char ia_name[DAT_NAME_MAX_LENGTH];
  DAT_UINT32 dapl_version_major;
  DAT_UINT32 dapl_version_minor;
  DAT_BOOLEAN is_thread_safe;
} DAT_PROVIDER_INFO;

/**
 * A local key.
 */
typedef DAT_UINT32 DAT_LMR_CONTEXT;

/**
 * A remote key.
 */
typedef DAT_UINT32 DAT_RMR_CONTEXT;

typedef struct dat_pz_param {
  DAT_IA_HANDLE ia_handle;
} DAT_PZ_PARAM;

/**
 * A segment of local memory.
 */
typedef struct dat_lmr_triplet {
  DAT_LMR_CONTEXT lmr_context;
  /**
   * Never read.
   */
  DAT_UINT32 pad;
  DAT_VADDR virtual_address;
  DAT_VLEN segment_length;
} DAT_LMR_TRIPLET;

/**
 * A segment of the peer's memory.
 */
typedef struct dat_rmr_triplet {
  DAT_RMR_CONTEXT rmr_context;
  /**
   * Never read.
   */
  DAT_UINT32 pad;
  DAT_VADDR target_address;
  DAT_VLEN segment_length;
} DAT_RMR_TRIPLET;

/**
 * Names memory that several processes register.
 */
typedef char (*DAT_LMR_COOKIE)[DAT_LMR_COOKIE_SIZE];

typedef struct dat_shared_memory {
  DAT_PVOID virtual_address;
  DAT_LMR_COOKIE shared_memory_id;
} DAT_SHARED_MEMORY;

/**
 * The memory to register.
 */
typedef union dat_region_description {
  DAT_PVOID for_va;
  DAT_LMR_HANDLE for_lmr_handle;
  struct dat_shared_memory for_shared_memory;
} DAT_REGION_DESCRIPTION;

typedef struct dat_lmr_param {
  DAT_IA_HANDLE ia_handle;
  DAT_MEM_TYPE mem_type;
  union dat_region_description region_desc;
  DAT_VLEN length;
  DAT_PZ_HANDLE pz_handle;
  DAT_MEM_PRIV_FLAGS mem_priv;
  DAT_LMR_CONTEXT lmr_context;
  DAT_RMR_CONTEXT rmr_context;
  DAT_VLEN registered_size;
  DAT_VADDR registered_address;
} DAT_LMR_PARAM;

typedef struct dat_rmr_param {
  DAT_IA_HANDLE ia_handle;
  DAT_PZ_HANDLE pz_handle;
  struct dat_lmr_triplet lmr_triplet;
  DAT_MEM_PRIV_FLAGS mem_priv;
  DAT_RMR_CONTEXT rmr_context;
} DAT_RMR_PARAM;

/**
 * An endpoint's sizes. A DTO is a posted operation, and an IOV its list of segments.
 */
typedef struct dat_ep_attr {
  DAT_SERVICE_TYPE service_type;
  DAT_VLEN max_message_size;
  DAT_VLEN max_rdma_size;
  DAT_QOS qos;
  DAT_COMPLETION_FLAGS recv_completion_flags;
  DAT_COMPLETION_FLAGS request_completion_flags;
  DAT_COUNT max_recv_dtos;
  DAT_COUNT max_request_dtos;
  DAT_COUNT max_recv_iov;
  DAT_COUNT max_request_iov;
  DAT_COUNT max_rdma_read_in;
  DAT_COUNT max_rdma_read_out;
  /**
   * The soft high watermark on receives taken from an SRQ.
   */
  DAT_COUNT srq_soft_hw;
  DAT_COUNT max_rdma_read_iov;
  DAT_COUNT max_rdma_write_iov;
  DAT_COUNT ep_transport_specific_count;
  DAT_NAMED_ATTR *ep_transport_specific;
  DAT_COUNT ep_provider_specific_count;
  DAT_NAMED_ATTR *ep_provider_specific;
} DAT_EP_ATTR;

typedef DAT_UINT64 DAT_PORT_QUAL;

typedef struct dat_ep_param {
  DAT_IA_HANDLE ia_handle;
  DAT_EP_STATE ep_state;
  DAT_IA_ADDRESS_PTR local_ia_address_ptr;
  DAT_PORT_QUAL local_port_qual;
  DAT_IA_ADDRESS_PTR remote_ia_address_ptr;
  DAT_PORT_QUAL remote_port_qual;
  DAT_PZ_HANDLE pz_handle;
  DAT_EVD_HANDLE recv_evd_handle;
  DAT_EVD_HANDLE request_evd_handle;
  DAT_EVD_HANDLE connect_evd_handle;
  DAT_SRQ_HANDLE srq_handle;
  struct dat_ep_attr ep_attr;
} DAT_EP_PARAM;

typedef struct dat_srq_attr {
  DAT_COUNT max_recv_dtos;
  DAT_COUNT max_recv_iov;
  DAT_COUNT low_watermark;
} DAT_SRQ_ATTR;

typedef struct dat_srq_param {
  DAT_IA_HANDLE ia_handle;
  DAT_SRQ_STATE srq_state;
  DAT_PZ_HANDLE pz_handle;
  DAT_COUNT max_recv_dtos;
  DAT_COUNT max_recv_iov;
  DAT_COUNT low_watermark;
  DAT_COUNT available_dto_count;
  DAT_COUNT outstanding_dto_count;
} DAT_SRQ_PARAM;

/**
 * What a service point listens at, as a port is for a socket.
 */
typedef DAT_UINT64 DAT_CONN_QUAL;

/**
 * A public service point takes any number of requests.
 */
typedef struct dat_psp_param {
  DAT_IA_HANDLE ia_handle;
  DAT_CONN_QUAL conn_qual;
  DAT_EVD_HANDLE evd_handle;
  DAT_PSP_FLAGS psp_flags;
} DAT_PSP_PARAM;

/**
 * A reserved service point takes one request, for one endpoint.
 */
typedef struct dat_rsp_param {
  DAT_IA_HANDLE ia_handle;
  DAT_CONN_QUAL conn_qual;
  DAT_EVD_HANDLE evd_handle;
  DAT_EP_HANDLE ep_handle;
} DAT_RSP_PARAM;

typedef struct dat_cr_param {
  DAT_IA_ADDRESS_PTR remote_ia_address_ptr;
  DAT_PORT_QUAL remote_port_qual;
  DAT_COUNT private_data_size;
  DAT_PVOID private_data;
  DAT_EP_HANDLE local_ep_handle;
} DAT_CR_PARAM;

typedef struct dat_dto_completion_event_data {
  DAT_EP_HANDLE ep_handle;
  DAT_DTO_COOKIE user_cookie;
  DAT_DTO_COMPLETION_STATUS status;
  DAT_VLEN transfered_length;
} DAT_DTO_COMPLETION_EVENT_DATA;

typedef struct dat_rmr_bind_completion_event_data {
  DAT_RMR_HANDLE rmr_handle;
  DAT_RMR_COOKIE user_cookie;
  DAT_DTO_COMPLETION_STATUS status;
} DAT_RMR_BIND_COMPLETION_EVENT_DATA;

typedef union dat_sp_handle {
  DAT_RSP_HANDLE rsp_handle;
  DAT_PSP_HANDLE psp_handle;
} DAT_SP_HANDLE;

typedef struct dat_cr_arrival_event_data {
  union dat_sp_handle sp_handle;
  DAT_IA_ADDRESS_PTR local_ia_address_ptr;
  DAT_CONN_QUAL conn_qual;
  DAT_CR_HANDLE cr_handle;
} DAT_CR_ARRIVAL_EVENT_DATA;

typedef struct dat_connection_event_data {
  DAT_EP_HANDLE ep_handle;
  DAT_COUNT private_data_size;
  DAT_PVOID private_data;
} DAT_CONNECTION_EVENT_DATA;

typedef struct dat_asynch_error_event_data {
  DAT_HANDLE dat_handle;
  /**
   * One of the reasons for the handle's kind of object.
   */
  DAT_COUNT reason;
} DAT_ASYNCH_ERROR_EVENT_DATA;

typedef struct dat_software_event_data {
  DAT_PVOID pointer;
} DAT_SOFTWARE_EVENT_DATA;

/**
 * The event number says which member is set.
 */
typedef union dat_event_data {
  struct dat_dto_completion_event_data dto_completion_event_data;
  struct dat_rmr_bind_completion_event_data rmr_completion_event_data;
  struct dat_cr_arrival_event_data cr_arrival_event_data;
  struct dat_connection_event_data connect_event_data;
  struct dat_asynch_error_event_data asynch_error_event_data;
  struct dat_software_event_data software_event_data;
} DAT_EVENT_DATA;

typedef struct dat_event {
  DAT_EVENT_NUMBER event_number;
  DAT_EVD_HANDLE evd_handle;
  union dat_event_data event_data;
} DAT_EVENT;

typedef struct dat_evd_param {
  DAT_IA_HANDLE ia_handle;
  DAT_COUNT evd_qlen;
  DAT_EVD_STATE evd_state;
  DAT_CNO_HANDLE cno_handle;
  DAT_EVD_FLAGS evd_flags;
} DAT_EVD_PARAM;

/**
 * Takes the instance data, and the EVD that has triggered the CNO.
 */
typedef void (*DAT_AGENT_FUNC)(DAT_PVOID instance_data, DAT_EVD_HANDLE evd);

/**
 * A function that a CNO calls once, when it triggers.
 */
typedef struct dat_os_wait_proxy_agent {
  DAT_PVOID instance_data;
  DAT_AGENT_FUNC proxy_agent_func;
} DAT_OS_WAIT_PROXY_AGENT;

typedef struct dat_cno_param {
  DAT_IA_HANDLE ia_handle;
  struct dat_os_wait_proxy_agent agent;
} DAT_CNO_PARAM;

#define DAT_CLOSE_ABRUPT_FLAG 0

#define DAT_CLOSE_GRACEFUL_FLAG 1

#define DAT_IA_FIELD_NONE 0

#define DAT_IA_FIELD_IA_ADAPTER_NAME 1

#define DAT_IA_FIELD_IA_VENDOR_NAME 2

#define DAT_IA_FIELD_IA_HARDWARE_MAJOR_VERSION 4

#define DAT_IA_FIELD_IA_HARDWARE_MINOR_VERSION 8

#define DAT_IA_FIELD_IA_FIRMWARE_MAJOR_VERSION 16

#define DAT_IA_FIELD_IA_FIRMWARE_MINOR_VERSION 32

#define DAT_IA_FIELD_IA_ADDRESS_PTR 64

#define DAT_IA_FIELD_IA_MAX_EPS 128

#define DAT_IA_FIELD_IA_MAX_DTO_PER_EP 256

#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN 512

#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_OUT 1024

#define DAT_IA_FIELD_IA_MAX_EVDS 2048

#define DAT_IA_FIELD_IA_MAX_EVD_QLEN 4096

#define DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_DTO 8192

#define DAT_IA_FIELD_IA_MAX_LMRS 16384

#define DAT_IA_FIELD_IA_MAX_LMR_BLOCK_SIZE 32768

#define DAT_IA_FIELD_IA_MAX_LMR_VIRTUAL_ADDRESS 65536

#define DAT_IA_FIELD_IA_MAX_PZS 131072

#define DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE 262144

#define DAT_IA_FIELD_IA_MAX_RDMA_SIZE 524288

#define DAT_IA_FIELD_IA_MAX_RMRS 1048576

#define DAT_IA_FIELD_IA_MAX_RMR_TARGET_ADDRESS 2097152

#define DAT_IA_FIELD_IA_MAX_SRQS 4194304

#define DAT_IA_FIELD_IA_MAX_EP_PER_SRQ 8388608

#define DAT_IA_FIELD_IA_MAX_RECV_PER_SRQ 16777216

#define DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_RDMA_READ 33554432

#define DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_RDMA_WRITE 67108864

#define DAT_IA_FIELD_IA_MAX_RDMA_READ_IN 134217728

#define DAT_IA_FIELD_IA_MAX_RDMA_READ_OUT 268435456

#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN_GUARANTEED 536870912

#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_OUT_GUARANTEED 1073741824

#define DAT_IA_FIELD_IA_NUM_TRANSPORT_ATTR 2147483648

#define DAT_IA_FIELD_IA_TRANSPORT_ATTR 4294967296

#define DAT_IA_FIELD_IA_NUM_VENDOR_ATTR 8589934592

#define DAT_IA_FIELD_IA_VENDOR_ATTR 17179869184

#define DAT_IA_FIELD_ALL 34359738367

#define DAT_IOV_CONSUMER 0

#define DAT_IOV_PROVIDER_NOMOD 1

#define DAT_IOV_PROVIDER_MOD 2

#define DAT_PSP_CREATES_EP_NEVER 0

#define DAT_PSP_CREATES_EP_IFASKED 1

#define DAT_PSP_CREATES_EP_ALWAYS 2

#define DAT_PZ_UNIQUE 0

#define DAT_PZ_SHAREABLE 1

#define DAT_PROVIDER_FIELD_NONE 0

#define DAT_PROVIDER_FIELD_PROVIDER_NAME 1

#define DAT_PROVIDER_FIELD_PROVIDER_VERSION_MAJOR 2

#define DAT_PROVIDER_FIELD_PROVIDER_VERSION_MINOR 4

#define DAT_PROVIDER_FIELD_DAPL_VERSION_MAJOR 8

#define DAT_PROVIDER_FIELD_DAPL_VERSION_MINOR 16

#define DAT_PROVIDER_FIELD_LMR_MEM_TYPE_SUPPORTED 32

#define DAT_PROVIDER_FIELD_IOV_OWNERSHIP 64

#define DAT_PROVIDER_FIELD_DAT_QOS_SUPPORTED 128

#define DAT_PROVIDER_FIELD_COMPLETION_FLAGS_SUPPORTED 256

#define DAT_PROVIDER_FIELD_IS_THREAD_SAFE 512

#define DAT_PROVIDER_FIELD_MAX_PRIVATE_DATA_SIZE 1024

#define DAT_PROVIDER_FIELD_SUPPORTS_MULTIPATH 2048

#define DAT_PROVIDER_FIELD_EP_CREATOR 4096

#define DAT_PROVIDER_FIELD_PZ_SUPPORT 8192

#define DAT_PROVIDER_FIELD_OPTIMAL_BUFFER_ALIGNMENT 16384

#define DAT_PROVIDER_FIELD_EVD_STREAM_MERGING_SUPPORTED 32768

#define DAT_PROVIDER_FIELD_SRQ_SUPPORTED 65536

#define DAT_PROVIDER_FIELD_SRQ_WATERMARKS_SUPPORTED 131072

#define DAT_PROVIDER_FIELD_SRQ_EP_PZ_DIFFERENCE_SUPPORTED 262144

#define DAT_PROVIDER_FIELD_SRQ_INFO_SUPPORTED 524288

#define DAT_PROVIDER_FIELD_EP_RECV_INFO_SUPPORTED 1048576

#define DAT_PROVIDER_FIELD_LMR_SYNC_REQ 2097152

#define DAT_PROVIDER_FIELD_DTO_ASYNC_RETURN_GUARANTEED 4194304

#define DAT_PROVIDER_FIELD_RDMA_WRITE_FOR_RDMA_READ_REQ 8388608

#define DAT_PROVIDER_FIELD_NUM_PROVIDER_SPECIFIC_ATTR 16777216

#define DAT_PROVIDER_FIELD_PROVIDER_SPECIFIC_ATTR 33554432

#define DAT_PROVIDER_FIELD_ALL 67108863

#define DAT_PZ_FIELD_IA_HANDLE 1

#define DAT_PZ_FIELD_ALL 1

#define DAT_MEM_PRIV_NONE_FLAG 0

#define DAT_MEM_PRIV_LOCAL_READ_FLAG 1

#define DAT_MEM_PRIV_REMOTE_READ_FLAG 2

#define DAT_MEM_PRIV_LOCAL_WRITE_FLAG 16

#define DAT_MEM_PRIV_REMOTE_WRITE_FLAG 32

#define DAT_MEM_PRIV_ALL_FLAG 51

#define DAT_MEM_TYPE_VIRTUAL 0

#define DAT_MEM_TYPE_LMR 1

#define DAT_MEM_TYPE_SHARED_VIRTUAL 2

#define DAT_LMR_FIELD_IA_HANDLE 1

#define DAT_LMR_FIELD_MEM_TYPE 2

#define DAT_LMR_FIELD_REGION_DESC 4

#define DAT_LMR_FIELD_LENGTH 8

#define DAT_LMR_FIELD_PZ_HANDLE 16

#define DAT_LMR_FIELD_MEM_PRIV 32

#define DAT_LMR_FIELD_LMR_CONTEXT 64

#define DAT_LMR_FIELD_RMR_CONTEXT 128

#define DAT_LMR_FIELD_REGISTERED_SIZE 256

#define DAT_LMR_FIELD_REGISTERED_ADDRESS 512

#define DAT_LMR_FIELD_ALL 1023

#define DAT_RMR_FIELD_IA_HANDLE 1

#define DAT_RMR_FIELD_PZ_HANDLE 2

#define DAT_RMR_FIELD_LMR_TRIPLET 4

#define DAT_RMR_FIELD_MEM_PRIV 8

#define DAT_RMR_FIELD_RMR_CONTEXT 16

#define DAT_RMR_FIELD_ALL 31

#define DAT_COMPLETION_DEFAULT_FLAG 0

#define DAT_COMPLETION_SUPPRESS_FLAG 1

#define DAT_COMPLETION_SOLICITED_WAIT_FLAG 2

#define DAT_COMPLETION_UNSIGNALLED_FLAG 4

#define DAT_COMPLETION_BARRIER_FENCE_FLAG 8

#define DAT_COMPLETION_EVD_THRESHOLD_FLAG 16

#define DAT_SERVICE_TYPE_RC 0

#define DAT_QOS_BEST_EFFORT 0

#define DAT_QOS_HIGH_THROUGHPUT 1

#define DAT_QOS_LOW_LATENCY 2

#define DAT_QOS_ECONOMY 4

#define DAT_QOS_PREMIUM 8

#define DAT_WATERMARK_INFINITE -1

#define DAT_HW_DEFAULT DAT_WATERMARK_INFINITE

#define DAT_SRQ_LW_DEFAULT 0

#define DAT_EP_STATE_UNCONNECTED 0

#define DAT_EP_STATE_UNCONFIGURED_UNCONNECTED 1

#define DAT_EP_STATE_RESERVED 2

#define DAT_EP_STATE_UNCONFIGURED_RESERVED 3

#define DAT_EP_STATE_PASSIVE_CONNECTION_PENDING 4

#define DAT_EP_STATE_UNCONFIGURED_PASSIVE 5

#define DAT_EP_STATE_ACTIVE_CONNECTION_PENDING 6

#define DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING 7

#define DAT_EP_STATE_UNCONFIGURED_TENTATIVE 8

#define DAT_EP_STATE_CONNECTED 9

#define DAT_EP_STATE_DISCONNECT_PENDING 10

#define DAT_EP_STATE_DISCONNECTED 11

#define DAT_EP_STATE_COMPLETION_PENDING 12

#define DAT_EP_FIELD_IA_HANDLE 1

#define DAT_EP_FIELD_EP_STATE 2

#define DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR 4

#define DAT_EP_FIELD_LOCAL_PORT_QUAL 8

#define DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR 16

#define DAT_EP_FIELD_REMOTE_PORT_QUAL 32

#define DAT_EP_FIELD_PZ_HANDLE 64

#define DAT_EP_FIELD_RECV_EVD_HANDLE 128

#define DAT_EP_FIELD_REQUEST_EVD_HANDLE 256

#define DAT_EP_FIELD_CONNECT_EVD_HANDLE 512

#define DAT_EP_FIELD_SRQ_HANDLE 1024

#define DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE 4096

#define DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE 8192

#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE 16384

#define DAT_EP_FIELD_EP_ATTR_QOS 32768

#define DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS 65536

#define DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS 131072

#define DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS 262144

#define DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS 524288

#define DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV 1048576

#define DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV 2097152

#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN 4194304

#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT 8388608

#define DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW 16777216

#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV 33554432

#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV 67108864

#define DAT_EP_FIELD_EP_ATTR_NUM_TRANSPORT_ATTR 134217728

#define DAT_EP_FIELD_EP_ATTR_TRANSPORT_SPECIFIC_ATTR 268435456

#define DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR 536870912

#define DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR 1073741824

#define DAT_EP_FIELD_EP_ATTR_ALL 2147479552

#define DAT_EP_FIELD_ALL 2147481599

#define DAT_SRQ_STATE_ERROR 1

#define DAT_SRQ_STATE_OPERATIONAL 0

#define DAT_SRQ_FIELD_IA_HANDLE 1

#define DAT_SRQ_FIELD_SRQ_STATE 2

#define DAT_SRQ_FIELD_PZ_HANDLE 4

#define DAT_SRQ_FIELD_MAX_RECV_DTO 8

#define DAT_SRQ_FIELD_MAX_RECV_IOV 16

#define DAT_SRQ_FIELD_LOW_WATERMARK 32

#define DAT_SRQ_FIELD_AVAILABLE_DTO_COUNT 64

#define DAT_SRQ_FIELD_OUTSTANDING_DTO_COUNT 128

#define DAT_SRQ_FIELD_ALL 255

#define DAT_CONNECT_DEFAULT_FLAG 0

#define DAT_CONNECT_MULTIPATH_FLAG 1

#define DAT_PSP_CONSUMER_FLAG 0

#define DAT_PSP_PROVIDER_FLAG 1

#define DAT_PSP_FIELD_IA_HANDLE 1

#define DAT_PSP_FIELD_CONN_QUAL 2

#define DAT_PSP_FIELD_EVD_HANDLE 4

#define DAT_PSP_FIELD_PSP_FLAGS 8

#define DAT_PSP_FIELD_ALL 15

#define DAT_RSP_FIELD_IA_HANDLE 1

#define DAT_RSP_FIELD_CONN_QUAL 2

#define DAT_RSP_FIELD_EVD_HANDLE 4

#define DAT_RSP_FIELD_EP_HANDLE 8

#define DAT_RSP_FIELD_ALL 15

#define DAT_CR_FIELD_REMOTE_IA_ADDRESS_PTR 1

#define DAT_CR_FIELD_REMOTE_PORT_QUAL 2

#define DAT_CR_FIELD_PRIVATE_DATA_SIZE 4

#define DAT_CR_FIELD_PRIVATE_DATA 8

#define DAT_CR_FIELD_LOCAL_EP_HANDLE 16

#define DAT_CR_FIELD_ALL 31

#define DAT_DTO_COMPLETION_EVENT 1

#define DAT_RMR_BIND_COMPLETION_EVENT 4097

#define DAT_CONNECTION_REQUEST_EVENT 8193

#define DAT_CONNECTION_EVENT_ESTABLISHED 16385

#define DAT_CONNECTION_EVENT_PEER_REJECTED 16386

#define DAT_CONNECTION_EVENT_NON_PEER_REJECTED 16387

#define DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR 16388

#define DAT_CONNECTION_EVENT_DISCONNECTED 16389

#define DAT_CONNECTION_EVENT_BROKEN 16390

#define DAT_CONNECTION_EVENT_TIMED_OUT 16391

#define DAT_CONNECTION_EVENT_UNREACHABLE 16392

#define DAT_ASYNC_ERROR_EVD_OVERFLOW 32769

#define DAT_ASYNC_ERROR_IA_CATASTROPHIC 32770

#define DAT_ASYNC_ERROR_EP_BROKEN 32771

#define DAT_ASYNC_ERROR_TIMED_OUT 32772

#define DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR 32773

#define DAT_SOFTWARE_EVENT 65537

#define DAT_DTO_SUCCESS 0

#define DAT_DTO_ERR_FLUSHED 1

#define DAT_DTO_ERR_LOCAL_LENGTH 2

#define DAT_DTO_ERR_LOCAL_EP 3

#define DAT_DTO_ERR_LOCAL_PROTECTION 4

#define DAT_DTO_ERR_BAD_RESPONSE 5

#define DAT_DTO_ERR_REMOTE_ACCESS 6

#define DAT_DTO_ERR_REMOTE_RESPONDER 7

#define DAT_DTO_ERR_TRANSPORT 8

#define DAT_DTO_ERR_RECEIVER_NOT_READY 9

#define DAT_DTO_ERR_PARTIAL_PACKET 10

#define DAT_RMR_OPERATION_FAILED 11

#define DAT_IA_CATASTROPHIC_ERROR 0

#define DAT_IA_OTHER_ERROR 1

#define DAT_EP_TRANSFER_TO_ERROR 0

#define DAT_EP_OTHER_ERROR 1

#define DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT 2

#define DAT_EVD_OVERFLOW_ERROR 0

#define DAT_EVD_OTHER_ERROR 1

#define DAT_SRQ_TRANSFER_TO_ERROR 0

#define DAT_SRQ_OTHER_ERROR 1

#define DAT_SRQ_LOW_WATERMARK_EVENT 2

#define DAT_LMR_OTHER_ERROR 0

#define DAT_RMR_OTHER_ERROR 0

#define DAT_PZ_OTHER_ERROR 0

#define DAT_EVD_SOFTWARE_FLAG 1

#define DAT_EVD_CR_FLAG 16

#define DAT_EVD_DTO_FLAG 32

#define DAT_EVD_CONNECTION_FLAG 64

#define DAT_EVD_RMR_BIND_FLAG 128

#define DAT_EVD_ASYNC_FLAG 256

#define DAT_EVD_DEFAULT_FLAG 496

#define DAT_EVD_STATE_ENABLED 1

#define DAT_EVD_STATE_DISABLED 2

#define DAT_EVD_STATE_WAITABLE 4

#define DAT_EVD_STATE_UNWAITABLE 8

#define DAT_EVD_STATE_CONFIG_NOTIFY 16

#define DAT_EVD_STATE_CONFIG_SOLICITED 32

#define DAT_EVD_STATE_CONFIG_THRESHOLD 48

#define DAT_EVD_FIELD_IA_HANDLE 1

#define DAT_EVD_FIELD_EVD_QLEN 2

#define DAT_EVD_FIELD_EVD_STATE 4

#define DAT_EVD_FIELD_CNO 8

#define DAT_EVD_FIELD_EVD_FLAGS 16

#define DAT_EVD_FIELD_ALL 31

#define DAT_CNO_FIELD_IA_HANDLE 1

#define DAT_CNO_FIELD_AGENT 2

#define DAT_CNO_FIELD_ALL 3

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Opens the dat.conf entry that has this name, version and thread safety. Programs use the macro
 * `dat_ia_open`. If `*async_evd` is null, the provider creates an EVD for asynchronous errors.
 */
DAT_RETURN dat_ia_openv(DAT_NAME_PTR name,
                        DAT_COUNT async_evd_length,
                        DAT_EVD_HANDLE *async_evd,
                        DAT_IA_HANDLE *ia,
                        DAT_UINT32 major,
                        DAT_UINT32 minor,
                        DAT_BOOLEAN thread_safe);

/**
 * Describes an adapter and its provider. A structure may be null if its mask is 0.
 */
DAT_RETURN dat_ia_query(DAT_IA_HANDLE ia,
                        DAT_EVD_HANDLE *async_evd,
                        DAT_IA_ATTR_MASK ia_mask,
                        DAT_IA_ATTR *ia_attributes,
                        DAT_PROVIDER_ATTR_MASK provider_mask,
                        DAT_PROVIDER_ATTR *provider_attributes);

/**
 * Closes an adapter. An abrupt close frees its objects, and a graceful one fails if it has any.
 */
DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags);

/**
 * Fills up to `most` of the structures that `list` points at with the entries of dat.conf, and
 * sets `count`. With `most` 0 it sets `count` to the number of entries, and returns an error.
 */
DAT_RETURN dat_registry_list_providers(DAT_COUNT most, DAT_COUNT *count, DAT_PROVIDER_INFO **list);

/**
 * Gives the names of a return code's type and subtype, as static strings. `subtype` may be null.
 */
DAT_RETURN dat_strerror(DAT_RETURN status, const char **kind, const char **subtype);

#ifdef __cplusplus
}
#endif
#ifdef __cplusplus
extern "C" {
#endif

/**
 * Stores a word with any object.
 */
DAT_RETURN dat_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context);

/**
 * Gives the word that was stored with an object, or 0.
 */
DAT_RETURN dat_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context);

/**
 * Says what kind of object a handle names.
 */
DAT_RETURN dat_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *handle_type);

/**
 * Creates a CNO, on which one thread can wait for several EVDs.
 */
DAT_RETURN dat_cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE *cno);

/**
 * Sets or removes the function that the CNO calls when it triggers.
 */
DAT_RETURN dat_cno_modify_agent(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent);

/**
 * Describes a CNO.
 */
DAT_RETURN dat_cno_query(DAT_CNO_HANDLE cno, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM *parameters);

/**
 * Frees a CNO that no EVD uses.
 */
DAT_RETURN dat_cno_free(DAT_CNO_HANDLE cno);

/**
 * Waits until one of the CNO's EVDs has an event, and names that EVD.
 */
DAT_RETURN dat_cno_wait(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd);

/**
 * Gives the peer's address and private data.
 */
DAT_RETURN dat_cr_query(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *parameters);

/**
 * Accepts a connection request on an endpoint. The result comes as an event.
 */
DAT_RETURN dat_cr_accept(DAT_CR_HANDLE cr,
                         DAT_EP_HANDLE ep,
                         DAT_COUNT private_data_size,
                         DAT_PVOID private_data);

/**
 * Rejects a connection request.
 */
DAT_RETURN dat_cr_reject(DAT_CR_HANDLE cr);

/**
 * Passes a connection request to another service point of the IA.
 */
DAT_RETURN dat_cr_handoff(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier);

/**
 * Creates an event dispatcher.
 */
DAT_RETURN dat_evd_create(DAT_IA_HANDLE ia,
                          DAT_COUNT length,
                          DAT_CNO_HANDLE cno,
                          DAT_EVD_FLAGS flags,
                          DAT_EVD_HANDLE *evd);

/**
 * Describes an EVD.
 */
DAT_RETURN dat_evd_query(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *parameters);

/**
 * Attaches an EVD to a CNO, or to none.
 */
DAT_RETURN dat_evd_modify_cno(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno);

/**
 * Lets an EVD trigger its CNO.
 */
DAT_RETURN dat_evd_enable(DAT_EVD_HANDLE evd);

/**
 * Keeps an EVD from triggering its CNO.
 */
DAT_RETURN dat_evd_disable(DAT_EVD_HANDLE evd);

/**
 * Waits until `threshold` events are queued, and takes the first.
 */
DAT_RETURN dat_evd_wait(DAT_EVD_HANDLE evd,
                        DAT_TIMEOUT timeout,
                        DAT_COUNT threshold,
                        DAT_EVENT *event,
                        DAT_COUNT *remaining);

/**
 * Changes an EVD's length.
 */
DAT_RETURN dat_evd_resize(DAT_EVD_HANDLE evd, DAT_COUNT length);

/**
 * Queues a software event.
 */
DAT_RETURN dat_evd_post_se(DAT_EVD_HANDLE evd, const DAT_EVENT *event);

/**
 * Takes an event if there is one.
 */
DAT_RETURN dat_evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT *event);

/**
 * Frees an EVD that nothing uses.
 */
DAT_RETURN dat_evd_free(DAT_EVD_HANDLE evd);

/**
 * Creates an endpoint. Null attributes ask for the defaults.
 */
DAT_RETURN dat_ep_create(DAT_IA_HANDLE ia,
                         DAT_PZ_HANDLE pz,
                         DAT_EVD_HANDLE receive_evd,
                         DAT_EVD_HANDLE request_evd,
                         DAT_EVD_HANDLE connection_evd,
                         const DAT_EP_ATTR *attributes,
                         DAT_EP_HANDLE *ep);

/**
 * Describes an endpoint.
 */
DAT_RETURN dat_ep_query(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *parameters);

/**
 * Changes the fields in `mask`, before the endpoint connects.
 */
DAT_RETURN dat_ep_modify(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *parameters);

/**
 * Starts to connect. The result comes as an event.
 */
DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep,
                          DAT_IA_ADDRESS_PTR address,
                          DAT_CONN_QUAL qualifier,
                          DAT_TIMEOUT timeout,
                          DAT_COUNT private_data_size,
                          DAT_PVOID private_data,
                          DAT_QOS qos,
                          DAT_CONNECT_FLAGS flags);

/**
 * Starts to connect to the service point that `other` is connected to.
 */
DAT_RETURN dat_ep_dup_connect(DAT_EP_HANDLE ep,
                              DAT_EP_HANDLE other,
                              DAT_TIMEOUT timeout,
                              DAT_COUNT private_data_size,
                              DAT_PVOID private_data,
                              DAT_QOS qos);

/**
 * Ends a connection, or an attempt at one.
 */
DAT_RETURN dat_ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags);

/**
 * Posts a send.
 */
DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep,
                            DAT_COUNT count,
                            DAT_LMR_TRIPLET *segments,
                            DAT_DTO_COOKIE cookie,
                            DAT_COMPLETION_FLAGS flags);

/**
 * Posts a receive.
 */
DAT_RETURN dat_ep_post_recv(DAT_EP_HANDLE ep,
                            DAT_COUNT count,
                            DAT_LMR_TRIPLET *segments,
                            DAT_DTO_COOKIE cookie,
                            DAT_COMPLETION_FLAGS flags);

/**
 * Posts a read of the peer's memory.
 */
DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep,
                                 DAT_COUNT count,
                                 DAT_LMR_TRIPLET *segments,
                                 DAT_DTO_COOKIE cookie,
                                 const DAT_RMR_TRIPLET *source,
                                 DAT_COMPLETION_FLAGS flags);

/**
 * Posts a write to the peer's memory.
 */
DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep,
                                  DAT_COUNT count,
                                  DAT_LMR_TRIPLET *segments,
                                  DAT_DTO_COOKIE cookie,
                                  const DAT_RMR_TRIPLET *target,
                                  DAT_COMPLETION_FLAGS flags);

/**
 * Gives an endpoint's state, and whether each of its queues is empty.
 */
DAT_RETURN dat_ep_get_status(DAT_EP_HANDLE ep,
                             DAT_EP_STATE *state,
                             DAT_BOOLEAN *receives_idle,
                             DAT_BOOLEAN *requests_idle);

/**
 * Disconnects an endpoint abruptly, and frees it.
 */
DAT_RETURN dat_ep_free(DAT_EP_HANDLE ep);

/**
 * Registers memory.
 */
DAT_RETURN dat_lmr_create(DAT_IA_HANDLE ia,
                          DAT_MEM_TYPE memory_type,
                          DAT_REGION_DESCRIPTION region,
                          DAT_VLEN length,
                          DAT_PZ_HANDLE pz,
                          DAT_MEM_PRIV_FLAGS privileges,
                          DAT_LMR_HANDLE *lmr,
                          DAT_LMR_CONTEXT *lmr_context,
                          DAT_RMR_CONTEXT *rmr_context,
                          DAT_VLEN *registered_length,
                          DAT_VADDR *registered_address);

/**
 * Describes an LMR.
 */
DAT_RETURN dat_lmr_query(DAT_LMR_HANDLE lmr, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM *parameters);

/**
 * Frees an LMR that no RMR is bound to.
 */
DAT_RETURN dat_lmr_free(DAT_LMR_HANDLE lmr);

/**
 * Creates an RMR for the peers of all endpoints in a zone.
 */
DAT_RETURN dat_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);

/**
 * Describes an RMR.
 */
DAT_RETURN dat_rmr_query(DAT_RMR_HANDLE rmr, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM *parameters);

/**
 * Posts the bind of an RMR to a part of an LMR, and gives its new key.
 */
DAT_RETURN dat_rmr_bind(DAT_RMR_HANDLE rmr,
                        const DAT_LMR_TRIPLET *segment,
                        DAT_MEM_PRIV_FLAGS privileges,
                        DAT_EP_HANDLE ep,
                        DAT_RMR_COOKIE cookie,
                        DAT_COMPLETION_FLAGS flags,
                        DAT_RMR_CONTEXT *rmr_context);

/**
 * Frees an RMR, which revokes its key.
 */
DAT_RETURN dat_rmr_free(DAT_RMR_HANDLE rmr);

/**
 * Listens at a connection qualifier.
 */
DAT_RETURN dat_psp_create(DAT_IA_HANDLE ia,
                          DAT_CONN_QUAL qualifier,
                          DAT_EVD_HANDLE evd,
                          DAT_PSP_FLAGS flags,
                          DAT_PSP_HANDLE *psp);

/**
 * Describes a public service point.
 */
DAT_RETURN dat_psp_query(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *parameters);

/**
 * Stops listening.
 */
DAT_RETURN dat_psp_free(DAT_PSP_HANDLE psp);

/**
 * Listens for one request, which is for `ep`.
 */
DAT_RETURN dat_rsp_create(DAT_IA_HANDLE ia,
                          DAT_CONN_QUAL qualifier,
                          DAT_EP_HANDLE ep,
                          DAT_EVD_HANDLE evd,
                          DAT_RSP_HANDLE *rsp);

/**
 * Describes a reserved service point.
 */
DAT_RETURN dat_rsp_query(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *parameters);

/**
 * Stops listening.
 */
DAT_RETURN dat_rsp_free(DAT_RSP_HANDLE rsp);

/**
 * Creates a protection zone.
 */
DAT_RETURN dat_pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz);

/**
 * Describes a protection zone.
 */
DAT_RETURN dat_pz_query(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *parameters);

/**
 * Frees a protection zone that nothing uses.
 */
DAT_RETURN dat_pz_free(DAT_PZ_HANDLE pz);

/**
 * Listens at a connection qualifier that the provider chooses.
 */
DAT_RETURN dat_psp_create_any(DAT_IA_HANDLE ia,
                              DAT_CONN_QUAL *qualifier,
                              DAT_EVD_HANDLE evd,
                              DAT_PSP_FLAGS flags,
                              DAT_PSP_HANDLE *psp);

/**
 * Makes a disconnected endpoint ready to connect again.
 */
DAT_RETURN dat_ep_reset(DAT_EP_HANDLE ep);

/**
 * Ends the wait on an EVD, and refuses new ones.
 */
DAT_RETURN dat_evd_set_unwaitable(DAT_EVD_HANDLE evd);

/**
 * Allows waits on an EVD again.
 */
DAT_RETURN dat_evd_clear_unwaitable(DAT_EVD_HANDLE evd);

/**
 * Makes local changes visible to the peer's reads, where memory is not coherent.
 */
DAT_RETURN dat_lmr_sync_rdma_read(DAT_IA_HANDLE ia,
                                  const DAT_LMR_TRIPLET *segments,
                                  DAT_VLEN count);

/**
 * Makes the peer's writes visible locally, where memory is not coherent.
 */
DAT_RETURN dat_lmr_sync_rdma_write(DAT_IA_HANDLE ia,
                                   const DAT_LMR_TRIPLET *segments,
                                   DAT_VLEN count);

/**
 * Creates an endpoint that receives from an SRQ.
 */
DAT_RETURN dat_ep_create_with_srq(DAT_IA_HANDLE ia,
                                  DAT_PZ_HANDLE pz,
                                  DAT_EVD_HANDLE receive_evd,
                                  DAT_EVD_HANDLE request_evd,
                                  DAT_EVD_HANDLE connection_evd,
                                  DAT_SRQ_HANDLE srq,
                                  const DAT_EP_ATTR *attributes,
                                  DAT_EP_HANDLE *ep);

/**
 * Says how many receives an endpoint holds.
 */
DAT_RETURN dat_ep_recv_query(DAT_EP_HANDLE ep, DAT_COUNT *count, DAT_COUNT *span);

/**
 * Sets the numbers of held receives above which there is an event, and the connection
 * breaks.
 */
DAT_RETURN dat_ep_set_watermark(DAT_EP_HANDLE ep, DAT_COUNT soft, DAT_COUNT hard);

/**
 * Creates a shared receive queue.
 */
DAT_RETURN dat_srq_create(DAT_IA_HANDLE ia,
                          DAT_PZ_HANDLE pz,
                          DAT_SRQ_ATTR *attributes,
                          DAT_SRQ_HANDLE *srq);

/**
 * Frees an SRQ that no endpoint uses.
 */
DAT_RETURN dat_srq_free(DAT_SRQ_HANDLE srq);

/**
 * Posts a receive to an SRQ.
 */
DAT_RETURN dat_srq_post_recv(DAT_SRQ_HANDLE srq,
                             DAT_COUNT count,
                             DAT_LMR_TRIPLET *segments,
                             DAT_DTO_COOKIE cookie);

/**
 * Describes an SRQ.
 */
DAT_RETURN dat_srq_query(DAT_SRQ_HANDLE srq, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM *parameters);

/**
 * Changes how many receives an SRQ takes.
 */
DAT_RETURN dat_srq_resize(DAT_SRQ_HANDLE srq, DAT_COUNT depth);

/**
 * Asks for one event when fewer receives than `watermark` are left.
 */
DAT_RETURN dat_srq_set_lw(DAT_SRQ_HANDLE srq, DAT_COUNT watermark);

#ifdef __cplusplus
}
#endif

#endif
