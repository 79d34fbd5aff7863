# Everything is built inside .venv and build/; nothing is installed on the system.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
PIP    ?= $(BIN)/python -m pip --disable-pip-version-check
NATIVE := CMakeLists.txt $(shell find native scenarios -type f)

CMAKE  := PATH="$(abspath $(BIN)):$$PATH" cmake -S . -G Ninja --log-level=WARNING -DSOCKLAB_MODULE=OFF \
  -DPython_EXECUTABLE="$(abspath $(BIN))/python"
PYTEST := $(BIN)/python -m pytest
# The tests wait much of the time, so there are more workers than two cores would suggest. More cores do not
# allow more, because every worker pins its agents to the same CPUs. WORKERS=0 runs the tests in one process.
WORKERS ?= 4

.PHONY: tools build extras demo test test-release lint format reference bench ci clean
build: $(VENV)/.built
tools: $(VENV)/.tools
extras: $(VENV)/.test-extra $(VENV)/.lint-extra

demo: build
	$(BIN)/socklab run quickstart

# Arguments for pytest go in ARGS: make test ARGS="tests/runner -k resume"
test: build $(VENV)/.test-extra
	$(PYTEST) -n $(WORKERS) --dist worksteal $(ARGS)

# Installs the package as a new user would: from a wheel, the sdist and a git URL, and by the README's commands.
test-release: build $(VENV)/.test-extra
	$(PYTEST) -n 2 --dist worksteal -m release tests/release $(ARGS)

CXX_FILES = $(shell find native tests -name '*.cpp' -o -name '*.hpp' -o -name '*.c')
COMPILED  = $(BIN)/python -c 'import json; print(*{e["file"] for e in json.load(open("build/module/compile_commands.json"))})'

lint: build $(VENV)/.test-extra $(VENV)/.lint-extra
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	echo $$($(COMPILED)) tests/native/*.cpp | xargs -n 1 -P "$$(nproc)" $(BIN)/clang-tidy -p build/module --quiet --warnings-as-errors='*'
	$(BIN)/clang-tidy --quiet --warnings-as-errors='*' $(filter %.c,$(CXX_FILES)) -- -DRENDEZVOUS='""'

format: $(VENV)/.lint-extra
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

reference: build
	$(BIN)/python tests/release/reference.py
	$(BIN)/python tests/results/metric_list.py

bench: build $(VENV)/.test-extra
	$(BIN)/python tests/bench/run.py $(ARGS)

# Every check. A new suite needs a step in that script.
ci:
	.ci/run

clean:
	rm -rf $(VENV) build dist

$(VENV)/.tools: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("socklab needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV) || { rm -f $(BIN)/python; exit 1; }
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' > $(VENV)/build.txt
	$(PIP) install -q -r $(VENV)/build.txt cmake ninja
	touch $@

# The mark keeps pytest from warning that it cannot rewrite the editable install's import hook.
$(VENV)/.built: $(VENV)/.tools $(NATIVE)
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) install -q --no-build-isolation --config-settings=build-dir=build/module -e .
	$(BIN)/python -c 'import sys; [print("__doc__ = \"PYTEST_DONT_REWRITE\"", file=open(m.__file__, "a")) for n, m in sys.modules.items() if n.endswith("_socklab")]'
	touch $@

$(VENV)/.%-extra: pyproject.toml | $(VENV)/.tools
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"], sep="\n")' > $(VENV)/$*.txt
	$(PIP) install -q -r $(VENV)/$*.txt
	touch $@

# The standalone agent for another CPU, as build/agent-$(ARCH)/socklab-agent.
ARCH      ?= aarch64
CROSS_CXX ?= $(ARCH)-linux-gnu-g++
AGENT_DIR ?= build/agent-$(ARCH)

.PHONY: agent
agent: $(VENV)/.tools
	@command -v "$(CROSS_CXX)" >/dev/null || { echo "$(CROSS_CXX) is missing: install it (on Debian, g++-$(subst _,-,$(ARCH))-linux-gnu), or set CROSS_CXX" >&2; exit 1; }
	$(CMAKE) -B $(AGENT_DIR) --toolchain cmake/cross-linux.cmake -DSOCKLAB_ARCH=$(ARCH) -DSOCKLAB_CXX="$(CROSS_CXX)"
	$(BIN)/cmake --build $(AGENT_DIR) --target socklab-agent socklab-agent-dynamic socklab-link
	@echo "Built $(AGENT_DIR)/socklab-agent"

# Cross-builds the agent, and runs it under qemu-user.
.PHONY: test-arm64
test-arm64: build $(VENV)/.test-extra
	$(PYTEST) -m arm64 tests/hosts $(ARGS)

# Random faults, long sweeps and many hosts: too slow for every commit, so run it before a release.
.PHONY: test-soak
test-soak: build $(VENV)/.test-extra
	$(PYTEST) -m soak -s $(ARGS)

# The standalone agent for Windows x86-64, as build/agent-windows/socklab-agent.exe.
WINDOWS_CXX ?= x86_64-w64-mingw32-g++-posix
WINDOWS_DIR := build/agent-windows
CMAKE_WINDOWS = $(CMAKE) --toolchain cmake/cross-windows.cmake -DSOCKLAB_CXX="$(WINDOWS_CXX)"

.PHONY: agent-windows
agent-windows: $(VENV)/.tools
	@command -v "$(WINDOWS_CXX)" >/dev/null || { echo "$(WINDOWS_CXX) is missing: install it (on Debian, g++-mingw-w64-x86-64-posix), or set WINDOWS_CXX" >&2; exit 1; }
	$(CMAKE_WINDOWS) -B $(WINDOWS_DIR)
	$(BIN)/cmake --build $(WINDOWS_DIR) --target socklab-agent
	@echo "Built $(WINDOWS_DIR)/socklab-agent.exe"

# Runs that agent under Wine. This target installs its Debian packages if they are missing.
.PHONY: test-windows agent-windows-tests lint-windows windows-packages
test-windows: build $(VENV)/.test-extra agent-windows-tests
	$(PYTEST) -m windows tests/windows $(ARGS)

agent-windows-tests: windows-packages
	$(MAKE) --no-print-directory agent-windows
	$(BIN)/cmake --build $(WINDOWS_DIR) --target windows-tests

windows-packages:
	! command -v dpkg-query >/dev/null || .ci/install g++-mingw-w64-x86-64-posix wine64

# Two wheels in dist/, each with the agents for Linux x86-64, Linux arm64 and Windows. The portable one has no
# native module. This target installs Debian's cross compilers if they are missing.
OTHER_ARCH = $(filter-out $(shell uname -m),x86_64 aarch64)
STAGE := build/wheels
WHEEL  = PATH="$(abspath $(BIN)):$$PATH" $(PIP) wheel -q --no-build-isolation --no-deps -w dist . \
  --config-settings=wheel.force-include.$(STAGE)/socklab/agents=socklab/agents

.PHONY: wheels test-wheels
wheels: build
	! command -v dpkg-query >/dev/null || \
	  .ci/install g++-mingw-w64-x86-64-posix $(patsubst %,g++-%-linux-gnu,$(subst _,-,$(OTHER_ARCH)))
	for arch in $(OTHER_ARCH); do $(MAKE) --no-print-directory agent ARCH=$$arch || exit; done
	$(MAKE) --no-print-directory agent-windows
	rm -rf $(STAGE) dist/socklab-*.whl
	for folder in build/module $(OTHER_ARCH:%=build/agent-%) $(WINDOWS_DIR); do \
	  $(BIN)/cmake --install $$folder --component agents --prefix $(STAGE) \
	    $$(test $$folder != $(WINDOWS_DIR) || echo --strip) >/dev/null || exit; done
	@test -e $(STAGE)/socklab/agents/linux-$$(uname -m)/socklab-agent || { echo "The wheels need a static agent for this machine: install the static C and C++ libraries, then run make clean" >&2; exit 1; }
	$(WHEEL) --config-settings=wheel.cmake=false
	$(WHEEL) --config-settings=build-dir=build/module
	@printf 'Built %s\n' dist/socklab-*.whl

# Installs those wheels as a user without a compiler would, and reads stored runs with a Windows Python under Wine.
test-wheels: wheels $(VENV)/.test-extra windows-packages
	$(PYTEST) -n 2 --dist loadfile -m wheels tests/wheels $(ARGS)

# clang-tidy over the Windows files, with the cross compiler's own C++ and system headers.
WINDOWS_INCLUDES = $(shell $(WINDOWS_CXX) -xc++ -E -v /dev/null 2>&1 | sed -n 's,^ \(/.*\(c++.*\|mingw32/include\)\)$$,--extra-arg=-isystem\1,p' | grep -v ' ')
lint-windows: $(VENV)/.lint-extra windows-packages
	$(CMAKE_WINDOWS) -B build/lint-windows -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	ls native/*/windows/*.cpp tests/windows/*.cpp | xargs -n 1 -P "$$(nproc)" $(BIN)/clang-tidy -p build/lint-windows --quiet \
	  --warnings-as-errors='*' --extra-arg=--target=x86_64-w64-mingw32 $(WINDOWS_INCLUDES)

# The native tests and fuzzers, then the real agent in every cell and threaded design, under sanitizers.
SANITIZE_asan := address,undefined
SANITIZE_tsan := thread

.PHONY: test-native test-asan test-tsan agent-asan agent-tsan
agent-asan agent-tsan: agent-%: $(VENV)/.tools
	$(CMAKE) -B build/$* -DSOCKLAB_TESTS=ON -DSOCKLAB_SANITIZE=$(SANITIZE_$*)
	$(BIN)/cmake --build build/$* --parallel "$$(nproc)"

test-native: test-asan test-tsan
test-asan test-tsan: test-%: build $(VENV)/.test-extra agent-%
# Older sanitizers cannot lay out their memory under a new kernel's address randomisation.
	setarch -R build/$*/tests/native/native-tests
	SOCKLAB_TEST_AGENT="$(abspath build/$*/socklab-agent)" setarch -R $(PYTEST) -n 2 \
	  tests/trial/test_conformance.py tests/workloads/test_designs.py tests/slices/test_cells.py tests/servers/test_counts.py \
	  tests/servers/test_mixes.py tests/servers/test_framed.py $(ARGS)

# Boots a guest with Soft-RoCE under emulation. What it needs is unpacked into .cache.
.PHONY: test-rdma
test-rdma: build $(VENV)/.test-extra
	$(PYTEST) -m rdma tests/rdma $(ARGS)

# Every workload on long, slow and busy paths, against arithmetic, and the checks of accuracy that `make test`
# leaves out. It needs root and an idle machine. ARGS go to tests/paths/matrix.py.
.PHONY: test-paths
test-paths: build $(VENV)/.test-extra
	$(PYTEST) -m idle
	PYTHONPATH=tests $(BIN)/python -m paths.matrix $(ARGS)
