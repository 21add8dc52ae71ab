BUILD_PACKAGES = cmake libclang-dev g++ pkg-config
BENCH_PACKAGES = valgrind libc6-dbg gzip perl python3 sqlite3
TEST_PACKAGES = $(BENCH_PACKAGES) busybox-static bzip2 chromium curl debuginfod dwz gdb gfortran git golang-go jq \
	libgtest-dev libjemalloc-dev libmimalloc-dev libopenblas0-pthread libtcmalloc-minimal4 llvm musl-tools nginx-light nodejs \
	openssl python3-dev python3-numpy python3-psutil python3-pytest qemu-system-x86 redis-server redis-tools time xz-utils

PYTHON_LINTERS = ruff==0.17.8 mypy==2.5.0
PYTHON_SCRIPTS = $(sort $(wildcard scripts/*.py) $(shell grep -l '^.!/usr/bin/env python3' scripts/*))

.PHONY: build demo test lint lint-python bench docs build-packages

build: build-packages
	cargo build --release --locked

demo: build
	c++ -g tests/guests/massif/throwing.cpp -o target/demo
	target/release/emumassif --time-unit=B --massif-out-file=target/demo.massif target/demo
	@echo; echo "The peak in target/demo.massif, which ms_print and massif-visualizer can read:"
	@sed -n '/^heap_tree=peak/,/^#/p' target/demo.massif | grep '^ *n'

test: build-packages
	@scripts/install-packages $(TEST_PACKAGES)
	@scripts/install-python 3.14 >/dev/null
	cargo test --workspace --locked

lint: build-packages lint-python
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	scripts/check-licences
	@command -v npx >/dev/null || scripts/install-packages npm
	npx --yes @biomejs/biome@2.2.4 lint --error-on-warnings src/report/html/page.js src/report/html/page.css

lint-python:
	@scripts/install-packages python3 python3-venv
	@[ -x target/linters/bin/pip ] || python3 -m venv target/linters
	@target/linters/bin/pip install --quiet --disable-pip-version-check $(PYTHON_LINTERS)
	target/linters/bin/ruff check $(PYTHON_SCRIPTS)
	target/linters/bin/mypy --strict --scripts-are-modules --cache-dir=target/linters/mypy-cache $(PYTHON_SCRIPTS)

bench: build
	@scripts/install-packages $(BENCH_PACKAGES) bzip2 heaptrack jq lua5.4 ripgrep time xz-utils zlib1g-dev
	scripts/benchmark
	scripts/scale

docs: build-packages
	UPDATE_DOCS=1 cargo test --test suite the_support_page_is_current

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)
