package nri

import (
	"path"
	"slices"
	"sync"

	"github.com/containerd/nri/pkg/api"

	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

// Containers remembers what the runtime has given each container, so that doctor needs no tool inside it. One that
// has nothing to do with RDMA costs its ID and no more. The zero value is empty.
type Containers struct {
	mu sync.Mutex
	// byPod is by the pod's UID. A container that has ended stays until it is removed, since it may be crashing.
	byPod map[string][]nodereport.Container
}

func (c *Containers) synchronize(pods []*api.PodSandbox, all []*api.Container) {
	uids := map[string]string{}
	for _, pod := range pods {
		uids[pod.GetId()] = pod.GetUid()
	}
	byPod := map[string][]nodereport.Container{}
	for _, container := range all {
		uid := uids[container.GetPodSandboxId()]
		if uid != "" {
			byPod[uid] = append(byPod[uid], summarize(container))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPod = byPod
}

// replace forgets the container with this ID, and adds the others.
func (c *Containers) replace(pod, id string, with ...nodereport.Container) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPod == nil {
		c.byPod = map[string][]nodereport.Container{}
	}
	c.byPod[pod] = append(slices.DeleteFunc(c.byPod[pod], func(known nodereport.Container) bool { return known.ID == id }), with...)
	if len(c.byPod[pod]) == 0 {
		delete(c.byPod, pod)
	}
}

// Of takes a pod's UID.
func (c *Containers) Of(pod string) []nodereport.Container {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.byPod[pod])
}

// ClaimedPods are the UIDs of the pods in which any container has a claim.
func (c *Containers) ClaimedPods() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var uids []string
	for uid, all := range c.byPod {
		if slices.ContainsFunc(all, func(c nodereport.Container) bool { return len(c.Requests) > 0 }) {
			uids = append(uids, uid)
		}
	}
	return uids
}

func summarize(container *api.Container) nodereport.Container {
	c := nodereport.Container{ID: container.GetId(), Env: nodereport.Variables(container.GetEnv()), Memlock: memlockOf(container)}
	for _, m := range inject.Markers(container.GetEnv()) {
		c.Requests = append(c.Requests, string(m.Claim)+"/"+m.Request)
	}
	for _, d := range container.GetLinux().GetDevices() {
		c.AddDevice(d.GetPath(), d.GetMajor(), d.GetMinor())
	}
	for _, m := range container.GetMounts() {
		target := path.Clean(m.GetDestination())
		c.HostDev = c.HostDev || target == path.Clean(m.GetSource()) && (target == "/dev" || target == "/dev/infiniband")
	}
	return c
}

// remove searches all pods if it must: a runtime that has dropped the sandbox first no longer names the pod.
func (c *Containers) remove(pod, id string) {
	if pod == "" {
		c.mu.Lock()
		for uid, all := range c.byPod {
			if slices.ContainsFunc(all, func(c nodereport.Container) bool { return c.ID == id }) {
				pod = uid
			}
		}
		c.mu.Unlock()
	}
	c.replace(pod, id)
}
