# The program needs only Go. What concerns the Python SDK sets up its own environments in .cache.
export CGO_ENABLED = 0
# The same for every build, so that they share Go's cache.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath
# The scripts and tests that run make are no part of this one, and hang if they get its --output-sync.
unexport MAKEFLAGS MFLAGS MAKELEVEL

VERSION := $(shell git describe --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X github.com/redoubt-sandbox/redoubt/internal/cli.buildVersion=$(VERSION)
# The commands of the tools that Redoubt replaces.
COMMANDS := srt bubbleproc repl-box repl-box-client pb
PREFIX ?= $(HOME)/.local
# The bin folder of the environment with the tools, which is made when a recipe first needs it.
TOOLS = set -e; found=$$(python/scripts/environments); tools=$$(echo "$$found" | tail -n 1)/bin

.PHONY: build install wheel dist image sandbox-image demo test test-go test-python test-drivers test-race fuzz vuln test-vm test-bare soak lint lint-go lint-python bench

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/redoubt ./cmd/redoubtd
	for name in $(COMMANDS); do ln -sf redoubt bin/$$name; done

install: build
	mkdir -p '$(PREFIX)/bin'
	install bin/redoubt bin/redoubtd '$(PREFIX)/bin'

wheel:
	python3 -m pip wheel --no-deps --wheel-dir dist ./python

# Archives, wheels and checksums, in dist/. PLATFORMS=linux/amd64 builds only that one.
dist:
	packaging/dist $(PLATFORMS)

# The gateway's image, for deploy/. BUILD_FLAGS go to docker build, as in --build-arg BASE=NAME.
image: build
	docker build $(BUILD_FLAGS) --tag '$(or $(IMAGE),localhost/redoubt:latest)' --file deploy/Dockerfile bin

# The default image of the Docker and Kubernetes drivers.
sandbox-image:
	docker build $(BUILD_FLAGS) --tag '$(or $(IMAGE),localhost/redoubt-sandbox:latest)' - <deploy/sandbox.Dockerfile

demo: build
	@sh examples/demo.sh

test: test-python test-go

# The end-to-end tests build the program themselves, which Go's test cache cannot see.
test-go:
	go test -count=1 -timeout 20m ./...

test-python: build
	python/scripts/test

# Against a real Docker engine and a real cluster, which .ci/box starts and stops.
test-drivers:
	$(AS_ROOT) .ci/box .ci/test-drivers

# Debian's 6.1 kernel with cgroup v2 and systemd, under QEMU.
test-vm:
	.ci/test-vm

# The README's two commands, on a new Debian with only its prerequisites.
test-bare:
	.ci/bare

# Mixed work for 20 minutes, while processes are killed and a disk of its own fills. SOAK='-h' lists the options.
soak: build
	go build -o bin/redoubt-soak ./e2e/soak
	bin/redoubt-soak $(SOAK)

test-race:
	.ci/test-race

# Each fuzz target, or those that match FUZZ, for FUZZTIME.
fuzz:
	.ci/fuzz

# VULNDB=proxy takes the database from the Go module proxy, where it is older than at its own site.
vuln:
	set -e; db='$(VULNDB)'; if [ "$$db" = proxy ]; then \
		db=file://$$(cd / && go mod download -json golang.org/x/vulndb@latest | sed -n 's/.*"Dir": "\(.*\)",/\1/p')/data/osv; fi; \
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 $${db:+-db "$$db"} ./...

lint: lint-go lint-python

# With -trimpath, a shared cache would answer with another clone's findings, and miss their nolint comments.
lint-go:
	GOGC=400 GOLANGCI_LINT_CACHE='$(CURDIR)/.cache/golangci-lint' golangci-lint run

lint-python:
	$(TOOLS); "$$tools/ruff" check; "$$tools/ruff" format --check; \
	"$$tools/mypy" python/src/redoubt python/hatch_build.py python-compat/src bench/*.py examples; \
	"$$tools/mypy" internal/guest/python internal/compat/execserver/python

# Rewrites the table and the chart of docs/performance.md. PARTS=sdk measures only that one again.
bench: build
	bench/all $(PARTS)
