#!/usr/bin/env bash
# Lints all the Go code, the chart and the workflow, and checks that generated files are current.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
export CGO_ENABLED=0
PATH=$(hack/tools.sh golangci-lint helm controller-gen actionlint):$PATH
# A cached finding holds the absolute path of its file, where golangci-lint looks for
# nolint comments. So a checkout must not be served the findings of another.
GOLANGCI_LINT_CACHE=$CACHE/lint/$(digest <<<"$ROOT")
export GOLANGCI_LINT_CACHE

say "Linting the code"
golangci-lint run ./...
(cd hack/image && golangci-lint run --config "$ROOT/.golangci.yml" ./...)
go mod tidy -diff || die "go.mod is not tidy: run go mod tidy"

say "Linting the chart"
helm lint --quiet --strict --kube-version 1.34.0 helm/dra-driver-rdma

say "Linting the workflow"
actionlint .github/workflows/*.yaml

say "Checking generated files"
generated() { find api helm/dra-driver-rdma deployments -type f -exec sha256sum {} + | sort -k 2; }
before=$(generated)
make --no-print-directory --silent generate
diff <(echo "$before") <(generated) || die "these generated files were out of date, and have been rewritten: commit them"
