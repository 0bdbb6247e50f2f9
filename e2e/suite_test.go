//go:build e2e

package e2e

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

func TestE2E(t *testing.T) {
	RegisterFailHandler(Fail)
	suite, reporter := GinkgoConfiguration()
	suite.LabelFilter = withoutLeftOut(suite.LabelFilter)
	RunSpecs(t, "dra-driver-rdma", suite, reporter)
}

var _ = BeforeSuite(rig.Connect)

var _ = JustAfterEach(func() {
	if CurrentSpecReport().Failed() {
		rig.Explain()
	}
})
