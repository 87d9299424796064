/* For providers, and for programs that call a provider without the registry. */
#ifndef _DAT_REGISTRY_H_
#define _DAT_REGISTRY_H_

#include <dat2/udat.h>

/* The two functions that the registry looks up in a provider's library. */
#define DAT_PROVIDER_INIT_FUNC_NAME dat_provider_init
#define DAT_PROVIDER_FINI_FUNC_NAME dat_provider_fini
#define DAT_PROVIDER_INIT_FUNC_STR "dat_provider_init"
#define DAT_PROVIDER_FINI_FUNC_STR "dat_provider_fini"

@types registry
@expand table
@1.2 @functions provider
@2.0 @functions provider related

/* These go straight to the provider. An IA must be the provider's own handle, and not the registry's. */
#ifndef DAT_HANDLE_TO_PROVIDER
#define DAT_HANDLE_TO_PROVIDER(handle) (*(DAT_PROVIDER **)(handle))
#endif
#define DAT_IA_QUERY(ia, async_evd, ia_mask, ia_attributes, provider_mask, provider_attributes) \
  DAT_HANDLE_TO_PROVIDER(ia)->ia_query_func((ia), (async_evd), (ia_mask), (ia_attributes), \
                                            (provider_mask), (provider_attributes))
#define DAT_IA_CLOSE(ia, flags) DAT_HANDLE_TO_PROVIDER(ia)->ia_close_func((ia), (flags))
@2.0 #define DAT_IA_HA_RELATED(ia, name, answer) \
@2.0   DAT_HANDLE_TO_PROVIDER(ia)->ia_ha_related_func((ia), (name), (answer))
@2.0 #define DAT_HANDLE_EXTENDEDOP(handle, operation, arguments) \
@2.0   DAT_HANDLE_TO_PROVIDER(handle)->handle_extendedop_func((handle), (operation), (arguments))
@redirections

#endif
