//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// diagnosis is what `doctor -o json` prints.
type diagnosis struct {
	Findings []struct {
		Check, Subject, Cause string
		Fix                   string `json:"mend"`
		Evidence              []string
	}
	Notes, Skipped []struct{ Subject, Text string }
}

// runDoctor also holds the exit status to the findings.
func runDoctor(args ...string) diagnosis {
	GinkgoHelper()
	var stderr bytes.Buffer
	cmd := exec.Command("kubectl-rdma", append([]string{"doctor", "-o", "json"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if exit := new(exec.ExitError); !errors.As(err, &exit) {
		Expect(err).NotTo(HaveOccurred())
	}
	var d diagnosis
	Expect(json.Unmarshal(out, &d)).To(Succeed(), "doctor said: %s", &stderr)
	Expect(cmd.ProcessState.ExitCode()).To(Equal(2 * min(len(d.Findings), 1)))
	return d
}

// doctorSays gives each finding as one line that starts with its check. It suits Eventually.
func doctorSays(args ...string) func() []string {
	return func() []string {
		GinkgoHelper()
		lines := []string{}
		for _, f := range runDoctor(args...).Findings {
			lines = append(lines, fmt.Sprintf("%s: %s: %s | %s | %s", f.Check, f.Subject, f.Cause, strings.Join(f.Evidence, "; "), f.Fix))
		}
		GinkgoWriter.Printf("doctor %s: %q\n", strings.Join(args, " "), lines)
		return lines
	}
}

func doctorSaysOf(pod rig.Pod, flags ...string) func() []string {
	return doctorSays(append([]string{"pod", pod.Name, "--namespace", string(pod.Namespace)}, flags...)...)
}

func finding(check string, texts ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HavePrefix(check + ": ")}
	for _, text := range texts {
		matchers = append(matchers, ContainSubstring(text))
	}
	return And(matchers...)
}
