// A preload that holds a client's connect until its server listens.
//
// The servers of dtest and dtestx give out their address before they listen, and their clients never try
// again. `baselines unready` counts the failures with and without the wait.
//
// LISTENER_CREATES  in the server, a file to create once it has a service point
// LISTENER_AWAITED  in the client, that file
// LISTENER_IS_LATE  if set, the server listens a second late, which forces the race
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

DAT_RETURN dat_psp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd, DAT_PSP_FLAGS flags,
                          DAT_PSP_HANDLE *psp) {
  const char *file = getenv("LISTENER_CREATES");
  if (file && getenv("LISTENER_IS_LATE")) sleep(1);
  DAT_RETURN status = REAL(dat_psp_create)(ia, qualifier, evd, flags, psp);
  if (file) close(creat(file, 0666));
  return status;
}

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
                          DAT_COUNT size, DAT_PVOID private_data, DAT_QOS qos, DAT_CONNECT_FLAGS flags) {
  const char *file = getenv("LISTENER_AWAITED");
  while (file && access(file, F_OK) != 0) usleep(1000);
  return REAL(dat_ep_connect)(ep, address, qualifier, timeout, size, private_data, qos, flags);
}
