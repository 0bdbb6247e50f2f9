#!/usr/bin/env bash
# Prints the chart with its default values, for those who install without Helm.
#
#   manifest.sh [PACKAGED CHART]
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

(($#)) || cat <<'END'
# Generated from helm/dra-driver-rdma by "make generate". Do not edit, except to
# name the image that you built with "make image".
END
cat <<'END'
apiVersion: v1
kind: Namespace
metadata:
  name: dra-driver-rdma
  labels:
    pod-security.kubernetes.io/enforce: privileged
END
"$("$ROOT/hack/tools.sh" helm)/helm" template dra-driver-rdma "${1:-$ROOT/helm/dra-driver-rdma}" \
	--namespace dra-driver-rdma --kube-version 1.34.0 --include-crds
