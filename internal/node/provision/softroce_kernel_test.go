//go:build kernel

package provision

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// softOnPF1 has a policy that wants a soft device on pf1, and has scanned the host. It also gives that device's name.
func softOnPF1(t *testing.T) (*plugin, string) {
	t.Helper()
	p := start(t, t.TempDir())
	must(t, p.setPolicy("softRoCE: {match: [{netdevs: [pf1]}]}"))
	_, err := p.syncOnce()
	must(t, err)
	name := inventory.SoftName(strings.TrimSpace(kernel.Sh(t, "basename $(readlink /sys/class/net/pf1/device)"))+"-rxe", 0)
	t.Cleanup(func() { must(t, Linux{}.DeleteDevice(context.WithoutCancel(t.Context()), name)) })
	return p, name
}

func softParent(name string) string { return attribute("/sys/class/infiniband/" + name + "/parent") }

func TestAnInterfaceThatIsRenamedAfterTheScanIsNoProblem(t *testing.T) {
	for what, script := range map[string][2]string{
		"its name is free":     {"true", "true"},
		"another has its name": {"ip link add pf1 type dummy", "ip link delete pf1"},
	} {
		t.Run(what, func(t *testing.T) {
			p, name := softOnPF1(t)
			kernel.Change(t, "ip link set pf1 name renamed", "ip link set renamed name pf1")
			kernel.Change(t, script[0], script[1])
			changed, problems := SoftRoCE(t.Context(), p.pass.Policy, p.pass.Host, checkpoint.Claims{})
			if !changed || len(problems) > 0 {
				t.Errorf("want another scan and no problem, got %t and %v", changed, problems)
			}
			if parent := softParent(name); parent != "" {
				t.Errorf("%s was made on %s", name, parent)
			}
		})
	}
}

func TestSoftRoCEShortensAFullNameOnceNoClaimHoldsIt(t *testing.T) {
	p, name := softOnPF1(t)
	fullName := "rxe_" + strings.TrimPrefix(name, "rxe")
	kernel.Change(t, "rdma link add "+fullName+" type rxe netdev pf1", "rdma link delete "+fullName+" || true")
	_, err := p.syncOnce()
	must(t, err)
	i := slices.IndexFunc(p.pass.Host.Devices, func(d inventory.Device) bool { return d.Name == fullName })
	held := offer.Offer{Members: []offer.Member{{Device: p.pass.Host.Devices[i]}}}
	claims := checkpoint.Claims{Readable: []*prepared.Claim{{Allocations: []prepared.Allocation{{Offer: held}}}}}
	if changed, problems := SoftRoCE(t.Context(), p.pass.Policy, p.pass.Host, claims); changed || len(problems) > 0 || softParent(fullName) != "pf1" {
		t.Errorf("a held device: changed: %t; problems: %v", changed, problems)
	}
	if _, problems := SoftRoCE(t.Context(), p.pass.Policy, p.pass.Host, checkpoint.Claims{}); len(problems) > 0 || softParent(name) != "pf1" {
		t.Errorf("an idle device is not named %s; problems: %v", name, problems)
	}
}

// strayOnOther puts the device with pf1's name on an interface named other. It gives the claims in which one holds it.
func strayOnOther(t *testing.T, p *plugin, name string) checkpoint.Claims {
	t.Helper()
	kernel.Change(t, "ip link add other type dummy; ip link set other group 7; rdma link add "+name+" type rxe netdev other", "ip link delete group 7")
	_, err := p.syncOnce()
	must(t, err)
	i := slices.IndexFunc(p.pass.Host.Devices, func(d inventory.Device) bool { return d.Name == name })
	stray := offer.Offer{Members: []offer.Member{{Device: p.pass.Host.Devices[i]}}}
	return checkpoint.Claims{Readable: []*prepared.Claim{{Allocations: []prepared.Allocation{{Offer: stray}}}}}
}

func TestASoftDeviceOnTheWrongInterfaceIsReplaced(t *testing.T) {
	for spec, want := range map[string]string{"softRoCE: {match: [{netdevs: [pf1]}]}": "pf1", "softRoCE: {match: [{netdevs: [none]}]}": ""} {
		t.Run(spec, func(t *testing.T) {
			p, name := softOnPF1(t)
			must(t, p.setPolicy(spec))
			strayOnOther(t, p, name)
			changed, problems := SoftRoCE(t.Context(), p.pass.Policy, p.pass.Host, checkpoint.Claims{})
			if !changed || len(problems) > 0 || softParent(name) != want {
				t.Errorf("it is on %q, want %q; changed: %t; problems: %v", softParent(name), want, changed, problems)
			}
		})
	}
}

func TestASoftDeviceOnTheWrongInterfaceKeepsItsNameWhileAClaimHoldsIt(t *testing.T) {
	for what, since := range map[string]struct{ script, want string }{
		"as it was":             {"true", "other"},
		"its interface renamed": {"ip link set other name third", "third"},
		"moved into a pod":      {"rdma link delete $name", ""},
	} {
		t.Run(what, func(t *testing.T) {
			p, name := softOnPF1(t)
			claims := strayOnOther(t, p, name)
			kernel.Sh(t, "name="+name+"; "+since.script)
			_, err := p.syncOnce()
			must(t, err)
			changed, problems := SoftRoCE(t.Context(), p.pass.Policy, p.pass.Host, claims)
			if changed || softParent(name) != since.want {
				t.Errorf("it is on %q, want %q; changed: %t", softParent(name), since.want, changed)
			}
			if err := errors.Join(problems...); err == nil || !strings.Contains(err.Error(), "net-other-rxe has the name "+name) {
				t.Errorf("the problem does not name the device: %v", err)
			}
		})
	}
}
