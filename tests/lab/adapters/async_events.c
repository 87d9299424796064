// Asynchronous events: those that a driver never raises, and those that soft-RoCE does not.
#include "imitation.h"

// To make the context's descriptor readable, a QP of our own on an SRQ is moved to the error state. Its
// IBV_EVENT_QP_LAST_WQE_REACHED is then replaced by this event.
static struct ibv_async_event wanted;
static struct ibv_qp *own_qp;
static struct ibv_srq *newest_srq;
// The event that this thread has just been given, which the library must not be asked to acknowledge.
static __thread bool is_ours;

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr) {
  return newest_srq = VERB(ibv_create_srq)(pd, attr);
}

// Raises an event of hw/mlx5 (mlx5_ib_qp_event, mlx5_ib_srq_event, mlx5_ib_cq_event, mlx5_ib_handle_event)
// for the newest QP, its CQ or its port, or for the newest SRQ.
EXPORTED void imitate_async_event(enum ibv_event_type type) {
  lock();
  struct ibv_qp *qp = LIST_FIRST(&qps)->qp;
  wanted = (struct ibv_async_event){.element.qp = qp, type};
  if (type == IBV_EVENT_SRQ_ERR) wanted.element.srq = newest_srq;
  if (type == IBV_EVENT_CQ_ERR) wanted.element.cq = qp->send_cq;
  if (type == IBV_EVENT_PORT_ERR) wanted.element.cq = NULL, wanted.element.port_num = 1;
  struct ibv_srq *srq = VERB(ibv_create_srq)(qp->pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
  struct ibv_qp_init_attr attr = {NULL, qp->send_cq, qp->send_cq, srq, {1, 0, 1, 0, 0}, IBV_QPT_RC, 0};
  own_qp = VERB(ibv_create_qp)(qp->pd, &attr);
  VERB(ibv_modify_qp)(own_qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1},
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  VERB(ibv_modify_qp)(own_qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
  unlock();
}

EXPORTED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
  int status;
  while ((status = VERB(ibv_get_async_event)(context, event)) == 0 && profile.lacks_last_wqe &&
         event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
    VERB(ibv_ack_async_event)(event);
  lock();
  if (status == 0 && own_qp && event->element.qp == own_qp) {
    struct ibv_srq *srq = own_qp->srq;
    VERB(ibv_ack_async_event)(event);
    VERB(ibv_destroy_qp)(own_qp);
    VERB(ibv_destroy_srq)(srq);
    own_qp = NULL, is_ours = true, *event = wanted;
  }
  unlock();
  return status;
}

EXPORTED void ibv_ack_async_event(struct ibv_async_event *event) {
  if (!is_ours) VERB(ibv_ack_async_event)(event);
  is_ours = false;
}
