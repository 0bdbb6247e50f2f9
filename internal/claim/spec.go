package claim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// syncSpec writes the claim's CDI spec, or removes it if no container may be created. It looks the device nodes up
// again, since their numbers change with a move, a reload or a reboot. changed is true if the claim needs saving.
func (e *Engine) syncSpec(ctx context.Context, c *prepared.Claim, changed bool) (err error) {
	phase := e.Phase(c)
	var nodes map[string]prepared.Nodes
	if phase == prepared.Waiting {
		nodes, err = e.predictNodes(ctx, c)
	} else {
		nodes, err = e.locate(c)
	}
	if err == nil && !reflect.DeepEqual(nodes, c.Nodes) {
		c.Nodes, changed = nodes, true
	}
	if changed {
		err = errors.Join(err, e.Store.Save(c))
	}
	if err == nil && (phase == prepared.Prepared || phase.Addressed()) {
		err = e.setTrafficClass(ctx, c)
	}
	withheld := e.isSpecWithheld(c)
	if err == nil && nodes != nil && !withheld {
		err = e.writeSpec(ctx, c)
	}
	missing := err != nil || nodes == nil || withheld
	if missing {
		err = errors.Join(err, e.removeSpec(c.UID))
	}
	var podUID string
	if c.Plan != nil {
		podUID = c.Plan.PodUID
	}
	e.Waits.set(c.UID, SpecDeferred, podUID, err == nil && nodes == nil && !withheld)
	e.Waits.set(c.UID, SpecMissing, podUID, missing)
	return err
}

// isSpecWithheld reports whether the hook would probably refuse a container, which would count as a run of it.
func (e *Engine) isSpecWithheld(c *prepared.Claim) bool {
	phase, nri := e.Phase(c), e.Sandboxes.NRIState()
	if phase == prepared.Prepared {
		return nri == NRILost && (e.needsVariables(c) || findMember(c, hasLimits) != nil)
	}
	return nri == NRILost || nri == NRIAbsent || phase != prepared.Attached && e.Sandboxes.hasAttachFailed(c.UID)
}

func hasLimits(m offer.Member) bool { return m.Grant.Memlock != nil || m.Grant.Limits != nil }

func (e *Engine) needsVariables(c *prepared.Claim) bool {
	return slices.ContainsFunc(e.listUses(c), inject.Use.NeedsVariables)
}

func needsPlugin(expect guard.Expect) bool {
	return expect.NeedsNRI || expect.Await != "" || expect.Memlock != nil || len(expect.RDMAMax) > 0
}

// WithdrawSpecs removes the CDI specs with which a container can start only while a plugin is connected to NRI. It
// takes no claim's lock.
func (e *Engine) WithdrawSpecs() error {
	claims, err := e.Store.Claims()
	for _, c := range claims.Readable {
		if slices.ContainsFunc(guard.ReadSpec(e.specPath(c.UID)), needsPlugin) {
			// Unlike removeSpec, this leaves the temporary file of a concurrent write.
			if removeErr := os.Remove(e.specPath(c.UID)); !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
		}
	}
	return err
}

func (e *Engine) writeSpec(ctx context.Context, c *prepared.Claim) (err error) {
	snapshot, path, phase := e.Snapshots.Latest(), e.specPath(c.UID), e.Phase(c)
	options := inject.Options{Hook: e.Hook, Topology: snapshot.TopologyFile, Plan: snapshot.Plan}
	switch {
	case phase == prepared.Prepared:
		options.Closed = closed(snapshot.Plan, c) != nil
		if e.Sandboxes.NRIState() == NRIAbsent && e.needsVariables(c) {
			options.Variables, err = e.listCDIVariables(ctx, c)
		}
	case phase != prepared.Attached:
		options.Await = path
	}
	if err != nil {
		return err
	}
	spec, err := inject.Spec(c, options)
	if err != nil {
		return err
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	old, _ := os.ReadFile(path) // One that cannot be read is written again.
	if bytes.Equal(old, data) {
		return nil
	}
	if phase.Addressed() && e.BeforeSpec != nil {
		if err := e.BeforeSpec(ctx, c); err != nil {
			return err
		}
	}
	return node.WriteFile(path, data, 0o644)
}

func (e *Engine) specPath(uid types.UID) string { return filepath.Join(e.CDIDir, inject.SpecFile(uid)) }

func (e *Engine) removeSpec(uid types.UID) error { return removeFile(e.specPath(uid)) }

// writeDeviceInfo comes in Prepare, because the CNI plugins that read the files run before the sandbox starts.
func (e *Engine) writeDeviceInfo(c *prepared.Claim) error {
	return e.eachDeviceInfo(c, func(path string, data []byte) error { return node.WriteFile(path, data, 0o444) })
}

func (e *Engine) removeDeviceInfo(c *prepared.Claim) error {
	return e.eachDeviceInfo(c, func(path string, _ []byte) error { return removeFile(path) })
}

func (e *Engine) eachDeviceInfo(c *prepared.Claim, f func(path string, data []byte) error) (err error) {
	if e.DeviceInfoDir != "" {
		for name, data := range inject.DeviceInfo(c) {
			err = errors.Join(err, f(filepath.Join(e.DeviceInfoDir, name), data))
		}
	}
	return err
}

func removeFile(path string) error {
	for _, file := range []string{path, path + ".tmp"} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
