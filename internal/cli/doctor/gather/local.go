package gather

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/linkstat"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	capIPCLock  = 1 << 14
	capSysRawIO = 1 << 17
	// claimMarker starts the variables that a claim's CDI spec sets.
	claimMarker = "DRA_RDMA_CLAIM_"
)

func isLive(root string) bool { return root == "" || filepath.Clean(root) == "/" }

func exists(root string, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		_, err := os.Stat(filepath.Join(root, path))
		return err == nil
	})
}

// InContainer guesses whether root is a workload's container. A node that is one itself, as with kind, is a host.
func InContainer(root string) bool {
	if isLive(root) && os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		return true
	}
	return exists(root, ".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io", "dev/termination-log") && !exists(root, "var/lib/kubelet")
}

// Local reads the sys, proc and dev under root. The environment and limits are those of its proc/self.
func Local(root string, p *policy.Policy) (doctor.Local, error) {
	var options inventory.Options
	if isLive(root) {
		root = "/"
		var err error
		options, err = inventory.LocalOptions()
		if err != nil {
			return doctor.Local{}, fmt.Errorf("read the addresses and routes here: %w", err)
		}
	}
	host, err := inventory.Scan(root, options)
	if err != nil {
		return doctor.Local{}, err
	}
	plan := offer.Build(offer.Input{Host: host, Policy: p, Links: linkstat.Survey(root, host)})
	l := doctor.Local{Node: nodereport.FromPlan(root, plan, p.Hint), HasDev: exists(root, "dev")}
	l.Node.SetVFs(survey.PreviewAt(root, host, p))
	readSelf(root, &l)
	l.View, err = nodereport.ReadView(root, options.Addresses, func(d nodereport.Visible) bool { return !l.HasDev || l.Self.Has(d.Verbs) })
	if err != nil {
		return doctor.Local{}, err
	}
	l.CDIOff, l.NRIOff, err = readRuntime(root)
	if err != nil {
		l.Unread = append(l.Unread, "the container runtime's configuration was not checked: "+err.Error())
	}
	return l, nil
}

// readSelf leaves unknown whatever it cannot read.
func readSelf(root string, l *doctor.Local) {
	read := func(name string) string {
		content, _ := os.ReadFile(filepath.Join(root, "proc/self", name))
		return string(content)
	}
	env := os.Environ()
	if !isLive(root) {
		env = strings.Split(read("environ"), "\x00")
	}
	l.Self.Env = nodereport.Variables(env)
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, claimMarker) {
			l.Self.Requests = append(l.Self.Requests, value)
		}
	}
	// The soft limit is the one that binds a program started from here.
	if soft := field(read("limits"), "Max locked memory"); soft == "unlimited" {
		l.Self.Memlock = new(nodereport.Unlimited)
	} else if limit, err := strconv.ParseUint(soft, 10, 64); err == nil {
		l.Self.Memlock = &limit
	}
	status := read("status")
	effective, _ := strconv.ParseUint(field(status, "CapEff:"), 16, 64)
	bounding, _ := strconv.ParseUint(field(status, "CapBnd:"), 16, 64)
	// A capability inside a user namespace does not lift the limit.
	mapping := strings.Fields(read("uid_map"))
	l.IPCLock = effective&capIPCLock != 0 && (len(mapping) == 0 || slices.Equal(mapping, []string{"0", "0", "4294967295"}))
	l.Privileged = bounding&capSysRawIO != 0

	for _, dir := range []string{"/dev", "/dev/infiniband"} {
		entries, _ := os.ReadDir(filepath.Join(root, dir))
		for _, entry := range entries {
			var major, minor int64
			if info, err := entry.Info(); err == nil && info.Mode()&fs.ModeCharDevice != 0 {
				major, minor = deviceNumbers(info)
			}
			l.Self.AddDevice(dir+"/"+entry.Name(), major, minor)
		}
	}
}

// field is the first word after the line's label.
func field(text, label string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			return append(strings.Fields(rest), "")[0]
		}
	}
	return ""
}
