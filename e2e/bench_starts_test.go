//go:build e2e && bench

package e2e

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/bench"
)

const (
	startRounds = 30
	// A budget ends a comparison early on a slow machine. Five of single pods and one of bursts have 40 minutes in all.
	startBudget = 6 * time.Minute
	burstBudget = 10 * time.Minute
)

// arm is one kind of pod in a comparison, with its samples.
type arm struct {
	name    string
	options []rig.PodOption
	// seconds are from the pods' creation until all run. pluginMS is the plugin's time in Prepare and attach.
	seconds, pluginMS []float64
	warned            int
}

// claiming is an arm whose pods have devices of a class.
func claiming(ns rig.Namespace, name, class string, count int, options ...rig.PodOption) *arm {
	GinkgoHelper()
	template := strings.ReplaceAll(name, " ", "-")
	ns.Apply(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: %s},
  spec: {spec: {devices: {requests: [{name: it, exactly: {deviceClassName: %s, count: %d}}]}}}}`, template, class, count))
	return &arm{name: name, options: append(options, rig.WithTemplate(template))}
}

// baselines are pods with no claim, and pods whose driver does nothing, which is the limit for any driver.
func baselines(ns rig.Namespace, options ...rig.PodOption) (none, idle *arm) {
	GinkgoHelper()
	return &arm{name: "no claim", options: options}, claiming(ns, "a driver that does nothing", gpuDriver, 1, options...)
}

// compare starts the arms' pods in turn, and each round with another arm. The first round only warms the emulator up,
// and has one pod.
func compare(ns rig.Namespace, node rig.Node, rounds, pods int, arms ...*arm) {
	GinkgoHelper()
	end := time.Now().Add(startBudget)
	if pods > 1 {
		end = time.Now().Add(burstBudget)
	}
	spent := pluginSeconds(node)
	for round := 0; round <= rounds && time.Now().Before(end); round++ {
		for i := range arms {
			a := arms[(round+i)%len(arms)]
			prefix := fmt.Sprintf("pod-%d-%d-", round, i)
			time.Sleep(spread(round))
			count := pods
			if round == 0 {
				count = 1
			}
			seconds := timeStarts(ns, node, prefix, count, a.options)
			warned := warnedPods(ns, prefix)
			ns.Empty()
			before := spent
			spent = pluginSeconds(node)
			if round > 0 {
				a.seconds = append(a.seconds, seconds)
				a.pluginMS = append(a.pluginMS, 1000*(spent-before))
				a.warned += warned
			}
		}
	}
}

// spread is the pause before a round's starts. Kubelet looks at its containers once a second, and a deletion ends at one
// of those looks. So a fixed pause would round all starts up alike, and hide or magnify a difference.
func spread(round int) time.Duration {
	const tidying = 500 * time.Millisecond
	_, share := math.Modf(float64(round) * math.Phi)
	return tidying + time.Duration(share*float64(time.Second))
}

// timeStarts measures from the creation of pods until the API server shows all of them running.
func timeStarts(ns rig.Namespace, node rig.Node, prefix string, count int, options []rig.PodOption) float64 {
	GinkgoHelper()
	config := *rig.Config
	config.Timeout = 0 // It would end the watch before a burst has started.
	events, err := kubernetes.NewForConfigOrDie(&config).CoreV1().Pods(string(ns)).Watch(rig.Ctx, metav1.ListOptions{})
	next := stamped(events, err)
	defer events.Stop()
	start := time.Now()
	for i := range count {
		ns.CreatePod(fmt.Sprint(prefix, i), node, options...)
	}
	running := map[string]bool{}
	end := next(func(e watch.Event) bool {
		pod, ok := e.Object.(*corev1.Pod)
		if ok && pod.Status.Phase == corev1.PodRunning {
			running[pod.Name] = true
		}
		return len(running) == count
	})
	return end.Sub(start).Seconds()
}

func warnedPods(ns rig.Namespace, prefix string) int {
	GinkgoHelper()
	pods := map[string]bool{}
	for _, warning := range listWarnings(ns) {
		if pod, _, _ := strings.Cut(warning, ":"); strings.HasPrefix(pod, prefix) {
			GinkgoWriter.Println(warning)
			pods[pod] = true
		}
	}
	return len(pods)
}

// pluginSeconds is how long a node's plugin has spent in Prepare and attach so far.
func pluginSeconds(node rig.Node) (total float64) {
	GinkgoHelper()
	for _, m := range scrape(node)["dra_rdma_operation_duration_seconds"].GetMetric() {
		if slices.Contains([]string{"prepare", "attach"}, m.GetLabel()[0].GetValue()) {
			total += m.GetHistogram().GetSampleSum()
		}
	}
	return total
}

var stepDone = regexp.MustCompile(`"Step done" step="([^"]+)" took="([^"]+)"`)

// reportSteps gives the time of each kind of step in the attaches since then, from the plugin's log.
func reportSteps(node rig.Node, since time.Time, name string, steps ...string) {
	GinkgoHelper()
	log := runKubectl("logs", "--namespace", "dra-driver-rdma", node.AwaitPlugin().Name, "--since-time", since.Format(time.RFC3339))
	took := map[string][]float64{}
	for _, match := range stepDone.FindAllStringSubmatch(log, -1) {
		duration, err := time.ParseDuration(match[2])
		Expect(err).NotTo(HaveOccurred())
		took[match[1]] = append(took[match[1]], 1000*duration.Seconds())
	}
	for _, step := range steps {
		bench.Figure{Name: "One step of " + name + ": " + step, Unit: "ms", Values: took[step]}.Report(GinkgoTB())
	}
}

func (a *arm) reportAgainst(baseline *arm, atMost float64) {
	bench.Figure{
		Name: "Pod start: " + a.name, Unit: "s", Values: a.seconds, Against: baseline.name, Baseline: baseline.seconds, AtMost: &atMost,
	}.Report(GinkgoTB())
}

func (a *arm) reportOwnPart() {
	bench.Figure{Name: "The plugin's part: " + a.name, Unit: "ms", Values: a.pluginMS}.Report(GinkgoTB())
	a.reportWarnings(1)
}

// reportWarnings takes the number of pods in a round.
func (a *arm) reportWarnings(pods int) {
	name := fmt.Sprintf("Starts with a Warning, of %d: %s", pods*len(a.seconds), a.name)
	bench.Figure{Name: name, Unit: "pods", Values: []float64{float64(a.warned)}, AtMost: new(0.0)}.Report(GinkgoTB())
}

// compareWithBaselines is for a claim that does more than share a device.
func compareWithBaselines(ns rig.Namespace, node rig.Node, name, class string, options ...rig.PodOption) {
	GinkgoHelper()
	none, idle := baselines(ns, options...)
	ours := claiming(ns, name, class, 1, options...)
	compare(ns, node, startRounds, 1, none, idle, ours)
	ours.reportAgainst(idle, 1.15)
	ours.reportAgainst(none, 1.25)
	ours.reportOwnPart()
}

// vlanPool gives one NIC 16 shares, each with an interface of its own.
func vlanPool(node rig.Node) {
	GinkgoHelper()
	policyOn(node, fmt.Sprintf("rules: [{name: vlan, pool: vlan, shares: 16, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [%s], $IPAM}}]",
		node.NICs()[0].Netdev, "100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115"))
}

var _ = Describe("Pods are started in turn", Label("bench"), func() {
	var node rig.Node
	BeforeEach(func() { node = rig.Nodes[0] })

	It("with a shared device, and with two rails", func() {
		policyOn(node, `rails: {accelerators: [{vendor: "1234", deviceID: "11e8"}]}`)
		Eventually(func() rig.Offers { return node.Offers().Where("type", "rail") }).Should(HaveLen(2))
		installGPUDriver([]rig.Node{node})
		ns := rig.NewNamespace()
		ns.Apply("{apiVersion: dra.rdma/v1alpha1, kind: AffinityClaimTemplate, metadata: {name: two-rails}, spec: {count: 2}}")
		Eventually(ns.Get).WithArguments("two-rails", &resourceapi.ResourceClaimTemplate{}).Should(Succeed())
		_, idle := baselines(ns)
		ours := []*arm{claiming(ns, "shared", rig.Driver, 1), {name: "two shared rails", options: []rig.PodOption{rig.WithTemplate("two-rails")}}}
		compare(ns, node, startRounds, 1, idle, ours[0], ours[1])
		for _, a := range ours {
			a.reportAgainst(idle, 1.05)
			a.reportOwnPart()
		}
	})

	It("with an interface of their own", func() {
		vlanPool(node)
		installGPUDriver([]rig.Node{node})
		ns := rig.NewNamespace()
		start := time.Now()
		compareWithBaselines(ns, node, "own interface", awaitPool(ns, node, "vlan", 16).Class)
		reportSteps(node, start, "own interface", "create interface", "address interface", "wait for GID", "open rxe socket", "wait for port")
	})

	It("with an isolated device", func() {
		rig.SetExclusive(node)
		installGPUDriver([]rig.Node{node})
		compareWithBaselines(rig.NewNamespace(), node, "isolated", v1alpha1.ClassIsolated)
	})

	It("with the rail of their GPU", func() {
		policyOn(node, followGPUs)
		awaitTickets(node, "Shared")
		installGPUDriver([]rig.Node{node})
		installDevicePlugin(node)
		compareWithBaselines(rig.NewNamespace(), node, "following a gpu", v1alpha1.ClassFollow, withGPUs(1))
	})

	It("sixteen at once", func() {
		vlanPool(node)
		ns := rig.NewNamespace()
		none, ours := &arm{name: "no claim"}, claiming(ns, "16 with interfaces at once", awaitPool(ns, node, "vlan", 16).Class, 1)
		compare(ns, node, rounds, 16, none, ours)
		ours.reportAgainst(none, 1.3)
		ours.reportWarnings(16)
	})

	It("with one interface, and with eight", func() {
		rig.SetExclusive(node)
		policyOn(node, "softRoCE: {match: [{functions: [VF]}]}\nrules: [{name: vf, pool: vf, match: {functions: [VF]}, interface: {mode: Move, $IPAM}}]")
		node.MakeVFs("pf0", 4, false)
		node.MakeVFs("pf1", 4, false)
		ns := rig.NewNamespace()
		class := awaitPool(ns, node, "vf", 8).Class
		one, eight := claiming(ns, "one interface", class, 1), claiming(ns, "eight interfaces", class, 8)
		start := time.Now()
		compare(ns, node, rounds, 1, one, eight)
		bench.Figure{
			Name: "The plugin's part: " + eight.name, Unit: "ms", Values: eight.pluginMS, Against: one.name, Baseline: one.pluginMS, AtMost: new(3.0),
		}.Report(GinkgoTB())
		eight.reportWarnings(1)
		reportSteps(node, start, "an isolated VF, of one or eight",
			"delete host's soft device", "move interface", "address interface", "create pod's soft device", "move device", "wait for GID", "wait for port")
	})
})
