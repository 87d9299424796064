// A preload that makes a program's first ibv_dereg_mr wait 200 ms.
//
// dtestx frees its memory and its endpoints without waiting for its UD sends, which soft-RoCE may not
// have begun by then. `baselines unsent` counts the failures with and without the wait.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

int ibv_dereg_mr(struct ibv_mr *mr) {
  static _Atomic int calls;
  if (calls++ == 0) usleep(200000);
  __typeof__(ibv_dereg_mr) *real = dlvsym(RTLD_NEXT, "ibv_dereg_mr", "IBVERBS_1.1");
  return real(mr);
}
