//go:build e2e

package e2e

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

type scraped map[string]*dto.MetricFamily

func scrape(node rig.Node) scraped {
	GinkgoHelper()
	plugin := node.AwaitPlugin()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(
		runKubectl("exec", "--namespace", plugin.Namespace, plugin.Name, "--", "/usr/bin/rdma-hook", "get", "/metrics")))
	Expect(err).NotTo(HaveOccurred())
	return families
}

// value is that of the one series with these labels, given as names and values in turn. A histogram's is its count.
func (s scraped) value(name string, labels ...string) float64 {
	GinkgoHelper()
	var values []float64
	for _, m := range s["dra_rdma_"+name].GetMetric() {
		matched := 0
		for _, label := range m.GetLabel() {
			for i := 0; i < len(labels); i += 2 {
				if label.GetName() == labels[i] && label.GetValue() == labels[i+1] {
					matched += 2
				}
			}
		}
		if matched == len(labels) {
			values = append(values, m.GetGauge().GetValue()+m.GetCounter().GetValue()+float64(m.GetHistogram().GetSampleCount()))
		}
	}
	Expect(values).To(HaveLen(1), "series of %s with %q, among %v", name, labels, s["dra_rdma_"+name])
	return values[0]
}
