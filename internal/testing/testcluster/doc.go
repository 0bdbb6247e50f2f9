// Package testcluster runs a real Kubernetes control plane on loopback for
// tests with the build tag "integration". It has no kubelets: nodes are API
// objects, and pods get as far as being bound.
//
// The programs come from hack/tools.sh, so KUBE_VERSION selects the release.
package testcluster
