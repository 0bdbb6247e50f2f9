package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// The host has one NIC, so the number of offers tells which of these is in force.
const (
	nothing  = 0
	defaults = 8

	two         = "rules: [{name: r, shares: 2}]"
	three       = "rules: [{name: r, shares: 3}]"
	invalid     = `rails: {topology: "<system"}`
	badSelector = "nodeSelector: {matchExpressions: [{key: a, operator: in}]}"
)

type keeperTest struct {
	*testing.T
	dir    string
	host   *inventory.Host
	keeper *policyKeeper
	serial int64
}

func newKeeperTest(t *testing.T) *keeperTest {
	m := testhost.Server()
	m.Add(testhost.InfiniBand("0000:3b:00.0", testhost.Place{}, "mlx5_0", "ib0", 200))
	k := &keeperTest{T: t, dir: t.TempDir(), host: testhost.Scan(t, m)}
	k.restart()
	return k
}

func (k *keeperTest) must(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *keeperTest) restart() {
	store, err := checkpoint.Open(k.dir)
	k.must(err)
	k.keeper = &policyKeeper{store: store}
}

// expect applies policies named p0, p1 and so on to a node with the label pool=gpu.
func (k *keeperTest) expect(offers int, problem string, specs ...string) {
	k.Helper()
	var objects []*unstructured.Unstructured
	for i, spec := range specs {
		object := &unstructured.Unstructured{}
		k.must(yaml.Unmarshal(fmt.Appendf(nil, "{kind: RDMAPolicy, metadata: {name: p%d}, spec: {%s}}", i, spec), object))
		k.serial++
		object.SetUID(types.UID(object.GetName()))
		object.SetGeneration(k.serial)
		objects = append(objects, object)
	}
	k.keeper.update(k.Context(), objects, map[string]string{"pool": "gpu"})
	k.must(k.keeper.save(k.Context()))
	got := len(offer.Build(offer.Input{Host: k.host, Policy: k.keeper.inForce}).Offers)
	message := fmt.Sprint(k.keeper.problem)
	if got != offers || (k.keeper.problem == nil) != (problem == "") || !strings.Contains(message, problem) || len(message) > 8<<10 {
		k.Errorf("%d offers and the problem %.300q; want %d and %q", got, message, offers, problem)
	}
}

func TestABadPolicyNeverOpensANode(t *testing.T) {
	var labels []string
	for i := range 20_000 {
		labels = append(labels, fmt.Sprintf(`"bad label %d": x`, i))
	}
	for problem, bad := range map[string]string{
		"spec.rails.topology":                   invalid,
		"spec.nodeSelector.matchExpressions[0]": badSelector,
		"spec.nodeSelector.matchLabels":         "nodeSelector: {matchLabels: {" + strings.Join(labels, ", ") + "}}",
		`unknown field "spec.rules[0].tenants"`: "rules: [{name: r, tenants: [a]}]",
		"spec.rules[0].memlock":                 `rules: [{name: r, memlock: "1e-999999999"}]`,
	} {
		t.Run(problem, func(t *testing.T) {
			k := newKeeperTest(t)
			k.expect(defaults, "")
			k.expect(nothing, problem, bad)
			k.restart()
			k.expect(nothing, problem, bad)
			k.expect(2, "", two)
			k.expect(2, problem, bad)
			k.restart()
			k.expect(2, problem, bad)
			k.expect(defaults, "")
		})
	}
}

func TestABadPolicyForOtherNodesChangesNothing(t *testing.T) {
	k := newKeeperTest(t)
	const elsewhere = "priority: 9, nodeSelector: {matchLabels: {pool: cpu}"
	k.expect(2, "", two, elsewhere+"}, "+invalid)
	k.expect(3, "", three, elsewhere+", matchExpressions: [{key: a, operator: in}]}")
}

func TestTheLastGoodPolicyKeepsItsNodeThroughATypo(t *testing.T) {
	k := newKeeperTest(t)
	k.expect(2, "", two)
	k.expect(2, "spec.nodeSelector", "nodeSelector: {matchLabels: {pool: gpuu}, matchExpressions: [{key: a, operator: in}]}")
}

func TestAStoredPolicyWithUnknownFieldsIsNotUsed(t *testing.T) {
	k := newKeeperTest(t)
	const newer = `{"version": 1, "data": {"name": "p0", "spec": {"rules": [{"name": "r", "tenants": ["a"]}]}}}`
	k.must(os.WriteFile(filepath.Join(k.dir, policyFile), []byte(newer), 0o600))
	k.expect(nothing, "unknown field", "rules: [{name: r, tenants: [a]}]")
}
