/* DAT's objects and calls. Programs include <dat2/udat.h>. */
#ifndef _DAT_H_
#define _DAT_H_

#include <dat2/dat_error.h>

@types ia memory ep connection event evd

@functions consumer
@expand prototypes

@2.0 #ifdef __cplusplus
@2.0 extern "C"
@2.0 #endif
@2.0 /* Calls an operation of a provider's extension. <dat2/dat_ib_extensions.h> has a macro for each. */
@2.0 DAT_RETURN dat_extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP operation, ...);

#endif
