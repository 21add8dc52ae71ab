BUILD_PACKAGES = cmake libclang-dev g++ pkg-config
BENCH_PACKAGES = valgrind libc6-dbg gzip perl python3 sqlite3
TEST_PACKAGES = $(BENCH_PACKAGES) busybox-static bzip2 chromium clang curl debuginfod dwz firefox-esr gdb gfortran git golang-go gunicorn \
	jq libc++-dev libc++abi-dev libgtest-dev libjemalloc-dev libmimalloc-dev libopenblas0-pthread libtcmalloc-minimal4 llvm \
	musl-tools nginx-light ninja-build nodejs openssl python3-dev python3-lmdb python3-numpy python3-psutil python3-pytest qemu-system-x86 redis-server \
	redis-tools skopeo strace time umoci xz-utils

PAGE_TOOLS = tests/browser/node_modules/.bin
PYTHON_LINTERS = ruff==0.17.8 mypy==2.5.0 pytest==8.4.2
PYTHON_SCRIPTS = $(sort $(wildcard scripts/*.py src/session/suites/*.py) $(shell grep -l '^.!/usr/bin/env python3' scripts/*))
SHELL_SCRIPTS = $(shell grep -rlE '^.!/bin/(ba)?sh' .ci packaging scripts)
WORKFLOW_LINTERS = actionlint=1.7.12 shellcheck=0.11.0
WORKFLOW_TOOLS = target/workflow-linters/bin

.PHONY: build demo dist test lint lint-python lint-workflows lint-page bench docs build-packages bench-packages page-tools

build: build-packages
	cargo build --release --locked

demo: build
	c++ -g tests/guests/page/catalog.cpp -o target/demo
	target/release/emumassif --massif-out-file=target/demo.massif target/demo

dist: build-packages
	@scripts/install-packages git python3 python3-venv
	scripts/dist

test: build-packages page-tools
	@scripts/install-packages $(TEST_PACKAGES)
	@scripts/install-python 3.14 >/dev/null
	@command -v cargo-nextest >/dev/null || cargo install --locked cargo-nextest
	cargo test --workspace --locked

lint: build-packages lint-python lint-page lint-workflows
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	scripts/check-licences

lint-page: page-tools
	$(PAGE_TOOLS)/biome check --error-on-warnings
	$(PAGE_TOOLS)/tsc -p src/report/html
	$(PAGE_TOOLS)/tsc -p tests/browser

lint-python:
	@scripts/install-packages python3 python3-venv
	@[ -x target/linters/bin/pip ] || python3 -m venv target/linters
	@target/linters/bin/pip install --quiet --disable-pip-version-check $(PYTHON_LINTERS)
	target/linters/bin/ruff check $(PYTHON_SCRIPTS)
	target/linters/bin/mypy --strict --scripts-are-modules --cache-dir=target/linters/mypy-cache $(PYTHON_SCRIPTS)

# actionlint reads action.yml through the workflow that uses it, but not its steps, so those are scripts for ShellCheck.
lint-workflows:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches actionlint from conda-forge." >&2; exit 1; }
	@[ -x $(WORKFLOW_TOOLS)/actionlint ] || micromamba create -q -y -p $(CURDIR)/$(dir $(WORKFLOW_TOOLS)) -c conda-forge $(WORKFLOW_LINTERS)
	$(WORKFLOW_TOOLS)/actionlint -shellcheck=$(WORKFLOW_TOOLS)/shellcheck .github/workflows/*.yml
	$(WORKFLOW_TOOLS)/shellcheck --external-sources $(SHELL_SCRIPTS)

bench: build bench-packages
	@[ -x target/memray/bin/memray ] || { /usr/bin/python3 -m venv target/memray && target/memray/bin/pip install --quiet memray; }
	scripts/benchmark
	scripts/benchmark-options
	scripts/benchmark-analyses
	scripts/scale

docs: build-packages
	UPDATE_DOCS=1 cargo test --test suite the_support_page_is_current

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)

bench-packages:
	@scripts/install-packages $(BENCH_PACKAGES) bzip2 ffmpeg golang-go heaptrack jq lua5.4 python3-pytest python3-toolz python3-venv \
		ripgrep time xz-utils zlib1g-dev

page-tools: $(PAGE_TOOLS)/tsc

$(PAGE_TOOLS)/tsc: tests/browser/package-lock.json
	@command -v npm >/dev/null || scripts/install-packages npm
	cd tests/browser && npm ci --no-audit --no-fund
	@touch $@
