// Package status answers probes, Prometheus and kubectl-rdma. It touches its own sockets, and reads the host.
package status

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/status/metrics"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

// Sources are what a Server tells of.
type Sources struct {
	// Root holds the host's sys and proc.
	Root      string
	Snapshots *node.Feed
	Claims    func() (checkpoint.Claims, error)
	VFRecords func() (map[string]sriov.Record, error)
	// Failure is the error of a claim's last reconcile, or nil.
	Failure func(types.UID) error
	// Sandbox returns the running sandbox of a pod, or nil.
	Sandbox func(podUID string) *prepared.Sandbox

	NRIConnected func() bool
	NRIProblem   func() error
	// Containers are those of a pod, and ClaimedPods are the UIDs of the pods in which any has a claim.
	Containers  func(podUID string) []nodereport.Container
	ClaimedPods func() []string

	// Alive and Ready are the checks of the probes. The first that fails gives the answer.
	Alive, Ready []func() error
}

// Server has the handlers.
type Server struct {
	sources   Sources
	collector *metrics.Collector
	metrics   http.Handler
}

// New returns a server that is not yet listening.
func New(sources Sources) *Server {
	s := &Server{sources: sources}
	s.collector = metrics.NewCollector(s.readMetrics)
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.collector, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The port is open to the node's network, and each scrape costs commands to the NICs' firmware.
	s.metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: klog.NewStandardLogger("WARNING"), MaxRequestsInFlight: 4,
	})
	return s
}

// Observe records one operation on a claim.
func (s *Server) Observe(operation string, took time.Duration, err error) {
	s.collector.Observe(operation, took, err)
}

// Serve answers on a socket inside the container, unless the path is empty. A port would not do: the pod shares the
// host's network with its successor during an upgrade, and with everyone else.
func (s *Server) Serve(ctx context.Context, socket string) error {
	if socket == "" {
		return nil
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("serve probes (see --status-socket): %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /livez", probe(s.sources.Alive))
	mux.Handle("GET /readyz", probe(s.sources.Ready))
	mux.Handle("GET /metrics", s.metrics)
	mux.HandleFunc("GET "+nodereport.Path, s.serveReport)
	return serveHTTP(ctx, listener, mux)
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func probe(checks []func() error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, check := range checks {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = fmt.Fprintln(w, "ok") // A prober that has gone needs no answer.
	})
}
