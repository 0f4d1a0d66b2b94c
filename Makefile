# `make demo` and `make test` each set up everything they need.

PYTHON ?= python3
UV = .venv-uv/bin/uv
WITHOUT_TRAINING = $(addprefix --ignore=,$(shell grep -lE 'idlerwatch_training|import (torch|onnx$$)' tests/test_*.py))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# $(call program,NAME,PACKAGES) is PACKAGES unless NAME is installed, by whatever means.
program = $(if $(shell PATH="$$PATH:/usr/sbin"; command -v $(1)),,$(2))
library = $(if $(shell dpkg-query -W -f='$${Status}' $(1) 2>/dev/null | grep 'ok installed'),,$(1))
MISSING = $(strip \
	$(call program,mosquitto,mosquitto) $(call program,mosquitto_sub,mosquitto-clients) \
	$(call program,pulseaudio,pulseaudio) $(call program,pactl,pulseaudio-utils) \
	$(call library,libportaudio2) $(call library,libasound2-plugins) $(call library,libfaketime) \
	$(call program,jackd,jackd2) $(call program,chromium,chromium) $(call program,systemd-analyze,systemd) \
	$(call program,udevadm,udev) $(call program,shellcheck,shellcheck) \
	$(call program,openssl,openssl) $(call program,git,git) \
	$(call program,node,nodejs) $(call program,npm,npm) \
	$(shell $(PYTHON) -c 'import ensurepip' 2>/dev/null || echo python3-venv))

.PHONY: demo test test-lowest lint lock packages

# DEMO_OPTIONS="--seconds 60" stops it by itself.
demo: .venv-demo/installed
	@.venv-demo/bin/idlerwatch demo $(DEMO_OPTIONS)

test: .venv/installed tests/node_modules/.package-lock.json
	.venv/bin/pytest -n 2 --dist loadfile $(PYTEST_OPTIONS)

# The on-site package with the oldest libraries that pyproject.toml allows. Training is left out.
test-lowest: .venv-uv/installed tests/node_modules/.package-lock.json
	$(UV) venv --quiet --clear --seed --python $(PYTHON) .venv-lowest
	$(UV) pip compile --quiet --python $(PYTHON) --resolution lowest-direct pyproject.toml \
		>.venv-lowest/lowest.txt
	$(UV) pip install --quiet --python .venv-lowest --requirements .venv-lowest/lowest.txt \
		--editable '.[test]'
	.venv-lowest/bin/pytest $(WITHOUT_TRAINING) $(or $(PYTEST_OPTIONS),-n 2 --dist loadfile)

# The versions that sites install. LOCK_OPTIONS=--upgrade moves them to the newest.
lock: .venv-uv/installed
	$(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-annotate \
		--custom-compile-command "make lock" $(LOCK_OPTIONS) pyproject.toml -o deploy/requirements.lock

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

packages:
	$(if $(MISSING),$(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends $(MISSING),@:)

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --no-compile --editable .
	@touch $@

.venv-uv/installed:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv
	@touch $@

.venv/installed: pyproject.toml | packages
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[dev]'
	@touch $@

tests/node_modules/.package-lock.json: tests/package-lock.json | packages
	npm ci --prefix tests --no-audit --no-fund --ignore-scripts
