package doccheck

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// yamlOf returns a page's first YAML block.
func yamlOf(t *testing.T, path string) []byte {
	t.Helper()
	blocks := parsePage(path, read(t, path)).blocks
	first := slices.IndexFunc(blocks, func(b block) bool { return b.language == "yaml" })
	if first < 0 {
		t.Fatalf("%s has no YAML", path)
	}
	return []byte(blocks[first].text)
}

// expectEightRails previews a policy on a machine with eight GPUs, each with one NIC, which must be shared.
func expectEightRails(t *testing.T, machine *testhost.Machine, policy []byte) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(file, policy, 0o600))
	output := runCLI(t, "inspect", "--root", testhost.Write(t, machine).Root, "--policy", file, "-o", "json",
		"--node-labels", "node.kubernetes.io/instance-type=Standard_ND96isr_H100_v5")
	var report struct {
		Devices []struct {
			Offers []struct{ Type, Access, Rule string }
		}
		Rails []struct{ Distance string }
	}
	must(t, json.Unmarshal([]byte(output), &report))
	shared := map[int]bool{}
	for i, device := range report.Devices {
		for _, offer := range device.Offers {
			if offer.Type == "single" && offer.Access == "Shared" && offer.Rule == "fabric" {
				shared[i] = true
			}
		}
	}
	near := 0
	for _, rail := range report.Rails {
		if rail.Distance == "switch" {
			near++
		}
	}
	if len(shared) != 8 || near != 8 {
		t.Errorf("%d NICs are shared, and %d rails are on their GPU's switch:\n%s", len(shared), near, output)
	}
}

func TestInfiniBandSetUp(t *testing.T) {
	expectEightRails(t, testhost.MI300X(), yamlOf(t, "docs/setup-infiniband.md"))
}

func TestCloudSetUp(t *testing.T) {
	var values struct {
		Policies map[string]v1alpha1.RDMAPolicySpec
	}
	must(t, yaml.Unmarshal(yamlOf(t, "docs/setup-cloud.md"), &values))
	var policy v1alpha1.RDMAPolicy
	policy.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("RDMAPolicy"))
	policy.Name = "azure"
	policy.Spec = values.Policies["azure"]
	policy.Spec.Rails.Topology = testhost.AzureTopology()
	document, err := yaml.Marshal(policy)
	must(t, err)
	expectEightRails(t, testhost.Azure(), document)
}

// The e2e specs run the example, so the page must show the same policy.
func TestRoCESetUp(t *testing.T) {
	example := read(t, "deployments/examples/policy-roce-rails.yaml")
	want, err := yaml.YAMLToJSON([]byte(example))
	must(t, err)
	got, err := yaml.YAMLToJSON(yamlOf(t, "docs/setup-roce.md"))
	must(t, err)
	if string(got) != string(want) {
		t.Errorf("the page has %s, and the example %s", got, want)
	}
}
