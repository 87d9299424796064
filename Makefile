# make              build the provider, the registry and dtest-rs
# make demo         run dtest-rs through the provider, on an RDMA device or else on TCP
# make test         lint, then every test, those in the guest too
# make test-fast    the quick tests, which need no guest
# make test-full    `make test`, then the long runs
# make test-entry   the consumer tests on this machine's own adapter: ENTRY="mlx5_0 1 cm=ucm"
# make suite-NAME   one of the suites that those list
# make bench        measure beside the stock provider, UCX, libfabric and bare TCP
# make soak         the long reliability run
# make install      with PREFIX, LIBDIR and DESTDIR; `make uninstall` takes the same
# make dist         tarballs for x86-64 and AArch64 that run on old systems too, in target/dist
# make rpm          the packages daplrs and daplrs-libdat, in target/rpm
# make deb          the same two, in target/deb
#
# With apt, each target installs the packages that it lacks. With dnf or zypper it prints the command.

# With pipefail, a recipe fails if any command of a pipeline does.
SHELL := bash
.SHELLFLAGS := -o pipefail -c

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo
ARCHITECTURES ?= x86_64 aarch64

REGISTRY := target/release/registry
PRELOAD := target/release/preload/libdaplrs-intel-mpi.so
BUILT := target/release/libdaplrs.so target/release/dtest-rs $(REGISTRY)/libdat2.so.2 $(REGISTRY)/libdat.so.1
# Every file counts, so the C files under src do too.
SOURCES := Cargo.toml Cargo.lock build.rs \
	$(shell find src crates patches dtest-rs/src dtest-rs/Cargo.toml -type f)
SCRIPTS = $(shell grep -rlE '^(\#!/usr/bin/env bash|\# shellcheck shell)' .ci bench fuzz/run packaging scripts tests/lab)
PYTHON := tests/lab/compare-headers tests/lab/overhead tests/lab/first-frame $(wildcard bench/*.py)
VENV := target/venv/bin
LAB := tests/lab
# What a suite needs: a current build, the packages for testing, and stock-suite's preload.
READY := all packages-test target/await-listener.so
PAGES := docs/configuration.md docs/daplrs.7

# Each name here has a target suite-NAME below.
LINT_SUITES := rustfmt clippy shellcheck ruff mypy header tables imports
FAST_SUITES := cargo tcp-stock registry headers
# These need no guest either, but take longer or download Intel MPI.
HOST_SUITES := tcp-mpi recipe tcp-capture memcheck models fuzz install compat ours-tcp dat-1.2 \
	cluster
GUEST_SUITES := overhead dtest-rs pair consumer device-faults link-faults verbs verbs-seam \
	managers managers-pair adapters adapter-faults iwarp tcp-interop compat-devices registry-devices \
	dat-1.2-devices recipe-devices cluster-pair
TEST_SUITES := $(LINT_SUITES) $(FAST_SUITES) $(HOST_SUITES) $(GUEST_SUITES)
# Only `make test-full` runs these.
LONG_SUITES := memcheck-all fuzz-long soak portable msrv coverage \
	entry $(addprefix ours-,tcp-stock tcp-mpi dtest-rs consumer device-faults verbs iwarp)

.PHONY: all demo test test-full test-fast test-host test-guest test-entry lint header tables bench soak \
	install uninstall dist rpm deb clean packages-test mpi-programs
.NOTPARALLEL:

all: $(BUILT) $(PRELOAD)

# A rule for files, so that `sudo make install` after `make` needs no cargo.
$(BUILT) &: $(SOURCES)
	@scripts/install-packages build
	$(CARGO) build --release --locked
	scripts/link-registry target/release
	@touch $(BUILT)

$(PRELOAD): preload/intel-mpi.c
	scripts/build-preload target/release

demo: all
	@scripts/demo

# With DAPL_TEST_SAMPLE, suites run a sample of their long cross products.
test: $(READY)
	@DAPL_TEST_SAMPLE=1 scripts/run-suites $(TEST_SUITES)

test-full: $(READY)
	@scripts/run-suites $(TEST_SUITES) $(LONG_SUITES)

test-fast: $(READY)
	@scripts/run-suites $(FAST_SUITES)

test-host: $(READY)
	@scripts/run-suites $(HOST_SUITES)

test-guest: $(READY)
	@scripts/run-suites $(GUEST_SUITES)

test-entry: all
	@test -n "$(ENTRY)" || { echo 'Give the parameters of an entry: make test-entry ENTRY="ib0 0"'; false; }
	export LIBRARY_PATH="$(CURDIR)/$(REGISTRY)" LD_LIBRARY_PATH="$(CURDIR)/$(REGISTRY)" && \
		$(MAKE) --no-print-directory -C examples && \
		DAPL_TEST_ENTRY="$(ENTRY)" $(CARGO) test --release --locked --test consumer

lint: packages-test
	@scripts/run-suites $(LINT_SUITES)

# A suite is one command, so that a failure hides nothing after it. The suites are not .PHONY,
# because make would then report success for a name in the lists that has no recipe.
suite-rustfmt:
	$(CARGO) fmt --all --check
suite-clippy: packages-test
	$(CARGO) clippy --release --locked --workspace --all-targets -- -D warnings
# Whether the product compiles with the oldest Rust that Cargo.toml allows.
MSRV := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
MSRV_DIR := $(CURDIR)/target/rust-$(MSRV)
suite-msrv: packages-test
	test -d $(MSRV_DIR)/bin || micromamba create --quiet --yes --prefix $(MSRV_DIR) -c conda-forge rust=$(MSRV)
	RUSTC=$(MSRV_DIR)/bin/rustc $(MSRV_DIR)/bin/cargo check --locked --target-dir $(MSRV_DIR)/target
suite-shellcheck: packages-test
	shellcheck -x $(SCRIPTS)
suite-ruff: $(VENV)/mypy
	$(VENV)/ruff check --no-cache $(PYTHON)
suite-mypy: $(VENV)/mypy
	$(VENV)/mypy --cache-dir target/mypy $(PYTHON)
suite-header: target/include
	diff -ru include $< || { echo 'A header is stale: run `make header`.'; false; }
suite-tables: $(PAGES:%=target/%)
	diff -u <(cat $(PAGES)) <(cat $^) || { echo 'A table is stale: run `make tables`.'; false; }

# In the provider, only src/ffi may know DAT's C types.
suite-imports:
	! grep -rnE '\b(dat_abi|DAT_RETURN)\b' src crates --include='*.rs' --exclude-dir={ffi,dat-abi,dat-registry}

suite-cargo: $(READY)
	$(CARGO) test --release --locked --workspace --no-fail-fast
suite-tcp-stock: $(READY)
	$(LAB)/tcp-stock
suite-registry: $(READY) target/registry-consumer
	$(LAB)/registry-suite
suite-headers: $(READY) $(VENV)/mypy
	$(LAB)/header-suite

suite-tcp-mpi: $(READY)
	$(LAB)/tcp-mpi
suite-recipe: $(READY)
	$(LAB)/recipe-suite
suite-tcp-capture: $(READY)
	$(LAB)/tcp-capture
suite-memcheck: $(READY)
	$(LAB)/memcheck
suite-models: $(READY)
	$(LAB)/models
suite-fuzz: packages-test
	fuzz/run 5
suite-install: $(READY)
	$(LAB)/install-suite
suite-compat: $(READY)
	$(LAB)/compat-suite interfaces conf dtest-rs tcp
suite-dat-1.2: $(READY)
	$(LAB)/dat-1.2-suite host
suite-cluster: $(READY)
	$(LAB)/cluster-suite namespaces

suite-overhead: $(READY)
	$(LAB)/overhead --check libdaplofa.so.2 target/release/libdaplrs.so
suite-dtest-rs: $(READY)
	$(LAB)/rdma-vm $(LAB)/dtest-rs-suite
suite-pair: $(READY)
	$(LAB)/verbs-suite pair
suite-cluster-pair: $(READY)
	$(LAB)/cluster-suite guests
suite-consumer: $(READY)
	$(LAB)/consumer-suite
suite-device-faults: $(READY)
	$(LAB)/fault-suite devices
suite-adapters: $(READY)
	$(LAB)/consumer-suite adapters
suite-adapter-faults: $(READY)
	$(LAB)/fault-suite adapters
suite-entry: $(READY)
	$(CARGO) test --release --locked --test consumer --no-run
	$(LAB)/rdma-vm make test-entry ENTRY="roce0 0"
suite-coverage: $(READY)
	$(LAB)/coverage
suite-link-faults: $(READY)
	$(LAB)/fault-suite links
suite-verbs: $(READY) mpi-programs
	$(LAB)/rdma-vm $(LAB)/verbs-suite stock mixed mpi
suite-verbs-seam: $(READY)
	$(LAB)/verbs-seam-suite
suite-managers: $(READY) mpi-programs
	$(LAB)/managers-suite programs mpi
suite-managers-pair: $(READY)
	$(LAB)/managers-suite pair
suite-iwarp: $(READY)
	$(LAB)/iwarp-suite
suite-tcp-interop: $(READY)
	$(LAB)/tcp-interop
suite-compat-devices: $(READY)
	$(LAB)/compat-suite devices

suite-recipe-devices: $(READY)
	$(LAB)/recipe-suite devices
suite-registry-devices: $(READY) target/registry-consumer mpi-programs
	$(LAB)/rdma-vm $(LAB)/registry-suite devices
suite-dat-1.2-devices: $(READY)
	$(LAB)/dat-1.2-suite devices roce iwarp

# The suites above use the system's libdat2, which is the stock one. This runs one of them on ours.
suite-ours-%: $(READY)
	LD_LIBRARY_PATH="$(CURDIR)/$(REGISTRY)" $(MAKE) --no-print-directory suite-$*
suite-tcp: $(READY)
	$(CARGO) test --release --locked --no-fail-fast --test consumer --test reliability

suite-portable: $(READY)
	@scripts/install-packages test-full
	$(MAKE) --no-print-directory dist rpm
	$(LAB)/portable-suite
suite-memcheck-all: $(READY)
	$(LAB)/memcheck '*'
suite-fuzz-long: packages-test
	fuzz/run
soak suite-soak: $(READY)
	$(LAB)/soak

target/registry-consumer: $(LAB)/registry.c
	$(CC) -O2 -Wall -Wextra -Werror -pthread -I include $< -o $@ -ldl

target/imitate-infiniband.so target/delay-teardown.so: target/%.so: $(LAB)/%.c | packages-test
	$(CC) -O2 -Wall -Wextra -Werror -shared -fPIC $< -o $@ -libverbs

target/await-listener.so: $(LAB)/await-listener.c
	$(CC) -O2 -Wall -Wextra -Werror -shared -fPIC -I include $< -o $@ -ldl

target/imitate-adapter.so: $(wildcard $(LAB)/adapters/*) | packages-test
	$(CC) -O2 -std=gnu2x -Wall -Wextra -Werror -shared -fPIC -fvisibility=hidden $(filter %.c,$^) -o $@ -libverbs -lrdmacm

mpi-programs: packages-test
	$(LAB)/mpi-run --prepare

header: target/include
	cp -r $</. include

tables: $(PAGES:%=target/%)
	cp $^ docs

target/docs/%: docs/% $(shell find crates/dat-conf -type f)
	@mkdir -p $(@D)
	$(CARGO) run --quiet --release --locked -p dat-conf --example tables $< >$@.new && mv $@.new $@

# Debian's cbindgen predates the spelling `unsafe(no_mangle)`.
.PHONY: target/include
target/include: src/constants.rs src/ffi/exports.rs | packages-test
	@rm -rf $@ && scripts/make-headers 2.0 $@/dat2 && scripts/make-headers 1.2 $@/dat
	sed -e '/^\/\/!/d; /^#!/d; s/unsafe(no_mangle)/no_mangle/' $^ >target/exports.rs
	cbindgen --quiet --config cbindgen.toml target/exports.rs >$@/daplrs.h

$(VENV)/mypy: Makefile | packages-test
	python3 -m venv target/venv
	$(VENV)/pip install --quiet --disable-pip-version-check ruff==0.14.0 mypy==1.18.2 pyelftools==0.32
	@touch $@

packages-test:
	@scripts/install-packages test

bench: all
	@scripts/install-packages bench
	$(LAB)/mpi-run --prepare
	python3 bench/run.py
	bench/credits

install: all
	@packaging/install "$(DESTDIR)" "$(PREFIX)" "$(LIBDIR)"

uninstall:
	@packaging/install --undo "$(DESTDIR)" "$(PREFIX)" "$(LIBDIR)"

dist: all
	@scripts/install-packages dist
	@for architecture in $(ARCHITECTURES); do packaging/dist $$architecture || exit; done

rpm: all
	@scripts/install-packages rpm
	@packaging/dist $$(uname -m) && packaging/rpm

deb: all
	@scripts/install-packages deb
	@packaging/deb

clean:
	rm -rf target
