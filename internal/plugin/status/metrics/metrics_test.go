package metrics

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const docPath = "../../../../docs/metrics.md"

// everything yields each metric at least once.
func everything() *Collector {
	counters := Counters{}
	for file := range wanted {
		counters[file] = 1
	}
	d := Device{Counters: map[int]Counters{1: counters}, Holder: Holder{"team", "pod", "claim"}}
	d.ID, d.Name, d.Ports = "0000:3b:00.0", "mlx5_\xff", []inventory.Port{{Number: 1, State: inventory.Active, RateGbps: 400}}
	return NewCollector(func() (*Node, error) { return &Node{Devices: []Device{d}}, nil })
}

func gather(t *testing.T, c *Collector) []*dto.MetricFamily {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	return families
}

func gatherAll(t *testing.T) map[string]*dto.MetricFamily {
	byName := map[string]*dto.MetricFamily{}
	for _, family := range gather(t, everything()) {
		byName[family.GetName()] = family
	}
	return byName
}

func readDoc(t *testing.T) string {
	t.Helper()
	doc, err := os.ReadFile(docPath)
	if err != nil {
		t.Fatal(err)
	}
	return string(doc)
}

func TestConventions(t *testing.T) {
	if problems, err := testutil.CollectAndLint(everything()); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	families := gatherAll(t)
	for _, d := range definitions {
		if families[d.name] == nil {
			t.Errorf("%s is never served", d.name)
		}
	}
}

func TestDocListsEveryMetric(t *testing.T) {
	var want []string
	for _, family := range gather(t, everything()) {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		want = append(want, fmt.Sprintf("| `%s` | %s | %s | %s |", family.GetName(), strings.ToLower(family.GetType().String()), strings.Join(labels, ", "), family.GetHelp()))
	}
	doc := readDoc(t)
	if diff := cmp.Diff(want, regexp.MustCompile("(?m)^\\| `"+prefix+".*$").FindAllString(doc, -1)); diff != "" {
		t.Errorf("the table in %s should be:\n%s\n(-want +got):\n%s", docPath, strings.Join(want, "\n"), diff)
	}
}

func TestTrafficOfEachDriver(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		bytes float64
		found bool
	}{
		"the standard counts words":     {map[string]string{"counters/port_xmit_data": "10\n", "hw_counters/tx_bytes": "7\n"}, 40, true},
		"a VF without a PMA falls back": {map[string]string{"counters/port_xmit_data": "N/A (no PMA)\n", "hw_counters/tx_bytes": "7\n"}, 7, true},
		"rxe":                           {map[string]string{"hw_counters/sent_bytes": "9\n"}, 9, true},
		"irdma adds both families":      {map[string]string{"hw_counters/ip4OutOctets": "1\n", "hw_counters/ip6OutOctets": "2\n"}, 3, true},
		"an unknown counter":            {map[string]string{"hw_counters/novel": "1\n"}, 0, false},
	} {
		root := t.TempDir()
		for file, content := range c.files {
			path := filepath.Join(root, "sys/class/infiniband/dev0/ports/2", file)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		counters := ReadCounters(root, "dev0", 2)
		if bytes, found := counters.total(transmitBytes); bytes != c.bytes || found != c.found || !found && len(counters) > 0 {
			t.Errorf("%s: %v, %v from %v; want %v, %v", name, bytes, found, counters, c.bytes, c.found)
		}
	}
}

func TestOperationsAreServedBeforeTheFirstScan(t *testing.T) {
	c := NewCollector(func() (*Node, error) { return nil, nil })
	c.Observe("attach", time.Second, errors.New("no"))
	c.Observe("prepare", time.Second, nil)
	const name = prefix + "operation_errors_total"
	want := "# HELP " + name + " Attempts to prepare, unprepare, attach or detach that failed.\n# TYPE " + name + " counter\n"
	for _, series := range []string{`"attach"} 1`, `"detach"} 0`, `"prepare"} 0`, `"unprepare"} 0`} {
		want += name + "{operation=" + series + "\n"
	}
	if err := testutil.CollectAndCompare(c, strings.NewReader(want), name); err != nil {
		t.Error(err)
	}
}
