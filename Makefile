# CONTRIBUTING.md describes the targets.

VERSION := $(shell sed -n 's/^const Release = "\(.*\)"/\1/p' internal/base/version/version.go)
PROGRAMS := berth berth-operator berth-speaker berth-proxy
BUILD := CGO_ENABLED=0 go build -trimpath

# The image's architecture: amd64 or arm64.
ARCH ?= $(shell go env GOARCH)
# The platforms of the release archives, such as "linux/amd64 linux/arm64".
PLATFORMS ?= $(shell go env GOOS)/$(shell go env GOARCH)
# Checks and tools compile packages as BUILD does, so that they all share one build cache.
AS_BUILT := CGO_ENABLED=0 GOFLAGS="$(shell go env GOFLAGS) -trimpath"
GOLANGCI_LINT ?= $$(test/tool golangci-lint)

.DELETE_ON_ERROR:
.PHONY: build image dist test e2e e2e-images test-images release-image conformance conformance-images bench soak
.PHONY: verify verify-long lint vet generate check-generated version clean

build:
	$(BUILD) -o bin/ $(PROGRAMS:%=./cmd/%)

image: bin/tools/image
	GOOS=linux GOARCH=$(ARCH) $(BUILD) -o bin/linux-$(ARCH)/ $(PROGRAMS:%=./cmd/%)
	bin/tools/image -name localhost/berth:$(VERSION) -arch $(ARCH) -binder berth-proxy -o dist/berth.tar $(PROGRAMS:%=bin/linux-$(ARCH)/%)

dist:
	rm -f dist/berth-*.tar.gz
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=berth-$(VERSION)-$$os-$$arch; \
		rm -rf dist/$$name; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o dist/$$name/ ./cmd/berth; \
		cp -R LICENSE deploy examples dist/$$name/; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) berth-*.tar.gz >checksums.txt

# The vet target does all that go test's own vet would, and each of the two would analyse every dependency again.
test:
	assets=$${KUBEBUILDER_ASSETS:-$$(test/envtest-assets)} && KUBEBUILDER_ASSETS=$$assets go test -race -vet=off -timeout 20m ./...
	$(AS_BUILT) go test -vet=off -run AllocateMuch ./internal/control/resolve
	go -C tools test -race -vet=off ./...

verify:
	.ci/run all

verify-long:
	.ci/run long

e2e: e2e-images test-images release-image
	test/e2e/run

conformance: conformance-images
	test/conformance/run

bench: $(if $(filter proxy linear greedy,$(ONLY)),,e2e-images)
	test/bench/run

soak: e2e-images test-images
	test/soak/run

test-images:
	test/engine-images

e2e-images: image
	GOOS=linux GOARCH=$(ARCH) $(BUILD) -o bin/linux-$(ARCH)/ ./test/echo
	bin/tools/image -name lab.test/echo:1 -arch $(ARCH) -o dist/test/echo.tar bin/linux-$(ARCH)/echo

release-image:
	mkdir -p dist/test
	release=$$(ARCH=$(ARCH) $(AS_BUILT) test/release image) && cp "$$release/dist/berth.tar" dist/test/berth-release.tar

conformance-images: image
	GOOS=linux GOARCH=$(ARCH) $(BUILD) -o bin/linux-$(ARCH)/ sigs.k8s.io/gateway-api/conformance/echo-basic
	bin/tools/image -name registry.k8s.io/gateway-api/echo-basic:v1.5.1 -arch $(ARCH) -o dist/conformance/echo-basic.tar bin/linux-$(ARCH)/echo-basic
	test/engine-images coredns

# The linter's cache holds absolute paths. If checkouts shared it, one would get findings about another's files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint:
	lint=$(GOLANGCI_LINT) && $(AS_BUILT) "$$lint" run --allow-serial-runners ./...
	lint=$(GOLANGCI_LINT) && cd tools && $(AS_BUILT) "$$lint" run --allow-serial-runners ./...

vet:
	$(AS_BUILT) go vet -tags e2e,verify,conformance ./...
	$(AS_BUILT) go -C tools vet ./...

generate: bin/tools/controller-gen
	VERSION=$(VERSION) $(AS_BUILT) tools/generate

check-generated: bin/tools/controller-gen
	VERSION=$(VERSION) $(AS_BUILT) tools/generate --check

version:
	@echo $(VERSION)

clean:
	rm -rf bin dist

bin/tools/controller-gen: tools/go.mod
	$(AS_BUILT) go -C tools build -o ../$@ sigs.k8s.io/controller-tools/cmd/controller-gen
	@touch $@

bin/tools/image: tools/go.mod $(wildcard tools/image/*.go)
	$(AS_BUILT) go -C tools build -o ../$@ ./image
	@touch $@
