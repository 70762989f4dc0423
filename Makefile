PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: all install test test-unit

all: install
	.venv/bin/snakemake --cores 8 all
	.venv/bin/dvc repro --quiet

install: .venv/installed

# torch comes first and pinned, to the release that the figures in docs/ were measured with.
# Any from 2.11 on works: make install TORCH=torch==2.11.0
TORCH ?= torch==2.13.0
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet '$(TORCH)'
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/python -m compileall -q src  # the tests start hundreds of processes
	.venv/bin/pytest -q --numprocesses 2 --dist loadgroup

test-unit: install
	.venv/bin/pytest -q --numprocesses 2 tests/unit
