package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	numVFs    = "sriov_numvfs"
	autoprobe = "sriov_drivers_autoprobe"
	// moduleTime is how long udev gets to load the driver of the first VFs of their kind.
	moduleTime = 5 * time.Second
)

// change carries out one decision. Once VFs exist it does not stop for the context, since a plugin that is being
// uninstalled has no successor to finish them.
type change struct {
	*VFs
	pf       sriov.PF
	decision sriov.Decision
	node     sriov.Node
	host     *inventory.Host
	// claims are those that the decision knows of.
	claims checkpoint.Claims
}

var errClaimed = errors.New("a new claim holds the PF or one of its VFs")

type step struct {
	name string
	run  func() error
}

func (c change) run(ctx context.Context) error {
	switch c.decision.Action {
	case sriov.Resume:
		return c.resume()
	case sriov.Create:
		return c.create(func(record sriov.Record) step { return c.begin(ctx, record) })
	}
	err := c.remove(ctx)
	if err != nil {
		return err
	}
	if c.decision.Action == sriov.Replace {
		return c.create(c.save)
	}
	return c.do(c.save(sriov.Record{State: sriov.Removed, BootID: c.node.BootID}))
}

func (c change) remove(ctx context.Context) error {
	record := c.decision.Record
	record.State = sriov.Removing
	steps := []step{c.begin(ctx, record)}
	// The kernel would delete these by itself, also at a moment at which DeleteDevice knows that to be unsafe.
	for _, d := range c.host.Devices {
		if d.Soft != "" && d.PF == c.pf.Address {
			steps = append(steps, step{"delete " + d.Name, func() error { return c.Kernel.DeleteDevice(ctx, d.Name) }})
		}
	}
	return c.do(append(steps, c.set(numVFs, "0"))...)
}

// create keeps drivers off the VFs until they have their identities, so that none has to be bound twice.
func (c change) create(save func(sriov.Record) step) error {
	record := sriov.Record{
		State: sriov.Creating, BootID: c.node.BootID, Count: c.decision.Target, Seed: c.pf.Seed, Policy: c.node.Policy, Autoprobe: c.read(autoprobe),
	}
	err := c.do(save(record))
	if err != nil {
		return err
	}
	err = c.do(c.set(autoprobe, "0"), c.set(numVFs, strconv.Itoa(record.Count)))
	if err != nil { // Whatever VFs it has now are someone else's.
		return errors.Join(err, c.do(c.set(autoprobe, record.Autoprobe), c.save(c.fallback())))
	}
	return c.finish(record)
}

func (c change) resume() error {
	if c.decision.Record.State == sriov.Created {
		return c.finish(c.pf.Record)
	}
	return c.do(c.set(autoprobe, c.pf.Record.Autoprobe), c.save(c.decision.Record))
}

// finish ends with all VFs of the record, or none. If it fails on VFs that are to be spared, the creation stays open.
func (c change) finish(record sriov.Record) error {
	var identities, probes []step
	for index := range record.Count {
		address := survey.VFAddress(c.Root, c.pf.Address, index)
		if c.bound(address) {
			continue
		}
		identities = append(identities, step{fmt.Sprintf("set the identity of VF %d", index), func() error { return c.identify(record.Seed, index) }})
		probes = append(probes, step{fmt.Sprintf("probe VF %d", index), func() error { return c.Kernel.Write("bus/pci/drivers_probe", address) }})
	}
	restore := c.set(autoprobe, record.Autoprobe)
	// With autoprobe off, the kernel refuses even a probe that is asked for.
	steps := append(append(identities, c.set(autoprobe, "1")), probes...)
	err := c.do(steps...)
	if err != nil && c.decision.Spare != "" {
		return errors.Join(fmt.Errorf("%w, and the VFs stay because %s", err, c.decision.Spare), c.do(restore))
	}
	if err != nil {
		return errors.Join(err, c.do(c.set(numVFs, "0"), restore, c.save(c.fallback())))
	}
	c.awaitDriver(survey.VFAddress(c.Root, c.pf.Address, record.Count-1))
	record.State, record.Autoprobe = sriov.Created, ""
	return c.do(restore, c.save(record))
}

// fallback is the record after a creation has failed. It has the VFs that the PF had before made again.
func (c change) fallback() sriov.Record {
	before := c.decision.Record
	if before.Count == 0 {
		return sriov.Record{State: sriov.Removed, BootID: c.node.BootID}
	}
	return sriov.Record{State: sriov.Missing, BootID: c.node.BootID, Count: before.Count}
}

func (c change) identify(seed string, index int) error {
	identity := sriov.Identity(seed, index, c.pf.InfiniBand)
	if !c.pf.InfiniBand {
		return c.Kernel.SetMAC(c.pf.Netdev, index, identity)
	}
	err := c.Kernel.SetNodeGUID(c.pf.Netdev, index, identity)
	if err == nil {
		err = c.Kernel.SetPortGUID(c.pf.Netdev, index, identity)
	}
	if err == nil { // An InfiniBand VF starts with its link disabled.
		err = c.Kernel.FollowLink(c.pf.Netdev, index)
	}
	return err
}

// awaitDriver gives up silently, since the next decision tells of a VF without a driver.
func (c change) awaitDriver(address string) {
	deadline := time.Now().Add(moduleTime)
	for !c.bound(address) && time.Now().Before(deadline) {
		time.Sleep(50 * time.Millisecond)
	}
}

func (c change) bound(address string) bool {
	_, err := os.Lstat(filepath.Join(c.Root, "sys/bus/pci/devices", address, "driver"))
	return err == nil
}

// read gives "" for an attribute of the PF that cannot be read. Writing it then fails, with the cause.
func (c change) read(attribute string) string {
	content, _ := os.ReadFile(filepath.Join(c.Root, "sys/bus/pci/devices", c.pf.Address, attribute))
	return strings.TrimSpace(string(content))
}

// set writes only what differs, so that undoing succeeds where nothing could be written in the first place.
func (c change) set(attribute, value string) step {
	return step{"set " + attribute + " to " + value, func() error {
		if c.read(attribute) == value {
			return nil
		}
		return c.Kernel.Write("bus/pci/devices/"+c.pf.Address+"/"+attribute, value)
	}}
}

func (c change) save(record sriov.Record) step {
	return step{"record " + string(record.State), func() error { return c.Store.SaveVFRecord(c.pf.Address, record) }}
}

// begin saves the first record of a change, which keeps new claims away. It fails if one has come since the decision.
func (c change) begin(ctx context.Context, record sriov.Record) step {
	known := c.holds(c.claims)
	admit := func(now checkpoint.Claims) error {
		if slices.ContainsFunc(c.holds(now), func(hold string) bool { return !slices.Contains(known, hold) }) {
			return errClaimed
		}
		return nil
	}
	return step{"record " + string(record.State), func() error { return c.Store.BeginVFChange(ctx, c.pf.Address, record, admit) }}
}

// holds has an entry for each claim and each device of the PF or its VFs that it holds.
func (c change) holds(claims checkpoint.Claims) []string {
	var holds []string
	for _, claim := range claims.Holders() {
		for _, held := range claim.Held() {
			for _, m := range held.Members {
				if cmp.Or(m.Device.PF, m.Device.PCI.Address) == c.pf.Address {
					holds = append(holds, string(claim.UID)+"/"+m.Device.ID)
				}
			}
		}
	}
	return holds
}

func (c change) do(steps ...step) error {
	for _, s := range steps {
		if c.BeforeStep != nil {
			c.BeforeStep(s.name)
		}
		err := s.run()
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
