# Each target makes the environment that it needs. Only Python 3.11 or later is assumed.
PYTHON ?= python3
# The build of JAX that check-accelerator uses, such as 'jax[cuda13]' or 'jax[tpu]'.
JAX ?= jax
TORCH = torch==2.13.0
SYLLABUS = .venv-bench/syllabus-0.7
JAX_PEERS = jaxued==0.0.1 flashbax==0.1.3

# Compiling all that pip installs takes a minute, so bytecode is made on first import instead.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-suites test-bench lint docs check-accelerator bench bench-learning clean

demo: .venv/.run
	.venv/bin/python examples/compare_curricula.py

PYTEST = .venv/bin/python -m pytest -n 2 --dist worksteal

test: .venv/.test
	$(PYTEST)

test-slow: .venv/.test
	$(PYTEST) -m 'slow and not default_compiler and not suites'
	$(PYTEST) -m 'default_compiler and not suites' --default-compiler

test-suites: .venv/.dev
	$(PYTEST) -m suites

test-bench: .venv/.dev
	.venv/bin/python -m pytest bench/tests

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/.dev
	.venv/bin/python -m zensical build --clean --strict

# pip goes online only if something is missing.
check-accelerator: .venv-check/.peers
	.venv-check/bin/python -m pip install --quiet --disable-pip-version-check '$(JAX)'
	.venv-check/bin/python -m bench.accelerator

bench: .venv-bench/.peers
	.venv-bench/bin/python -m bench.peers
	.venv-bench/bin/python -m bench.speed

bench-learning: .venv-bench/.peers
	.venv-bench/bin/python -m bench.learning

clean:
	rm -rf .venv .venv-bench .venv-check

.venv/pyvenv.cfg .venv-bench/pyvenv.cfg .venv-check/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"plrjax needs Python 3.11 or later; name one with make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D) || { rm -f $@; exit 1; }

.venv/.run: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet -e .
	touch $@

.venv/.test: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --no-compile -e '.[test]'
	touch $@ .venv/.run

.venv/.dev: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --no-compile -e '.[dev]' $(TORCH)
	touch $@ .venv/.run .venv/.test

.venv-check/.peers: pyproject.toml Makefile | .venv-check/pyvenv.cfg
	.venv-check/bin/python -m pip install --quiet -e '.[check]' $(JAX_PEERS)
	touch $@

# Only Syllabus's samplers are run, so the rest of its dependencies are left out.
.venv-bench/.peers: pyproject.toml Makefile | .venv-bench/pyvenv.cfg
	.venv-bench/bin/python -m pip install --quiet -e '.[rejax,sb3,suites,trl]' $(TORCH) minigrid==3.3.0 pgx==2.6.0 \
		$(JAX_PEERS) cpprb==11.0.0 scikit-learn==1.9.1
	.venv-bench/bin/python -m pip install --quiet --no-deps syllabus-rl==0.6
	.venv-bench/bin/python -m pip install --quiet --no-deps --upgrade --target $(SYLLABUS) syllabus-rl==0.7
	touch $@
