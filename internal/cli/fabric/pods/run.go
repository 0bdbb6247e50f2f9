package pods

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
)

// maxOutput is several times what ibv_devinfo prints for 32 devices with full GID tables.
const maxOutput = 8 << 20

// Options are the user's.
type Options struct {
	fabric.Choice
	Namespace, Image string
	// Nodes are names, and Selector is a label selector. With neither, all nodes are chosen.
	Nodes    []string
	Selector string
	MinGbps  float64
	Timeout  time.Duration
	// Progress gets a line for each step.
	Progress func(string)
}

// Test is one run. After Run, whatever it returns, call Delete and then AwaitGone.
type Test struct {
	Options
	config  *rest.Config
	api     kubernetes.Interface
	id      string
	created bool
}

// New creates nothing yet.
func New(config *rest.Config, options Options) (*Test, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 100, 200
	api, err := kubernetes.NewForConfig(config)
	return &Test{Options: options, config: config, api: api, id: rand.String(6)}, err
}

// Run reports on what it has tested, also if ctx ends or the time runs out after it has chosen its targets.
func (t *Test) Run(ctx context.Context) (fabric.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	if err := t.checkRights(ctx); err != nil {
		return fabric.Report{}, err
	}
	cluster, err := t.read(ctx)
	if err != nil {
		return fabric.Report{}, err
	}
	targets, err := fabric.Choose(ctx, cluster, t.Choice)
	if err != nil {
		return fabric.Report{}, err
	}
	workers, ports := t.assign(targets)
	if len(workers) > 0 {
		all := slices.SortedFunc(maps.Values(workers), func(a, b *worker) int { return strings.Compare(a.node, b.node) })
		t.Progress(fmt.Sprintf("Starting %d pods in namespace %s", len(all), t.Namespace))
		t.create(ctx, all)
		t.awaitStart(ctx, all)
		ports = append(ports, t.probe(ctx, workers)...)
	}
	slices.SortStableFunc(ports, func(a, b fabric.Port) int { return strings.Compare(a.Node, b.Node) })

	trials, rounds := t.runRounds(ctx, workers, ports)
	stopped := ""
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		stopped = fmt.Sprintf("the --timeout of %s ran out", t.Timeout)
	} else if ctx.Err() != nil {
		stopped = "it was interrupted"
	}
	report := fabric.Judge(ports, trials, t.MinGbps, stopped)
	report.Rounds = rounds
	return report, nil
}

// assign gives a worker to each node that has something to claim.
func (t *Test) assign(targets []fabric.Target) (workers map[string]*worker, skipped []fabric.Port) {
	workers = map[string]*worker{}
	for _, target := range targets {
		if target.Skip != "" {
			skipped = append(skipped, target.Port)
			continue
		}
		w := workers[target.Node]
		if w == nil {
			w = &worker{node: target.Node, name: fmt.Sprintf("rdma-test-%s-%d", t.id, len(workers))}
			workers[target.Node] = w
		}
		w.claimed = append(w.claimed, fabric.Claimed{Target: target})
	}
	return workers, skipped
}

func (t *Test) probe(ctx context.Context, workers map[string]*worker) []fabric.Port {
	scripts := map[string]string{}
	for node, w := range workers {
		if w.failure == "" {
			scripts[node] = fabric.ProbeScript(w.claimed)
		}
	}
	outputs := t.execAll(ctx, workers, scripts)
	var ports []fabric.Port
	for node, w := range workers {
		if outputs[node].Err != nil {
			w.giveUp("exec in its pod: " + outputs[node].Err.Error())
		}
		if w.failure == "" {
			ports = append(ports, fabric.Ports(w.claimed, w.ip, outputs[node].Text)...)
			continue
		}
		for _, c := range w.claimed {
			c.Skip = w.failure
			ports = append(ports, c.Port)
		}
	}
	return ports
}

func (t *Test) runRounds(ctx context.Context, workers map[string]*worker, ports []fabric.Port) (trials []fabric.Trial, rounds int) {
	for ctx.Err() == nil {
		pairs := fabric.Round(rounds, ports, trials, t.MinGbps)
		if len(pairs) == 0 {
			break
		}
		t.Progress(fmt.Sprintf("Round %d of at most %d (%s)", rounds+1, fabric.MaxRounds, describeRound(pairs)))
		outputs := t.execAll(ctx, workers, fabric.Scripts(ports, pairs))
		if ctx.Err() == nil {
			trials = append(trials, fabric.Trials(ports, pairs, outputs)...)
			rounds++
		}
	}
	return trials, rounds
}

func describeRound(pairs []fabric.Pair) string {
	loopbacks := 0
	for _, pair := range pairs {
		if pair.From == pair.To {
			loopbacks++
		}
	}
	return fmt.Sprintf("pairs: %d, loopbacks: %d", len(pairs)-loopbacks, loopbacks)
}

// execAll runs all scripts at once, since each waits for others.
func (t *Test) execAll(ctx context.Context, workers map[string]*worker, scripts map[string]string) map[string]fabric.Output {
	ctx, cancel := context.WithTimeout(ctx, fabric.RoundLimit)
	defer cancel()
	outputs := map[string]fabric.Output{}
	var mu sync.Mutex
	var group sync.WaitGroup
	for node, script := range scripts {
		group.Go(func() {
			text, err := t.exec(ctx, workers[node].name, script)
			mu.Lock()
			defer mu.Unlock()
			outputs[node] = fabric.Output{Text: text, Err: err}
		})
	}
	group.Wait()
	return outputs
}

func (t *Test) exec(ctx context.Context, pod, script string) (string, error) {
	options := &corev1.PodExecOptions{Container: containerName, Command: []string{"sh", "-c", script}, Stdout: true}
	target := t.api.CoreV1().RESTClient().Post().Namespace(t.Namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(t.config, http.MethodGet, target.String())
	if err != nil {
		return "", err
	}
	spdy, err := remotecommand.NewSPDYExecutor(t.config, http.MethodPost, target)
	if err != nil {
		return "", err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return "", err
	}
	var stdout boundedBuffer
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout}); err != nil {
		return "", err // The stream may still be writing.
	}
	return stdout.data.String(), nil
}

// boundedBuffer drops what comes after maxOutput.
type boundedBuffer struct{ data bytes.Buffer }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.data.Write(p[:min(len(p), maxOutput-b.data.Len())])
	return len(p), nil
}
