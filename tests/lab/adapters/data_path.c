// Posts, polls and notifications. daplrs posts one request at a time, so a chain is not followed.
#include "imitation.h"

#include <poll.h>

// See Quirks::needs_one_sge, which a profile over soft-iWARP turns off. The driver copies six entries.
static struct ibv_sge no_segments[6];
// providers/mlx5/cq.c handle_responder copies a message of up to this size from the completion.
enum { MLX5_SCATTER_BYTES = 32 };

static int next_refusal, next_status;

// The next send or receive is refused with this error number, as by providers/mlx5/qp.c _mlx5_post_send when
// its ring is full. With a negative number, receives are spared.
EXPORTED void imitate_refusal(int error) { __atomic_store_n(&next_refusal, error, __ATOMIC_SEQ_CST); }

static int take_refusal(bool is_receive) {
  if (is_receive && __atomic_load_n(&next_refusal, __ATOMIC_SEQ_CST) < 0) return 0;
  return abs(__atomic_exchange_n(&next_refusal, 0, __ATOMIC_SEQ_CST));
}

// On mlx5, the next request completes with this status. providers/mlx5/cq.c mlx5_handle_error_cqe has them all.
EXPORTED void imitate_status(int status) { __atomic_store_n(&next_status, status, __ATOMIC_SEQ_CST); }

static bool tracks_sends(void) { return profile.is_over_siw || profile.flushes_in_software; }

static void supply_one_segment(struct ibv_sge **list, int *count) {
  if (profile.is_over_siw && *count == 0) *list = no_segments, *count = 1;
}

static uint64_t length_of(const struct ibv_send_wr *wr) {
  uint64_t length = 0;
  for (int i = 0; i < wr->num_sge; i++) length += wr->sg_list[i].length;
  return length;
}

// providers/cxgb4/qp.c c4iw_post_send and c4iw_post_receive refuse once the queues are marked as failed,
// which hw/cxgb4/cm.c peer_close does when the FIN arrives.
static bool refuses_posts(struct ibv_qp *qp) {
  struct qp_state *state = qp->qp_context;
  struct ibv_qp_attr attr;
  struct ibv_qp_init_attr unused;
  if (!profile.has_chelsio_posts) return false;
  if (state->is_flushed || state->has_closed) return true;
  return VERB(ibv_query_qp)(qp, &attr, IBV_QP_STATE, &unused) == 0 && attr.qp_state > IBV_QPS_RTS;
}

// Returns an error number if the adapter refuses the request.
static int adapt(struct ibv_qp *qp, struct ibv_send_wr *wr) {
  const struct qp_state *state = qp->qp_context;
  bool is_rdma = wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_READ;
  int most = (wr->opcode == IBV_WR_RDMA_READ ? profile.read_segments : 0) ?: profile.segments ?: 32;
  if (wr->num_sge > most) return EINVAL;
  if (wr->opcode == IBV_WR_RDMA_READ) trace("RDMA read");
  if (wr->send_flags & IBV_SEND_INLINE) {
    if (profile.inlining == INLINE_LOWERED_TO_0 || profile.inlining == INLINE_IGNORED)
      wr->send_flags &= ~IBV_SEND_INLINE;
    else if (length_of(wr) > state->max_inline) return EINVAL;
    else if (profile.inlining == INLINE_FIRST_SEGMENT && wr->num_sge > 1) wr->num_sge = 1;
  }
  if (profile.has_chelsio_posts && is_rdma) {
    // hw/cxgb4/qp.c build_rtr_msg avoids key 0 even for no bytes. That firmware refuses it is a suspicion.
    if (wr->wr.rdma.rkey == 0) return EINVAL;
    // providers/cxgb4/qp.c c4iw_post_send looks at the fence only for a send.
    wr->send_flags &= ~IBV_SEND_FENCE;
  }
  if (refuses_posts(qp)) return -EINVAL;
  int refusal = wr->opcode == IBV_WR_SEND ? take_refusal(false) : 0;
  if (refusal) return refusal;
  supply_one_segment(&wr->sg_list, &wr->num_sge);
  return wr->opcode == IBV_WR_BIND_MW ? bind_exactly(wr->bind_mw.mw, &wr->bind_mw.bind_info) : 0;
}

// Soft-iWARP completes a request before an earlier read, and flushes only some. So there every request
// is signalled, and complete_in_order reports them as an adapter would.
static int post_in_order(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
  struct qp_state *state = qp->qp_context;
  struct work *work = new_work((struct work){.id = wr->wr_id, .is_signalled = wr->send_flags & IBV_SEND_SIGNALED});
  wr->wr_id = (uintptr_t)work;
  wr->send_flags |= IBV_SEND_SIGNALED;
  lock();
  TAILQ_INSERT_TAIL(&state->sends, work, link);
  unlock();
  int status = real_ops.post_send(qp, wr, bad);
  // The request has been queued, and the connection has ended since.
  if (status == ENOTCONN || (status == -1 && errno == ENOTCONN)) return 0;
  if (status != 0) {
    lock();
    TAILQ_REMOVE(&state->sends, work, link);
    unlock();
    free_work(work);
  }
  return status;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *given, struct ibv_send_wr **bad) {
  struct ibv_send_wr wr = *given;
  struct thread_state before = enter_driver();
  int status = adapt(qp, &wr) ?: (tracks_sends() ? post_in_order : real_ops.post_send)(qp, &wr, bad);
  leave_driver(before);
  *bad = given;
  return status;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *given, struct ibv_recv_wr **bad) {
  struct qp_state *state = qp->qp_context;
  struct ibv_recv_wr wr = *given;
  struct thread_state before = enter_driver();
  int status = wr.num_sge > (profile.segments ?: 32) ? EINVAL : refuses_posts(qp) ? -EINVAL : take_refusal(true);
  leave_driver(before);
  if (status != 0) return status;
  supply_one_segment(&wr.sg_list, &wr.num_sge);
  lock();
  status = real_ops.post_recv(qp, &wr, bad);
  if (status == 0 && profile.has_mlx5_queues) {
    struct work *work = new_work((struct work){.id = wr.wr_id, .buffer = *(wr.num_sge > 0 ? wr.sg_list : no_segments)});
    TAILQ_INSERT_TAIL(&state->receives, work, link);
  }
  unlock();
  return status;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *given, struct ibv_recv_wr **bad) {
  struct ibv_recv_wr wr = *given;
  int refusal = wr.num_sge > (profile.segments ?: 32) ? EINVAL : take_refusal(true);
  if (refusal) return refusal;
  supply_one_segment(&wr.sg_list, &wr.num_sge);
  return real_ops.post_srq_recv(srq, &wr, bad);
}

static void queue(struct cq_state *cq, struct work *work) {
  TAILQ_INSERT_TAIL(&cq->polled, work, link);
  cq->waiting++;
}

// providers/cxgb4/cq.c c4iw_flush_sq and providers/bnxt_re/verbs.c bnxt_re_poll_flush_wcs flush in software.
// They know that an unsignalled request has succeeded only from the completion of a later one.
static bool is_known(const struct work *work) {
  while (work && work->is_done && profile.flushes_in_software && !work->is_signalled && work->wc.status == IBV_WC_SUCCESS)
    work = TAILQ_NEXT(work, link);
  return work && work->is_done;
}

static void complete_in_order(struct cq_state *cq, struct qp_state *state, bool flushes) {
  for (struct work *work; (work = TAILQ_FIRST(&state->sends)) && (is_known(work) || flushes);) {
    if (!is_known(work)) work->wc = (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR, .qp_num = state->qp->qp_num};
    TAILQ_REMOVE(&state->sends, work, link);
    work->wc.wr_id = work->id;
    if (work->is_signalled || work->wc.status != IBV_WC_SUCCESS) queue(cq, work);
    else free_work(work);
  }
}

static void take(struct cq_state *cq, struct ibv_wc wc) {
  struct qp_state *state = qp_numbered(wc.qp_num);
  struct work *work = NULL;
  if (state) TAILQ_FOREACH(work, &state->sends, link) if ((uintptr_t)work == wc.wr_id) break;
  if (work) {
    work->wc = wc, work->is_done = true;
    // A flushed request proves nothing of those before it.
    if (profile.flushes_in_software && wc.status == IBV_WC_WR_FLUSH_ERR)
      for (struct work *before = TAILQ_FIRST(&state->sends); before != work; before = TAILQ_NEXT(before, link))
        if (!before->is_signalled) before->wc = wc;
    complete_in_order(cq, state, false);
  } else if (wc.opcode & IBV_WC_RECV || !profile.is_over_siw) {
    queue(cq, new_work((struct work){.wc = wc}));
  }
}

// Moves all that the soft device has to the CQ's own list.
static void drain(struct ibv_cq *cq) {
  struct cq_state *state = cq->cq_context;
  struct qp_state *qp;
  for (struct ibv_wc wc; real_ops.poll_cq(cq, 1, &wc) == 1;) take(state, wc);
  LIST_FOREACH(qp, &qps, link) if (qp->qp->send_cq == cq && qp->is_flushed) complete_in_order(state, qp, true);
}

// Returns false for a completion that providers/mlx5/verbs.c mlx5_destroy_qp would have erased.
static bool present_as_mlx5(struct ibv_wc *wc) {
  struct qp_state *state = qp_numbered(wc->qp_num);
  if (!state) return false;
  struct work *receive = TAILQ_FIRST(&state->receives);
  if (receive && receive->id == wc->wr_id && (wc->status != IBV_WC_SUCCESS || wc->opcode & IBV_WC_RECV)) {
    // The bytes are in place already, so this only makes the same access.
    bool is_short = wc->byte_len > 0 && wc->byte_len <= MLX5_SCATTER_BYTES;
    if (wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV && is_short)
      __atomic_fetch_or((char *)receive->buffer.addr, 0, __ATOMIC_RELAXED);
    TAILQ_REMOVE(&state->receives, receive, link);
    free_work(receive);
  }
  if (wc->status == IBV_WC_SUCCESS && !(wc->opcode & IBV_WC_RECV))
    wc->status = __atomic_exchange_n(&next_status, IBV_WC_SUCCESS, __ATOMIC_SEQ_CST);
  // Soft-RoCE passes on the kernel's bit for an invalidation, which is libibverbs' bit for a checksum.
  if (wc->wc_flags & IBV_WC_IP_CSUM_OK) wc->wc_flags ^= IBV_WC_IP_CSUM_OK | IBV_WC_WITH_INV;
  // providers/mlx5/cq.c mlx5_parse_cqe leaves the other fields of a failed completion as they were.
  if (wc->status != IBV_WC_SUCCESS) wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM, wc->byte_len = wc->wc_flags = ~0u;
  else if (!(wc->opcode & IBV_WC_RECV) && wc->opcode != IBV_WC_RDMA_READ) wc->byte_len = ~0u;
  return true;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *batch) {
  struct cq_state *state = cq->cq_context;
  int count = 0;
  if (state->is_unmapped) crash("a CQ is polled after a refused resize");
  if (profile.has_mlx5_queues) {
    lock();
    while (count < most && real_ops.poll_cq(cq, 1, &batch[count]) == 1) count += present_as_mlx5(&batch[count]);
    unlock();
    return count;
  }
  if (!tracks_sends()) return real_ops.poll_cq(cq, most, batch);
  lock();
  drain(cq);
  // providers/bnxt_re/verbs.c bnxt_re_check_and_ring_cq_db needs the second half of the ring.
  if (profile.has_broadcom_cqs && state->waiting > state->asked) crash("a CQ has overrun");
  for (struct work *work; count < most && (work = TAILQ_FIRST(&state->polled)); free_work(work)) {
    TAILQ_REMOVE(&state->polled, work, link);
    batch[count++] = work->wc;
    state->waiting--;
  }
  unlock();
  return count;
}

// providers/mlx5/cq.c mlx5_arm_cq repeats its last sequence number until the event has been fetched, and
// the adapter ignores such a request.
static int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
  struct cq_state *state = cq->cq_context;
  bool was_armed = __atomic_exchange_n(&state->is_armed, true, __ATOMIC_SEQ_CST);
  if (profile.has_mlx5_queues && was_armed && poll(&(struct pollfd){cq->channel->fd, POLLIN, 0}, 1, 0) == 1) return 0;
  // Soft-iWARP takes no message for solicited.
  return real_ops.req_notify_cq(cq, solicited_only && !profile.is_over_siw);
}

EXPORTED int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context) {
  int status = VERB(ibv_get_cq_event)(channel, cq, context);
  if (status == 0) __atomic_store_n(&((struct cq_state *)*context)->is_armed, false, __ATOMIC_SEQ_CST);
  return status;
}

void replace_data_path(struct ibv_context_ops *ops) {
  ops->post_send = post_send;
  ops->post_recv = post_recv;
  ops->post_srq_recv = post_srq_recv;
  ops->poll_cq = poll_cq;
  ops->req_notify_cq = req_notify_cq;
}
