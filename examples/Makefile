# Builds the examples against a provider that is not installed. With an installed one, this is all:
#
#   cc poll-stream.c -ldat2 -ldaplrs -o poll-stream

LIBRARY ?= ../target/release/libdaplrs.so
BUILD ?= ../target/examples
CFLAGS ?= -O2 -Wall -Wextra -Werror

$(BUILD)/poll-stream: poll-stream.c ../include/daplrs.h | links
	$(CC) $(CFLAGS) -I../include $< -L$(BUILD) -Wl,-rpath,'$$ORIGIN' -ldat2 -ldaplrs -o $@

# These are made every time, so that an example that is already built follows a change of LIBRARY.
.PHONY: links
links: $(LIBRARY)
	mkdir -p $(BUILD)
	ln -sf $(abspath $(LIBRARY)) $(BUILD)/libdaplrs.so
	ln -sf libdaplrs.so $(BUILD)/libdaplrs.so.2
