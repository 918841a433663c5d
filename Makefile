PYTHON ?= python3
BIN := .venv/bin
# A file's tests share their runs, so they stay on one worker. tests/real/conftest.py orders the files.
PYTEST := $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder
# The tests start harness hundreds of times, and without bytecode each start compiles it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-fast lint docs compatibility benchmarks clean

run: .venv/ready
	$(BIN)/harness run $(ARGS)

test: .venv/ready
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/ready
	$(PYTEST) $(ARGS)

# Everything that needs no real torch.
test-fast: .venv/ready
	$(PYTEST) -m "not real" $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e ".[torch]" executorch==1.6.0
	$(BIN)/mypy

# The two files of the manual that are made from the code. A test fails when either is out of date.
docs: .venv/ready
	$(BIN)/python -m harness.cli.reference > .venv/commands.md
	$(BIN)/python -m harness.report.schema > .venv/record.schema.json
	mv .venv/commands.md .venv/record.schema.json docs/

# Old releases fail some cases, so exit status 1 is the expected one. The table ends the page.
compatibility: .venv/ready
	cd examples/compatibility && { ../../$(BIN)/harness run --retries 0 $(ARGS) || [ $$? = 1 ]; }
	sed '/^## Release pairs/q' docs/compatibility.md > .venv/compatibility.md
	echo >> .venv/compatibility.md
	$(BIN)/harness report --pins examples/compatibility/pins.toml --compatibility .venv/table.md
	cat .venv/compatibility.md .venv/table.md > docs/compatibility.md

benchmarks: .venv/ready
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(BIN)/python benchmarks/scale.py

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -e ".[dev]"
	touch $@

clean:
	rm -rf .venv .harness dist
