/* Part of daplrs. Made by "make header": edit crates/dat-abi, and not this file. */
/* The provider table and its macros are in this header. */
#include <dat/dat_registry.h>
