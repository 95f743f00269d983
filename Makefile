PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

STUDIES := $(patsubst %/job.yaml,%,$(wildcard reports/*/job.yaml))

.PHONY: $(STUDIES) install demo test test-slow test-cluster lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/polsweep run quickstart

# `make reports/best` repeats that study. One with several tasks has a folder for each further job.
$(STUDIES): install
	set -e; for job in $(wildcard $@/job.yaml $@/*/job.yaml); do \
	  folder=$${job%/job.yaml}; campaign=campaigns/$$(echo $${folder#reports/} | tr / -); \
	  $(BIN)/polsweep run $$job --out $$campaign; \
	  $(BIN)/polsweep report $$campaign --brief --out $$folder; \
	done

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/.installed-dev
	$(BIN)/pytest -m 'slow and not cluster'

test-cluster: .venv/.installed-dev
	tests/cluster/run

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
