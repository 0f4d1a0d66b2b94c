# `make demo` and `make test` each set up everything they need.

PYTHON ?= python3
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

.PHONY: demo test lint packages

# DEMO_OPTIONS="--seconds 60" stops it by itself.
demo: .venv-demo/installed
	@.venv-demo/bin/idlerwatch demo $(DEMO_OPTIONS)

test: .venv/installed tests/node_modules/.package-lock.json
	.venv/bin/pytest -n 2 --dist loadfile $(PYTEST_OPTIONS)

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

.venv/installed: pyproject.toml | packages
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[dev]'
	@touch $@

tests/node_modules/.package-lock.json: tests/package-lock.json | packages
	npm ci --prefix tests --no-audit --no-fund --ignore-scripts
