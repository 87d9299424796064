/* dat_extension_op is variadic. This part takes its arguments, and extension.rs does the rest. */
#include <stdarg.h>
#include <stdint.h>

enum { OPEN_EXTENSION_BASE = 0x1000 };

uint32_t daplrs_open_by_extension(char *name, void **ia, int operation, va_list arguments);
uint32_t daplrs_call_extension(void *handle, int operation, va_list arguments);

uint32_t dat_extension_op(void *handle, int operation, ...)
{
	va_list arguments;
	uint32_t status;

	va_start(arguments, operation);
	if (operation & OPEN_EXTENSION_BASE) {
		char *name = va_arg(arguments, char *);
		va_list ahead;
		void **ia;

		va_copy(ahead, arguments);
		ia = va_arg(ahead, void **);
		va_end(ahead);
		status = daplrs_open_by_extension(name, ia, operation, arguments);
	} else {
		status = daplrs_call_extension(handle, operation, arguments);
	}
	va_end(arguments);
	return status;
}
