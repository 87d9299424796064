# make              build the provider and dtest-rs
# make demo         run dtest-rs through the provider, on an RDMA device or else on TCP
# make test         lint, then every test, those in the guest too
# make test-fast    the tests that need no guest
# make bench        measure beside the stock provider, UCX, libfabric and bare TCP
# make soak         the long reliability run
# make install      with PREFIX, LIBDIR and DESTDIR; `make uninstall` takes the same
# make deb          a Debian package, in target/deb
#
# On Debian, each target installs the packages that it lacks. Elsewhere it names them.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo

# rdma-sys generates its bindings with a bindgen that fails on libclang 16 and later.
export LIBCLANG_PATH ?= $(firstword $(wildcard \
	$(foreach v,14 15,/usr/lib/llvm-$(v)/lib /usr/lib64/llvm$(v)/lib64 /usr/lib64/llvm$(v)/lib)) \
	$(if $(wildcard /etc/debian_version),/usr/lib/llvm-14/lib))
ifeq ($(LIBCLANG_PATH),)
unexport LIBCLANG_PATH
endif

BUILT := target/release/libdaplrs.so target/release/dtest-rs
SOURCES := Cargo.toml Cargo.lock build.rs \
	$(shell find src crates dat-sys dtest-rs/src dtest-rs/Cargo.toml -type f)
SCRIPTS = $(shell grep -rlE '^(\#!/usr/bin/env bash|\# shellcheck shell)' .ci bench fuzz/run packaging scripts tests/lab)
PYTHON := tests/lab/overhead tests/lab/first-frame $(wildcard bench/*.py)
VENV := target/venv/bin
LAB := tests/lab
PAGES := docs/configuration.md docs/daplrs.7

.PHONY: all demo test test-fast test-host test-guest lint header tables bench soak install uninstall deb \
	clean packages-test
.NOTPARALLEL:

all: $(BUILT)

# A rule for files, so that `sudo make install` after `make` needs no cargo.
$(BUILT) &: $(SOURCES)
	@scripts/install-packages build
	$(CARGO) build --release --locked
	@touch $(BUILT)

demo: all
	@scripts/demo

test: lint test-fast test-host test-guest

test-fast: all packages-test
	$(CARGO) test --release --locked --workspace
	$(LAB)/tcp-stock

# These need no guest either, but take longer or download Intel MPI.
test-host: all packages-test
	$(LAB)/tcp-mpi
	$(LAB)/tcp-capture
	$(LAB)/memcheck
	$(LAB)/models
	$(LAB)/install-suite

test-guest: all packages-test
	$(LAB)/mpi-run --prepare
	$(LAB)/overhead --check libdaplofa.so.2 target/release/libdaplrs.so
	$(LAB)/rdma-vm $(LAB)/dtest-rs-suite
	$(LAB)/verbs-suite pair
	$(LAB)/consumer-suite
	$(LAB)/fault-suite devices
	$(LAB)/fault-suite links
	$(LAB)/rdma-vm $(LAB)/verbs-suite stock mixed mpi
	$(LAB)/iwarp-suite
	$(LAB)/tcp-interop
	$(LAB)/compat-suite

lint: packages-test $(VENV)/mypy target/daplrs.h $(PAGES:%=target/%)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --locked --workspace --all-targets -- -D warnings
	shellcheck -x $(SCRIPTS)
	$(VENV)/ruff check --no-cache $(PYTHON)
	$(VENV)/mypy --cache-dir target/mypy $(PYTHON)
	diff -u include/daplrs.h target/daplrs.h || { echo 'The header is stale: run `make header`.'; false; }
	for page in $(PAGES); do diff -u $$page target/$$page || \
		{ echo 'A table is stale: run `make tables`.'; exit 1; }; done

header: target/daplrs.h
	cp $< include/daplrs.h

tables: $(PAGES:%=target/%)
	cp $^ docs

target/docs/%: docs/% $(shell find crates/dat-conf -type f)
	@mkdir -p $(@D)
	$(CARGO) run --quiet --release --locked -p dat-conf --example tables $< >$@.new && mv $@.new $@

# Debian's cbindgen predates the spelling `unsafe(no_mangle)`.
target/daplrs.h: src/constants.rs src/ffi/exports.rs cbindgen.toml | packages-test
	@mkdir -p target
	sed -e '/^\/\/!/d; /^#!/d; s/unsafe(no_mangle)/no_mangle/' $(filter %.rs,$^) >target/exports.rs
	cbindgen --quiet --config cbindgen.toml target/exports.rs >$@.new && mv $@.new $@

$(VENV)/mypy: | packages-test
	python3 -m venv target/venv
	$(VENV)/pip install --quiet --disable-pip-version-check ruff==0.14.0 mypy==1.18.2

packages-test:
	@scripts/install-packages test

bench: all
	@scripts/install-packages bench
	$(LAB)/mpi-run --prepare
	python3 bench/run.py
	bench/credits

soak: all packages-test
	$(LAB)/soak

install: all
	@packaging/install "$(DESTDIR)" "$(PREFIX)" "$(LIBDIR)"

uninstall:
	@packaging/install --undo "$(DESTDIR)" "$(PREFIX)" "$(LIBDIR)"

deb: all
	@scripts/install-packages deb
	@packaging/deb

clean:
	rm -rf target
