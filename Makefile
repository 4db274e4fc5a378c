# These reach the recipes through the environment, so the shell never parses them.
export SCENARIO FIX IMAGE BENCH
KUBERNETES ?= 1.32,1.31,1.30
MODULES := . offline examples/custom-detector
UNIT_PACKAGES := ./cmd/... ./detectors/... ./internal/... ./pkg/... ./scenarios/... ./tools/...
# These start no goroutines, and the race detector would make their tests ten times slower.
SEQUENTIAL_PACKAGES := ./detectors/... ./internal/redact ./internal/replicate

.PHONY: build images lab e2e unit test test-all lint bench dist generate fixtures
.NOTPARALLEL:

build:
	@[ -e bin/k3repro ] || echo "Compiling k3repro. The first build downloads its Go modules, and takes minutes."
	go build -o bin/k3repro ./cmd/k3repro

# offline/ is always compiled as the images are, so that its dependencies compile once.
images:
	cd offline && CGO_ENABLED=0 go run -trimpath ./cmd/build-images --kubernetes '$(KUBERNETES)'

# Whatever this machine lacks to run clusters.
lab: build
	@scripts/prepare-lab.sh

e2e: build
	@[ -z "$$SCENARIO" ] || bin/k3repro lint -- "$$SCENARIO" >/dev/null
	@scripts/prepare-lab.sh
	@exec bin/k3repro run "$${SCENARIO:---all}" $${FIX:+--fix "$$FIX"} $${IMAGE:+--image "$$IMAGE"}

# -race compiles every dependency a second time. That copy needs no debug data, and vet is part of lint.
# offline/ shares the images' compiled packages instead, which have no cgo and so no race detector.
unit:
	go test -race -vet=off -gcflags=all=-dwarf=false -timeout 20m $$(go list $(UNIT_PACKAGES) | grep -vxF "$$(go list $(SEQUENTIAL_PACKAGES))")
	go test -vet=off -timeout 20m $(SEQUENTIAL_PACKAGES)
	[ "$$(go env GOOS)" != linux ] || (cd offline && CGO_ENABLED=0 go test -trimpath -vet=off ./...)

# test tries half of the scenarios, with one fix each. test-all tries every fix, and adds the long tests.
test: SHORT := -short
test test-all: lab unit
	go test $(SHORT) -vet=off -count=1 -timeout 6h -parallel 64 -v ./e2e
	cd examples/custom-detector && go test -vet=off -count=1 -timeout 10m ./...

lint:
	@scripts/lint.sh $(MODULES)
	@scripts/check-released.sh

# One package at a time, so that none is timed beside another.
bench: lab
	go test -p 1 -run '^$$' -bench "$${BENCH:-.}" -benchtime 1x -timeout 6h $(UNIT_PACKAGES) ./e2e

dist:
	scripts/dist.sh

# The JSON Schema and the reference pages.
generate:
	go test ./tools/internal/reference ./detectors -update

# The evidence of real runs that the detectors' tests read.
fixtures: lab
	bin/k3repro run --all --out out/fixtures
	scripts/save-fixtures.sh out/fixtures
