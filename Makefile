# Each target does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
BIN = $(VENV)/bin

.PHONY: demo test lint speed race parity scores untuned engineered

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python benchmarks/speed.py --peer-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/overheads.py

race: $(VENV)/installed-dev $(PEERS)/installed
	$(BIN)/python benchmarks/race.py --peer-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/chart.py

parity: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python benchmarks/parity.py --peer-python $(PEERS)/bin/python

scores: $(VENV)/installed-dev
	$(BIN)/python benchmarks/scores.py

untuned: $(VENV)/installed-dev $(PEERS)/installed
	$(PEERS)/bin/python benchmarks/untuned.py 'sb3-*'
	$(BIN)/python benchmarks/untuned.py

engineered: $(VENV)/installed-dev
	$(BIN)/python benchmarks/engineered.py

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[all,dev]"
	touch $@

$(PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement benchmarks/peers.txt
	touch $@
