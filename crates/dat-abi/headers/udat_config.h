/* The version of DAT that a program asks for. */
#ifndef _UDAT_CONFIG_H_
#define _UDAT_CONFIG_H_

@2.0 #define DAT_VERSION_MAJOR 2
@2.0 #define DAT_VERSION_MINOR 0
@1.2 #define DAT_VERSION_MAJOR 1
@1.2 #define DAT_VERSION_MINOR 2

/* Whether dat_ia_open looks for a "threadsafe" entry of dat.conf, or for a "nonthreadsafe" one. */
#ifndef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE
#endif

@2.0 #ifndef DAT_EXTENSIONS
@2.0 #define DAT_EXTENSIONS 1
@2.0 #endif

#endif
