package claim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// A device can vanish from a running pod, as in a driver reload. It is then attached again by itself, under its old
// name and GID index, while the claim's other devices keep their traffic.

// markLost stores that the devices with these IDs must be attached again, and how.
func (e *Engine) markLost(ctx context.Context, c *prepared.Claim, ids []string) error {
	changed := false
	for _, id := range ids {
		d := c.Attachment.Device(id)
		if d.Lost {
			continue
		}
		klog.FromContext(ctx).Info("Attaching a device again, since it has vanished from the pod or changed", "claim", c.String(), "device", id)
		d.Lost, changed = true, true
		if c.Plan == nil { // Without a pod's UID, the plan serves only this repair.
			c.Plan = &prepared.Plan{BootID: e.BootID}
		}
		if c.Plan.Links == nil {
			c.Plan.Links = map[string][]prepared.PlannedLink{}
		}
		c.Plan.Links[id] = planAsAttached(c.Plan.Links[id], d.Links)
	}
	if !changed {
		return nil
	}
	return errors.Join(e.removeSpec(c.UID), e.Store.Save(c))
}

// planAsAttached returns planned with the choices that attached has, since those are what containers were given.
func planAsAttached(planned []prepared.PlannedLink, attached []prepared.Link) []prepared.PlannedLink {
	var links []prepared.PlannedLink
	for _, l := range attached {
		if l.Name == "" {
			continue
		}
		var link prepared.PlannedLink
		if len(links) < len(planned) {
			link = planned[len(links)]
		}
		link.Name, link.Index, link.VLAN = l.Name, l.Index, l.VLAN
		if l.GIDIndex != nil && (link.GIDs == nil || link.GIDs.Index != *l.GIDIndex) {
			link.GIDs = &prepared.GIDReservation{Index: *l.GIDIndex}
		}
		links = append(links, link)
	}
	return links
}

// repair attaches each lost device of an Attached claim again. One that fails does not hold up the others.
func (e *Engine) repair(ctx context.Context, c *prepared.Claim) error {
	a := c.Attachment
	running, done := e.Sandboxes.whileRunning(ctx, a.Sandbox.ID)
	defer done()
	var errs []error
	for i := range a.Devices {
		if !a.Devices[i].Lost {
			continue
		}
		// It shares the device's record with a, and leaves the pin alone.
		single := &prepared.Attachment{Sandbox: a.Sandbox, BootID: a.BootID, Devices: a.Devices[i : i+1]}
		err := e.Attacher.Detach(running, single, a.Sandbox.NetNS)
		if err == nil {
			err = e.reattach(running, c, single)
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("attach again to pod %s: %w", a.Sandbox.Name, err)
	}
	return nil
}

// reattach attaches the one device of single, which has been detached.
func (e *Engine) reattach(ctx context.Context, c *prepared.Claim, single *prepared.Attachment) (err error) {
	d := &single.Devices[0]
	wants, err := e.currentWants(slices.DeleteFunc(c.Wants(), func(w prepared.Want) bool { return w.Device.ID != d.ID }))
	if err != nil {
		return err
	}
	defer e.time("attach", time.Now(), &err)
	wants[0].Interface = d.Interface
	if err := e.reserveGIDsAgain(ctx, c, wants[0]); err != nil {
		return err
	}
	fresh, err := e.Attacher.NewAttachment(single.Sandbox, e.BootID, wants, c.Plan)
	if err != nil {
		return err
	}
	*d = fresh.Devices[0]
	d.Lost = true
	if err := e.Store.Save(c); err != nil {
		return err
	}
	err = e.Attacher.Create(ctx, single)
	if err == nil {
		err = e.Attacher.Configure(ctx, single, c.Plan)
	}
	if err == nil {
		err = e.Attacher.Finish(ctx, single)
	}
	if err != nil {
		return errors.Join(err, e.Attacher.Detach(ctx, single, single.Sandbox.NetNS))
	}
	d.Lost = false
	return e.Store.Save(c)
}

// reserveGIDsAgain fits the device's reservations to its present table, at the index that the pod has.
func (e *Engine) reserveGIDsAgain(ctx context.Context, c *prepared.Claim, w prepared.Want) error {
	unlock, err := e.Store.Lock(ctx, planLock)
	if err != nil {
		return err
	}
	defer unlock()
	others, err := e.listOtherClaims(c)
	if err != nil {
		return err
	}
	links := slices.Clone(c.Plan.LinksOf(w.Device.ID))
	for i := range min(len(links), len(w.ParentInterfaces())) {
		if links[i].GIDs == nil {
			continue
		}
		group := &gidGroup{fixedIndex: links[i].GIDs.Index, tables: sets.New[string]()}
		if err := e.reserveGIDs([][]draftLink{{{PlannedLink: &links[i], want: w, position: i}}}, []*gidGroup{group}, others, nil); err != nil {
			return err
		}
		if links[i].GIDs == nil { // The next try first gives the host's interface its addresses back.
			return fmt.Errorf("%s: the address that the pod had %w", offer.Describe(w.Device), errGone)
		}
	}
	copy(c.Plan.LinksOf(w.Device.ID), links)
	return e.Store.Save(c)
}
