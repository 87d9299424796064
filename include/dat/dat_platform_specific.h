/* Part of daplrs. Made by "make header": edit crates/dat-abi, and not this file. */
/* What DAT takes from Linux. */
#ifndef _DAT_PLATFORM_SPECIFIC_H_
#define _DAT_PLATFORM_SPECIFIC_H_

#include <netinet/in.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/types.h>

typedef struct sockaddr DAT_SOCK_ADDR;
typedef struct sockaddr_in6 DAT_SOCK_ADDR6;
#define DAT_AF_INET AF_INET
#define DAT_AF_INET6 AF_INET6

#ifndef DAT_OPTIMAL_ALIGNMENT
#define DAT_OPTIMAL_ALIGNMENT 256
#endif

#define DAT_IA_HANDLE_TO_UL(ia) ((unsigned long)(ia))
#define DAT_UL_TO_IA_HANDLE(number) ((DAT_IA_HANDLE)(number))

/* Providers and some programs put these words in their own declarations. */
#ifndef IN
#define IN
#endif
#ifndef OUT
#define OUT
#endif
#ifndef INOUT
#define INOUT
#endif

/**
 * The size of a name's array, with its final NUL.
 */
#define DAT_NAME_MAX_LENGTH 256

typedef int DAT_COUNT;

typedef uint32_t DAT_UINT32;

/**
 * In microseconds.
 */
typedef DAT_UINT32 DAT_TIMEOUT;

typedef uint32_t DAT_BOOLEAN;

typedef uint32_t DAT_HANDLE_TYPE;

typedef uint64_t DAT_UINT64;

typedef unsigned long long DAT_UVERYLONG;

typedef void *DAT_PVOID;

typedef DAT_UINT64 DAT_PADDR;

typedef char *DAT_NAME_PTR;

/**
 * An IA's handle is a small number from the registry. Any other points at its provider's object.
 */
typedef DAT_PVOID DAT_HANDLE;

typedef DAT_HANDLE DAT_CNO_HANDLE;

typedef DAT_HANDLE DAT_CR_HANDLE;

typedef DAT_HANDLE DAT_EP_HANDLE;

typedef DAT_HANDLE DAT_EVD_HANDLE;

typedef DAT_HANDLE DAT_IA_HANDLE;

typedef DAT_HANDLE DAT_LMR_HANDLE;

typedef DAT_HANDLE DAT_PSP_HANDLE;

typedef DAT_HANDLE DAT_PZ_HANDLE;

typedef DAT_HANDLE DAT_RMR_HANDLE;

typedef DAT_HANDLE DAT_RSP_HANDLE;

typedef DAT_HANDLE DAT_SRQ_HANDLE;

/**
 * A word of the consumer's, which the provider only carries.
 */
typedef union dat_context {
  DAT_PVOID as_ptr;
  DAT_UINT64 as_64;
  DAT_UVERYLONG as_index;
} DAT_CONTEXT;

typedef union dat_context DAT_DTO_COOKIE;

typedef union dat_context DAT_RMR_COOKIE;

/**
 * An attribute that DAT itself does not define.
 */
typedef struct dat_named_attr {
  const char *name;
  const char *value;
} DAT_NAMED_ATTR;

/**
 * What a query gives for a count that the provider does not know.
 */
#define DAT_VALUE_UNKNOWN -2

#define DAT_TIMEOUT_INFINITE 4294967295u

#define DAT_FALSE 0

#define DAT_TRUE 1

#define DAT_HANDLE_TYPE_CR 0

#define DAT_HANDLE_TYPE_EP 1

#define DAT_HANDLE_TYPE_EVD 2

#define DAT_HANDLE_TYPE_IA 3

#define DAT_HANDLE_TYPE_LMR 4

#define DAT_HANDLE_TYPE_PSP 5

#define DAT_HANDLE_TYPE_PZ 6

#define DAT_HANDLE_TYPE_RMR 7

#define DAT_HANDLE_TYPE_RSP 8

#define DAT_HANDLE_TYPE_CNO 9

#define DAT_HANDLE_TYPE_SRQ 10

#endif
