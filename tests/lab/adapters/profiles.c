// The families, and what the other files share.
#include "imitation.h"

#include <pthread.h>
#include <time.h>

static const struct profile profiles[] = {
    // qedr, with the fewest segments of any adapter. hw/qedr/verbs.c qedr_query_device states no windows
    // and no max_res_rd_atom. hw/qedr has no resize_cq, and raises no IB_EVENT_QP_LAST_WQE_REACHED.
    {"narrow", true, 0x1077, .segments = 4, .read_segments = 1, .windows = NO_WINDOWS,
     .states_no_total_reads = true, .lacks_resize = true, .lacks_last_wqe = true},
    // hw/mlx5/main.c mlx5_ib_query_device and mlx5_query_hca_port.
    {"mlx5", true, 0x02c9, .segments = 30, .reads = 16, .message_size = 1 << 30, .has_mlx5_queues = true},
    // hw/bnxt_re/ib_verbs.c bnxt_re_query_device claims windows, and providers/bnxt_re has no alloc_mw.
    // __from_ib_qp_type knows no UC.
    {"bnxt_re", true, 0x14e4, .segments = 6, .windows = WINDOWS_ONLY_CLAIMED, .lacks_uc = true,
     .states_no_total_reads = true, .has_broadcom_cqs = true, .flushes_in_software = true},
    // hw/hns/hns_roce_qp.c get_max_inline_data lowers the size with no error, and
    // providers/hns/hns_roce_u_hw_v2.c set_rc_inl refuses a longer post.
    {"hns", true, 0x19e5, .windows = NO_WINDOWS, .inlining = INLINE_LOWERED_TO_32},
    // sw/rdmavt/qp.c rvt_create_qp writes back 0, and rvt_post_one_wr does not look at the flag.
    {"hfi1", true, 0x1175, .windows = NO_WINDOWS, .inlining = INLINE_LOWERED_TO_0},
    // hw/mana/main.c mana_ib_query_device and mana_ib_query_port leave much unset, and
    // providers/mana/wr.c mana_ib_post_send_request does not look at the inline flag.
    {"mana", true, 0, .windows = NO_WINDOWS, .inlining = INLINE_IGNORED, .lacks_uc = true,
     .states_no_message_size = true, .states_no_list_limits = true},
    // hw/irdma/verbs.c irdma_query_device and irdma_validate_qp_attrs. Before rdma-core 44,
    // providers/irdma/uverbs.c irdma_upost_send inlines only the first segment.
    {"irdma", true, 0x8086, .segments = 13, .windows = TYPE_1_WINDOWS, .inlining = INLINE_FIRST_SEGMENT,
     .lacks_uc = true, .states_no_total_reads = true},
    // In iWARP mode, hw/irdma/verbs.c irdma_query_qp reports the last state that was asked for.
    {"irdma-iwarp", true, 0x8086, .inlining = INLINE_FIRST_SEGMENT, .is_over_siw = true, .stays_in_sqd = true},
    // hw/cxgb4/provider.c c4iw_query_device.
    {"cxgb4", true, 0x1425, .segments = 4, .is_over_siw = true, .has_chelsio_posts = true,
     .has_chelsio_close = true, .flushes_in_software = true},
    // Any InfiniBand or RoCE adapter on a busy fabric: see cm.c.
    {"lossy", .has_lossy_cm = true},
};

struct profile profile;
struct qp_list qps;
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

void crash(const char *why) {
  fprintf(stderr, "%s: %s\n", profile.name, why);
  abort();
}

// A recursive mutex knows its owner by a thread id, which a forked child does not have.
static void unlock_in_child(void) { mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; }

__attribute__((constructor)) static void choose_profile(void) {
  const char *name = getenv("IMITATE_ADAPTER") ?: "";
  for (size_t i = 0; i < sizeof profiles / sizeof *profiles; i++)
    if (strcmp(name, profiles[i].name) == 0) profile = profiles[i];
  if (!profile.name) {
    fprintf(stderr, "IMITATE_ADAPTER=%s is no profile of tests/lab/adapters/profiles.c\n", name);
    _exit(2);
  }
  pthread_atfork(lock, unlock, unlock_in_child);
}

double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

void trace(const char *what) {
  if (getenv("IMITATE_TRACE")) fprintf(stderr, "%s: %s\n", profile.name, what);
}

// libibverbs/cmd.c passes on the EIO of core/uverbs_main.c ib_uverbs_write.
int destroyed(int status) { return status == 0 && getenv("IMITATE_FAILED_DESTROYS") ? EIO : status; }

static sigset_t only_sigpipe(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

struct thread_state enter_driver(void) {
  struct thread_state before = {};
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before.cancel_state);
  if (profile.is_over_siw) {
    sigset_t sigpipe = only_sigpipe(), pending;
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before.mask);
    sigpending(&pending);
    before.had_sigpipe = sigismember(&pending, SIGPIPE);
  }
  return before;
}

void leave_driver(struct thread_state before) {
  int error = errno;
  if (profile.is_over_siw) {
    sigset_t sigpipe = only_sigpipe();
    if (!before.had_sigpipe) sigtimedwait(&sigpipe, NULL, &(struct timespec){});
    pthread_sigmask(SIG_SETMASK, &before.mask, NULL);
  }
  pthread_setcancelstate(before.cancel_state, NULL);
  errno = error;
}
