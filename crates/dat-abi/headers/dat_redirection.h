/* The provider table and its macros are in this header. */
#include <dat2/dat_registry.h>
