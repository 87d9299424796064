/* A DAT consumer for registry-suite. It loads the libdat2 that it is told to, as Intel MPI does.
 *
 *   registry LIBDAT2 COMMAND [ARGUMENT]
 */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <dat2/udat.h>
#include <dat2/dat_registry.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ENTRIES = 100, THREADS = 4, ROUNDS = 100, FORKS = 40 };

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE *other);

static const char *libdat_path;
static void *libdat;

#define REQUIRE(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define CALL(function) ((__typeof__(&function))dlsym(libdat, #function))
#define SHOW(function, ...) printf("%s(%s): %#x\n", #function, #__VA_ARGS__, CALL(function)(__VA_ARGS__))

static void load(void)
{
	libdat = dlopen(libdat_path, RTLD_NOW | RTLD_GLOBAL);
	REQUIRE(libdat);
}

static DAT_RETURN open_ia(char *name, DAT_IA_HANDLE *ia)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;

	return CALL(dat_ia_openv)(name, 8, &async_evd, ia, 2, 0, DAT_FALSE);
}

static void use_ia(char *name)
{
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_PZ_PARAM parameters;

	REQUIRE(open_ia(name, &ia) == DAT_SUCCESS);
	REQUIRE(CALL(dat_pz_create)(ia, &pz) == DAT_SUCCESS);
	REQUIRE(CALL(dat_pz_query)(pz, DAT_PZ_FIELD_ALL, &parameters) == DAT_SUCCESS);
	REQUIRE(parameters.ia_handle == ia);
	REQUIRE(CALL(dat_ia_close)(ia, DAT_CLOSE_ABRUPT_FLAG) == DAT_SUCCESS);
}

static DAT_COUNT read_entries(DAT_PROVIDER_INFO *entries)
{
	DAT_PROVIDER_INFO *places[MOST_ENTRIES];
	DAT_COUNT count;

	for (int i = 0; i < MOST_ENTRIES; i++)
		places[i] = &entries[i];
	REQUIRE(CALL(dat_registry_list_providers)(MOST_ENTRIES, &count, places) == DAT_SUCCESS);
	return count;
}

static void list(void)
{
	DAT_PROVIDER_INFO entries[MOST_ENTRIES];

	for (int i = 0, count = read_entries(entries); i < count; i++)
		printf("%s u%u.%u %sthreadsafe\n", entries[i].ia_name, entries[i].dapl_version_major,
		       entries[i].dapl_version_minor, entries[i].is_thread_safe ? "" : "non");
}

/* Prints the file of the provider that serves the entry, or the code of the failure. */
static void open_one(char *name)
{
	DAT_IA_HANDLE ia, own;
	DAT_RETURN status = open_ia(name, &ia);
	Dl_info info;

	if (status != DAT_SUCCESS) {
		printf("%#x\n", status);
		return;
	}
	REQUIRE(CALL(dats_get_ia_handle)(ia, &own) == DAT_SUCCESS);
	REQUIRE(dladdr(DAT_HANDLE_TO_PROVIDER(own)->ia_query_func, &info));
	puts(info.dli_fname);
	REQUIRE(CALL(dat_ia_close)(ia, DAT_CLOSE_GRACEFUL_FLAG) == DAT_SUCCESS);
}

/* Prints the answers to bad arguments, for those that the stock libdat2 survives. */
static void codes(char *name)
{
	DAT_PROVIDER_INFO *no_place = NULL;
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia, second, closed;
	DAT_COUNT count = -1;
	DAT_EVENT event;
	char long_name[300] = { 0 };
	const char *type, *subtype;

	memset(long_name, 'x', sizeof long_name - 1);
	SHOW(dat_ia_openv, NULL, 8, &evd, &ia, 2, 0, DAT_FALSE);
	SHOW(dat_ia_openv, long_name, 8, &evd, &ia, 2, 0, DAT_FALSE);
	SHOW(dat_ia_openv, name, 8, &evd, NULL, 2, 0, DAT_FALSE);
	SHOW(dat_ia_openv, name, 8, &evd, &ia, 2, 1, DAT_FALSE);
	SHOW(dat_ia_openv, name, 8, &evd, &ia, 2, 0, DAT_TRUE);
	SHOW(dat_ia_openv, "absent", 8, &evd, &ia, 2, 0, DAT_FALSE);
	SHOW(dat_registry_list_providers, 0, &count, NULL);
	printf("count %d\n", count);
	SHOW(dat_registry_list_providers, 1, NULL, &no_place);
	SHOW(dat_registry_list_providers, 1, &count, NULL);
	SHOW(dat_registry_list_providers, 1, &count, &no_place);
	SHOW(dat_pz_create, NULL, &second);
	SHOW(dat_pz_free, NULL);
	SHOW(dat_ep_free, NULL);
	SHOW(dat_lmr_free, NULL);
	SHOW(dat_rmr_create, NULL, &second);
	SHOW(dat_cno_free, NULL);
	SHOW(dat_psp_free, NULL);
	SHOW(dat_cr_handoff, NULL, 1);
	SHOW(dat_evd_dequeue, NULL, &event);
	SHOW(dat_ia_close, NULL, DAT_CLOSE_ABRUPT_FLAG);

	REQUIRE(open_ia(name, &closed) == DAT_SUCCESS && open_ia(name, &second) == DAT_SUCCESS);
	SHOW(dat_ia_close, closed, DAT_CLOSE_ABRUPT_FLAG);
	SHOW(dat_ia_close, closed, DAT_CLOSE_ABRUPT_FLAG);
	SHOW(dat_pz_create, closed, &ia);
	REQUIRE(open_ia(name, &ia) == DAT_SUCCESS);
	printf("indexes %p %p %p\n", closed, second, ia);

	for (DAT_UINT32 kind = 0; kind <= DAT_INTERRUPTED_CALL; kind += DAT_ABORT) {
		REQUIRE(CALL(dat_strerror)(DAT_CLASS_ERROR | kind, &type, &subtype) == DAT_SUCCESS);
		puts(type);
	}
	/* The stock libdat2 misspells one name, and lacks those of the four after this range. */
	for (DAT_UINT32 detail = 0; detail <= 84; detail++) {
		REQUIRE(CALL(dat_strerror)(DAT_ABORT | detail, &type, &subtype) == DAT_SUCCESS);
		if (detail != DAT_INVALID_STATE_EP_EVD_RECV)
			puts(subtype);
	}
	SHOW(dat_strerror, 0x3ff0000, &type, &subtype);
	puts(type);
}

static void *use_repeatedly(void *name)
{
	DAT_PROVIDER_INFO entries[MOST_ENTRIES];

	for (int i = 0; i < ROUNDS; i++) {
		use_ia(name);
		REQUIRE(read_entries(entries) > 0);
	}
	return NULL;
}

/* Meanwhile it forks `children` times, and each child opens the entry too. */
static void use_on_threads(char *name, int children)
{
	pthread_t threads[THREADS];
	int status;

	for (int i = 0; i < THREADS; i++)
		REQUIRE(pthread_create(&threads[i], NULL, use_repeatedly, name) == 0);
	while (children--) {
		pid_t child = fork();

		if (child == 0) {
			alarm(20);
			use_ia(name);
			_exit(0);
		}
		REQUIRE(waitpid(child, &status, 0) == child && status == 0);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void reload(char *name)
{
	DAT_PROVIDER_INFO entries[MOST_ENTRIES];

	for (int i = 0; i < ROUNDS; i++, load()) {
		REQUIRE(read_entries(entries) > 0);
		if (i >= ROUNDS / 2)
			use_ia(name);
		REQUIRE(dlclose(libdat) == 0);
		/* From its first open on, daplrs keeps libdat2 loaded. */
		REQUIRE(i >= ROUNDS / 2 || !dlopen(libdat_path, RTLD_NOW | RTLD_NOLOAD));
	}
	use_on_threads(name, 1);
}

static DAT_RETURN do_nothing(void)
{
	return DAT_SUCCESS;
}

/* Makes each kind of post on an object whose provider does nothing, for an instruction count. */
static void post(int rounds)
{
	DAT_PROVIDER table, *ep = &table;
	DAT_DTO_COOKIE cookie = { 0 };
	DAT_EP_POST_SEND_FUNC send = CALL(dat_ep_post_send), receive = CALL(dat_ep_post_recv);
	DAT_EP_POST_RDMA_WRITE_FUNC rdma_write = CALL(dat_ep_post_rdma_write);

	table.ep_post_send_func = table.ep_post_recv_func = (void *)do_nothing;
	table.ep_post_rdma_write_func = (void *)do_nothing;
	while (rounds--)
		REQUIRE(!send(&ep, 0, NULL, cookie, 0) && !receive(&ep, 0, NULL, cookie, 0) &&
			!rdma_write(&ep, 0, NULL, cookie, NULL, 0));
}

int main(int count, char **words)
{
	REQUIRE(count >= 3);
	char *command = words[2], *argument = words[3];

	libdat_path = words[1];
	load();
	if (!strcmp(command, "list"))
		list();
	else if (!strcmp(command, "open"))
		open_one(argument);
	else if (!strcmp(command, "codes"))
		codes(argument);
	else if (!strcmp(command, "threads"))
		use_on_threads(argument, 0);
	else if (!strcmp(command, "forks"))
		use_on_threads(argument, FORKS);
	else if (!strcmp(command, "reload"))
		reload(argument);
	else if (!strcmp(command, "post"))
		post(atoi(argument));
	else
		return 2;
	return 0;
}
