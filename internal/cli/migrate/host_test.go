package migrate

import (
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// mixedHost has something for every selector. Tests name its devices by their interfaces:
//
//	ens1  0000:3b:00.0  15b3:1021  RoCE        VFs ens1v0 to ens1v3 (15b3:101e)
//	ens2  0000:5e:00.0  15b3:1021  RoCE        VFs ens2v0 to ens2v3, SFs ens2s7 and ens2s8
//	ib0   0000:86:00.0  15b3:1021  InfiniBand  VFs ib0v0 (pkey 0x8001) and ib0v1
//	ib1   0000:af:00.0  15b3:101b  InfiniBand  down
//	ens5  0000:d8:00.0  8086:159b  RoCE        driver ice, ACPI index 105
//	ens6  0000:e1:00.0  14e4:1750  RoCE        driver bnxt_en, with the default route
func mixedHost(t testing.TB) *inventory.Host {
	m := testhost.Server()
	at := func(bus int) (string, testhost.Place) { return testhost.Address(bus), testhost.OnRootPort(bus-1, 0) }
	roce := func(bus int, name, netdev string) *testhost.Function {
		address, place := at(bus)
		return m.Add(testhost.RoCE(address, place, name, netdev, 100))
	}
	infiniBand := func(bus int, name, netdev string) *testhost.Function {
		address, place := at(bus)
		return m.Add(testhost.InfiniBand(address, place, name, netdev, 200))
	}
	ens1, ens2 := roce(0x3b, "mlx5_0", "ens1"), roce(0x5e, "mlx5_1", "ens2")
	ib0, ib1 := infiniBand(0x86, "mlx5_2", "ib0"), infiniBand(0xaf, "mlx5_3", "ib1")
	intel, uplink := roce(0xd8, "irdma0", "ens5"), roce(0xe1, "bnxt_re0", "ens6")
	ib1.ID, intel.ID, intel.Driver = "15b3:101b", "8086:159b", "ice"
	uplink.ID, uplink.Driver, m.DefaultRoute = "14e4:1750", "bnxt_en", "ens6"
	ib1.Devices[0].SetState(inventory.Down)
	m.AddVFs(ens1, 4)
	m.AddVFs(ens2, 4)
	m.AddVFs(ib0, 2)
	for number, name := range map[int]string{7: "ens2s7", 8: "ens2s8"} {
		ens2.SFs = append(ens2.SFs, &testhost.SF{Number: number, Netdev: &testhost.Netdev{Name: name},
			Device: &testhost.Device{Name: "mlx5_10" + name[5:], Ports: []*testhost.Port{testhost.RoCEPort(name, 100)}}})
	}
	vf := m.Function("0000:86:00.2")
	m.Files = map[string]string{
		vf.Dir() + "/infiniband/" + vf.Devices[0].Name + "/ports/1/pkeys/0": "0x8001\n",
		intel.Dir() + "/acpi_index":                                         "105\n",
	}
	return testhost.Scan(t, m)
}

func convert(t testing.TB, options Options, texts ...string) Result {
	t.Helper()
	result, err := Convert(files(texts...), options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func files(texts ...string) []File {
	var out []File
	for i, text := range texts {
		out = append(out, File{Name: string(rune('a'+i)) + ".json", Data: []byte(text)})
	}
	return out
}

func plan(t testing.TB, source *v1alpha1.RDMAPolicy, host *inventory.Host, features offer.Features) *offer.Plan {
	t.Helper()
	p, err := policy.Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	return offer.Build(offer.Input{Node: "node", Host: host, Policy: p, Features: features})
}

var celCache = cel.NewCache(64, cel.Features{EnableConsumableCapacity: true})

// units tells what one unit of each old resource gives on a host, by running the classes' selectors on the slices.
// Units are apart by a space, and the devices of one unit by a plus. Offers that no class selects are under "".
func units(t testing.TB, result Result, source *v1alpha1.RDMAPolicy, host *inventory.Host) map[string]string {
	t.Helper()
	p := plan(t, source, host, offer.Features{ConsumableCapacity: true})
	found := map[string][]string{}
	for _, o := range p.Offers {
		if o.Slot > 0 {
			continue
		}
		var names []string
		for _, m := range o.Members {
			names = append(names, m.Device.Netdevs[0])
		}
		slices.Sort(names)
		device, err := fleet.NewCELDevice(v1alpha1.DriverName, resourceapi.Device{Attributes: p.Attributes(o)})
		if err != nil {
			t.Fatal(err)
		}
		resource := ""
		for _, class := range result.Classes {
			compiled := celCache.GetOrCompile(class.Spec.Selectors[0].CEL.Expression)
			if compiled.Error != nil {
				t.Fatal(compiled.Error)
			}
			matches, _, err := compiled.DeviceMatches(t.Context(), device)
			if err != nil || matches && resource != "" {
				t.Fatalf("offer %s: class %s: error %v, or also in %q", o.Name(), class.Name, err, resource)
			}
			if matches {
				resource = *class.Spec.ExtendedResourceName
			}
		}
		found[resource] = append(found[resource], strings.Join(names, "+"))
	}
	out := map[string]string{}
	for resource, list := range found {
		out[resource] = strings.Join(slices.Sorted(slices.Values(list)), " ")
	}
	return out
}

// wantSaid checks that some message has the text or, for an empty text, that there is no message.
func wantSaid(t *testing.T, messages []string, text string) {
	t.Helper()
	if all := strings.Join(messages, "\n"); !strings.Contains(all, text) || text == "" && all != "" {
		t.Errorf("want %q among the messages:\n%s", text, all)
	}
}
