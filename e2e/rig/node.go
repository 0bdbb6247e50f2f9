//go:build e2e

package rig

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Node is a worker's name.
type Node string

// Try runs a shell script on the node as root, and returns its trimmed output.
// The script stops at the first command that fails.
func (n Node) Try(script string) (string, error) {
	out, err := n.run(script)
	return strings.TrimSpace(out.text.String()), err
}

// Run is Try for a script that must succeed.
func (n Node) Run(script string) string {
	GinkgoHelper()
	out, _ := n.RunTimed(script)
	return out
}

// RunTimed also tells when the last of the output arrived, which is how a script marks a moment.
func (n Node) RunTimed(script string) (string, time.Time) {
	GinkgoHelper()
	out, err := n.run(script)
	Expect(err).NotTo(HaveOccurred())
	return strings.TrimSpace(out.text.String()), out.last
}

func (n Node) run(script string) (*output, error) {
	ctx, cancel := context.WithTimeout(Ctx, Patience)
	defer cancel()
	var stdout output
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "bash", "-c", nodeCommand+` "$@"`, "bash", string(n), "set -e\n"+script)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return &stdout, fmt.Errorf("on %s, %q: %w\n%s%s", n, script, err, &stdout.text, &stderr)
	}
	return &stdout, nil
}

type output struct {
	text bytes.Buffer
	last time.Time
}

func (o *output) Write(p []byte) (int, error) {
	o.last = time.Now()
	return o.text.Write(p)
}

// Service does "start", "stop" or "restart" to "kubelet" or "containerd".
func (n Node) Service(action, name string) {
	GinkgoHelper()
	n.Run(fmt.Sprintf("if [ -d /run/systemd/system ]; then systemctl %[1]s %[2]s; else sv -w 60 %[1]s %[2]s; fi", action, name))
}

// RestartKubelet returns once the new kubelet has registered the plugin.
func (n Node) RestartKubelet() {
	GinkgoHelper()
	n.Service("restart", "kubelet")
	Eventually(func() (string, error) {
		metrics, err := Clientset.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", string(n), "proxy/metrics").DoRaw(Ctx)
		return strings.Join(grep(string(metrics), "plugin_manager_total_plugins{"), "\n"), err
	}).Should(MatchRegexp(`dra\.rdma.*actual_state_of_world`))
}

// Reboot returns once the node has booted and its plugin is ready.
func (n Node) Reboot() {
	GinkgoHelper()
	plugin := n.AwaitPlugin()
	// The delay lets the command return before its connection dies.
	n.Run("setsid sh -c 'sleep 1; reboot' </dev/null >/dev/null 2>&1 &")
	n.awaitNewPlugin(plugin)
}

// SetExclusive reboots nodes into exclusive RDMA netns mode, and back afterwards.
// That takes minutes, so call it from the BeforeAll of all the specs that need it.
func SetExclusive(nodes ...Node) {
	GinkgoHelper()
	switchTo := func(mode, script string) {
		Each(nodes, func(n Node) {
			n.Run(script)
			n.Reboot()
			Expect(n.Run("rdma system")).To(ContainSubstring("netns " + mode))
		})
	}
	RestoreOffers()
	DeferCleanup(switchTo, "shared", "rm -f /etc/modprobe.d/rdma.conf")
	switchTo("exclusive", "echo options ib_core netns_mode=0 >/etc/modprobe.d/rdma.conf")
}

// MakeVFs gives a lab node's "pf0" or "pf1" VFs named like pf0v0, and with rxe
// set, a Soft-RoCE device like rxe_pf0v0 on each.
func (n Node) MakeVFs(pf string, count int, rxe bool) {
	GinkgoHelper()
	DeferCleanup(func() { n.Run("lab-vfs " + pf + " 0") })
	script := fmt.Sprintf("lab-vfs %s %d", pf, count)
	if rxe {
		script += " rxe"
	}
	n.Run(script)
}

// SetCarrier plugs or pulls the cable of a lab node's NIC.
func (n Node) SetCarrier(netdev string, on bool) {
	GinkgoHelper()
	if on {
		n.Run("lab-carrier " + netdev + " on")
		return
	}
	DeferCleanup(n.SetCarrier, netdev, true)
	n.Run("lab-carrier " + netdev + " off")
}

// NIC is an RDMA device of a node. One without a PCI address has the Subnet of its IPv4 address instead.
type NIC struct{ Device, Netdev, PCIAddress, Subnet string }

// attribute is one that tells the NIC's offers from the node's others.
func (nic NIC) attribute() (name, value string) {
	if nic.PCIAddress == "" {
		return "fabric", nic.Subnet
	}
	return "pciAddress", nic.PCIAddress
}

// NICs lists the node's Soft-RoCE devices, by name. A node also sees those of its pods, and of other nodes on its
// kernel, but their GUIDs are not made from the MAC address of its own interface.
func (n Node) NICs() []NIC {
	GinkgoHelper()
	var nics []NIC
	for line := range strings.Lines(n.Run(`for d in /sys/class/infiniband/*; do
		read -r netdev <$d/parent && [ -e /sys/class/net/$netdev ] || continue
		read -r guid <$d/node_guid; read -r mac </sys/class/net/$netdev/address
		guid=${guid//:} mac=${mac//:}
		[ ${guid:2:4}${guid:10} = ${mac:2} ] || continue
		pci=$(readlink -f /sys/class/net/$netdev | grep -oE '[0-9a-f]{4}:..:..\..' | tail -n 1)
		echo ${d##*/},$netdev,$pci,$([ "$pci" ] || ip route show dev $netdev proto kernel | cut -d' ' -f1)
	done`)) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		nics = append(nics, NIC{Device: fields[0], Netdev: fields[1], PCIAddress: fields[2], Subnet: fields[3]})
	}
	return nics
}

// AwaitPlugin returns the node's plugin pod, once there is just one and it is ready.
func (n Node) AwaitPlugin() *corev1.Pod {
	GinkgoHelper()
	return n.awaitNewPlugin(nil)
}

// SignalPlugin sends a signal such as "STOP" or "CONT" to the plugin's process.
func (n Node) SignalPlugin(signal string) {
	GinkgoHelper()
	pods, err := n.pluginPods()
	Expect(err).NotTo(HaveOccurred())
	Expect(pods).To(HaveLen(1))
	n.Run(fmt.Sprintf(`kill -%s $(for pid in $(pgrep -x rdma-plugin); do grep -qa POD_UID=%s /proc/$pid/environ && echo $pid; done)`,
		signal, pods[0].UID))
}

// KillPlugin does kill -9, and returns once the plugin is ready again. The
// kubelet waits longer after each kill of one pod; ReplacePlugin resets that.
func (n Node) KillPlugin() {
	GinkgoHelper()
	plugin := n.AwaitPlugin()
	n.SignalPlugin("KILL")
	n.awaitNewPlugin(plugin)
}

// ReplacePlugin deletes the plugin's pod, and returns once the next is ready.
func (n Node) ReplacePlugin() {
	GinkgoHelper()
	plugin := n.AwaitPlugin()
	Expect(Client.Delete(Ctx, plugin)).To(Succeed())
	n.awaitNewPlugin(plugin)
}

func (n Node) awaitNewPlugin(old *corev1.Pod) (plugin *corev1.Pod) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		pods, err := n.pluginPods()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(pods).To(HaveLen(1), "number of plugin pods on %s", n)
		plugin = &pods[0]
		statuses := plugin.Status.ContainerStatuses
		g.Expect(statuses).To(HaveExactElements(HaveField("Ready", true)), "the plugin on %s is not ready", n)
		if old != nil {
			g.Expect(statuses[0].ContainerID).NotTo(Equal(old.Status.ContainerStatuses[0].ContainerID), "the plugin on %s has not restarted", n)
		}
	}).WithTimeout(2 * Patience).Should(Succeed())
	return plugin
}

func (n Node) pluginPods() ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := Client.List(Ctx, &pods, client.MatchingFields{"spec.nodeName": string(n)},
		client.MatchingLabels{"app.kubernetes.io/name": "dra-driver-rdma", "app.kubernetes.io/component": "plugin"})
	return pods.Items, err
}

func grep(text, substring string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		if strings.Contains(line, substring) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}
