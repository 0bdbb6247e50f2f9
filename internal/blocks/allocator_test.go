package blocks_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/blocks"
)

func policyOf(name string, entry v1alpha1.Addresses) blocks.Policy {
	rule := v1alpha1.Rule{Name: "rails", Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceMacvlan, Addresses: []v1alpha1.Addresses{entry}}}
	return blocks.Policy{
		RDMAPolicy: &v1alpha1.RDMAPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{rule}}},
		Valid:      true,
	}
}

func parse[T any](t *testing.T, fields string) T {
	t.Helper()
	var value T
	err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), &value)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// clusterOf has one policy, and the nodes a, b and so on, each with the spec and status of its RDMANode.
func clusterOf(t *testing.T, entry string, nodes ...string) blocks.Cluster {
	t.Helper()
	c := blocks.Cluster{Now: time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)}
	c.Policies = []blocks.Policy{policyOf("p", parse[v1alpha1.Addresses](t, entry))}
	for i, fields := range nodes {
		node := parse[v1alpha1.RDMANode](t, fields)
		node.Name, node.ResourceVersion = string(rune('a'+i)), "1"
		c.Nodes = append(c.Nodes, blocks.Node{Name: node.Name})
		c.Records = append(c.Records, blocks.NewRecord(&node))
	}
	return c
}

// leader began its term in an empty cluster, and so has no writes of others to fear.
func leader(forgetAfter time.Duration) *blocks.Allocator {
	a := &blocks.Allocator{ForgetAfter: forgetAfter}
	a.Plan(blocks.Cluster{})
	return a
}

func expect(t *testing.T, plan blocks.Plan, want ...string) {
	t.Helper()
	var got []string
	for _, change := range plan.Changes {
		words := []string{string(change.Verb), change.Name}
		for _, block := range change.Blocks {
			words = append(words, block.String())
			for _, conflict := range block.Conflicts {
				words = append(words, "!"+conflict.String())
			}
		}
		if !change.GoneSince.IsZero() {
			words = append(words, "gone", change.GoneSince.Format("15:04"))
		}
		got = append(got, strings.Join(words, " "))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("changes (-want +got):\n%s", diff)
	}
}

func needs(cidr string, offset int64, size int) string {
	return fmt.Sprintf("needs: [{cidr: '%s', startOffset: %d, size: %d}]", cidr, offset, size)
}

const (
	small  = "cidrs: [10.0.0.0/24], perNode: 4"
	asks   = "status: {needs: [{cidr: 10.0.0.0/24, startOffset: 1, size: 4}]}"
	holds  = "spec: {blocks: [{cidr: 10.0.0.0/24, first: 10.0.0.1, last: 10.0.0.4}]}"
	served = holds + ", " + asks
)

func TestGrants(t *testing.T) {
	host := func(address string) string { return "ports: [{id: a, addresses: ['" + address + "']}]" }
	for name, tc := range map[string]struct {
		entry       string
		nodes, want []string
	}{
		"the lowest free block": {small, []string{asks, served, asks}, []string{"update a 10.0.0.5-10.0.0.8", "update c 10.0.0.9-10.0.0.12"}},
		"nothing at rest":       {small, []string{served, ""}, nil},
		"clear of the gateway":  {small + ", gatewayOffset: 3", []string{asks}, []string{"update a 10.0.0.4-10.0.0.7"}},
		"clear of hosts and their gateways": {
			small, []string{asks, "status: {ports: [{id: a, addresses: [10.0.0.4/24], gateways: [10.0.0.6]}]}"},
			[]string{"update a 10.0.0.7-10.0.0.10"},
		},
		"clear of a block of another subnet": {
			"cidrs: [10.0.0.0/16], perNode: 4", []string{served, "status: {" + needs("10.0.0.0/16", 1, 4) + "}"},
			[]string{"update b 10.0.0.5-10.0.0.8"},
		},
		"not a block that is only being removed": {small, []string{holds, asks}, []string{"update a", "update b 10.0.0.5-10.0.0.8"}},
		"up to the broadcast address": {
			"cidrs: [10.0.0.0/24], perNode: 4, startOffset: 251", []string{"status: {" + needs("10.0.0.0/24", 251, 4) + "}"},
			[]string{"update a 10.0.0.251-10.0.0.254"},
		},
		"not the broadcast address": {"cidrs: [10.0.0.0/24], perNode: 4, startOffset: 252", []string{"status: {" + needs("10.0.0.0/24", 252, 4) + "}"}, nil},
		"IPv6 with a large offset": {
			"cidrs: ['fd00::/48'], startOffset: 9223372036854775807", []string{"status: {" + needs("fd00::/48", 1<<63-1, 16) + "}"},
			[]string{"update a fd00::7fff:ffff:ffff:ffff-fd00::8000:0:0:e"},
		},
		"not another subnet": {small, []string{"status: {" + needs("10.1.0.0/24", 1, 4) + "}"}, nil},
		"not another size":   {small, []string{"status: {" + needs("10.0.0.0/24", 1, 200) + "}"}, nil},
		"not another offset": {small, []string{"status: {" + needs("10.0.0.0/24", 2, 4) + "}"}, nil},
		"the host's subnet": {
			"fromHost: true, gatewayOffset: 1", []string{"status: {" + needs("10.2.0.0/24", 1, 16) + ", " + host("10.2.0.2/24") + "}"},
			[]string{"update a 10.2.0.3-10.2.0.18"},
		},
		"not a subnet that the host is not in": {"fromHost: true", []string{"status: {" + needs("10.2.0.0/16", 1, 16) + ", " + host("10.2.0.2/24") + "}"}, nil},
		"not the host's other family":          {"fromHost: true", []string{"status: {" + needs("fd00::/64", 1, 16) + ", " + host("fd00::1/64") + "}"}, nil},
		"not a link-local subnet": {
			"fromHost: true, family: IPv6", []string{"status: {" + needs("fe80::/64", 1, 16) + ", " + host("fe80::1/64") + "}"}, nil,
		},
		"a block outlasts its policy":      {"cidrs: [10.9.0.0/24]", []string{served}, nil},
		"a host that turns up in a block":  {small, []string{served, "status: {" + host("10.0.0.3/24") + "}"}, []string{"update a 10.0.0.1-10.0.0.4 !10.0.0.3"}},
		"a gateway that moves into one":    {small + ", gatewayOffset: 1", []string{served}, []string{"update a 10.0.0.1-10.0.0.4 !10.0.0.1"}},
		"a block that cannot be read goes": {small, []string{"spec: {blocks: [{cidr: x, first: z, last: z}]}"}, []string{"update a"}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, leader(0).Plan(clusterOf(t, tc.entry, tc.nodes...)), tc.want...) })
	}
}

func TestNodeAddressesAndPodCIDRsAreKeptClear(t *testing.T) {
	c := clusterOf(t, small, asks)
	c.Nodes[0].PodCIDRs = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/26")}
	c.Nodes[0].Addresses = []netip.Addr{netip.MustParseAddr("10.0.0.65")}
	expect(t, leader(0).Plan(c), "update a 10.0.0.66-10.0.0.69")
}

func TestAnInvalidPolicyGrantsNothingAndTakesNothing(t *testing.T) {
	c := clusterOf(t, small, served, asks)
	c.Policies[0].Valid = false
	expect(t, leader(0).Plan(c))
}

func TestAGrantIsTakenUntilItsOutcomeShows(t *testing.T) {
	a := leader(0)
	expect(t, a.Plan(clusterOf(t, small, "", asks)), "update b 10.0.0.1-10.0.0.4")
	c := clusterOf(t, small, asks, asks)
	c.Records[0].Version = "2"
	expect(t, a.Plan(c), "update a 10.0.0.5-10.0.0.8", "update b 10.0.0.1-10.0.0.4")

	// b's plugin got in first, and has no need any more.
	c = clusterOf(t, small, asks, "", asks)
	c.Records[0].Version, c.Records[1].Version = "2", "3"
	expect(t, a.Plan(c), "update a 10.0.0.5-10.0.0.8", "update c 10.0.0.1-10.0.0.4")
}

func TestANewTermFirstReplacesWhatTheLastMayYetWriteTo(t *testing.T) {
	stranger := "status: {" + needs("10.7.0.0/24", 1, 4) + "}"
	expect(t, new(blocks.Allocator).Plan(clusterOf(t, small, served, stranger)))

	a, c := new(blocks.Allocator), clusterOf(t, small, served, stranger, asks)
	expect(t, a.Plan(c), "update b", "update c")
	c = clusterOf(t, small, served, stranger, asks)
	c.Records[2].Version = "2"
	expect(t, a.Plan(c), "update b")
	c.Records[1].Version = "3"
	expect(t, a.Plan(c), "update c 10.0.0.5-10.0.0.8")
}

func TestNodesComeAndGo(t *testing.T) {
	const gone = "spec: {goneSince: '2030-01-01T11:00:00Z', blocks: [{cidr: 10.0.0.0/24, first: 10.0.0.5, last: 10.0.0.8}]}, " + asks
	c := clusterOf(t, small, served, gone, asks)
	expect(t, leader(time.Minute).Plan(c), "update b 10.0.0.5-10.0.0.8", "update c 10.0.0.9-10.0.0.12")

	c.Nodes = []blocks.Node{{Name: "new"}, {Name: "windows", Labels: map[string]string{"kubernetes.io/os": "windows"}}}
	expect(t, leader(0).Plan(c), "create new", "update a 10.0.0.1-10.0.0.4 gone 12:00", "delete c")
	expect(t, leader(time.Hour).Plan(c), "create new", "update a 10.0.0.1-10.0.0.4 gone 12:00", "delete b", "delete c")
	if due := leader(2 * time.Hour).Plan(c).Due; !due.Equal(c.Now.Add(time.Hour)) {
		t.Errorf("the next one is due at %s", due)
	}
}

func TestAShortageNamesWhoWaitsAndWhoIsGone(t *testing.T) {
	const asks = "status: {needs: [{cidr: 10.0.0.0/29, startOffset: 1, size: 3}]}"
	c := clusterOf(t, "cidrs: [10.0.0.0/29], perNode: 3", "spec: {blocks: [{cidr: 10.0.0.0/29, first: 10.0.0.1, last: 10.0.0.3}]}, "+asks, asks, asks, asks)
	c.Nodes = c.Nodes[1:]
	summary := leader(0).Plan(c).Summaries["p"]
	if len(summary.Shortages) != 1 {
		t.Fatalf("the summary is %+v", summary)
	}
	s := summary.Shortages[0]
	if got := fmt.Sprint(summary.Nodes, summary.Blocks, s.CIDR, s.Nodes, s.Gone); got != "1 1 10.0.0.0/29 [c d] [a]" {
		t.Errorf("got %s", got)
	}
}

func TestAPolicyIsValidExactlyIfItsFirstNodeGetsABlock(t *testing.T) {
	for _, cidr := range []string{"10.0.0.0/29", "10.0.0.0/30", "fd00::/125"} {
		for n := range 8 * 8 * 3 {
			offset, size, gateway := 1+n%8, 1+n/8%8, []string{"", ", gatewayOffset: 2", ", gatewayOffset: -2"}[n/64]
			entry := fmt.Sprintf("cidrs: ['%s'], startOffset: %d, perNode: %d%s", cidr, offset, size, gateway)
			c := clusterOf(t, entry, "status: {"+needs(cidr, int64(offset), size)+"}")
			err, granted := c.Policies[0].Validate(), len(leader(0).Plan(c).Changes) > 0
			if granted != (err == nil) {
				t.Errorf("{%s}: granted is %t, and validation says %v", entry, granted, err)
			}
		}
	}
}
