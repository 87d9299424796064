// The records of posted work. A driver allocates nothing when it posts or polls, so they come from a fixed store.
#include "imitation.h"

static struct work store[1 << 18];
static size_t used;
static TAILQ_HEAD(, work) spare = TAILQ_HEAD_INITIALIZER(spare);

struct work *new_work(struct work content) {
  lock();
  struct work *work = TAILQ_FIRST(&spare);
  if (work) TAILQ_REMOVE(&spare, work, link);
  else if (used < sizeof store / sizeof *store) work = &store[used++];
  else crash("too much work is outstanding");
  unlock();
  *work = content;
  return work;
}

void free_work(struct work *work) {
  lock();
  TAILQ_INSERT_HEAD(&spare, work, link);
  unlock();
}
