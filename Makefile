# Each target first installs whatever it lacks: see scripts/setup.sh.

BIN := .venv/bin
# Tests and benchmarks start Python hundreds of times, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo lint quick test test-compose benchmarks

# .venv with the development tools, a sandbox and compilers.
setup:
	@sh scripts/setup.sh develop

# Starts the service and audits examples/ through it.
demo:
	@sh scripts/setup.sh demo
	@$(BIN)/python -P scripts/demo.py

lint:
	@sh scripts/setup.sh lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Leaves out the tests that start a server or a browser, and those marked `slow`.
quick: lint
	@sh scripts/setup.sh test
	$(BIN)/pytest --quick --numprocesses auto --dist worksteal

test: lint
	@sh scripts/setup.sh test
	$(BIN)/pytest --numprocesses auto --dist worksteal

# Builds the images and runs docker-compose.yml under Podman. Needs root.
test-compose: export PATH := $(PATH):/usr/sbin:/usr/libexec/docker/cli-plugins:$(CURDIR)/.venv/compose/bin
test-compose:
	@sh scripts/setup.sh compose
	$(BIN)/pytest -m compose tests/deployment

benchmarks:
	@sh scripts/setup.sh benchmarks
	PATH="$$PATH:$(CURDIR)/.venv/diffoscope/bin" $(BIN)/python -m benchmarks
