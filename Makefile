# Each target does its own set-up. It needs only Python 3.11 or later, git and make.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin

.PHONY: install demo test test-all test-slow test-docker lint

install: .venv/installed

demo: install
	$(BIN)/nightbench demo

test: install .venv/duckdb1
	$(BIN)/pytest -m 'not slow and not fleet' --numprocesses 2 --dist worksteal

# The Docker tests spend much of their time waiting, so the other slow tests run beside them.
test-all: test
	$(MAKE) --jobs 2 --output-sync --keep-going test-slow test-docker

# Airflow, S3, the browser, the wheel, seed sweeps and further variants of scenarios.
test-slow: install .venv/duckdb1
	$(BIN)/pytest -m 'slow and not docker' --durations 10

# The harness image, and the compose deployment with its faults. Needs Compose 2.20 or later.
test-docker: install
	$(BIN)/pytest -m docker --durations 10

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --all-extras --python $(PYTHON)
	touch $@

# An old client, for the test that it opens the warehouse.
.venv/duckdb1: | .venv/installed
	$(UV) pip install --quiet --python $(BIN)/python --only-binary :all: --target $@ \
		--resolution lowest 'duckdb>=1.1,<2'

# Debian and Ubuntu ship a Python that cannot put pip into a new environment.
$(UV):
	$(PYTHON) -m venv --without-pip .uv
	.uv/bin/python -m ensurepip >/dev/null 2>&1 || $(PYTHON) scripts/fetch_uv.py $@
	test -x $@ || .uv/bin/python -m pip install --quiet uv
