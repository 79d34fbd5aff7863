# Everything is built inside .venv and build/; nothing is installed on the system.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
PIP    ?= $(BIN)/python -m pip --disable-pip-version-check
NATIVE := CMakeLists.txt $(shell find native scenarios -type f)

.PHONY: build
build: $(VENV)/.built

$(VENV)/.tools: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' > $(VENV)/build.txt
	$(PIP) install -q -r $(VENV)/build.txt cmake ninja
	touch $@

$(VENV)/.built: $(VENV)/.tools $(NATIVE)
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) install -q --no-build-isolation -Cbuild-dir=build/module -e .
	touch $@

$(VENV)/.%-extra: pyproject.toml | $(VENV)/.tools
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"], sep="\n")' > $(VENV)/$*.txt
	$(PIP) install -q -r $(VENV)/$*.txt
	touch $@
