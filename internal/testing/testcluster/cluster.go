//go:build integration

package testcluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Options change the control plane. The zero value gives default feature gates
// and all four programs.
type Options struct {
	// FeatureGates and RuntimeConfig are in the form of the flags of those names.
	FeatureGates  string
	RuntimeConfig string
	// APIServerOnly leaves out the scheduler and the controller manager. Nothing
	// then creates a namespace's default service account or collects garbage.
	APIServerOnly bool
	// MoreControllers go on the controller manager's list, as in ",daemonset".
	MoreControllers string
	// AdmissionConfig is the path of the API server's AdmissionConfiguration.
	AdmissionConfig string
	// CRDsOf names a release whose CRDs stand in for the chart's, as after "helm upgrade".
	CRDsOf string
}

// Cluster is a running control plane with the chart's CRDs, and an
// administrator's ways into it.
type Cluster struct {
	Config     *rest.Config
	Kubeconfig string
	Clientset  kubernetes.Interface
	// Client knows the built-in kinds and the driver's.
	Client client.Client

	server *envtest.APIServer
	// stops end the scheduler and the controller manager.
	stops []func()
}

// Start runs a cluster until the test ends. That takes some seconds, so related
// cases do best as subtests of one cluster.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	quietOnce.Do(func() { ctrllog.SetLogger(logr.Discard()) })
	dir := t.TempDir()

	crds := filepath.Join(chartDir(), "crds")
	if opts.CRDsOf != "" {
		crds = filepath.Join(repoRoot(), "internal", "testing", "testcluster", "testdata", opts.CRDsOf)
	}
	env := &envtest.Environment{
		UseExistingCluster:       new(false),
		CRDDirectoryPaths:        []string{crds},
		ErrorIfCRDPathMissing:    true,
		ControlPlaneStartTimeout: patience,
		ControlPlaneStopTimeout:  patience,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: patience},
	}
	env.ControlPlane.KubectlPath = Tool(t, "kubectl")
	env.ControlPlane.Etcd = &envtest.Etcd{Path: Tool(t, "etcd")}
	server := env.ControlPlane.GetAPIServer()
	server.Path = Tool(t, "kube-apiserver")
	server.Out = logFile(t, dir, "kube-apiserver")
	server.Err = server.Out
	server.CertDir = t.TempDir() // Its own would not outlast a restart.
	configure(server, opts)

	config, err := env.Start()
	t.Cleanup(func() { must(t, "stopping the API server", env.Stop()) })
	must(t, "starting the API server", err)

	c := &Cluster{Config: config, Kubeconfig: filepath.Join(dir, "kubeconfig"), server: server}
	must(t, "writing the kubeconfig", os.WriteFile(c.Kubeconfig, env.KubeConfig, 0o600))
	c.Clientset, err = kubernetes.NewForConfig(config)
	must(t, "making a clientset", err)
	kinds := kruntime.NewScheme()
	must(t, "registering kinds", errors.Join(scheme.AddToScheme(kinds), v1alpha1.AddToScheme(kinds)))
	c.Client, err = client.New(config, client.Options{Scheme: kinds})
	must(t, "making a client", err)

	c.startClients(t, opts)
	return c
}

func configure(server *envtest.APIServer, opts Options) {
	server.Configure().Set("feature-gates", opts.FeatureGates).Set("runtime-config", opts.RuntimeConfig).
		Set("bind-address", "127.0.0.1").Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").
		Set("admission-control-config-file", opts.AdmissionConfig).Set("allow-privileged", "true").
		Set("shutdown-watch-termination-grace-period", "1s")
}

// UpdateCRDs runs the command of docs/upgrading.md on a cluster with CRDsOf. It returns once the API server has ended
// the watches of policies that still go by the earlier schema, and so would not show a new field.
func (c *Cluster) UpdateCRDs(t testing.TB) {
	t.Helper()
	earlier, err := c.Clientset.CoreV1().RESTClient().Get().AbsPath("/apis", v1alpha1.GroupVersion.String(), "rdmapolicies").
		Param("watch", "true").Param("timeoutSeconds", fmt.Sprint(patience.Seconds())).Stream(t.Context())
	must(t, "watching policies", err)
	defer earlier.Close()
	crds, err := exec.Command(Tool(t, "helm"), "show", "crds", chartDir()).Output()
	must(t, "reading the chart's CRDs", err)
	apply := exec.Command(Tool(t, "kubectl"), "--kubeconfig", c.Kubeconfig, "--cache-dir", t.TempDir(), "apply", "--server-side", "--force-conflicts", "-f", "-")
	apply.Stdin = bytes.NewReader(crds)
	output, err := apply.CombinedOutput()
	must(t, "applying the chart's CRDs: "+string(output), err)
	_, err = io.Copy(io.Discard, earlier)
	must(t, "waiting for the watch to end", err)
}

// Restart gives the control plane other options, as an upgrade does. Its objects, address and credentials stay.
func (c *Cluster) Restart(t testing.TB, opts Options) {
	t.Helper()
	for _, stop := range c.stops {
		stop()
	}
	must(t, "stopping the API server", c.server.Stop())
	// A server that has run keeps its flags, so a new one takes its place.
	old := *c.server
	*c.server = envtest.APIServer{
		SecureServing: old.SecureServing, Path: old.Path, CertDir: old.CertDir, EtcdURL: old.EtcdURL,
		StartTimeout: patience, StopTimeout: patience, Out: old.Out, Err: old.Err,
	}
	configure(c.server, opts)
	must(t, "starting the API server again", c.server.Start())
	c.startClients(t, opts)
}

func (c *Cluster) startClients(t testing.TB, opts Options) {
	t.Helper()
	if opts.APIServerOnly {
		return
	}
	flags := []string{
		"--kubeconfig=" + c.Kubeconfig, "--feature-gates=" + opts.FeatureGates,
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000",
	}
	c.stops = []func(){
		background(t, "kube-scheduler", flags...),
		// The node lifecycle controller is left out: it would taint nodes that have no kubelet.
		background(t, "kube-controller-manager", append(flags, "--controllers=resourceclaim-controller,"+
			"garbagecollector,namespace,serviceaccount,resourcequota,deployment,replicaset,job"+opts.MoreControllers)...),
	}
}

// quietOnce gives controller-runtime a logger, without which it prints a stack
// trace. A logger that a test has set earlier stays.
var quietOnce sync.Once

// Tool returns the path of a program that hack/tools.sh provides.
func Tool(t testing.TB, name string) string {
	t.Helper()
	cmd := exec.Command(filepath.Join(repoRoot(), "hack", "tools.sh"), name)
	cmd.Stderr = os.Stderr
	dir, err := cmd.Output()
	must(t, "getting "+name, err)
	return filepath.Join(strings.TrimSpace(string(dir)), name)
}

func background(t testing.TB, name string, args ...string) (stop func()) {
	t.Helper()
	cmd := exec.Command(Tool(t, name), args...)
	cmd.Stdout = logFile(t, t.TempDir(), name)
	cmd.Stderr = cmd.Stdout
	must(t, "starting "+name, cmd.Start())
	stop = sync.OnceFunc(func() {
		must(t, "stopping "+name, cmd.Process.Kill())
		err := cmd.Wait()
		if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); !ok || !status.Signaled() {
			t.Errorf("%s exited during the test: %v", name, err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// logFile opens a program's log, the end of which is shown if the test fails.
func logFile(t testing.TB, dir, name string) *os.File {
	t.Helper()
	file, err := os.Create(filepath.Join(dir, name+".log"))
	must(t, "creating a log", err)
	t.Cleanup(func() {
		must(t, "closing a log", file.Close())
		if !t.Failed() {
			return
		}
		content, err := os.ReadFile(file.Name())
		must(t, "reading a log", err)
		lines := strings.Split(strings.TrimSpace(string(content)), "\n")
		t.Logf("end of the log of %s:\n%s", name, strings.Join(lines[max(0, len(lines)-5):], "\n"))
	})
	return file
}

func repoRoot() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

func chartDir() string { return filepath.Join(repoRoot(), "helm", "dra-driver-rdma") }

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(fmt.Errorf("%s: %w", doing, err))
	}
}
