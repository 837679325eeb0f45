PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(shell find allocdom -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')
CYTHON_SOURCES := $(filter-out %.h,$(SOURCES))
STUBBED := $(subst /,.,$(basename $(wildcard $(patsubst %.pyx,%.pyi,$(filter %.pyx,$(SOURCES))))))

.PHONY: build demo test test-long sanitize lint docs bench clean

build: $(VENV)/built

$(VENV)/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "setuptools>=77" "cython>=3.3" "numpy>=2.5"
	rm -rf build
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

# With --inplace, setuptools would not see the modules that pip built, and would build them all again.
$(VENV)/built: $(VENV)/installed $(SOURCES)
	$(BIN)/python setup.py --quiet build_ext --build-lib .
	touch $@

# Installs one of the extras in pyproject.toml, without building the package again.
.PRECIOUS: $(VENV)/extra-%
$(VENV)/extra-%: $(VENV)/installed
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@

demo: build
	$(BIN)/python examples/demo.py $(MATRIX)

test: build $(VENV)/extra-test
	$(BIN)/python -m pytest
	$(BIN)/python -m pytest tests/cuda
	$(BIN)/python -m pytest tests/opencl

# SANITIZER is "address" or "thread".
SANITIZER ?= address
sanitize: build $(VENV)/extra-test
	tools/sanitize $(SANITIZER) $(abspath $(BIN))/python

test-long: build $(VENV)/extra-test
	ALLOCDOM_LONG_TESTS=1 $(BIN)/python -m pytest

lint: build $(VENV)/extra-test $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON_SOURCES)
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml --ignore-missing-stub $(STUBBED)

docs: build $(VENV)/extra-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

bench: build $(VENV)/extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf build dist $(VENV) *.egg-info
	find allocdom -name '*.so' -delete
