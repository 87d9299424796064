// rdma_cm: the events of a lossy fabric, and those of an iWARP adapter's close.
#include "imitation.h"

#include <arpa/inet.h>

// core/cm.c cm_match_req.
enum { STALE_CONNECTION = 10 };
// hw/cxgb4/cm.c c4iw_ep_disconnect gives a silent peer 60 s. The tests need not wait as long.
static const double SILENT_PEER_SECONDS = 3, CLOSE_SECONDS = 0.002;

struct id_state {
  struct rdma_cm_id *id;
  bool is_passive, has_lost_route, has_lost_rtu, has_ended, awaits_silent_peer;
  LIST_ENTRY(id_state) link;
};

// An event that the kernel has not sent.
struct raised {
  struct rdma_cm_event event;
  TAILQ_ENTRY(raised) link;
};

static LIST_HEAD(, id_state) ids;
static TAILQ_HEAD(, raised) raised = TAILQ_HEAD_INITIALIZER(raised);
// The last that this thread has been given.
static __thread struct raised *given;
// The context of the ids that only make a channel readable.
static char for_waking;

static struct id_state *state_of(struct rdma_cm_id *id) {
  static struct id_state when_out_of_memory;
  struct id_state *state;
  LIST_FOREACH(state, &ids, link) if (state->id == id) return state;
  if (!(state = calloc(1, sizeof *state))) return &when_out_of_memory;
  state->id = id;
  LIST_INSERT_HEAD(&ids, state, link);
  return state;
}

// The event thread fetches until there is none, so it finds an event that it has caused itself.
static int raise_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status) {
  struct raised *new = calloc(1, sizeof *new);
  if (!new) return -1;
  new->event = (struct rdma_cm_event){.id = id, .event = type, .status = status};
  lock();
  TAILQ_INSERT_TAIL(&raised, new, link);
  unlock();
  return 0;
}

// For any other thread. Resolving the loopback address gives a real event, and sends nothing.
static void wake(struct rdma_event_channel *channel) {
  struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct rdma_cm_id *id;
  if (rdma_create_id(channel, &id, &for_waking, RDMA_PS_UDP) == 0)
    rdma_resolve_addr(id, NULL, (struct sockaddr *)&loopback, 1000);
}

EXPORTED int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address) {
  lock();
  state_of(id);
  unlock();
  return RDMA_CM(rdma_bind_addr)(id, address);
}

// core/cma.c cma_netdev_change tells every id of the interface.
EXPORTED void imitate_failover(void) {
  struct id_state *state;
  lock();
  LIST_FOREACH(state, &ids, link) {
    raise_event(state->id, RDMA_CM_EVENT_ADDR_CHANGE, 0);
    wake(state->id->channel);
  }
  unlock();
}

EXPORTED int rdma_resolve_route(struct rdma_cm_id *id, int timeout) {
  lock();
  bool is_known = state_of(id)->has_lost_route;
  unlock();
  return is_known ? raise_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0) : RDMA_CM(rdma_resolve_route)(id, timeout);
}

// Of the QP numbers that connect, every third is still on the peer's record, which the reject clears.
// With IMITATE_STALE, all are on it every time.
static bool is_stale(uint32_t qp_number) {
  static uint32_t rejected[64];
  static unsigned connects;
  uint32_t *slot = &rejected[qp_number % 64];
  if (getenv("IMITATE_STALE")) return true;
  if (*slot == qp_number || connects++ % 3 != 0) return false;
  *slot = qp_number;
  return true;
}

EXPORTED int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param) {
  if (profile.has_lossy_cm && is_stale(id->qp ? id->qp->qp_num : param->qp_num)) {
    // librdmacm/cma.c rdma_get_cm_event moves the id's QP to the error state at any reject.
    if (id->qp) ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    return raise_event(id, RDMA_CM_EVENT_REJECTED, STALE_CONNECTION);
  }
  int status = RDMA_CM(rdma_connect)(id, param);
  // hw/cxgb4/cm.c act_open_rpl reports that nobody listens by an event, after the call has returned.
  if (status != 0 && errno == ECONNREFUSED && profile.is_over_siw) {
    status = raise_event(id, RDMA_CM_EVENT_REJECTED, -ECONNREFUSED);
    wake(id->channel);
  }
  return status;
}

// core/cm.c cm_establish.
EXPORTED int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type type) {
  lock();
  struct id_state *state = state_of(id);
  bool was_lost = state->has_lost_rtu;
  state->has_lost_rtu = state->is_passive = false;
  unlock();
  return was_lost ? raise_event(id, RDMA_CM_EVENT_ESTABLISHED, 0) : RDMA_CM(rdma_notify)(id, type);
}

// hw/cxgb4/qp.c c4iw_modify_qp leaves the QP in the closing state until the peer has closed too.
EXPORTED int rdma_disconnect(struct rdma_cm_id *id) {
  lock();
  struct id_state *state = state_of(id);
  if (profile.is_over_siw && id->qp && !state->has_ended) {
    struct qp_state *qp = id->qp->qp_context;
    state->awaits_silent_peer = getenv("IMITATE_SILENT_PEER");
    trace("close");
    qp->has_closed = true;
    qp->close_ends = seconds() + (state->awaits_silent_peer ? SILENT_PEER_SECONDS : CLOSE_SECONDS);
  }
  unlock();
  return RDMA_CM(rdma_disconnect)(id);
}

// Returns false if the event is lost.
static bool passes(struct rdma_cm_event *event) {
  static unsigned routes;
  // An event for an id that is being destroyed must leave no state behind.
  struct id_state unknown = {}, *state;
  LIST_FOREACH(state, &ids, link) if (state->id == event->id) break;
  if (!state) state = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? state_of(event->id) : &unknown;
  switch (event->event) {
  case RDMA_CM_EVENT_CONNECT_REQUEST:
    state->is_passive = true;
    return true;
  case RDMA_CM_EVENT_ROUTE_RESOLVED:
    // core/cma.c cma_query_handler, when the subnet manager has not answered.
    state->has_lost_route = profile.has_lossy_cm && routes++ % 2 == 0;
    if (state->has_lost_route) event->event = RDMA_CM_EVENT_ROUTE_ERROR, event->status = -ETIMEDOUT;
    return true;
  case RDMA_CM_EVENT_ESTABLISHED:
    state->has_lost_rtu = state->is_passive && getenv("IMITATE_LOST_RTU");
    return !state->has_lost_rtu;
  case RDMA_CM_EVENT_DISCONNECTED:
    state->has_ended = true;
    return !state->awaits_silent_peer;
  default:
    return true;
  }
}

EXPORTED int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event) {
  for (;;) {
    lock();
    TAILQ_FOREACH(given, &raised, link) if (given->event.id->channel == channel) break;
    if (given) TAILQ_REMOVE(&raised, given, link);
    unlock();
    if (given) return *event = &given->event, 0;
    if (RDMA_CM(rdma_get_cm_event)(channel, event) != 0) return -1;
    struct rdma_cm_id *id = (*event)->id;
    bool only_wakes = id->context == &for_waking;
    lock();
    bool is_delivered = !only_wakes && passes(*event);
    unlock();
    // core/cma.c cma_iw_handler passes on only the end of a close, and not its beginning.
    if ((*event)->event == RDMA_CM_EVENT_DISCONNECTED && getenv("IMITATE_SLOW_CLOSE")) usleep(300000);
    if (is_delivered) return 0;
    RDMA_CM(rdma_ack_cm_event)(*event);
    if (only_wakes) RDMA_CM(rdma_destroy_id)(id);
  }
}

EXPORTED int rdma_ack_cm_event(struct rdma_cm_event *event) {
  if (!given || event != &given->event) return RDMA_CM(rdma_ack_cm_event)(event);
  free(given);
  given = NULL;
  return 0;
}

EXPORTED int rdma_destroy_id(struct rdma_cm_id *id) {
  struct id_state *state;
  lock();
  for (struct raised *one = TAILQ_FIRST(&raised), *next; one; one = next) {
    next = TAILQ_NEXT(one, link);
    if (one->event.id == id) {
      TAILQ_REMOVE(&raised, one, link);
      free(one);
    }
  }
  LIST_FOREACH(state, &ids, link) if (state->id == id) break;
  if (state) LIST_REMOVE(state, link);
  unlock();
  free(state);
  return RDMA_CM(rdma_destroy_id)(id);
}
