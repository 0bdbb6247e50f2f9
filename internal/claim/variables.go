package claim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// NRI gives each container its variables. This file predicts them from the pod's spec, to refuse a pod in Prepare, and
// for a runtime without NRI.

// containerSpec is what a pod's spec says of one container.
type containerSpec struct {
	name string
	// target has the variables that the spec names one by one. Those of envFrom and of the image are unknown.
	target inject.Target
	// requests has the container's requests by the name of their ResourceClaim. An empty name stands for all.
	requests   map[string][]string
	privileges guard.Privileges
}

func parseContainers(pod *corev1.Pod) []containerSpec {
	var specs []containerSpec
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		spec := containerSpec{name: container.Name, target: inject.Target{HostNetwork: pod.Spec.HostNetwork}, requests: map[string][]string{}}
		spec.privileges = parsePrivileges(pod, container)
		for _, variable := range container.Env {
			spec.target.Env = append(spec.target.Env, variable.Name+"="+variable.Value)
		}
		for _, used := range container.Resources.Claims {
			for _, podClaim := range pod.Spec.ResourceClaims {
				if name, _, _ := resourceclaim.Name(pod, &podClaim); name != nil && podClaim.Name == used.Name {
					spec.requests[*name] = append(spec.requests[*name], used.Request)
				}
			}
		}
		if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
			for _, mapping := range extended.RequestMappings {
				if mapping.ContainerName == container.Name {
					spec.requests[extended.ResourceClaimName] = append(spec.requests[extended.ResourceClaimName], mapping.RequestName)
				}
			}
		}
		specs = append(specs, spec)
	}
	return specs
}

func (s containerSpec) has(use inject.Use) bool {
	requests := s.requests[use.Claim.Name]
	return slices.Contains(requests, "") || slices.Contains(requests, use.Request)
}

// predictSetup returns what NRI would give the container, where uses has all requests of its pod's claims.
func (s containerSpec) predictSetup(uses []inject.Use) inject.Setup {
	return inject.Container(slices.DeleteFunc(slices.Clone(uses), func(use inject.Use) bool { return !s.has(use) }), s.target)
}

// containerCache keeps the containers of each claim's pods, which never change, until the claim is released.
type containerCache struct {
	mu      sync.Mutex
	byClaim map[types.UID]map[types.UID][]containerSpec
}

func (cache *containerCache) forget(claim types.UID) {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	delete(cache.byClaim, claim)
}

// getContainers returns none for a pod that has gone. Hold the lock of c.
func (e *Engine) getContainers(ctx context.Context, c *prepared.Claim, pod prepared.Pod) ([]containerSpec, error) {
	cache := &e.containers
	cache.mu.Lock()
	specs, found := cache.byClaim[c.UID][pod.UID]
	cache.mu.Unlock()
	if found {
		return specs, nil
	}
	object, err := e.GetPod(ctx, c.Namespace, pod.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read pod %s: %w", pod.Name, err)
	}
	if err == nil && object.UID == pod.UID {
		specs = parseContainers(object)
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.byClaim == nil {
		cache.byClaim = map[types.UID]map[types.UID][]containerSpec{}
	}
	known := map[types.UID][]containerSpec{pod.UID: specs}
	for uid, specs := range cache.byClaim[c.UID] {
		if c.HasPod(string(uid)) {
			known[uid] = specs
		}
	}
	cache.byClaim[c.UID] = known
	return specs, nil
}

// listUses returns a use for each request of claims.
func (e *Engine) listUses(claims ...*prepared.Claim) []inject.Use {
	var uses []inject.Use
	for _, c := range claims {
		uses = append(uses, inject.ListUses(c, e.Snapshots.Latest().Plan)...)
	}
	return uses
}

// needsAttachedAddresses reports whether a container with all of claims would be told an address that no plan has.
func (e *Engine) needsAttachedAddresses(claims []*prepared.Claim) bool {
	return errors.Is(inject.Container(e.listUses(claims...), inject.Target{}).Err, inject.ErrAddressUnknown)
}

// checkVariables refuses a pod with a container whose devices no set of variables suits. It reads the pod only if one
// container with all of claims would be refused.
func (e *Engine) checkVariables(ctx context.Context, pod prepared.Pod, claims []*prepared.Claim) error {
	uses := e.listUses(claims...)
	if pod.UID == "" || inject.Container(uses, inject.Target{}).Err == nil {
		return nil
	}
	containers, err := e.getContainers(ctx, claims[0], pod)
	for _, container := range containers {
		if mix, isMix := errors.AsType[*inject.MixError](container.predictSetup(uses).Err); isMix {
			return fmt.Errorf("container %s: %w", container.name, mix)
		}
	}
	return err
}

// listCDIVariables returns, by request, the essential variables that c's CDI spec must set for lack of NRI. CDI gives
// all containers with a request the same ones, and overrides their own. So the containers must agree.
func (e *Engine) listCDIVariables(ctx context.Context, c *prepared.Claim) (map[string]map[string]string, error) {
	others, err := e.listOtherClaims(c)
	if err != nil {
		return nil, err
	}
	byRequest := map[string]map[string]string{}
	for _, pod := range c.Pods {
		containers, err := e.getContainers(ctx, c, pod)
		if err != nil {
			return nil, err
		}
		siblings := slices.DeleteFunc(slices.Clone(others), func(other *prepared.Claim) bool { return !other.HasPod(string(pod.UID)) })
		podUses := e.listUses(append(siblings, c)...)
		for _, container := range containers {
			setup := container.predictSetup(podUses)
			if setup.Err != nil {
				return nil, fmt.Errorf("container %s: %w", container.name, setup.Err)
			}
			for _, use := range slices.DeleteFunc(e.listUses(c), func(use inject.Use) bool { return !container.has(use) }) {
				if earlier, found := byRequest[use.Request]; found && !maps.Equal(earlier, setup.Essential()) {
					return nil, fmt.Errorf("the containers with request %s need different variables, which only NRI can give them: turn NRI on "+
						"in the container runtime, or set environment: false in the claim's DeviceConfig", use.Request)
				}
				byRequest[use.Request] = setup.Essential()
			}
		}
	}
	for _, use := range e.listUses(c) {
		if _, found := byRequest[use.Request]; !found { // A pod that joins the claim may use it.
			byRequest[use.Request] = inject.Container([]inject.Use{use}, inject.Target{HostNetwork: c.HostNetwork}).Essential()
		}
	}
	return byRequest, nil
}
