PYTHON ?= python3
BIN := .venv/bin
# Tests mostly wait for servers, so even two cores carry three processes, each with a control plane of its own.
JOBS ?= 3
# The control planes are small and share the cores, so Go's threads and collector are held back.
# None has to survive a power cut. The many programs that tests start compile each module once.
THRIFT := PYTHONDONTWRITEBYTECODE= GOMAXPROCS=1 GOGC=400 ETCD_UNSAFE_NO_FSYNC=true
FRAMEWORKS := $(CURDIR)/.venv/frameworks
WITH_DATABASE := $(addprefix tests/,artifacts auth client commands console history launcher logs notifications pages rewind telemetry training usage vms)

.PHONY: up check test pytest test-postgres test-nodes test-recipes lint generate bench screenshots

up: .venv/.run
	@exec $(BIN)/gpucloud up $(ARGS)

# The linters, and every test that needs no server, browser or compiler.
check: lint
	$(THRIFT) $(BIN)/pytest --numprocesses auto --dist loadfile -m "not integration" $(ARGS)

test: lint pytest

pytest: .venv/.dev
	@command -v $${GPUCLOUD_CHROMIUM:-chromium-headless-shell} >/dev/null || command -v chromium >/dev/null || $(BIN)/playwright install chromium
	$(THRIFT) $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

# All that uses a database, again on PostgreSQL.
test-postgres: .venv/.dev
	$(THRIFT) $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --postgres $(WITH_DATABASE) $(ARGS)

# On two real nodes in QEMU, as root. It takes long, and is no part of `make test`: see docs/contributing/test-nodes.md.
test-nodes: .venv/.dev
	$(THRIFT) $(BIN)/python -m tests.e2e $(ARGS)

# The recipes under examples/, and the other tests on real PyTorch. The frameworks are large, so `make test` skips these.
test-recipes: .venv/.dev $(FRAMEWORKS)/.installed
	$(THRIFT) GPUCLOUD_FRAMEWORKS=$(FRAMEWORKS)/bin GPUCLOUD_TORCHRUN=$(FRAMEWORKS)/bin/torchrun \
		$(BIN)/pytest tests/recipes tests/training/test_pytorch.py tests/training/test_torchrun.py $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/biome.py ci static

# The CRDs, and the manual's pages of fields and settings. `make check` fails while any is out of date.
generate: .venv/.dev
	$(BIN)/python -m controllers.api.generate
	$(BIN)/python -m dashboard.settings_page

# Every one runs, even after another has missed its target. `make bench BENCH=latency ARGS=...` runs one, with flags.
BENCH ?= informer latency packing waiting maintenance speed scaling reservations cordon storm checks check_waits give_way outliers lemons \
	what_if doctor telemetry artifacts code_upload logs qemu overflow costs usage_month jobs_page deep_queue arrays chaos scale displays soak torchrun \
	lightness
bench: .venv/.dev
	@missed=0; for name in $(BENCH); do \
		echo "== $$name"; $(BIN)/python -m tests.benchmarks.$$name $(ARGS) || missed=1; \
	done; exit $$missed

# The pictures in docs/images, from the demo. `make screenshots ARGS="fleet wall"` takes only those.
screenshots: .venv/.dev
	$(THRIFT) $(BIN)/python -m tests.pages.screenshots $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpucloud needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Python packages into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Python packages and development tools into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.run

$(FRAMEWORKS)/.installed: tests/recipes/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --requirement $<
	@touch $@
