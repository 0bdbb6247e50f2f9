# "make help" lists the targets. docs/lab.md describes the lab and the settings.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
ARCH ?= $(shell go env GOARCH)
IMAGE ?= localhost/dra-driver-rdma:dev
TEST_IMAGE ?= localhost/rdma-test:dev
KUBE_VERSION ?= 1.34
PKG ?= ./...
CHART := helm/dra-driver-rdma

export CGO_ENABLED := 0
export TESTFLAGS VERSION ARCH IMAGE TEST_IMAGE KUBE_VERSION CONTAINERD_VERSION OCI_RUNTIME PKG RUN FOCUS LABELS KEEP PUSH REPOSITORY DOWNLOAD_URL NODE_IMAGE

# $(call tool,NAME) is the path of a pinned program, fetched on first use.
tool = "$$(hack/tools.sh $(1))/$(1)"

.PHONY: help build image test-image dist generate test test-kernel lint e2e e2e-kind e2e-kind-lab soak bench demo lab-up lab-deploy lab-down

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-13s %s\n", $$1, $$2}' Makefile

build: ## Build the programs into bin/
	hack/build.sh programs bin

image: ## Write IMAGE for ARCH to dist/image.tar; PUSH=1 also pushes it
	hack/build.sh image dist/image.tar

test-image: ## Write TEST_IMAGE, for "kubectl rdma test", to dist/test-image.tar; PUSH=1 also pushes it
	hack/test-image.sh dist/test-image.tar

dist: ## Build the files of release VERSION (REPOSITORY, DOWNLOAD_URL, PUSH)
	hack/dist.sh

generate: ## Regenerate deepcopy code, CRDs, the chart's schema and the rendered manifest
	$(call tool,controller-gen) object crd paths=./api/... output:crd:dir=$(CHART)/crds
	go run ./hack/chartschema $(CHART)
	hack/manifest.sh >deployments/dra-driver-rdma.yaml

test: ## Run the unit and integration tests (PKG, RUN)
	hack/test.sh

test-kernel: ## Run the kernel tests as root in one guest (PKG, RUN, KEEP)
	hack/lab/run.sh kernel

lint: ## Lint the code, the chart and the workflow, and check generated files
	hack/lint.sh

e2e: ## Run the e2e specs in the lab (FOCUS, LABELS, KEEP)
	hack/lab/run.sh e2e

e2e-kind: ## Run them on kind, with Docker or Podman (NODE_IMAGE, FOCUS, LABELS, KEEP)
	hack/kind/e2e.sh

e2e-kind-lab: ## Run e2e-kind inside a lab guest (FOCUS, LABELS, KEEP)
	hack/lab/run.sh kind

soak: ## Start and stop 200 pods in the lab among failures, and look for leaks (KEEP)
	hack/lab/run.sh soak

bench: ## Measure the figures of docs/performance.md (RUN, FOCUS, KEEP)
	hack/bench.sh

demo: ## Show UCX over RDMA between pods on two lab nodes (KEEP)
	hack/lab/run.sh demo

lab-up: ## Start the two-node lab cluster
	hack/lab/lab.sh up

lab-deploy: ## Build the driver and install or update it in the running lab
	hack/lab/lab.sh deploy

lab-down: ## Stop the lab cluster and the single guests
	hack/lab/lab.sh down
	LAB=kernel hack/lab/lab.sh down
	LAB=kind hack/lab/lab.sh down
