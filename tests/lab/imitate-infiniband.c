// A preload that makes a soft-RoCE port of the guest pass for an InfiniBand port. The stock ucm and
// stock UD need one, and so does the code of ours that addresses by LID.
//
// Node N of the lab gets LID N. A path that has a LID and no GRH is given the GRH that leads to
// 192.0.2.LID. The packets are still RoCE's, so service levels and partitions have no effect.
//
//   IMITATE_PKEYS  the port's table of partition keys, such as "0xffff 0x8001"
//   IMITATE_TRACE  a file to which each QP transition and address handle adds a line, as it was asked for
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#undef ibv_query_port
#define REAL(verb) ((__typeof__(verb) *)dlvsym(RTLD_NEXT, #verb, "IBVERBS_1.1"))

enum { IPV4_GID_INDEX = 1, MOST_PKEYS = 16 };

// Returns how many keys IMITATE_PKEYS has.
static int read_pkeys(uint16_t keys[MOST_PKEYS]) {
  char *text = getenv("IMITATE_PKEYS");
  int count = 0;
  while (text && *text && count < MOST_PKEYS) keys[count++] = strtoul(text, &text, 0);
  return count;
}

static void describe_as_infiniband(struct ibv_port_attr *port) {
  const char *node = getenv("NODE");
  uint16_t keys[MOST_PKEYS];
  port->link_layer = IBV_LINK_LAYER_INFINIBAND;
  port->lid = node ? atoi(node) : 1;
  if (read_pkeys(keys) > 0) port->pkey_tbl_len = read_pkeys(keys);
}

static struct ibv_ah_attr over_roce(struct ibv_ah_attr path) {
  if (!path.is_global && path.dlid != 0) {
    char address[32];
    snprintf(address, sizeof address, "::ffff:192.0.2.%u", path.dlid);
    path.grh = (struct ibv_global_route){.sgid_index = IPV4_GID_INDEX, .hop_limit = 64};
    inet_pton(AF_INET6, address, path.grh.dgid.raw);
    path.is_global = 1;
  }
  return path;
}

// One write, so that the lines of several threads do not mix.
static void trace(const char *what, const struct ibv_ah_attr *path) {
  const char *name = getenv("IMITATE_TRACE");
  int file = name ? open(name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;
  if (file < 0) return;
  if (!path) dprintf(file, "%s\n", what);
  else
    dprintf(file, "%s dlid=%u sl=%u grh=%u sgid_index=%u hop_limit=%u tclass=%u\n", what, path->dlid, path->sl,
            path->is_global, path->grh.sgid_index, path->grh.hop_limit, path->grh.traffic_class);
  close(file);
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *port) {
  int status = REAL(ibv_query_port)(context, number, port);
  if (status == 0) describe_as_infiniband((struct ibv_port_attr *)port);
  return status;
}

// The header's inline ibv_query_port calls this member of the context, and not the function above.
static __typeof__(((struct verbs_context *)0)->query_port) real_query_port;

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port, size_t size) {
  int status = real_query_port(context, number, port, size);
  if (status == 0) describe_as_infiniband(port);
  return status;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct ibv_context *context = REAL(ibv_open_device)(device);
  struct verbs_context *extended = context ? verbs_get_ctx_op(context, query_port) : NULL;
  if (extended) {
    real_query_port = extended->query_port;
    extended->query_port = query_port;
  }
  return context;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
  uint16_t keys[MOST_PKEYS];
  if (index >= read_pkeys(keys)) return REAL(ibv_query_pkey)(context, port, index, key);
  *key = htons(keys[index]);
  return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *asked, int mask) {
  struct ibv_qp_attr attr = *asked;
  const char *type = qp->qp_type == IBV_QPT_UD ? "UD" : "RC";
  char line[160] = "";
  if (mask & IBV_QP_PKEY_INDEX) {
    snprintf(line, sizeof line, "%s INIT pkey_index=%u", type, attr.pkey_index);
    attr.pkey_index = 0;
  } else if (mask & IBV_QP_AV) {
    snprintf(line, sizeof line, "%s RTR mtu=%u psn=%u rnr_timer=%u", type, 128u << attr.path_mtu, attr.rq_psn,
             attr.min_rnr_timer);
    attr.ah_attr = over_roce(attr.ah_attr);
  } else if (mask & IBV_QP_TIMEOUT) {
    snprintf(line, sizeof line, "%s RTS timeout=%u retry=%u rnr_retry=%u", type, attr.timeout, attr.retry_cnt,
             attr.rnr_retry);
  }
  if (*line) trace(line, mask & IBV_QP_AV ? &asked->ah_attr : NULL);
  return REAL(ibv_modify_qp)(qp, &attr, mask);
}

// The stock scm destroys the handles of dtestx twice, so this keeps the set of those that are alive.
static void *live_handles;
static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;

static int by_address(const void *one, const void *other) { return (one > other) - (one < other); }

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *asked) {
  struct ibv_ah_attr path = over_roce(*asked);
  trace("AH", asked);
  struct ibv_ah *handle = REAL(ibv_create_ah)(pd, &path);
  if (handle) {
    pthread_mutex_lock(&handles_lock);
    tsearch(handle, &live_handles, by_address);
    pthread_mutex_unlock(&handles_lock);
  }
  return handle;
}

int ibv_destroy_ah(struct ibv_ah *handle) {
  pthread_mutex_lock(&handles_lock);
  int was_alive = tdelete(handle, &live_handles, by_address) != NULL;
  pthread_mutex_unlock(&handles_lock);
  if (!was_alive) trace("AH destroyed twice", NULL);
  return was_alive ? REAL(ibv_destroy_ah)(handle) : 0;
}
