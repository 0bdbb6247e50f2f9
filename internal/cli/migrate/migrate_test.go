package migrate

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // The command line can still override it.
		panic(err)
	}
	os.Exit(m.Run())
}

const (
	sharedJSON = `{"configList": [{"resourceName": "hca", "rdmaHcaMax": 5, "selectors": {"ifNames": ["ib0", "ib1"]}}]}`
	sriovJSON  = `{"resourceList": [{"resourceName": "vf", "selectors": {"isRdma": true, "pfNames": ["ens1#0-1"]},
		"additionalInfo": {"*": {"token": "a\"b"}}}]}`
)

func configMap(entries map[string]string) string {
	text := "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: old\ndata:\n"
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		text += fmt.Sprintf("  %s: |\n    %s\n", key, strings.ReplaceAll(entries[key], "\n", "\n    "))
	}
	return text
}

func TestWhatPodsAndCNIPluginsRelyOn(t *testing.T) {
	result := convert(t, Options{ResourcePrefix: "nvidia.com"}, sharedJSON, sriovJSON)
	p := plan(t, result.Policies[0], mixedHost(t), offer.Features{})
	var got []string
	for _, o := range p.Offers {
		g, attributes := o.Members[0].Grant, p.Attributes(o)
		got = append(got, fmt.Sprintln(*attributes[offer.MultusResourceName].StringValue, *attributes[offer.MultusDeviceID].StringValue,
			o.Access(), g.Interface.Mode, g.UMAD || g.ISSM, g.DevicePlugin.SRIOV, g.DevicePlugin.AdditionalInfo))
	}
	want := append(slices.Repeat([]string{"rdma/hca 0000:86:00.0 Shared None false false map[]\n"}, 5),
		"nvidia.com/vf 0000:3b:00.2 Dedicated External true true map[*:map[token:a\"b]]\n",
		"nvidia.com/vf 0000:3b:00.3 Dedicated External true true map[*:map[token:a\"b]]\n")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("offers (-want +got):\n%s", diff)
	}
	wantSaid(t, result.Notes, "deviceInfo.enabled=true")
	wantSaid(t, result.Notes, "DRAExtendedResource=true")
	wantSaid(t, result.Notes, "deviceClassName: "+result.Classes[0].Name)
}

// A pod that asks for an extended resource has no way to tolerate a taint.
func TestPoolWithOneDeadPortStaysUsable(t *testing.T) {
	p := plan(t, convert(t, Options{}, sharedJSON).Policies[0], mixedHost(t), offer.Features{ConsumableCapacity: true, Taints: true})
	if taints := p.Slices()[0].Spec.Devices[0].Taints; len(taints) > 0 || p.Fault(p.Offers[0]) == "" {
		t.Errorf("want a fault and no taint, got %q and %v", p.Fault(p.Offers[0]), taints)
	}
}

func TestShares(t *testing.T) {
	for _, c := range []struct {
		max, want int32
		message   string
	}{{128, 128, "brought up the links"}, {1000, 1000, "a node offers at most 128"}, {100000, 65536, "a node offers at most 128"}} {
		result := convert(t, Options{}, fmt.Sprintf(`{"configList": [{"resourceName": "a", "rdmaHcaMax": %d, "devices": ["ib0"]}]}`, c.max))
		if got := *result.Policies[0].Spec.Rules[0].Shares; got != c.want {
			t.Errorf("rdmaHcaMax %d gives %d shares, want %d", c.max, got, c.want)
		}
		wantSaid(t, slices.Concat(result.Warnings, result.Notes), c.message)
	}
}

func TestResourceNames(t *testing.T) {
	for _, c := range []struct {
		prefix, name     string
		extended, multus bool
		warning          string
	}{
		{"rdma", "dra", true, true, ""},
		{"rdma", "Hca_A", true, true, ""},
		{"rdma", "hca-a", true, true, "does not start with a hyphen in resourceName"},
		{"rdma", "_hca", false, false, "must start and end with a letter or digit"},
		{"rdma", "___", false, false, "must start and end with a letter or digit"},
		{"RDMA", "hca", false, false, "domain name in lower case"},
		{`a\"||true||\"`, "hca", false, false, "domain name in lower case"},
		{"rdma.kubernetes.io", "hca", false, false, "prefix is reserved"},
		{"networking.example.com", strings.Repeat("n", 60), true, false, "more than 64 characters"},
	} {
		result := convert(t, Options{}, fmt.Sprintf(
			`{"configList": [{"resourcePrefix": "%s", "resourceName": "%s", "rdmaHcaMax": 1, "devices": ["ib0"]}]}`, c.prefix, c.name))
		class, rule := result.Classes[0], result.Policies[0].Spec.Rules[0]
		if (class.Spec.ExtendedResourceName != nil) != c.extended || (rule.DevicePlugin != nil) != c.multus ||
			class.Name == v1alpha1.ClassAny || len(validation.IsDNS1123Subdomain(class.Name)) > 0 {
			t.Errorf("%s/%s gives class %v and rule %+v", c.prefix, c.name, class, rule)
		}
		wantSaid(t, result.Warnings, c.warning)
	}
}

func TestWrappingsGiveTheSameResult(t *testing.T) {
	want := convert(t, Options{}, sriovJSON)
	wrapped := configMap(map[string]string{"config.json": sriovJSON})
	asJSON, err := yaml.YAMLToJSON([]byte(wrapped))
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ text, warning string }{
		"BOM and CRLF":      {"\ufeff" + strings.ReplaceAll(sriovJSON, "\n", "\r\n"), ""},
		"key case":          {strings.NewReplacer("resourceList", "RESOURCELIST", "isRdma", "IsRdma").Replace(sriovJSON), ""},
		"ConfigMap":         {wrapped, ""},
		"ConfigMap as JSON": {string(asJSON), ""},
		"List":              {`{"apiVersion": "v1", "kind": "List", "items": [` + string(asJSON) + `]}`, ""},
		"another file name": {configMap(map[string]string{"pools.json": sriovJSON}), ""},
		"a manifest":        {"kind: DaemonSet\nmetadata: {name: plugin}\n---\n" + wrapped + "---\n", `skipped "plugin" of kind "DaemonSet"`},
		"other entries":     {configMap(map[string]string{"config.json": sriovJSON, "readme": "hello"}), `entry "readme": skipped`},
		"a spare entry":     {configMap(map[string]string{"config.json": sriovJSON, "old.json": sharedJSON}), "read only config.json"},
	} {
		t.Run(name, func(t *testing.T) {
			got := convert(t, Options{}, c.text)
			wantSaid(t, got.Warnings, c.warning)
			got.Warnings = nil
			if !cmp.Equal(want, got) {
				t.Errorf("result (-want +got):\n%s", cmp.Diff(want, got))
			}
		})
	}
}

func TestOperatorConfigMap(t *testing.T) {
	entry := func(pf string) string {
		return `{"resourceList":[{"resourceName":"vf","selectors":{"pfNames":["` + pf + `"],"IsRdma":true,"NeedVhostNet":false},"SelectorObjs":null}]}`
	}
	operator := configMap(map[string]string{
		"w1": entry("ens1#0"), "w2.example.com": entry("ens1#0"), "w3": strings.ReplaceAll(entry("ens1#0"), ",", ", "),
		"w4": entry("ib0"), "control": `{"resourceList":null}`,
	})
	options := Options{ResourcePrefix: "openshift.io", NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"rdma": "dra"}}}
	result := convert(t, options, operator, `{"configList": [{"resourceName": "hca", "rdmaHcaMax": 1, "devices": ["ib1"]}]}`)
	wantSaid(t, result.Warnings, "")
	if len(result.Policies) != 4 || len(result.Classes) != 2 {
		t.Errorf("got %d policies and %d classes, want 4 and 2", len(result.Policies), len(result.Classes))
	}
	host := mixedHost(t)
	for node, vfs := range map[string]string{"w1": "ens1v0", "w2.example.com": "ens1v0", "w3": "ens1v0", "w4": "ib0v0 ib0v1", "control": "", "new": ""} {
		want := map[string]string{"rdma/hca": "ib1"}
		if vfs != "" {
			want["openshift.io/vf"] = vfs
		}
		chosen := policy.Select(result.Policies, map[string]string{"kubernetes.io/hostname": node, "rdma": "dra"})
		if diff := cmp.Diff(want, units(t, result, chosen, host)); diff != "" {
			t.Errorf("node %s (-want +got):\n%s", node, diff)
		}
		if p := policy.Select(result.Policies, map[string]string{"kubernetes.io/hostname": node}); p != nil {
			t.Errorf("policy %s selects node %s without its label", p.Name, node)
		}
	}
}

func TestErrors(t *testing.T) {
	shared := func(pools string) string { return `{"configList": [` + pools + `]}` }
	sriov := func(pools string) string { return `{"resourceList": [` + pools + `]}` }
	var many []string
	for i := range 130 {
		many = append(many, fmt.Sprintf(`{"resourceName": "p%d", "rdmaHcaMax": 1, "devices": ["ib0"]}`, i))
	}
	for _, c := range []struct{ text, want string }{
		{"", "a.json: is empty"},
		{"hello", `found "hello"`},
		{`{"pools": []}`, `neither "configList" nor "resourceList", only "pools"`},
		{"kind: Secret", "found no device plugin configuration"},
		{"configList:\n- resourceName: a", "line 1, column 1: invalid JSON"},
		{"{\n  \"configList\": [\n    {\"resourceName\": \"a\",}\n  ]\n}", "line 3, column 26: invalid JSON: remove the comma before '}'"},
		{"{configList: []}", "line 1, column 2: invalid JSON"},
		{"{\n \"configList\": [\n", "line 2, column 17: invalid JSON: it ends before"},
		{sharedJSON + "\n" + sriovJSON, "line 2, column 1: invalid JSON"},
		{configMap(map[string]string{"config.json": "{\n  // old\n}"}), `entry "config.json": line 2, column 3: invalid JSON`},
		{configMap(map[string]string{"w1": `{"resourceList": [}`}), `entry "w1": line 1, column 19`},
		{`{"configList": [], "resourceList": []}`, "has both"},
		{shared(""), "configList is empty"},
		{shared(`{"rdmaHcaMax": 1}`), "pool 1 has no resourceName"},
		{shared(`{"resourceName": "rdma/a"}`), "a prefix goes in resourcePrefix"},
		{shared(`{"resourceName": "a", "rdmaHcaMax": "63"}`), "rdmaHcaMax must be a whole number, but is a JSON string"},
		{shared(`{"resourceName": "a", "selectors": {"deviceIDs": [1017]}}`), "deviceIDs must be text in quotes"},
		{shared(`{"resourceName": "a", "selectors": [{"vendors": ["15b3"]}]}`), "selectors must be an object"},
		{shared(`{"resourceName": "a", "rdmaHcaMax": -1}`), "must not be negative"},
		{shared(`{"resourceName": "a", "selectors": {"vendors": []}}`), `neither "devices" nor "selectors"`},
		{shared(`{"resourceName": "a", "devices": ["ib0"], "selectors": {"vendors": ["15b3"]}}`), `both "devices" and "selectors"`},
		{shared(many[0] + "," + many[0]), "is defined twice"},
		{shared(strings.Join(many, ",")), "needs 131 rules"},
		{sriov(""), "resourceList is empty"},
		{sriov(`{"resourceName": "a"}`), `has no "selectors"`},
		{sriov(`{"resourceName": "a", "deviceType": "netdevice", "selectors": {}}`), "must be netDevice"},
		{sriov(`{"resourceName": "a", "deviceType": "auxNetDevice", "selectors": {}}`), `"auxTypes": ["sf"]`},
		{sriov(`{"resourceName": "a", "selectors": {"isRdma": true, "vdpaType": "vhost"}}`), "both isRdma and vdpaType"},
		{sriov(`{"resourceName": "a", "selectors": {}}, {"resourceName": "a", "selectors": {}}`), "is defined twice"},
	} {
		if _, err := Convert(files(c.text), Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100s\ngives error %v\nwant %s", c.text, err, c.want)
		}
	}
	if _, err := Convert(files(sharedJSON, sharedJSON), Options{}); err == nil || !strings.Contains(err.Error(), "also defined in a.json") {
		t.Errorf("one resource in two files gives error %v", err)
	}
}

// FuzzConvert checks that whatever is accepted gives objects with valid names, and policies that read back the same.
func FuzzConvert(f *testing.F) {
	for _, seed := range []string{
		sharedJSON, sriovJSON, configMap(map[string]string{"w1": sriovJSON, "w2": `{"resourceList":null}`, "config.json": sharedJSON}),
		`{"resourceList": [{"resourceName": "s_f", "resourcePrefix": "a.b", "deviceType": "auxNetDevice", "selectors": [{"auxTypes": ["sf"],
			"isRdma": true, "vendors": ["1e10"], "rootDevices": ["0000:3b:00.0#1,4-5"], "pfNames": ["no#2-4"]}]},
			{"resourceName": "k", "selectors": {"pKeys": ["0x8001"], "acpiIndexes": ["1"], "ddpProfiles": ["x"]}}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		result, err := Convert([]File{{"fuzz", data}}, Options{})
		if err != nil {
			return
		}
		for _, class := range result.Classes {
			if faults := validation.IsDNS1123Subdomain(class.Name); len(faults) > 0 {
				t.Errorf("class %q: %v", class.Name, faults)
			}
		}
		for _, p := range result.Policies {
			text, err := yaml.Marshal(p)
			if err != nil {
				t.Fatal(err)
			}
			back, warnings, err := input.Policies(text)
			if err != nil || len(warnings) > 0 || !cmp.Equal(p, back[0]) {
				t.Fatalf("%s\nreads back with error %v and warnings %v as %+v", text, err, warnings, back)
			}
		}
	})
}
