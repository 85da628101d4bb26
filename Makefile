PYTHON ?= python3
VENV ?= .venv
IMAGES ?= sample/night/images
BIN := $(VENV)/bin
LOWEST_VENV ?= build/lowest
PLAIN := build/plain
# One thread for each test process: PyTorch's threads slow down tenfold when processes share cores.
PYTEST = OMP_NUM_THREADS=1 $(1)/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)

.PHONY: demo docs quick site test test-plain test-lowest

demo: $(VENV)/.installed
	$(BIN)/nightseg segment "$(IMAGES)" --out out
	@echo "Look at the pictures in out/overlays"

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(MAKE) site
	$(MAKE) test-plain
	$(call PYTEST,$(VENV))

quick: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(call PYTEST,$(VENV)) -m "not slow"

docs: $(VENV)/.installed-dev
	$(BIN)/python scripts/write_reference.py
	$(MAKE) site
	@echo "Open build/site/index.html"

# In the site, the pages from the top of the repository lie beside the others, so their links lose docs/.
site: $(VENV)/.installed-dev
	rm -rf build/pages && mkdir -p build && cp -R docs build/pages
	for page in README.md CONTRIBUTING.md CHANGELOG.md; do sed 's,](docs/,](,g' $$page > build/pages/$$page; done
	$(BIN)/zensical build --strict --clean

# A built wheel, in a fresh environment without PyTorch.
test-plain: $(VENV)/.installed-dev
	rm -rf $(PLAIN)
	$(BIN)/python -m hatchling build --target wheel --directory $(PLAIN)/wheel
	$(PYTHON) -m venv --without-pip $(PLAIN)/venv
	$(BIN)/python -m pip --python $(PLAIN)/venv/bin/python install --quiet --no-compile $(PLAIN)/wheel/*.whl
	$(PLAIN)/venv/bin/python -I tests/plain_install.py

# The same tests, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(LOWEST_VENV)/.installed-lowest
	$(call PYTEST,$(LOWEST_VENV))

$(LOWEST_VENV)/.installed-lowest: pyproject.toml
	$(PYTHON) -m venv $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install uv pytest pytest-xdist hypothesis hatchling httpx2 playwright griffelib
	$(LOWEST_VENV)/bin/uv pip install --python $(LOWEST_VENV)/bin/python --upgrade --resolution lowest-direct \
		--requirements pyproject.toml --extra train --extra serve --extra export --extra studies
	$(LOWEST_VENV)/bin/python -m pip install --no-deps -e .
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ $(VENV)/.installed
