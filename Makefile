# The first target that needs it makes .venv. To use the active environment instead: make test ENV=
# Only the command line can set these: a shell's own ENV, which clusters set, means something else.
ENV = .venv
PYTHON = python3
RUN := $(if $(ENV),$(ENV)/bin/python,$(PYTHON)) -m
CHAPTERS = $(wildcard book/*/*.ipynb)
# make book RUNS=folder builds a separate site from your records, in YOURS.
RUNS =
YOURS = _build/yours
PYTEST := OMP_NUM_THREADS=1 $(RUN) pytest -n auto --maxprocesses 4
# These run from the source tree, with no network and none of the site's packages.
GPU_TESTS = tests/experiments/test_devices.py tests/experiments/test_gpu_habits.py tests/book/test_width_study.py
SITE := $(if $(ENV),$(ENV)/bin/)jupyter-book build -W -n --keep-going --all --quiet

.PHONY: book html test test-slow test-gpu

book: $(if $(ENV),$(ENV)/.book)
ifeq ($(RUNS),)
	$(RUN) hyperstrip_book.build.execution $(CHAPTERS)
	$(MAKE) html
else
	$(RUN) hyperstrip_book.build.site "$(RUNS)" $(YOURS)
	$(SITE) $(YOURS)
	@echo "Open $(YOURS)/_build/html/index.html"
endif

html: $(if $(ENV),$(ENV)/.book)
	$(SITE) .
	@echo "Open _build/html/index.html"

test: $(if $(ENV),$(ENV)/.dev) html
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(PYTEST) --dist worksteal
	$(PYTEST) --nbval --nbval-current-env $(CHAPTERS)

test-slow: $(if $(ENV),$(ENV)/.dev)
	$(RUN) pytest -m slow

test-gpu: $(if $(ENV),$(ENV)/.dev)
	PYTHONPATH="src:book/lib:$$PYTHONPATH" $(RUN) pytest -m gpu -s $(GPU_TESTS)

$(ENV)/bin/python:
	$(PYTHON) -m venv $(ENV)

$(ENV)/.%: pyproject.toml constraints.txt | $(ENV)/bin/python
	@$(RUN) pip --version >/dev/null 2>&1 || $(RUN) ensurepip  # uv makes environments without pip
	$(RUN) pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
