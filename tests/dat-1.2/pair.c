/* Runs a server and a client, each from a build of peer.c.
 *
 *   pair processes|threads SERVER_LIBRARY SERVER_ENTRY CLIENT_LIBRARY CLIENT_ENTRY
 *
 * With `threads`, both registries are in one process's global scope, the server's first.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct role {
    const char *library, *function;
    char *entry;
    int pipe;
    void (*run)(char *entry, int pipe);
};

static struct role *load(struct role *it) {
    void *library = dlopen(it->library, RTLD_NOW | RTLD_GLOBAL);
    if (!library || !(it->run = dlsym(library, it->function))) fprintf(stderr, "%s\n", dlerror()), exit(2);
    return it;
}

static void *run(void *role) {
    struct role *it = role;
    it->run(it->entry, it->pipe);
    return NULL;
}

int main(int count, char **words) {
    int ends[2], status;
    if (count != 6 || pipe(ends)) return 2;
    struct role server = {words[2], "serve", words[3], ends[1], NULL};
    struct role client = {words[4], "call", words[5], ends[0], NULL};
    if (!strcmp(words[1], "threads")) {
        pthread_t thread;
        load(&server), load(&client);
        if (pthread_create(&thread, NULL, run, &server)) return 2;
        run(&client);
        return pthread_join(thread, NULL);
    }
    if (fork() == 0) run(load(&server)), exit(0);
    close(ends[1]);
    run(load(&client));
    return wait(&status) < 0 || status != 0;
}
