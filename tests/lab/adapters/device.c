// What a device says of itself, and its queues as they are made and destroyed.
#include "imitation.h"

#include <sys/prctl.h>

#undef ibv_query_port

// See Quirks::has_unusable_mmap_offset, which a profile over soft-iWARP turns off.
enum { SPACER_CQ_ENTRIES = 24 * 1024 };
// providers/mlx5/verbs.c sq_overhead for RC, and mlx5_calc_sq_size.
enum { MLX5_OVERHEAD = 192, MLX5_BLOCK = 64, MLX5_MOST_BLOCKS = 1 << 15 };

struct ibv_context_ops real_ops;

// Kept until its context is closed.
struct spacer { struct ibv_cq *cq; LIST_ENTRY(spacer) link; };
static LIST_HEAD(, spacer) spacers;

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct ibv_context *context = VERB(ibv_open_device)(device);
  if (!context || (device->transport_type == IBV_TRANSPORT_IWARP) != profile.is_over_siw) return context;
  lock();
  real_ops = context->ops;
  replace_data_path(&context->ops);
  replace_windows(&context->ops);
  unlock();
  return context;
}

static void make_spacer(struct ibv_context *context) {
  struct spacer *spacer;
  lock();
  LIST_FOREACH(spacer, &spacers, link) if (spacer->cq->context == context) break;
  if (!spacer && (spacer = malloc(sizeof *spacer))) {
    spacer->cq = VERB(ibv_create_cq)(context, SPACER_CQ_ENTRIES, NULL, NULL, 0);
    if (spacer->cq) LIST_INSERT_HEAD(&spacers, spacer, link);
    else free(spacer);
  }
  unlock();
}

EXPORTED int ibv_close_device(struct ibv_context *context) {
  struct spacer *spacer;
  lock();
  LIST_FOREACH(spacer, &spacers, link) if (spacer->cq->context == context) break;
  if (spacer) {
    LIST_REMOVE(spacer, link);
    VERB(ibv_destroy_cq)(spacer->cq);
    free(spacer);
  }
  unlock();
  return VERB(ibv_close_device)(context);
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
  int status = VERB(ibv_query_device)(context, attr);
  if (status != 0) return status;
  if (profile.hides_vendor) attr->vendor_id = profile.vendor;
  // hw/mlx5/main.c mlx5_ib_query_device derives the limit from the longest work request that the firmware takes.
  if (getenv("IMITATE_FEW_SEGMENTS")) profile.segments = 6;
  if (profile.segments) attr->max_sge = attr->max_sge_rd = attr->max_srq_sge = profile.segments;
  if (profile.read_segments) attr->max_sge_rd = profile.read_segments;
  if (profile.states_no_list_limits) attr->max_sge_rd = attr->max_srq_sge = 0;
  if (profile.reads) attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = profile.reads;
  if (profile.states_no_total_reads) attr->max_res_rd_atom = 0;
  if (profile.has_mlx5_queues) attr->max_qp_wr = MLX5_MOST_BLOCKS;
  if (profile.has_broadcom_cqs) attr->max_cqe /= 2;
  if (profile.windows == NO_WINDOWS) attr->max_mw = 0;
  if (profile.windows == TYPE_1_WINDOWS)
    attr->device_cap_flags &= ~(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
  return 0;
}

EXPORTED int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *compat) {
  struct ibv_port_attr *attr = (struct ibv_port_attr *)compat;
  int status = VERB(ibv_query_port)(context, number, compat);
  if (status == 0 && (profile.message_size || profile.states_no_message_size)) attr->max_msg_sz = profile.message_size;
  return status;
}

static void *refuse(int error) {
  errno = error;
  return NULL;
}

// providers/bnxt_re/verbs.c bnxt_re_create_cq doubles the size, and the kernel reports the result.
EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *, struct ibv_comp_channel *channel,
                                      int vector) {
  if (profile.is_over_siw) make_spacer(context);
  struct cq_state *state = calloc(1, sizeof *state);
  if (!state) return NULL;
  state->asked = entries;
  TAILQ_INIT(&state->polled);
  struct ibv_cq *cq = VERB(ibv_create_cq)(context, entries * (profile.has_broadcom_cqs ? 2 : 1), state, channel, vector);
  if (!cq) free(state);
  return cq;
}

// When the kernel refuses, providers/bnxt_re/verbs.c bnxt_re_resize_cq unmaps the ring that is in use. On
// mlx5 the second resize of a CQ fails here, as any does that exceeds the locked-memory limit.
EXPORTED int ibv_resize_cq(struct ibv_cq *cq, int entries) {
  struct cq_state *state = cq->cq_context;
  if (profile.lacks_resize) return EOPNOTSUPP;
  state->is_unmapped = profile.has_broadcom_cqs;
  if (state->is_unmapped || (profile.has_mlx5_queues && ++state->resizes == 2)) return ENOMEM;
  return VERB(ibv_resize_cq)(cq, entries);
}

#define FREE_ALL(list)                                                   \
  for (struct work *work; (work = TAILQ_FIRST(list)); free_work(work)) TAILQ_REMOVE(list, work, link)

EXPORTED int ibv_destroy_cq(struct ibv_cq *cq) {
  struct cq_state *state = cq->cq_context;
  int status = VERB(ibv_destroy_cq)(cq);
  if (status == 0) {
    FREE_ALL(&state->polled);
    free(state);
  }
  return destroyed(status);
}

static bool fits_mlx5_send_queue(struct ibv_qp_cap cap) {
  uint32_t list = 16 * cap.max_send_sge, data = cap.max_inline_data ? (cap.max_inline_data + 4 + 15) / 16 * 16 : 0;
  uint32_t blocks = (MLX5_OVERHEAD + (list > data ? list : data) + MLX5_BLOCK - 1) / MLX5_BLOCK;
  return (uint64_t)blocks * cap.max_send_wr <= MLX5_MOST_BLOCKS;
}

// hw/mlx5/qp.c _create_user_qp locks the queues' memory by ib_umem_get, which fails at the locked-memory limit.
static bool lacks_memory_once;
EXPORTED void imitate_passing_shortage(void) { lacks_memory_once = true; }

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
  if (lacks_memory_once) return lacks_memory_once = false, refuse(ENOMEM);
  struct ibv_qp_cap *cap = &attr->cap;
  uint32_t most = profile.segments ?: 32, asked = cap->max_inline_data;
  if (profile.lacks_uc && attr->qp_type == IBV_QPT_UC) return refuse(EOPNOTSUPP);
  if (cap->max_send_sge > most || cap->max_recv_sge > most) return refuse(EINVAL);
  if (profile.has_mlx5_queues && !fits_mlx5_send_queue(*cap)) return refuse(ENOMEM);
  if (profile.inlining == INLINE_LOWERED_TO_32) cap->max_inline_data = asked < 32 ? asked : 32;
  if (profile.inlining == INLINE_LOWERED_TO_0 || profile.inlining == INLINE_IGNORED) cap->max_inline_data = 0;
  uint32_t granted = cap->max_inline_data;
  struct qp_state *state = calloc(1, sizeof *state);
  struct ibv_qp *qp = state ? VERB(ibv_create_qp)(pd, attr) : NULL;
  if (!qp) return free(state), NULL;
  cap->max_inline_data = profile.inlining == INLINE_IGNORED ? asked : granted;
  *state = (struct qp_state){qp, .max_inline = granted};
  TAILQ_INIT(&state->sends);
  TAILQ_INIT(&state->receives);
  qp->qp_context = state;
  lock();
  LIST_INSERT_HEAD(&qps, state, link);
  unlock();
  return qp;
}

struct qp_state *qp_numbered(uint32_t number) {
  struct qp_state *state;
  LIST_FOREACH(state, &qps, link) if (state->qp->qp_num == number) break;
  return state;
}

bool is_closing(const struct qp_state *state) { return state->has_closed && seconds() < state->close_ends; }

// hw/cxgb4/qp.c c4iw_modify_qp does not let a user's QP leave the closing state.
EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
  struct qp_state *state = qp->qp_context;
  bool to_error = mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR;
  if (to_error && profile.has_chelsio_close && is_closing(state)) return EINVAL;
  struct thread_state before = enter_driver();
  int status = VERB(ibv_modify_qp)(qp, attr, mask);
  leave_driver(before);
  lock();
  state->is_flushed |= to_error && status == 0;
  unlock();
  return status;
}

EXPORTED int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init_attr) {
  struct qp_state *state = qp->qp_context;
  int status = VERB(ibv_query_qp)(qp, attr, mask, init_attr);
  if (is_closing(state) || (profile.stays_in_sqd && state->has_closed && !state->is_flushed))
    attr->qp_state = IBV_QPS_SQD;
  return status;
}

// hw/cxgb4/qp.c c4iw_destroy_qp sleeps until the connection is gone.
EXPORTED int ibv_destroy_qp(struct ibv_qp *qp) {
  struct qp_state *state = qp->qp_context;
  char thread[16];
  if (profile.has_chelsio_close && is_closing(state) && getenv("IMITATE_SILENT_PEER") && prctl(PR_GET_NAME, thread) == 0)
    fprintf(stderr, "%s waits in ibv_destroy_qp\n", thread);
  while (profile.has_chelsio_close && is_closing(state)) usleep(1000);
  lock();
  LIST_REMOVE(state, link);
  unlock();
  struct thread_state before = enter_driver();
  int status = VERB(ibv_destroy_qp)(qp);
  leave_driver(before);
  FREE_ALL(&state->sends);
  FREE_ALL(&state->receives);
  free(state);
  return destroyed(status);
}

// Soft-RoCE cannot register 2 GiB. For the test of a bind that is longer, it gets the last page only.
EXPORTED struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *start, size_t length, int access) {
  if (profile.has_mlx5_queues && length == (1ul << 31) + 4096) start += 1ul << 31, length = 4096;
  return VERB(ibv_reg_mr)(pd, start, length, access);
}

EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd) { return destroyed(VERB(ibv_dealloc_pd)(pd)); }
EXPORTED int ibv_dereg_mr(struct ibv_mr *mr) { return destroyed(VERB(ibv_dereg_mr)(mr)); }
