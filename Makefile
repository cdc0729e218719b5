PYTHON ?= python3
BIN := .venv/bin
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq --yes
# Without bytecode, each process that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all tools test-release test-connector test-catalog soak bench lint format

run: .venv/.runnable  ## Serve the demo tables
	$(BIN)/sharing-server demo

test: .venv/.testable  ## The quick tests, which need only Python
	$(BIN)/pytest -n 2 -m "not slow"

# The longest files start first, so that no core is idle at the end.
LONGEST := tests/soak/test_soak_full.py tests/model/test_access_full.py tests/console/test_forms_full.py \
  tests/console/test_browser_full.py tests/test_install_full.py tests/test_deployment_full.py
FULL = $(LONGEST) $(filter-out $(LONGEST),$(sort $(shell find tests -name 'test_*_full.py')))
test-all: test tools .venv/.spark .venv/.engines .venv/.browser  ## Adds real servers and clients
	RANDOM_HISTORIES=6 $(BIN)/pytest -n 3 -m slow
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder --timeout 600 $(FULL)
	ON_POSTGRESQL=1 $(BIN)/pytest -n 3 tests/api/admin tests/database
	$(BIN)/pytest -n 2 --dist loadfile --timeout 600 tests/spark/test_*.py

tools: .tools/azurite .tools/keycloak .tools/postgresql .tools/engines .tools/s3-clients .tools/s3a .tools/promtool  ## Installs those servers

test-release: .venv/.testable  ## Before a release: the quick tests on the lowest and the newest dependencies
	$(BIN)/python -m tests.versions lowest
	$(BIN)/python -m tests.versions newest

test-connector: .venv/.spark  ## Spark as a recipient
	$(BIN)/pytest --timeout 600 tests/spark/connector/test_*.py

test-catalog: .tools/.installed .venv/.spark  ## Against the real Unity Catalog
	$(if $(UNITY_CLASSPATH),,$(error Set UNITY_CLASSPATH; see docs/development.md))
	$(BIN)/pytest --timeout 600 tests/catalogs/test_*.py tests/spark/catalog/test_*.py

FAULTS ?= 20000
SEED ?= 1
soak: .venv/.testable .tools/postgresql  ## Readers check every answer through a storm of faults
	$(BIN)/pytest --timeout 600 tests/soak/bugs_in_jobs.py
	$(BIN)/python -m tests.soak $(FAULTS) $(SEED)

bench: .venv/.engines .tools/.installed build/bench-tools  ## See docs/performance.md
	$(BIN)/python -m benchmarks

lint: .venv/.testable
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.testable
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runnable: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements-dev.txt --editable '.[all]' delta-sharing
	touch $@

.venv/.testable: requirements-dev.txt pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@ .venv/.runnable

.venv/.spark: tests/spark/requirements.txt .venv/.testable
	$(BIN)/pip install --quiet --requirement $<
	touch $@

.venv/.engines: tests/engines/requirements.txt .venv/.testable
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --requirement $<
	touch $@

.venv/.browser: tests/console/requirements.txt .venv/.testable .tools/.installed
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --requirement $<
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix .tools/axe axe-core@4.14.1
	command -v chromium || { $(APT) update && $(APT) install --no-install-recommends chromium fonts-liberation; }
	touch $@

# MICROMAMBA may also be mamba or conda.
MICROMAMBA ?= micromamba
.tools/.installed: tests/tools.txt
	rm -rf .tools
	$(MICROMAMBA) create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge --file $<
	touch $@

# PostgreSQL does not run as root, and the user that it then runs as may be kept out of the checkout.
.tools/postgresql: | .tools/.installed
	place=$$(mktemp -d /tmp/postgresql.XXXXXX) && chmod 755 $$place && \
	$(MICROMAMBA) create --quiet --yes --prefix $$place/env --channel conda-forge postgresql=18.6 && \
	ln -sfn $$place/env $@

.tools/azurite: .tools/.installed
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix $@ azurite@3.35.0
	touch $@

# Building it here spares each start that work. Left alone, the build would probe the system's D-Bus.
KEYCLOAK_VERSION := 26.7.3
.tools/keycloak: | .tools/.installed
	rm -rf $@.partial
	mvn --quiet --batch-mode dependency:copy -DoutputDirectory=$@.partial \
	  -Dartifact=org.keycloak:keycloak-quarkus-dist:$(KEYCLOAK_VERSION):tar.gz
	cd $@.partial && tar -xzf *.tar.gz --strip-components 1 && rm *.tar.gz
	DBUS_SYSTEM_BUS_ADDRESS=unix:path=$@.partial/no-bus $@.partial/bin/kc.sh build --db dev-mem
	mv $@.partial $@

# Trino brings a JDK of its own, so it has a folder of its own.
.tools/engines: tests/engines/tools.txt | .tools/.installed
	rm -rf $@
	$(MICROMAMBA) create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge --file $<
	touch $@

.tools/s3-clients: tests/doors/s3/requirements.txt | .tools/.installed
	$(PYTHON) -m venv --clear $@
	$@/bin/pip install --quiet --no-deps --requirement $< || { rm -rf $@; false; }
	touch $@

# hadoop-aws depends on 640 MB of AWS's SDK. Iceberg's bundle has all that it uses of that but two
# parts, whose version must be the bundle's.
S3A_JARS := org.apache.hadoop:hadoop-aws:3.4.2 \
  $(foreach part,apache-client s3-transfer-manager,software.amazon.awssdk:$(part):2.54.17)
.tools/s3a: | .tools/.installed
	rm -rf $@.partial
	for jar in $(S3A_JARS); do \
	  mvn --quiet --batch-mode dependency:copy -DoutputDirectory=$@.partial -Dartifact=$$jar || exit; \
	done
	mv $@.partial $@

# conda-forge's Prometheus lacks promtool. Debian's is only unpacked, so that no service starts.
.tools/promtool: | .tools/.installed
	rm -rf $@.partial && mkdir $@.partial
	cd $@.partial && { apt-get -qq download prometheus || { $(APT) update && apt-get -qq download prometheus; }; }
	dpkg-deb --extract $@.partial/*.deb $@.partial
	mv $@.partial/usr/bin/promtool $@ && rm -rf $@.partial

build/bench-tools: benchmarks/tools.txt
	rm -rf $@
	$(MICROMAMBA) create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge --file $<
