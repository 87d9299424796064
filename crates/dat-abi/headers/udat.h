@2.0 /* DAT 2.0 for user-space programs. Link with -ldat2. */
@1.2 /* DAT 1.2 for user-space programs. Link with -ldat. */
#ifndef _UDAT_H_
#define _UDAT_H_

#include <dat2/udat_config.h>
#include <dat2/dat_platform_specific.h>
#include <dat2/dat.h>

#define DAT_HANDLE_NULL ((DAT_HANDLE)NULL)
/* Given to dat_ia_open: the asynchronous EVD of this adapter exists already. */
#define DAT_EVD_ASYNC_EXISTS ((DAT_EVD_HANDLE)1)
/* Returned by dat_ia_open: the asynchronous EVD exists, but not in this consumer's scope. */
#define DAT_EVD_OUT_OF_SCOPE ((DAT_EVD_HANDLE)2)
#define DAT_OS_WAIT_PROXY_AGENT_NULL (DAT_OS_WAIT_PROXY_AGENT){NULL, NULL}

/* Opens the dat.conf entry with this name, for this header's version and DAT_THREADSAFE. */
#define dat_ia_open(name, async_evd_length, async_evd, ia) \
  dat_ia_openv((name), (async_evd_length), (async_evd), (ia), DAT_VERSION_MAJOR, DAT_VERSION_MINOR, \
               DAT_THREADSAFE)

/* Other names for the same things, most of them from earlier versions of DAT. */
#define DAT_CLOSE_DEFAULT DAT_CLOSE_ABRUPT_FLAG
@2.0 #define DAT_CONNECT_MULTIPATH_REQUESTED_FLAG DAT_CONNECT_MULTIPATH_FLAG
#define DAT_DTO_FAILURE DAT_DTO_ERR_FLUSHED
#define DAT_DTO_LENGTH_ERROR DAT_DTO_ERR_LOCAL_LENGTH
#define DAT_EP_STATE_ERROR DAT_EP_STATE_DISCONNECTED
#define DAT_IA_ALL DAT_IA_FIELD_ALL
@2.0 #define DAT_IA_FIELD_IA_EXTENSIONS_SUPPORTED DAT_IA_FIELD_IA_EXTENSION
#define DAT_IA_FIELD_IA_MAX_MTU_SIZE DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE
#define DAT_MEM_PRIV_READ_FLAG (DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG)
#define DAT_MEM_PRIV_WRITE_FLAG (DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG)
#define DAT_NAME_NOT_FOUND DAT_PROVIDER_NOT_FOUND
#define DAT_RMR_BIND_COMPLETION_STATUS DAT_DTO_COMPLETION_STATUS
#define DAT_RMR_BIND_FAILURE DAT_DTO_ERR_FLUSHED
#define DAT_RMR_BIND_SUCCESS DAT_DTO_SUCCESS
#define max_mtu_size max_message_size
#define max_rdma_read_per_ep max_rdma_read_per_ep_in

#endif
