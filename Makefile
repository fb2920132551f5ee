# Each target does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
D3RLPY ?= .venv-d3rlpy
OLDEST ?= .venv-oldest
BIN = $(VENV)/bin
# Tests that need no extra, and that between them touch every dependency.
QUICK = tests/formats/test_stored_runs.py tests/state tests/replay/test_csv.py tests/cli/test_yaml.py tests/sb3/test_files.py

.PHONY: demo test test-oldest test-oldest-quick lint docs speed race parity scores untuned engineered offline

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

test-oldest: $(OLDEST)/installed-dev
	$(OLDEST)/bin/pytest -n 2 --dist loadfile

test-oldest-quick: $(OLDEST)/installed
	$(OLDEST)/bin/pytest -n 2 --dist loadfile $(QUICK)

docs: $(VENV)/installed-docs
	$(BIN)/zensical build --strict
	@echo "Read it with: python3 -m http.server --bind 127.0.0.1 --directory site"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python benchmarks/speed.py --peer-python $(PEERS)/bin/python --rounds 11
	$(BIN)/python benchmarks/startup.py --peer-python $(PEERS)/bin/python

race: $(VENV)/installed-dev $(PEERS)/installed
	$(BIN)/python benchmarks/race.py --peer-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/chart.py

parity: $(VENV)/installed-dev $(PEERS)/installed
	$(BIN)/python benchmarks/parity.py --peer-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/sb3_files.py --peer-python $(PEERS)/bin/python
	$(PEERS)/bin/pip install --quiet --no-deps rl_zoo3==2.9.2
	$(BIN)/python benchmarks/zoo.py --peer-python $(PEERS)/bin/python

scores: $(VENV)/installed-dev
	$(BIN)/python benchmarks/scores.py

untuned: $(VENV)/installed-dev $(PEERS)/installed
	$(PEERS)/bin/python benchmarks/untuned.py 'sb3-*'
	$(BIN)/python benchmarks/untuned.py

engineered: $(VENV)/installed-dev
	$(BIN)/python benchmarks/engineered.py

offline: $(VENV)/installed-dev $(D3RLPY)/installed
	$(BIN)/pip install --quiet --no-deps icu-sepsis==2.0.1
	$(BIN)/python benchmarks/offline.py
	$(D3RLPY)/bin/python benchmarks/offline.py '*/d3rlpy-*'
	$(BIN)/python benchmarks/estimates.py
	$(BIN)/python benchmarks/online_with_log.py

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[all,dev]"
	touch $@

$(VENV)/installed-docs: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

# Each floor in setup.cfg, such as keras>=3.11, becomes a pin.
$(OLDEST)/installed: setup.cfg
	$(PYTHON) -m venv $(OLDEST)
	sed -nE '/^dev =/,$$d; s/^ +([a-z0-9._-]+)(\[[a-z0-9]+\])?>=([0-9a-z.]+).*/\1==\3/p' setup.cfg > $(OLDEST)/floors.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/floors.txt --editable . hypothesis pytest pytest-xdist
	touch $@

$(OLDEST)/installed-dev: $(OLDEST)/installed
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/floors.txt --editable ".[all,dev]"
	touch $@

$(PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement benchmarks/peers.txt
	$(PEERS)/bin/pip install --quiet "rltools[mkl]==2.2.1" || echo "RLtools cannot be installed here, and is left out."
	touch $@

# d3rlpy pins an older Gymnasium. It is replaced, so that both libraries are scored in the same envs.
$(D3RLPY)/installed:
	$(PYTHON) -m venv $(D3RLPY)
	$(D3RLPY)/bin/pip install --quiet torch==2.13.0 d3rlpy==2.8.1
	$(D3RLPY)/bin/pip install --quiet "gymnasium[box2d,mujoco]==1.4.0" "mujoco<3.12"
	touch $@
