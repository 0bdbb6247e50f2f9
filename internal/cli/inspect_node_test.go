package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// sentReport is a host's report as it arrives from a plugin.
func sentReport(t *testing.T, host *testhost.Host) *nodereport.Node {
	scanned := host.Scan()
	sent := nodereport.FromPlan(host.Root, offer.Build(offer.Input{Node: "worker", Host: scanned}), nil)
	sent.Source = &nodereport.Source{Host: scanned, Labels: map[string]string{"gpu": "h100", "role": ""}}
	wire, err := json.Marshal(sent)
	received := &nodereport.Node{}
	if err == nil {
		err = json.Unmarshal(wire, received)
	}
	if err != nil {
		t.Fatal(err)
	}
	return received
}

// inspectWith takes the text of a policy file, or none.
func inspectWith(policy, format string) (c *inspectCommand, stdout, stderr *bytes.Buffer) {
	streams, stdin, stdout, stderr := genericiooptions.NewTestIOStreams()
	c = &inspectCommand{IOStreams: streams, output: &outputFormat{value: format}}
	if policy != "" {
		c.policyPath = "-"
		stdin.WriteString(policy)
	}
	return c, stdout, stderr
}

const twoPolicies = `
{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: other}, spec: {priority: 9, nodeSelector: {matchLabels: {gpu: a100}}}}
---
apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata: {name: mine}
spec:
  nodeSelector: {matchLabels: {gpu: h100}}
  rules: [{name: spare, access: None, match: {netdevs: [rail1, ib1, rdma1]}}, {name: rest, access: Dedicated}]`

func TestANodeLooksFromOutsideAsItDoesFromInside(t *testing.T) {
	machines := map[string]*testhost.Machine{
		"p4d": testhost.P4d(), "gb200": testhost.GB200(), "azure": testhost.Azure(),
		"VFs in pods": testhost.SRIOVInUse(), "one NIC": scriptHosts["one-nic"](),
	}
	for name, m := range machines {
		t.Run(name, func(t *testing.T) {
			host := testhost.Write(t, m)
			for _, policy := range []string{"", twoPolicies} {
				inside, want, _ := inspectWith(policy, "json")
				inside.root, inside.nodeLabels, inside.labelsKnown = host.Root, "gpu=h100", true
				outside, got, _ := inspectWith(policy, "json")
				if err := inside.run(); err != nil {
					t.Fatal(err)
				}
				if err := outside.showNode("worker", sentReport(t, host)); err != nil {
					t.Fatal(err)
				}
				rest, named := strings.CutPrefix(got.String(), "{\n  \"node\": \"worker\",")
				if !named || "{"+rest != want.String() || strings.Contains(rest, `"policy": "mine"`) != (policy != "") {
					t.Errorf("from outside:\n%s\nfrom inside:\n%s", got, want)
				}
			}
		})
	}
}

func TestANodeWithAnOlderPlugin(t *testing.T) {
	old := sentReport(t, testhost.Write(t, testhost.Switched(2)))
	old.Source, old.Version = nil, "v0.1.0"
	for i, gpu := range old.GPUs {
		old.GPUs[i] = nodereport.GPU{Address: gpu.Address, NUMA: gpu.NUMA, Rail: gpu.Rail}
		old.Devices[i].Grants = nil
	}
	c, stdout, stderr := inspectWith("", "table")
	err := c.showNode("worker", old)
	if err != nil || !strings.Contains(stdout.String(), "0000:1b:00.0  mlx5_1") || !strings.Contains(stderr.String(), "too old to tell distances") {
		t.Errorf("got %v and:\n%s%s", err, stdout, stderr)
	}
	c, _, _ = inspectWith(twoPolicies, "table")
	err = c.showNode("worker", old)
	if err == nil || !strings.Contains(err.Error(), "(version v0.1.0) is too old for --policy") {
		t.Errorf("got %v", err)
	}
}
