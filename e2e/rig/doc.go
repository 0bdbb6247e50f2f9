// Package rig is how the e2e specs handle a cluster that has the driver
// installed. It reaches it through three environment variables alone:
//
//	KUBECONFIG          an administrator's
//	E2E_NODE_COMMAND    a shell prefix that, followed by a node's name and one
//	                    script, runs that script there as root
//	E2E_WORKLOAD_IMAGE  an image with sh, iproute2, rdma-core's tools, perftest, UCX,
//	                    Open MPI, NetPIPE, OpenSSH and libfabric
//
// E2E_PATIENCE may change how long it waits for anything.
//
// A function that returns no error fails the spec instead. Whatever one creates
// or changes is undone when the spec ends, or the container if it was called
// from BeforeAll.
package rig
