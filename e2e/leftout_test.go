//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
)

// leftOut has a line "label: reason" for each kind of spec that the cluster cannot support.
var leftOut = os.Getenv("E2E_LEFT_OUT")

// withoutLeftOut narrows a label filter.
func withoutLeftOut(filter string) string {
	var terms []string
	if filter != "" {
		terms = append(terms, "("+filter+")")
	}
	for line := range strings.Lines(leftOut) {
		label, _, _ := strings.Cut(line, ":")
		terms = append(terms, "!"+label)
	}
	return strings.Join(terms, " && ")
}

var _ = ReportAfterSuite("What was left out", func(report Report) {
	if leftOut == "" {
		return
	}
	for line := range strings.Lines(leftOut) {
		label, _, _ := strings.Cut(line, ":")
		fmt.Println("Left out by the label", strings.TrimSpace(line))
		for _, spec := range report.SpecReports {
			if slices.Contains(spec.Labels(), label) {
				fmt.Println("   ", spec.FullText())
			}
		}
	}
	Expect(slices.ContainsFunc(report.SpecReports, func(spec SpecReport) bool {
		return spec.State == types.SpecStatePassed && slices.Contains(spec.Labels(), "traffic")
	})).To(BeTrue(), "no spec with the label traffic has passed, so nothing shows that RDMA works here")
})
