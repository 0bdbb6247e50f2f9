package offer

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/attributes.md")

func TestAttributeReferenceIsCurrent(t *testing.T) {
	const path, end = "../../docs/attributes.md", "<!-- end of generated table -->"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want := string(page)
	for start, standard := range map[string]bool{"<!-- generated: own -->\n": false, "<!-- generated: other -->\n": true} {
		table := "| Attribute | Type | Meaning |\n|---|---|---|\n"
		for _, a := range attributes {
			if strings.Contains(a.name, "/") == standard {
				table += fmt.Sprintf("| `%s` | %s | %s |\n", a.name, a.kind, a.doc)
			}
		}
		before, rest, _ := strings.Cut(want, start)
		_, after, found := strings.Cut(rest, end)
		if !found {
			t.Fatalf("%s lacks the lines %q and %q", path, start, end)
		}
		want = before + start + table + end + after
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(string(page), want); diff != "" {
		t.Errorf("run \"go test ./internal/offer -run AttributeReference -update\" (-page +code):\n%s", diff)
	}
}

func TestAttributesOfASingleAndARail(t *testing.T) {
	in := input(t, testhost.Switched(2), "devicePlugin: {resourceName: rdma/hca}, shares: 1")
	in.Subnets = map[netip.Addr]string{netip.MustParseAddr("10.1.0.1"): "10.1.0.0/16"}
	p := wantOffers(t, in, "mlx5_0#0 mlx5_1#0 rail0:mlx5_0 rail1:mlx5_1")
	want := map[string]any{
		"type": "single", "access": "Shared", "pool": "", "slot": 0, "healthy": true, "degraded": "", "portState": "Active", "linkLayer": "Ethernet",
		"rateGbps": 400, "function": "PF", "pciAddress": "0000:1c:00.0", "pf": "", "vfIndex": -1, "pciID": "15b3:1021",
		"kernelDriver": "mlx5_core", "gid": "routable", "roceVersion": 2, "fabric": "10.1.0.0/16", "rdmaCM": true, "devx": "unknown",
		"nicCount": 1, "rail": -1, "railCount": -1, "gpu": "", "distance": "",
		PCIBusID: "0000:1c:00.0", PCIeRoot: "pci0000:18", NUMANode: 1, MultusDeviceID: "0000:1c:00.0", MultusResourceName: "rdma/hca",
	}
	if diff := cmp.Diff(want, values(p, p.Offers[1])); diff != "" {
		t.Errorf("single (-want +got):\n%s", diff)
	}
	want["type"], want["slot"], want["rail"], want["railCount"], want["distance"] = "rail", -1, 1, 2, "switch"
	want["gpu"], want[PCIBusID] = "0000:1b:00.0", "0000:1b:00.0"
	if diff := cmp.Diff(want, values(p, p.Offers[3])); diff != "" {
		t.Errorf("rail (-want +got):\n%s", diff)
	}
}

func TestOfferOfSeveralNICsGivesTheWorstValue(t *testing.T) {
	m := nics(1, 16)
	m.Add(testhost.RoCE(testhost.Address(0x81), testhost.OnRootPort(0x80, 1), "mlx5_1", "ens1", 25)).Devices[0].SetState(inventory.Init)
	p := Build(input(t, m, "access: Shared, bundle: true"))
	got := values(p, p.Offers[0])
	for name, want := range map[string]any{
		"type": "bundle", "nicCount": 2, "healthy": false, "portState": "Init", "rateGbps": 25, "gid": "link-local",
		"linkLayer": "Ethernet", "pciAddress": "", PCIBusID: nil, PCIeRoot: nil, NUMANode: nil, MultusDeviceID: nil,
	} {
		if got[name] != want {
			t.Errorf("%s is %v, want %v", name, got[name], want)
		}
	}
}

// A selector on a missing attribute, or on one of another type, aborts the whole allocation.
func TestOwnAttributesAreAlwaysThere(t *testing.T) {
	if len(attributes)+1 > resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice {
		t.Errorf("%d attributes and a capacity are too many", len(attributes))
	}
	for name, m := range allMachines() {
		p := Build(input(t, m, ""))
		for _, o := range p.Offers {
			got := values(p, o)
			for _, a := range attributes {
				if value, found := got[a.name]; (found || !strings.Contains(a.name, "/")) && fmt.Sprintf("%T", value) != a.kind {
					t.Fatalf("%s: %s has %s = %v, want a %s", name, o.Name(), a.name, value, a.kind)
				}
			}
		}
	}
}

func allMachines() map[string]*testhost.Machine {
	virtual := testhost.Server()
	virtual.Virtual = []*testhost.Netdev{{Name: "Odd_name.0"}, {Name: "odd-name-0"}}
	virtual.Soft = []*testhost.Device{testhost.RXE("rxe0", "Odd_name.0"), testhost.RXE("rxe1", "odd-name-0")}
	all := testhost.GPUMachines()
	all["sriov"], all["bond"], all["rxe"], all["virtual"], all["none"] =
		testhost.SRIOVInUse(), testhost.Bond(), testhost.SoftRoCE(), virtual, testhost.Server()
	return all
}
