# Everything here needs only Go, which fetches the modules by itself.
export CGO_ENABLED = 0

VERSION := $(shell git describe --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X github.com/redoubt-sandbox/redoubt/internal/cli.buildVersion=$(VERSION)
PREFIX ?= $(HOME)/.local

.PHONY: build install demo test test-vm lint bench

build:
	go build -trimpath -ldflags '$(LDFLAGS)' -o bin/redoubt ./cmd/redoubt

install: build
	mkdir -p '$(PREFIX)/bin'
	install bin/redoubt '$(PREFIX)/bin/redoubt'

demo: build
	@sh examples/demo.sh

# The end-to-end tests build the program themselves, which Go's test cache cannot see.
test:
	go test -count=1 -timeout 20m ./...

# Debian's 6.1 kernel with cgroup v2 and systemd, under QEMU.
test-vm:
	.ci/test-vm

lint:
	golangci-lint run
	GOOS=darwin go vet ./cmd/... ./internal/...
	GOARCH=arm64 go build -o /dev/null ./cmd/redoubt

bench: build
	go run ./bench -redoubt bin/redoubt
