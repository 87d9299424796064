/* A thread that waits for ever, and is left only by a cancel or by a jump. */
#include <dat2/udat.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `Waiting` in leaving.rs. */
struct waiting {
	DAT_HANDLE handle;
	int is_cno;
	int cancel_type;
	atomic_int thread_id;
	atomic_int has_jumped;
};

static __thread sigjmp_buf out;

static void jump_out(int signal)
{
	(void)signal;
	siglongjmp(out, 1);
}

/* SIGUSR2 makes it jump out of the wait. It can then still be cancelled. */
void *wait_for_ever(void *argument)
{
	struct waiting *waiting = argument;
	struct sigaction action = { .sa_handler = jump_out };
	DAT_EVD_HANDLE evd;
	DAT_EVENT event;
	DAT_COUNT more;

	if (sigsetjmp(out, 1)) {
		waiting->has_jumped = 1;
		for (;;)
			pause();
	}
	sigaction(SIGUSR2, &action, NULL);
	pthread_setcanceltype(waiting->cancel_type, NULL);
	waiting->thread_id = syscall(SYS_gettid);
	for (;;) {
		if (waiting->is_cno)
			dat_cno_wait(waiting->handle, DAT_TIMEOUT_INFINITE, &evd);
		else
			dat_evd_wait(waiting->handle, DAT_TIMEOUT_INFINITE, 1, &event, &more);
	}
}
