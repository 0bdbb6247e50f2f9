package migrate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

type selectorCase struct{ keys, devices, warning string }

func checkSelectors(t *testing.T, template, resource string, cases []selectorCase) {
	host := mixedHost(t)
	for _, c := range cases {
		t.Run(c.keys, func(t *testing.T) {
			result := convert(t, Options{}, fmt.Sprintf(template, c.keys))
			want := map[string]string{}
			if c.devices != "" {
				want[resource] = c.devices
			}
			if diff := cmp.Diff(want, units(t, result, result.Policies[0], host)); diff != "" {
				t.Errorf("devices (-want +got):\n%s", diff)
			}
			wantSaid(t, result.Warnings, c.warning)
		})
	}
}

func TestSharedSelectors(t *testing.T) {
	checkSelectors(t, `{"configList": [{"resourceName": "hca", "rdmaHcaMax": 3, %s}]}`, "rdma/hca", []selectorCase{
		{`"selectors": {"vendors": ["8086", "14e4"]}`, "ens5+ens6", ""},
		{`"selectors": {"deviceIDs": ["1021"]}`, "ens1+ens2+ib0", ""},
		{`"selectors": {"deviceIDs": ["101e"], "linkTypes": ["infiniband"]}`, "ib0v0+ib0v1", ""},
		{`"selectors": {"drivers": ["ice"]}`, "ens5", ""},
		{`"selectors": {"ifNames": ["ib0", "ib1", "ens1v2", "eno1", "ens2s7"]}`, "ens1v2+ib0+ib1", ""},
		{`"selectors": {"linkTypes": ["infiniband"]}`, "ib0+ib0v0+ib0v1+ib1", ""},
		{`"selectors": {"linkTypes": ["ether"], "deviceIDs": ["1021", "101b"]}`, "ens1+ens2", ""},
		{`"selectors": {"vendors": [], "drivers": null, "ifNames": ["ib1"]}`, "ib1", ""},
		{`"SELECTORS": {"IfNames": ["ib1"], "VENDORS": ["15b3"]}`, "ib1", ""},
		{`"devices": ["ens1", "ib1"]`, "ens1+ib1", ""},
		{`"devices": ["ens1"], "selectors": {"vendors": []}`, "ens1", ""},

		{`"selectors": {"vendors": ["15B3", "8086"]}`, "ens5", `vendors: "15B3" never matched, and is left out: the plugin compares it as text, so write "15b3"`},
		{`"selectors": {"vendors": ["0x15b3"], "ifNames": ["ib0"]}`, "", "matches no device"},
		{`"selectors": {"vendors": ["Mellanox"]}`, "", "four hexadecimal digits"},
		{`"selectors": {"deviceIDs": ["15b3:1021"]}`, "", "under separate keys"},
		{`"selectors": {"drivers": ["mlx5_ib"]}`, "", "which is mlx5_core"},
		{`"selectors": {"drivers": ["ICE"]}`, "", `write "ice"`},
		{`"selectors": {"drivers": ["rxe"]}`, "", "not that of a soft device"},
		{`"selectors": {"linkTypes": ["Ethernet"]}`, "", `"ether" and "infiniband"`},
		{`"selectors": {"ifNames": ["ib*", "ens5"]}`, "ens5", "no wildcards"},
		{`"selectors": {"ifNames": ["ib0, ib1"]}`, "", "not the name of an interface"},
		{`"selectors": {"ifNames": [""]}`, "", "not the name of an interface"},
		{`"selectors": {"ifNames": ["mlx5_0"]}`, "", "looks like an RDMA device"},
		{`"selectors": {"ifNames": ["ib0.8001"]}`, "", "IPoIB child"},
		{`"selectors": {"ifNames": ["bond0"]}`, "", "the policy matches the bond too"},
		{`"selectors": {"ifNames": ["IB1"]}`, "ib1", "the policy matches it in any"},
		{`"selectors": {"ifNames": ["enP2p1s0"]}`, "", ""},
		{`"selectors": {"ifNames": ["ib1"], "pfNames": ["ib0"]}`, "ib1", `key "pfNames" is ignored`},
		{`"selectors": {"ifNames": ["ib1"], "ifnames": ["ib0"]}`, "ib0", `key "ifnames" is repeated`},
		{`"devices": ["0000:3b:00.0"]`, "", "it is a PCI address"},
		{`"devices": ["1021"]`, "", "looks like a PCI ID"},
	})
}

func TestSRIOVSelectors(t *testing.T) {
	const ens1, ens2 = "ens1v0 ens1v1 ens1v2 ens1v3", "ens2v0 ens2v1 ens2v2 ens2v3"
	checkSelectors(t, `{"resourceList": [{"resourceName": "vf", "selectors": {"isRdma": true, %s}}]}`, "intel.com/vf", []selectorCase{
		{`"vendors": []`, ens1 + " " + ens2 + " ens5 ib0v0 ib0v1 ib1", ""},
		{`"vendors": ["8086", "14e4"]`, "ens5", ""},
		{`"devices": ["101b", "1021"]`, "ib1", ""},
		{`"drivers": ["ice"]`, "ens5", ""},
		{`"pciAddresses": ["0000:3b:00.3", "0000:3b:00.0", "0000:5e:00.0", "0000:af:00.0"]`, "ens1v1 ib1", ""},
		{`"pfNames": ["ens2", "ib1"]`, ens2, ""},
		{`"pfNames": ["ENS1#0,2-3", "ib0#1"]`, "ens1v0 ens1v2 ens1v3 ib0v1", ""},
		{`"pfNames": ["ens1#+01,3-99999999999"]`, "ens1v1 ens1v3", ""},
		{`"rootDevices": ["0000:3B:00.0"]`, ens1, ""},
		{`"rootDevices": ["0000:5e:00.0#1-2"]`, "ens2v1 ens2v2", ""},
		{`"pfNames": ["ens1#0-2", "ens2"], "rootDevices": ["0000:3b:00.0#2-3", "0000:5e:00.0#0"]`, "ens1v2 ens2v0", ""},
		{`"linkTypes": ["infiniband"]`, "ib0v0 ib0v1 ib1", ""},
		{`"linkTypes": ["ether", "infiniband"], "devices": ["159b", "101b"]`, "ens5 ib1", ""},
		{`"acpiIndexes": ["105"]`, "ens5", ""},
		{`"pKeys": ["0x8001"]`, "ib0v0", ""},
		{`"needVhostNet": false, "vdpaType": "", "ddpProfiles": [], "PFNAMES": ["ens1"]`, ens1, ""},

		{`"needVhostNet": true, "pfNames": ["ens1"]`, ens1, "needVhostNet cannot be migrated"},
		{`"ddpProfiles": ["GTPv1-C/U"], "drivers": ["ice"]`, "", "ddpProfiles cannot be migrated"},
		{`"devices": ["0000:3b:00.2"]`, "", "under pciAddresses"},
		{`"devices": ["101E"]`, "", `write "101e"`},
		{`"drivers": ["vfio-pci"]`, "", "has no RDMA device"},
		{`"pciAddresses": ["3b:00.2"]`, "", `write "0000:3b:00.2"`},
		{`"pciAddresses": ["0000:3B:00.2"]`, "", `write "0000:3b:00.2"`},
		{`"rootDevices": ["ens1"]`, "", "not a PCI address"},
		{`"pfNames": ["0000:3b:00.0"]`, "", "it is a PCI address"},
		{`"pfNames": ["ens?"]`, "", "no wildcards"},
		{`"pfNames": ["mlx5_0"]`, "", "looks like an RDMA device"},
		{`"pfNames": ["ens1#0-1", "ens1#3"]`, "ens1v0 ens1v1", "only at the first entry"},
		{`"pfNames": ["ens1#x", "ens1"]`, "", "only at the first entry"},
		{`"pfNames": ["ens1#0, 1"]`, "ens1v0", `stopped at " 1"`},
		{`"pfNames": ["ens1#3-1,2"]`, "ens1v2", `the range "3-1" is empty`},
		{`"pfNames": ["ens1#0#1"]`, "", "more than one #"},
		{`"pfNames": ["ens1#"]`, "", `stopped at ""`},
		{`"pfNames": ["ens1#0"], "rootDevices": ["0000:3b:00.0#1"]`, "", "matches no device"},
		{`"pKeys": ["8001"]`, "", `write "0x8001"`},
		{`"acpiIndexes": ["0105"]`, "", `write "105"`},
		{`"deviceIDs": ["101b"], "pfNames": ["ens1"]`, ens1, `key "deviceIDs" is ignored, as it was by the plugin; did you mean "devices"?`},
		{`"auxTypes": ["sf"], "pfNames": ["ens2"]`, ens2, `key "auxTypes" is ignored`},
		{`"vendors": "15b3"`, "", "the plugin skipped it too: vendors must be a list, but is a JSON string"},
		{`"devices": ["101b", 1021]`, "", "the plugin skipped it too: each item of devices must be text in quotes, but is a JSON number"},
		{`"pfNames": ["ens1"], "pfNames": ["ens2"]`, ens2, `key "pfNames" is repeated`},
		{`"pfNames": ["ens1"], "pf_names": ["ens2"]`, ens1, `key "pf_names" is ignored, as it was by the plugin; did you mean "pfNames"?`},
	})
}

func TestAuxiliarySelectors(t *testing.T) {
	const template = `{"resourceList": [{"resourceName": "sf", "deviceType": "auxNetDevice",
		"selectors": [{"isRdma": true, "auxTypes": ["sf"], %s}]}]}`
	checkSelectors(t, template, "intel.com/sf", []selectorCase{
		{`"vendors": ["15b3"], "devices": ["1021"], "drivers": ["mlx5_core"], "linkTypes": ["ether"]`, "ens2s7 ens2s8", ""},
		{`"pfNames": ["ens2#8-20"]`, "ens2s8", ""},
		{`"rootDevices": ["0000:5e:00.0#7"]`, "ens2s7", ""},
		{`"pfNames": ["ens1"]`, "", ""},
		{`"acpiIndexes": ["1"]`, "ens2s7 ens2s8", "acpiIndexes is ignored"},
		{`"pciAddresses": ["0000:01:00.0"]`, "ens2s7 ens2s8", `key "pciAddresses" is ignored`},
	})
}

func TestPoolsTogether(t *testing.T) {
	host := mixedHost(t)
	for name, c := range map[string]struct {
		files   []string
		want    map[string]string
		message string
	}{
		"shared pools overlap": {
			[]string{`{"configList": [
				{"resourceName": "a", "rdmaHcaMax": 1, "devices": ["ens1", "ens2"]},
				{"resourceName": "none", "devices": ["ens1"]},
				{"resourceName": "b", "resourcePrefix": "example.com", "rdmaHcaMax": 1, "devices": ["ens2", "ib0"]}]}`},
			map[string]string{"rdma/a": "ens1+ens2", "example.com/b": "ens2+ib0"}, "rdmaHcaMax is 0 or missing",
		},
		"the first SR-IOV pool owns a VF": {
			[]string{`{"resourceList": [
				{"resourceName": "a", "selectors": [{"isRdma": true, "pfNames": ["ens1#0-1"]}, {"isRdma": true, "pfNames": ["ib0#0"]}]},
				{"resourceName": "b", "selectors": {"isRdma": true, "pfNames": ["ens1", "ib0"]}}]}`},
			map[string]string{"intel.com/a": "ens1v0 ens1v1 ib0v0", "intel.com/b": "ens1v2 ens1v3 ib0v1"}, "NUMA hint",
		},
		"a pool without RDMA keeps its VFs": {
			[]string{`{"resourceList": [
				{"resourceName": "fpga", "deviceType": "accelerator", "selectors": {"vendors": ["15b3"]}},
				{"resourceName": "plain", "selectors": {"pfNames": ["ens1#0-2"]}},
				{"resourceName": "dpdk", "selectors": {"pfNames": ["ens1"], "drivers": ["vfio-pci"]}},
				{"resourceName": "skipped", "selectors": []},
				{"resourceName": "b", "selectors": {"isRdma": true, "pfNames": ["ens1"]}}]}`},
			map[string]string{"intel.com/b": "ens1v3"}, `pool "intel.com/plain": not migrated: without "isRdma"`,
		},
		"a selector without RDMA keeps its VFs": {
			[]string{`{"resourceList": [{"resourceName": "a", "selectors": [
				{"pfNames": ["ens1#0"]}, {"isRdma": true, "pfNames": ["ens1#0-1"]}]}]}`},
			map[string]string{"intel.com/a": "ens1v1"}, `selector 1: not migrated: it lacks "isRdma"`,
		},
		"VFs that may be vDPA are withheld": {
			[]string{`{"resourceList": [
				{"resourceName": "vdpa", "selectors": {"vdpaType": "vhost", "pfNames": ["ens1"]}},
				{"resourceName": "b", "selectors": {"isRdma": true, "pfNames": ["ens1", "ib0"]}}]}`},
			map[string]string{"intel.com/b": "ib0v0 ib0v1"}, "vdpaType cannot be migrated",
		},
		"both plugins": {
			[]string{
				`{"configList": [{"resourceName": "hca", "rdmaHcaMax": 1, "selectors": {"linkTypes": ["infiniband"]}}]}`,
				`{"resourceList": [{"resourceName": "vf", "selectors": {"isRdma": true, "devices": ["1021", "101e", "159b"],
					"pciAddresses": ["0000:86:00.0", "0000:86:00.2", "0000:d8:00.0"]}}]}`},
			map[string]string{"rdma/hca": "ib0+ib0v1+ib1", "intel.com/vf": "ens5 ib0v0"}, "a VF goes to the SR-IOV pool",
		},
		"names that differ only in what a class cannot have": {
			[]string{`{"resourceList": [
				{"resourceName": "a_b", "selectors": {"isRdma": true, "pfNames": ["ens1#0"]}},
				{"resourceName": "a-b", "selectors": {"isRdma": true, "pfNames": ["ens1#1"]}},
				{"resourceName": "A_B", "selectors": {"isRdma": true, "pfNames": ["ens1#2"]}},
				{"resourceName": "in-no-pool", "selectors": {"isRdma": true, "pfNames": ["ens1#3"]}}]}`},
			map[string]string{"intel.com/a_b": "ens1v0", "intel.com/a-b": "ens1v1", "intel.com/A_B": "ens1v2", "intel.com/in-no-pool": "ens1v3"},
			"--resource-prefix",
		},
		"no RDMA pool": {
			[]string{`{"resourceList": [{"resourceName": "plain", "selectors": {}}]}`}, map[string]string{}, "the policy offers nothing",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := convert(t, Options{}, c.files...)
			if diff := cmp.Diff(c.want, units(t, result, result.Policies[0], host)); diff != "" {
				t.Errorf("devices (-want +got):\n%s", diff)
			}
			wantSaid(t, slices.Concat(result.Warnings, result.Notes), c.message)
		})
	}
}

// The expectation follows the plugin's way, VF by VF, where the migration works on whole ranges.
func TestRandomRangesGiveEachVFToItsFirstPool(t *testing.T) {
	host := mixedHost(t)
	addresses := map[string]string{"ens1": "0000:3b:00.0", "ens2": "0000:5e:00.0"}
	type entry struct {
		pf    string
		spans []span
	}
	spans := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) span {
		return span{rapid.IntRange(0, 4).Draw(t, "low"), rapid.IntRange(0, 4).Draw(t, "high")}
	}), 0, 3)
	entries := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) entry {
		return entry{rapid.SampledFrom([]string{"ens1", "ens2"}).Draw(t, "pf"), spans.Draw(t, "spans")}
	}), 0, 3)
	selects := func(list []entry, pf string, vf int) bool {
		i := slices.IndexFunc(list, func(e entry) bool { return e.pf == pf })
		return len(list) == 0 || i >= 0 && (len(list[i].spans) == 0 ||
			slices.ContainsFunc(list[i].spans, func(s span) bool { return s.low <= vf && vf <= s.high }))
	}
	spell := func(list []entry, name func(string) string) string {
		var out []string
		for _, e := range list {
			text := name(e.pf)
			for i, s := range e.spans {
				text += fmt.Sprintf("%c%d-%d", "#,"[min(i, 1)], s.low, s.high)
			}
			out = append(out, `"`+text+`"`)
		}
		return strings.Join(out, ",")
	}
	rapid.Check(t, func(rt *rapid.T) {
		var pools []string
		want, owned := map[string]string{}, map[string]bool{}
		for i := range rapid.IntRange(1, 3).Draw(rt, "pools") {
			names, roots, rdma := entries.Draw(rt, "pfNames"), entries.Draw(rt, "rootDevices"), rapid.Bool().Draw(rt, "isRdma")
			pools = append(pools, fmt.Sprintf(`{"resourceName": "p%d", "selectors": {"devices": ["101e"], "linkTypes": ["ether"],
				"isRdma": %t, "pfNames": [%s], "rootDevices": [%s]}}`,
				i, rdma, spell(names, strings.ToUpper), spell(roots, func(pf string) string { return addresses[pf] })))
			for n := range 8 {
				pf, vf := fmt.Sprint("ens", 1+n/4), n%4
				if name := fmt.Sprint(pf, "v", vf); !owned[name] && selects(names, pf, vf) && selects(roots, pf, vf) {
					owned[name] = true
					if rdma {
						resource := fmt.Sprint("intel.com/p", i)
						want[resource] = strings.TrimSpace(want[resource] + " " + name)
					}
				}
			}
		}
		config := `{"resourceList": [` + strings.Join(pools, ",") + `]}`
		result := convert(t, Options{}, config)
		if diff := cmp.Diff(want, units(t, result, result.Policies[0], host)); diff != "" {
			rt.Fatalf("%s\ndevices (-want +got):\n%s", config, diff)
		}
	})
}
