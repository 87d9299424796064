/* Part of daplrs. Made by "make header": edit crates/dat-abi, and not this file. */
/* No vendor adds anything to these headers. */
