/* Part of daplrs. Made by "make header": edit crates/dat-abi, and not this file. */
/* The version of DAT that a program asks for. */
#ifndef _UDAT_CONFIG_H_
#define _UDAT_CONFIG_H_

#define DAT_VERSION_MAJOR 1
#define DAT_VERSION_MINOR 2

/* Whether dat_ia_open looks for a "threadsafe" entry of dat.conf, or for a "nonthreadsafe" one. */
#ifndef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE
#endif

#endif
