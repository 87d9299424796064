/*
 * The entry points dat_evd_wait and dat_cno_wait.
 *
 * Their sleep is a cancellation point, and glibc cancels a thread by unwinding its stack, which Rust
 * does not allow through its frames. So the sleep is here, with no Rust frame beneath it, and each
 * step before and after it is a call into wait.rs that returns.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>

/* `Sleep` in wait.rs. */
struct sleep {
	void *wait; /* Null once the call has its result. */
	uint32_t (*resume)(struct sleep *, int error);
	void (*abandon)(void *wait);
	struct pollfd set[3];
	const struct timespec *timeout;
	struct timespec time_left;
};

/* `FirstSteps` in wait.rs. */
struct first_steps {
	uint32_t (*evd_wait)(void *, uint32_t, int32_t, void *, int32_t *, struct sleep *);
	uint32_t (*cno_wait)(void *, uint32_t, void **, struct sleep *);
};

/* The start of DAT_PROVIDER. A handle begins with the address of one. */
struct provider {
	const char *device_name;
	const struct first_steps *extension;
};

/*
 * glibc runs a handler of this kind both when the thread is cancelled and when a signal handler
 * leaves by siglongjmp. After such a jump, one from pthread_cleanup_push would stay registered.
 */
extern void _pthread_cleanup_push(struct _pthread_cleanup_buffer *, void (*)(void *), void *);
extern void _pthread_cleanup_pop(struct _pthread_cleanup_buffer *, int);

static const struct first_steps *first_steps(void *handle)
{
	return (*(const struct provider **)handle)->extension;
}

/* An asynchronous cancel could act in the middle of a step, so it is deferred to the sleep. */
static int defer_cancel(void)
{
	int type;

	pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
	/*
	 * The signal of such a cancel may be on its way. glibc would let it act in a step's next system
	 * call, even with cancellation disabled. A cancellation point waits for that signal.
	 */
	if (type != PTHREAD_CANCEL_DEFERRED)
		poll(NULL, 0, 0);
	return type;
}

static uint32_t finish(uint32_t result, struct sleep *sleep, int cancel_type)
{
	while (sleep->wait) {
		struct _pthread_cleanup_buffer cleanup;
		int error;

		_pthread_cleanup_push(&cleanup, sleep->abandon, sleep->wait);
		error = ppoll(sleep->set, 3, sleep->timeout, NULL) < 0 ? errno : 0;
		_pthread_cleanup_pop(&cleanup, 0);
		result = sleep->resume(sleep, error);
	}
	if (cancel_type != PTHREAD_CANCEL_DEFERRED)
		pthread_setcanceltype(cancel_type, &cancel_type);
	return result;
}

uint32_t daplrs_evd_wait(void *evd, uint32_t timeout, int32_t threshold, void *event, int32_t *more)
{
	int cancel_type = defer_cancel();
	struct sleep sleep = { 0 };
	uint32_t result = first_steps(evd)->evd_wait(evd, timeout, threshold, event, more, &sleep);

	return finish(result, &sleep, cancel_type);
}

uint32_t daplrs_cno_wait(void *cno, uint32_t timeout, void **evd)
{
	int cancel_type = defer_cancel();
	struct sleep sleep = { 0 };
	uint32_t result = first_steps(cno)->cno_wait(cno, timeout, evd, &sleep);

	return finish(result, &sleep, cancel_type);
}
