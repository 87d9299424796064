// A preload that gives a soft device the habits of one family of adapters. The data still moves through
// the soft device, and the provider does not know that the preload is there.
//
// IMITATE_ADAPTER names a profile of profiles.c. A test can also bring faults about:
//
//   IMITATE_SILENT_PEER      the peer never answers an iWARP close
//   IMITATE_SLOW_CLOSE       rdma_cm reports a peer's close 300 ms late
//   IMITATE_LOST_RTU         a passive side is established only by rdma_notify
//   IMITATE_FEW_SEGMENTS     the device takes 6 segments
//   IMITATE_STALE            every connect is rejected as stale
//   IMITATE_FAILED_DESTROYS  verbs that destroy report EIO, as they do once the device is gone
//   imitate_failover() and imitate_async_event() raise events
//   imitate_refusal(), imitate_status() and imitate_passing_shortage() fail one post, completion or new QP
//
// Comments name the function that is imitated: in Linux 6.12 under drivers/infiniband (hw/, sw/, core/),
// or in rdma-core 56 (providers/, librdmacm/).
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define VERB(name) ((__typeof__(name) *)dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1"))
#define RDMA_CM(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum windows { WINDOWS_OF_THE_DEVICE, NO_WINDOWS, WINDOWS_ONLY_CLAIMED, TYPE_1_WINDOWS };
enum inlining { INLINE_OF_THE_DEVICE, INLINE_LOWERED_TO_32, INLINE_LOWERED_TO_0, INLINE_IGNORED, INLINE_FIRST_SEGMENT };

// A field that is 0 leaves the soft device as it is.
struct profile {
  const char *name;
  bool hides_vendor;
  uint32_t vendor;
  int segments, read_segments, reads;
  uint32_t message_size;
  enum windows windows;
  enum inlining inlining;
  bool lacks_uc, states_no_message_size, states_no_total_reads, states_no_list_limits;
  bool lacks_resize, lacks_last_wqe, has_broadcom_cqs, has_mlx5_queues, flushes_in_software;
  bool is_over_siw, has_chelsio_posts, has_chelsio_close, stays_in_sqd;
  bool has_lossy_cm;
};

extern struct profile profile;

// One lock covers all the state below. A thread may take it twice.
void lock(void);
void unlock(void);
double seconds(void);
// Writes a line to standard error if IMITATE_TRACE is set.
void trace(const char *what);

// Kept in the QP's qp_context, which daplrs leaves null.
struct qp_state {
  struct ibv_qp *qp;
  LIST_ENTRY(qp_state) link;
  uint32_t max_inline;
  bool is_flushed, has_closed;
  double close_ends;
  TAILQ_HEAD(, work) sends, receives;
};

// A work request that has been posted, on a profile that keeps track of those.
struct work {
  TAILQ_ENTRY(work) link;
  uint64_t id;
  bool is_signalled, is_done;
  struct ibv_wc wc;
  struct ibv_sge buffer;
};

// Kept in the CQ's cq_context.
struct cq_state {
  int asked, waiting, resizes;
  bool is_armed, is_unmapped;
  TAILQ_HEAD(, work) polled;
};

LIST_HEAD(qp_list, qp_state);
extern struct qp_list qps;
extern struct ibv_context_ops real_ops;

struct work *new_work(struct work content);
void free_work(struct work *work);
// Ends the process where the adapter's library would.
_Noreturn void crash(const char *why);

struct qp_state *qp_numbered(uint32_t number);
bool is_closing(const struct qp_state *state);
int destroyed(int status);
void replace_data_path(struct ibv_context_ops *ops);
void replace_windows(struct ibv_context_ops *ops);
int bind_exactly(struct ibv_mw *window, struct ibv_mw_bind_info *bind);

// Between these two, a verb of a soft device is like an adapter's: it reaches no cancellation point and raises no SIGPIPE.
struct thread_state { int cancel_state; bool had_sigpipe; sigset_t mask; };
struct thread_state enter_driver(void);
void leave_driver(struct thread_state before);
