# Each target first installs whatever it lacks: see scripts/setup.sh.

BIN := .venv/bin
# Tests and benchmarks start Python hundreds of times, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

# What never runs on Windows: the Linux executors and recorder, and the service with its commands.
LINUX_ONLY := linux|executors/(bubblewrap|oci|unsandboxed)|^workers/tasks/
LINUX_ONLY := $(LINUX_ONLY)|^app/service/|^workers/(trace|rebuild)/|client/rebuild|recording/watched
LINUX_ONLY := $(LINUX_ONLY)|commands/(serve|worker|maintenance|token|key|slack)\.py

.PHONY: setup demo quick-lint lint quick test test-compose test-windows benchmarks

# .venv with the development tools, a sandbox and compilers.
setup:
	@sh scripts/setup.sh develop

# Starts the service and audits examples/ through it.
demo:
	@sh scripts/setup.sh demo
	@$(BIN)/python -P scripts/demo.py

# All but the slower check of types for Windows, which `lint` adds.
quick-lint:
	@sh scripts/setup.sh lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint: quick-lint
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --follow-imports silent \
		--exclude '$(LINUX_ONLY)' app bitcode workers

# Leaves out the tests that start a server or a browser, and those marked `slow`.
quick: quick-lint
	@sh scripts/setup.sh test
	$(BIN)/pytest --quick --numprocesses auto --dist worksteal

# Many tests wait for a server or the clock, so there is one more process than there are cores.
test: lint
	@sh scripts/setup.sh test
	$(BIN)/pytest --numprocesses $$(($$(nproc) + 1)) --dist worksteal

# Builds the images and runs docker-compose.yml under Podman. Needs root.
test-compose: export PATH := $(PATH):/usr/sbin:/usr/libexec/docker/cli-plugins:$(CURDIR)/.venv/compose/bin
test-compose:
	@sh scripts/setup.sh compose
	$(BIN)/pytest -m compose tests/deployment

# Runs our wheel on a Windows Python under Wine, with a real dxcompiler.dll. Needs micromamba.
test-windows:
	@sh scripts/setup.sh windows
	@sh scripts/setup_windows.sh
	$(BIN)/pytest -m windows tests/windows

benchmarks:
	@sh scripts/setup.sh benchmarks
	PATH="$$PATH:$(CURDIR)/.venv/diffoscope/bin" $(BIN)/python -m benchmarks
