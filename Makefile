# SCENARIO, FIX and IMAGE reach the recipes through the environment, so the shell never parses them.
export SCENARIO FIX IMAGE
KUBERNETES ?= 1.32,1.30
MODULES := . offline examples/custom-detector
UNIT_PACKAGES := ./cmd/... ./detectors/... ./internal/... ./pkg/... ./scenarios/... ./tools/...

.PHONY: build images lab e2e unit test lint bench dist generate fixtures
.NOTPARALLEL:

build:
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

unit:
	go test $(UNIT_PACKAGES)
	[ "$$(go env GOOS)" != linux ] || (cd offline && CGO_ENABLED=0 go test -trimpath ./...)

test: lab unit
	go test -count=1 -timeout 60m -parallel 64 -v ./e2e
	cd examples/custom-detector && go test -count=1 -timeout 10m ./...

lint:
	@scripts/lint.sh $(MODULES)

bench: lab
	go test -run '^$$' -bench . -benchtime 1x -timeout 30m ./e2e ./internal/gather/files ./detectors

dist:
	scripts/dist.sh

# The JSON Schema and the reference pages.
generate:
	go test ./tools/internal/reference ./detectors -update

# The evidence of real runs that the detectors' tests read.
fixtures: lab
	bin/k3repro run --all --out out/fixtures
	scripts/save-fixtures.sh out/fixtures
