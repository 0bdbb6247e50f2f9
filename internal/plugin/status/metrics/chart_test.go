//go:build integration

package metrics

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/linkstat"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func renderSpec(t *testing.T, template string, flags ...string) map[string]any {
	t.Helper()
	manifest, err := testcluster.RenderChart(t, append(flags, "--show-only", "templates/"+template)...)
	var object struct{ Spec map[string]any }
	if err == nil {
		err = yaml.Unmarshal([]byte(manifest), &object)
	}
	if err != nil {
		t.Fatal(err)
	}
	return object.Spec
}

func writeYAML(t *testing.T, path string, value any) []byte {
	t.Helper()
	data, err := yaml.Marshal(value)
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func promtool(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command(testcluster.Tool(t, "promtool"), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("promtool %s: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestAlertRules(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	rules := string(writeYAML(t, filepath.Join(dir, "rules.yaml"), renderSpec(t, "monitoring-rules.yaml", "--set", "monitoring.rules.enabled=true")))
	promtool(t, "check", "rules", "--lint-fatal", filepath.Join(dir, "rules.yaml"))
	promtool(t, "test", "rules", filepath.Join(dir, "alerts_test.yaml"))

	var damage []string
	for _, file := range linkstat.ErrorCounters {
		damage = append(damage, filepath.Base(file))
	}
	if !strings.Contains(rules, `"`+strings.Join(damage, "|")+`|rx_icrc_encapsulated"`) {
		t.Errorf("RDMALinkErrors does not have the counters that make a link degraded: %v", damage)
	}

	families := gatherAll(t)
	for _, name := range regexp.MustCompile(prefix+`\w+`).FindAllString(rules, -1) {
		if families[name] == nil {
			t.Errorf("a rule uses %s, which the plugin does not serve", name)
		}
	}
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(readDoc(t), "`"+match[1]+"`") {
			t.Errorf("%s does not describe the alert %s", docPath, match[1])
		}
	}
}

// The operator copies relabelings into Prometheus's configuration, so promtool can tell which target they make.
func TestPodMonitorFindsAPodWithoutPorts(t *testing.T) {
	enable := []string{"--set", "monitoring.podMonitor.enabled=true"}
	if _, err := testcluster.RenderChart(t, enable...); err == nil || !strings.Contains(err.Error(), "needs plugin.metricsAddress") {
		t.Errorf("without an address: %v", err)
	}
	spec := renderSpec(t, "monitoring-podmonitor.yaml", append(enable, "--set", "plugin.metricsAddress=:9474")...)
	relabelings, _ := yaml.Marshal(spec["podMetricsEndpoints"].([]any)[0].(map[string]any)["relabelings"])
	var steps []any
	if err := yaml.Unmarshal([]byte(strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label").Replace(string(relabelings))), &steps); err != nil {
		t.Fatal(err)
	}
	var targets []any
	for _, ip := range []string{"192.0.2.1", "2001:db8::1"} {
		targets = append(targets, map[string]any{"targets": []string{"pod"}, "labels": map[string]string{
			"__meta_kubernetes_pod_ip": ip, "__meta_kubernetes_pod_container_name": "plugin", "__meta_kubernetes_pod_node_name": "worker", "namespace": "system",
		}})
	}
	config := filepath.Join(t.TempDir(), "prometheus.yaml")
	writeYAML(t, config, map[string]any{"scrape_configs": []any{map[string]any{"job_name": "j", "static_configs": targets, "relabel_configs": steps}}})
	var found []struct{ Labels map[string]string }
	if err := yaml.Unmarshal([]byte(promtool(t, "check", "service-discovery", "--timeout=7s", config, "j")), &found); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, target := range found {
		got = append(got, strings.Join([]string{target.Labels["instance"], target.Labels["node"], target.Labels["job"], target.Labels["namespace"]}, " "))
	}
	slices.Sort(got)
	if want := []string{"192.0.2.1:9474 worker dra-driver-rdma-plugin ", "[2001:db8::1]:9474 worker dra-driver-rdma-plugin "}; !slices.Equal(got, want) {
		t.Errorf("targets are %q, want %q", got, want)
	}
}
