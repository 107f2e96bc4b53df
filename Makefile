# SERVER picks a nats-server version: `make test SERVER=2.10`. Unset, it is
# NATS_SERVER_BIN, one on PATH, or a pinned release put in the build folder.
SERVER ?=
# Most tests wait on a server rather than compute, so more run than there are cores.
THREADS ?= 6
# Runs only the tests whose names contain it: `make test TEST=shutdown`.
TEST ?=
# Lints only these: `make lint LINT="python node"`. Unset: shell python node go java rust.
LINT ?=
# A short benchmark: `make bench BENCH=dlq ROUNDS=1 SIZES=1000,2000 PROFILE=dev`. Unset, every part runs in full.
# Parts: throughput python node handler latency deaths memory idle scale retries keys tenants several rate
# (together: sidecar; Linux only), and dlq.
BENCH ?=
ROUNDS ?=
SIZES ?=
PROFILE ?= bench
# `make test-dist DIST_PROFILE=dev` is quicker.
DIST_PROFILE ?= release

WITH_SERVER = NATS_SERVER_BIN="$$(scripts/nats-server.sh $(SERVER))" && export NATS_SERVER_BIN &&
WITH_CLI = NATS_CLI_BIN="$$(scripts/nats-cli.sh)" && export NATS_CLI_BIN &&

.PHONY: help demo test test-server test-browser examples alerts chart dist test-dist test-install test-upgrade lint bench

help:
	@echo "make demo      see redrive work, on a throwaway server"
	@echo "make test      run the tests (SERVER=2.9|2.10|2.11|2.12|2.15, TEST=name)"
	@echo "make test-server SERVER=2.9  only the tests that depend most on the server's version"
	@echo "make test-browser  test the console's page; needs chromium and chromedriver"
	@echo "make examples  run the example handlers behind the sidecar"
	@echo "make alerts    test the Prometheus alert rules"
	@echo "make chart     lint, render and validate the Helm chart"
	@echo "make dist      build an archive for this system, static on Linux, in target/dist"
	@echo "make test-dist, test-install  run the demo from that archive; from the crate and from a git URL"
	@echo "make test-upgrade  run the last release beside this build: up, and back down"
	@echo "make lint      each language's linter and type checker (LINT=rust|python|node|go|java|shell)"
	@echo "make chaos     the fault campaign: a one-minute slice, or FULL=1"
	@echo "make fuzz      feed the parsers edits of valid input (FUZZ_SECONDS=10 for each, FUZZ_SEED=number)"
	@echo "make bench     measure speed and memory against the targets (BENCH=sidecar|dlq|throughput|..., ROUNDS=5)"

demo:
	@$(WITH_SERVER) cargo run --locked -- demo

test:
	@$(WITH_SERVER) $(WITH_CLI) "$$NATS_SERVER_BIN" --version && \
		cargo test --locked --no-fail-fast -- --test-threads=$(THREADS) $(TEST)

# What an older server is likeliest to change: how messages are pulled, stored and given up.
BY_SERVER = advisories binding byte_for_byte dlq dlq_full format identity neighbours pulling reconnect republish \
	retention retry_queue second_death stranded transfer watch
test-server:
	@$(WITH_SERVER) $(WITH_CLI) "$$NATS_SERVER_BIN" --version && \
		cargo test --locked --test it -- --test-threads=$(THREADS) --exact $$(cargo test --locked -q --test it -- --list | \
		sed -n 's/: test$$//p' | grep $(foreach name,$(BY_SERVER),-e ^$(name)::))

# Two at a time, since each starts a Chromium.
test-browser:
	@$(WITH_SERVER) cargo test --locked --test it -- --ignored --test-threads=2 console::browser::$(TEST)

examples:
	@$(WITH_SERVER) scripts/examples.sh

alerts:
	@promtool="$$(scripts/debian-tool.sh promtool prometheus)" && "$$promtool" test rules config/prometheus/*test*.yml

chart:
	@scripts/chart.sh

dist:
	@scripts/dist.sh $(DIST_PROFILE)

test-dist:
	@$(WITH_SERVER) archive="$$(scripts/dist.sh $(DIST_PROFILE))" && scripts/try-install.sh archive "$$archive"

test-install:
	@$(WITH_SERVER) scripts/try-install.sh package && scripts/try-install.sh git

test-upgrade:
	@$(WITH_SERVER) scripts/upgrade.sh

lint:
	@scripts/lint.sh $(LINT)

bench:
	@$(WITH_SERVER) ROUNDS="$(ROUNDS)" SIZES="$(SIZES)" \
		cargo bench --locked --profile $(PROFILE) --bench bench -- $(BENCH)

# The fault campaign. With no variables, a one-minute slice; FULL=1 is every server and retention, JOBS at a time.
# One run: `make chaos SEED=7 SERVER=2.10 RETENTION=workqueue BATCH=20 MAX_DELIVER=5 SECONDS=30 RATE=500`.
# LIMIT is that of the sidecars' stream: subject (one message each; the default), age or none. FULL=1 takes each in turn.
# ORDER=key keeps order by key, and checks it. ORDER=unkept checks it without keeping it, and must fail.
# REDRIVE_BIN names another binary to try. Without it, FULL=1 makes a release build.
# SPARE leaves out the faults whose names start so: SPARE=Dlq,Link. CONTROL=1 tries the server alone, without redrive.
CHAOS_VARIABLES = SEED SERVER RETENTION LIMIT ORDER BATCH MAX_DELIVER SECONDS RATE REDRIVE_BIN FULL JOBS SPARE CONTROL

.PHONY: chaos
chaos:
	@cargo test --locked $(if $(REDRIVE_BIN),,$(if $(filter 1,$(FULL)),--release)) --test chaos -- \
		$(foreach name,$(CHAOS_VARIABLES),"$(name)=$($(name))")

# Seconds for each parser, and a seed to repeat a run. The build is a debug one, which checks for overflow.
FUZZ_SECONDS ?= 10
FUZZ_SEED ?= $$(date +%s)

.PHONY: fuzz
fuzz:
	@FUZZ_SECONDS=$(FUZZ_SECONDS) FUZZ_SEED=$(FUZZ_SEED) cargo test --locked --bin redrive -- --show-output ::fuzz::
