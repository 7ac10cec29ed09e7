PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-offline demo-plasticity test test-all lint docs wheel constraints

install: .venv/.installed

.venv/.installed: pyproject.toml setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)] and \
		"jaxrl needs Python 3.11 or 3.12. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# On all cores, unlike pip, and without the libraries' own tests.
	@$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib jaxrl || true
	touch $@

demo: install
	$(BIN)/python train_parallel.py --config configs/demo.py
	$(BIN)/jaxrl report runs/demo --out runs/demo/report

demo-offline: install runs/demo_offline_data
	$(BIN)/python train_offline.py --config configs/demo_offline.py

demo-plasticity: install
	$(BIN)/jaxrl study --config configs/demo_plasticity.py
	$(BIN)/jaxrl report runs/demo_plasticity --first_and_last 3 --out runs/demo_plasticity/report \
		--names "no remedy,reset,shrink and perturb"

runs/demo_offline_data: | install
	$(BIN)/jaxrl record $@ --env_name Pendulum-v1 --episodes 200

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/flags.md and docs/api.md from the code.
docs: install
	$(BIN)/python docs/generate.py

# Builds the wheel, installs it outside the checkout, and trains and reports from an empty folder.
wheel:
	PYTHON=$(PYTHON) .ci/install-check

# Pins the newest versions that work together, for both Pythons. Needs uv.
constraints:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt
