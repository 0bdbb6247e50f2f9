//go:build integration

package testcluster

import (
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
)

const betaAdmission = "admissionregistration.k8s.io/v1beta1"

// getServerVersion returns that of the API server which Start runs.
func getServerVersion(t testing.TB) *version.Version {
	t.Helper()
	output, err := exec.Command(Tool(t, "kube-apiserver"), "--version").Output()
	must(t, "asking for the API server's version", err)
	parsed, err := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(string(output)), "Kubernetes "))
	must(t, "reading the API server's version", err)
	return parsed
}

// WithMutatingPolicies adds to opts what an API server before 1.36 needs to have MutatingAdmissionPolicy.
func WithMutatingPolicies(t testing.TB, opts Options) Options {
	t.Helper()
	if getServerVersion(t).Minor() < 36 {
		opts.FeatureGates = strings.TrimPrefix(opts.FeatureGates+",MutatingAdmissionPolicy=true", ",")
		opts.RuntimeConfig = strings.TrimPrefix(opts.RuntimeConfig+","+betaAdmission+"=true", ",")
	}
	return opts
}

// MutatingPolicyFlags tells "helm template" what Helm would discover on a cluster with those options.
func MutatingPolicyFlags(t testing.TB) []string {
	t.Helper()
	return []string{"--kube-version", getServerVersion(t).String(), "--api-versions", betaAdmission + "/MutatingAdmissionPolicy"}
}
