package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// plugin drives VFs as the node's agent does, on a clock of its own.
type plugin struct {
	VFs
	pass Pass
}

func newPlugin(root, dir string, kernel Kernel) (*plugin, error) {
	store, err := checkpoint.Open(dir)
	return &plugin{VFs{Root: root, Store: store, Kernel: kernel}, Pass{Leader: true, Now: time.Now()}}, err
}

// wanting is the spec that asks for VFs on an interface. For 0 it has no entry.
func wanting(netdev string, count int) string {
	if count == 0 {
		return "{}"
	}
	return fmt.Sprintf("virtualFunctions: [{match: {netdevs: [%s]}, count: %d}]", netdev, count)
}

func (p *plugin) setPolicy(spec string) error {
	source := &v1alpha1.RDMAPolicy{}
	source.Name = "test"
	err := yaml.UnmarshalStrict([]byte(spec), &source.Spec)
	if err == nil {
		p.pass.Policy, err = policy.Compile(source)
	}
	return err
}

func (p *plugin) syncOnce() (out Outcome, err error) {
	var options inventory.Options
	if p.Root == "/" {
		options, err = inventory.LocalOptions()
	}
	if err == nil {
		p.pass.Host, err = inventory.Scan(p.Root, options)
	}
	if err == nil {
		p.pass.Claims, err = p.Store.Claims()
	}
	if err != nil {
		return out, err
	}
	out, err = p.Sync(context.Background(), p.pass)
	p.pass.Withheld = sriov.Withheld(out.Decisions)
	return out, err
}

// settle runs until nothing more is due.
func (p *plugin) settle() ([]sriov.Status, error) {
	for range 30 {
		out, err := p.syncOnce()
		if err != nil || !out.Changed && out.Again == 0 {
			return sriov.Statuses(out.Decisions), err
		}
		if !out.Changed {
			p.pass.Now = p.pass.Now.Add(out.Again)
		}
	}
	return nil, errors.New("the VFs do not come to rest")
}

// apply settles under a policy that has to do with one PF at most.
func (p *plugin) apply(t *testing.T, spec string) sriov.Status {
	t.Helper()
	must(t, p.setPolicy(spec))
	statuses, err := p.settle()
	must(t, err)
	if len(statuses) > 1 {
		t.Fatalf("more than one PF is concerned: %+v", statuses)
	}
	return append(statuses, sriov.Status{Action: sriov.Keep})[0]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, got sriov.Status, action sriov.Action, current int, reason string) {
	t.Helper()
	if got.Action != action || got.Current != current || !strings.Contains(got.Reason, reason) || reason == "" && got.Reason != "" {
		t.Fatalf("got %+v, want %s with %d VFs, because %q", got, action, current, reason)
	}
}
