// Package e2e holds the specs, under the build tag "e2e", that need a kubelet
// and a kernel with RDMA. docs/lab.md says how to run them.
package e2e
