// Memory windows. Soft-RoCE does not enforce a window's bounds, and daplrs makes up for that only when it
// sees that vendor's id. So here each window is bound to a registration of exactly its range.
#include "imitation.h"

struct binding {
  struct ibv_mw *window;
  struct ibv_mr *mr;
  LIST_ENTRY(binding) link;
};

static LIST_HEAD(, binding) bindings;

// libibverbs/dummy_ops.c alloc_mw stands in for a driver that has none.
static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
  if (profile.windows == WINDOWS_OF_THE_DEVICE || (profile.windows == TYPE_1_WINDOWS && type == IBV_MW_TYPE_1))
    return real_ops.alloc_mw(pd, type);
  errno = EOPNOTSUPP;
  return NULL;
}

int bind_exactly(struct ibv_mw *window, struct ibv_mw_bind_info *bind) {
  if (!profile.hides_vendor) return 0;
  // providers/mlx5/qp.c set_bind_wr.
  if (profile.has_mlx5_queues && bind->length > 1ul << 31) return EOPNOTSUPP;
  struct binding *binding = malloc(sizeof *binding);
  int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
  bind->mr = binding ? (ibv_reg_mr)(window->pd, (void *)bind->addr, bind->length, access) : NULL;
  if (!bind->mr) return free(binding), ENOMEM;
  *binding = (struct binding){.window = window, .mr = bind->mr};
  lock();
  LIST_INSERT_HEAD(&bindings, binding, link);
  unlock();
  return 0;
}

// As providers/mlx5/qp.c mlx5_bind_mw does, this posts a request like any other.
static int bind_mw(struct ibv_qp *qp, struct ibv_mw *window, struct ibv_mw_bind *given) {
  struct ibv_mw_bind bind = *given;
  return bind_exactly(window, &bind.bind_info) ?: real_ops.bind_mw(qp, window, &bind);
}

static int dealloc_mw(struct ibv_mw *window) {
  struct binding *binding;
  lock();
  LIST_FOREACH(binding, &bindings, link) if (binding->window == window) break;
  if (binding) LIST_REMOVE(binding, link);
  unlock();
  int status = real_ops.dealloc_mw(window);
  if (binding) VERB(ibv_dereg_mr)(binding->mr);
  free(binding);
  return destroyed(status);
}

void replace_windows(struct ibv_context_ops *ops) {
  ops->alloc_mw = alloc_mw;
  ops->bind_mw = bind_mw;
  ops->dealloc_mw = dealloc_mw;
}
