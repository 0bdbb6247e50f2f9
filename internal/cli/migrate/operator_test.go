package migrate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

// operatorObject takes the spec's fields in YAML's flow style.
func operatorObject(kind, name string, fields ...string) string {
	return fmt.Sprintf("apiVersion: mellanox.com/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, strings.Join(fields, ", "))
}

func section(key, config string) string {
	return fmt.Sprintf("%s: {image: x, config: %q}", key, config)
}

func expectSameObjects(t *testing.T, want, got Result) {
	t.Helper()
	diff := cmp.Diff(want.Policies, got.Policies) + cmp.Diff(want.Classes, got.Classes)
	if diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
}

func TestNicClusterPolicy(t *testing.T) {
	want := convert(t, Options{}, sharedJSON, sriovJSON)
	shared, sriov := section(sharedSection, sharedJSON), section(sriovSection, sriovJSON)
	both := operatorObject("NicClusterPolicy", "p", "ofedDriver: {version: 1}", shared, sriov)
	asJSON, err := yaml.YAMLToJSON([]byte(both))
	if err != nil {
		t.Fatal(err)
	}
	affinity := func(terms string) string {
		return operatorObject("NicClusterPolicy", "p", shared, sriov,
			"nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ["+terms+"]}}")
	}
	const term = "{matchExpressions: [{key: a, operator: In, values: [b]}, {key: c, operator: DoesNotExist}]}"
	for name, c := range map[string]struct{ text, warning string }{
		"YAML":                 {both, ""},
		"JSON":                 {string(asJSON), ""},
		"a List":               {`{"kind": "List", "items": [` + string(asJSON) + `]}`, ""},
		"a patch":              {"spec: {" + shared + ", " + sriov + "}", ""},
		"an early release":     {operatorObject("NicClusterPolicy", "p", section(earlySection, sharedJSON), sriov), ""},
		"for all nodes":        {operatorObject("NicNodePolicy", "p", "nodeSelector: {}", shared, sriov), ""},
		"beside a ConfigMap":   {operatorObject("NicClusterPolicy", "p", shared) + "---\n" + configMap(map[string]string{"config.json": sriovJSON}), ""},
		"beside a network":     {both + "---\n" + operatorObject("MacvlanNetwork", "net"), `skipped "net" of kind "MacvlanNetwork"`},
		"beside SR-IOV's":      {both + "---\n" + operatorObject("SriovNetworkNodePolicy", "vfs"), "get configmap device-plugin-config"},
		"an affinity":          {affinity(term), "pass --node-selector 'a in (b),!c'"},
		"a choice of affinity": {affinity(term + "," + term), "pass a --node-selector"},
	} {
		t.Run(name, func(t *testing.T) {
			got := convert(t, Options{}, c.text)
			expectSameObjects(t, want, got)
			wantSaid(t, got.Warnings, c.warning)
			wantSaid(t, got.Notes, "undoes edits")
		})
	}
}

func TestNicNodePolicies(t *testing.T) {
	shared := func(netdev string) string {
		return section(sharedSection, `{"configList": [{"resourceName": "hca", "rdmaHcaMax": 1, "devices": ["`+netdev+`"]}]}`)
	}
	manifest := strings.Join([]string{
		operatorObject("NicNodePolicy", "gpu", "nodeSelector: {pool: gpu}", shared("ib0")),
		operatorObject("NicClusterPolicy", "all", section(sriovSection, sriovJSON)),
		operatorObject("NicNodePolicy", "storage", "nodeSelector: {pool: storage, disk: ''}", shared("ib1")),
	}, "---\n")
	result := convert(t, Options{NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"rdma": "dra"}}}, manifest)
	wantSaid(t, result.Warnings, "")
	host := mixedHost(t)
	for pool, hca := range map[string]string{"gpu": "ib0", "storage": "ib1", "other": ""} {
		want := map[string]string{"intel.com/vf": "ens1v0 ens1v1"}
		if hca != "" {
			want["rdma/hca"] = hca
		}
		chosen := policy.Select(result.Policies, map[string]string{"pool": pool, "disk": "", "rdma": "dra"})
		diff := cmp.Diff(want, units(t, result, chosen, host))
		if diff != "" {
			t.Errorf("pool %s (-want +got):\n%s", pool, diff)
		}
		if policy.Select(result.Policies, map[string]string{"pool": pool, "disk": ""}) != nil {
			t.Errorf("a node of pool %s has a policy without the label of --node-selector", pool)
		}
	}
	byNode := configMap(map[string]string{"w1": `{"resourceList": [{"resourceName": "other", "selectors": {"isRdma": true}}]}`})
	wantSaid(t, convert(t, Options{}, manifest, byNode).Warnings, "gets the pools of only one")
}

func TestHelmValues(t *testing.T) {
	want := convert(t, Options{},
		`{"configList": [{"resourceName": "a", "rdmaHcaMax": 63, "selectors": {"vendors": ["15b3"], "deviceIDs": ["1021"]}},
			{"resourceName": "b", "rdmaHcaMax": 8, "selectors": {"ifNames": ["ib1"]}}]}`,
		`{"resourceList": [{"resourcePrefix": "nvidia.com", "resourceName": "vf", "selectors": {"isRdma": true, "pfNames": ["ens1"]}}]}`)
	const values = `{deployCR: true, nfd: {enabled: true},` +
		` rdmaSharedDevicePlugin: {resources: [{name: a, vendors: [15b3], deviceIDs: ["1021"]}, {name: b, rdmaHcaMax: 8, ifNames: [ib1]}]},` +
		` sriovDevicePlugin: {deploy: true, resources: [{name: vf, pfNames: [ens1]}]}}`
	edited := func(old, replacement string) string { return strings.Replace(values, old, replacement, 1) }
	for name, c := range map[string]struct{ text, warning string }{
		"a file":            {values, ""},
		"helm get values":   {"USER-SUPPLIED VALUES:\n" + toBlockStyle(t, values), ""},
		"a dependency":      {"global: {}\nnetwork-operator: " + values, ""},
		"Flux":              {operatorObject("HelmRelease", "r", "values: "+values), ""},
		"k3s":               {operatorObject("HelmChart", "r", fmt.Sprintf("valuesContent: %q", values)), ""},
		"Argo CD":           {operatorObject("Application", "r", "source: {helm: {valuesObject: "+values+"}}"), ""},
		"Argo CD, as text":  {operatorObject("Application", "r", fmt.Sprintf("source: {helm: {values: %q}}", values)), ""},
		"early devices":     {edited("ifNames", "devices"), ""},
		"a number as text":  {edited("8", `"8"`), ""},
		"an ID as a number": {edited(`"1021"`, "1021"), "the plugin refuses numbers"},
		"an unknown key":    {edited("name: vf", "name: vf, isRdma: false"), `resources[0]: key "isRdma" is ignored`},
		"no resource made":  {edited("deployCR: true", "deployCR: false"), "deployCR is false"},
	} {
		t.Run(name, func(t *testing.T) {
			got := convert(t, Options{}, c.text)
			expectSameObjects(t, want, got)
			wantSaid(t, got.Warnings, c.warning)
		})
	}
	for _, c := range []struct{ text, resource, warning string }{
		{edited("deploy: true", "deploy: false"), "rdma/a rdma/b", ""},
		{edited("deploy: true,", ""), "rdma/a rdma/b", "only with deploy: true"},
		{edited("{resources", "{deploy: false, resources"), "nvidia.com/vf", ""},
		{edited(sharedSection, "other"), "nvidia.com/vf", "deploys the shared plugin by default"},
	} {
		got := convert(t, Options{}, c.text)
		var resources []string
		for _, class := range got.Classes {
			resources = append(resources, *class.Spec.ExtendedResourceName)
		}
		if strings.Join(resources, " ") != c.resource {
			t.Errorf("%s gives %v, want %s", c.text, resources, c.resource)
		}
		wantSaid(t, got.Warnings, c.warning)
	}
}

func toBlockStyle(t *testing.T, text string) string {
	block, err := yaml.JSONToYAML([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(block)
}

func TestOperatorErrors(t *testing.T) {
	cluster := func(fields string) string { return operatorObject("NicClusterPolicy", "p", fields) }
	node := func(name, selector string) string {
		return operatorObject("NicNodePolicy", name, "nodeSelector: "+selector, section(sharedSection, sharedJSON))
	}
	shared := func(fields string) string { return sharedSection + ": {" + fields + "}" }
	for _, c := range []struct{ text, want string }{
		{cluster("ofedDriver: {}"), "found no device plugin configuration"},
		{"kind: NicClusterPolicy\nspec: 3", "found no device plugin configuration"},
		{cluster(shared("image: x")), `NicClusterPolicy "p": rdmaSharedDevicePlugin: has no config`},
		{cluster(shared("config: " + sharedJSON)), "put a | after the key"},
		{cluster(section(sharedSection, "{\n,}")), "rdmaSharedDevicePlugin: config: line 2, column 1: invalid JSON"},
		{cluster(section(sriovSection, sharedJSON)), "move it to the other plugin's section"},
		{node("p", "{gpu: true}"), `such as "true" in quotes`},
		{node("p", "{'a b': c}"), `NicNodePolicy "p": nodeSelector: `},
		{node("P_1", "{a: b}"), "metadata.name becomes part"},
		{node("p", "{a: b}") + "---\n" + node("p", "{a: c}"), "two sets of nodes would get a policy named device-plugins-p"},
		{node("p", "{a: b}") + "---\n" + node("q", "{a: b}"), "is also defined in"},
		{"images: {sriovDevicePlugin: an-image}", "they have no pools: give the output of"},
		{sriovSection + ": {}\n" + sharedSection + ": true", "must be an object"},
		{shared("deploy: false"), "found no device plugin configuration"},
		{shared("deploy: 'false'"), "true or false"},
		{shared("deploy: true"), "helm get values RELEASE --all"},
		{shared("resources: {name: a}"), "must be a list of at least one pool"},
		{shared("resources: [a]"), "resources[0]: has no name"},
		{shared("resources: [{name: a}]"), `neither "devices" nor "selectors"`},
		{shared("resources: [{name: a, vendors: 15b3}]"), "vendors must be a list"},
		{shared("resources: [{name: a, vendors: [[15b3]]}]"), "must be text in quotes"},
		{shared("resources: [{name: a, rdmaHcaMax: many}]"), "must be a whole number"},
		{operatorObject("HelmChart", "r", "valuesContent: 'sriovDevicePlugin: ['"), `HelmChart "r": spec.valuesContent: `},
	} {
		_, err := Convert(files(c.text), Options{})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngives error %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestAnEmptySectionIsSkipped(t *testing.T) {
	noShared, noSRIOV := section(sharedSection, `{"configList": []}`), section(sriovSection, `{"resourceList": []}`)
	got := convert(t, Options{}, operatorObject("NicClusterPolicy", "p", section(sharedSection, sharedJSON), noSRIOV))
	expectSameObjects(t, convert(t, Options{}, sharedJSON), got)
	wantSaid(t, got.Warnings, "resourceList is empty")

	got = convert(t, Options{}, operatorObject("NicClusterPolicy", "p", noShared, section(sriovSection, sriovJSON)))
	expectSameObjects(t, convert(t, Options{}, sriovJSON), got)
	wantSaid(t, got.Warnings, "configList is empty")

	_, err := Convert([]File{{Name: "f", Data: []byte(operatorObject("NicClusterPolicy", "p", noShared, noSRIOV))}}, Options{})
	if err == nil {
		t.Error("a policy without any pool was converted")
	}
}

func TestTheOperatorsCopyOfAConfigurationIsDropped(t *testing.T) {
	manifest := operatorObject("NicClusterPolicy", "p", section(sharedSection, sharedJSON)) + "---\n" +
		configMap(map[string]string{"config.json": sharedJSON + "\n"})
	expectSameObjects(t, convert(t, Options{}, sharedJSON), convert(t, Options{}, manifest))
}
