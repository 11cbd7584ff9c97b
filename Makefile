# Each target does its own set-up. It needs only Python 3.11 or later, git and make.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin

.PHONY: install demo test test-all test-fleet lint

install: .venv/installed

demo: install
	$(BIN)/nightbench demo

test: install .venv/duckdb1
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist worksteal

# Airflow, Docker, S3, the browser, the wheel, seed sweeps and further variants of scenarios. The
# fleet's tests share one deployment, so they are a group that stays in one process.
test-all: test
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadgroup --durations 10

# Whole images, and the compose deployment with its faults. Needs Compose 2.20 or later.
test-fleet: install
	$(BIN)/pytest -m fleet --verbose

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
