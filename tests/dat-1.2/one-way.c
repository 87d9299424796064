/* To preload. Like the stock libdat.so.1, it translates an IA's index and refuses a provider's handle. */
#define _GNU_SOURCE
#include <dat/udat.h>
#include <dlfcn.h>

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE *own) {
    __typeof__(dats_get_ia_handle) *next = dlsym(RTLD_NEXT, "dats_get_ia_handle");
    if (DAT_IA_HANDLE_TO_UL(handle) < 4096) return next(handle, own);
    fputs("refused a provider's handle\n", stderr);
    return DAT_CLASS_ERROR | DAT_INVALID_HANDLE | DAT_INVALID_HANDLE_IA;
}
