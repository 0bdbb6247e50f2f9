package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

const policyFile = "policy.json"

// policyKeeper decides which policy is in force. A bad policy never opens a node: the last good one stays, and where
// there is none, nothing is offered. The defaults are not a good policy in this sense, since they grant to everyone.
type policyKeeper struct {
	store *checkpoint.Store

	candidates map[policyVersion]*candidate
	// winner is the candidate that selected the node at the last look, or nil. inForce and problem came of it.
	winner  *candidate
	inForce *policy.Policy
	problem error
	// lastGood is nil if there is none. unsaved is what the checkpoint has yet to be told, or nil.
	lastGood *policy.Policy
	unsaved  *checkpoint.Policy
}

type policyVersion struct {
	uid        types.UID
	generation int64
}

func versionOf(object *unstructured.Unstructured) policyVersion {
	return policyVersion{object.GetUID(), object.GetGeneration()}
}

// candidate is a policy that may select the node. If it has a problem, it is good only for policy.Select.
type candidate struct {
	source  *v1alpha1.RDMAPolicy
	problem error
	// badSelector is true if source has only the part of the nodeSelector that can be parsed.
	badSelector bool
}

func newCandidate(object *unstructured.Unstructured) *candidate {
	source, problem := policy.Decode(object)
	_, err := metav1.LabelSelectorAsSelector(source.Spec.NodeSelector)
	if err == nil {
		return &candidate{source: source, problem: problem}
	}
	if problem == nil {
		_, problem = policy.Compile(source)
	}
	source.Spec.NodeSelector = parseablePart(source.Spec.NodeSelector)
	return &candidate{source: source, problem: cmp.Or(problem, err), badSelector: true}
}

// parseablePart selects every node that a bad selector may have been meant to.
func parseablePart(selector *metav1.LabelSelector) *metav1.LabelSelector {
	requirements := slices.Clone(selector.MatchExpressions)
	for key, value := range selector.MatchLabels {
		requirements = append(requirements, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
	}
	return &metav1.LabelSelector{MatchExpressions: slices.DeleteFunc(requirements, func(r metav1.LabelSelectorRequirement) bool {
		_, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{r}})
		return err != nil
	})}
}

// update tells whether it has judged anew.
func (k *policyKeeper) update(ctx context.Context, objects []*unstructured.Unstructured, nodeLabels map[string]string) bool {
	first := k.inForce == nil
	if first {
		k.lastGood = k.load(ctx)
	}
	winner := k.choose(objects, nodeLabels)
	if !first && winner == k.winner {
		return false
	}
	k.winner = winner
	switch {
	case winner == nil:
		k.inForce, k.problem = &policy.Policy{}, nil
		k.lastGood, k.unsaved = nil, &checkpoint.Policy{}
		return true
	case winner.problem != nil:
		k.problem = winner.problem
	default:
		k.inForce, k.problem = policy.Compile(winner.source)
	}
	if k.problem == nil {
		k.lastGood, k.unsaved = k.inForce, &checkpoint.Policy{Name: winner.source.Name, Spec: winner.source.Spec}
	}
	k.inForce = cmp.Or(k.lastGood, policy.Nothing(winner.source.Name))
	return true
}

// choose returns nil if no policy selects the node.
func (k *policyKeeper) choose(objects []*unstructured.Unstructured, nodeLabels map[string]string) *candidate {
	candidates := map[policyVersion]*candidate{}
	bySource := map[*v1alpha1.RDMAPolicy]*candidate{}
	for _, object := range objects {
		c := k.candidates[versionOf(object)]
		if c == nil {
			c = newCandidate(object)
		}
		candidates[versionOf(object)] = c
		source := c.source
		// The last good policy keeps its node, or a typo in its selector could lift its limits.
		if c.badSelector && k.lastGood != nil && k.lastGood.Name == source.Name {
			source = &v1alpha1.RDMAPolicy{ObjectMeta: source.ObjectMeta, Spec: v1alpha1.RDMAPolicySpec{Priority: source.Spec.Priority}}
		}
		bySource[source] = c
	}
	k.candidates = candidates
	return bySource[policy.Select(slices.Collect(maps.Keys(bySource)), nodeLabels)]
}

// consequence ends the message about a bad policy.
func (k *policyKeeper) consequence() string {
	if k.lastGood == nil {
		return "The node offers nothing until it is valid"
	}
	return "The last good policy stays in force"
}

// save is tried again at each refresh until it succeeds.
func (k *policyKeeper) save(ctx context.Context) error {
	if k.unsaved == nil {
		return nil
	}
	unlock, err := k.store.Lock(ctx, policyFile)
	if err != nil {
		return err
	}
	defer unlock()
	err = saveOptional(ctx, k.store, policyFile, k.unsaved)
	if err != nil {
		// An older policy must not come back at the next start. A full disk still lets its file be removed.
		_ = k.store.Remove(policyFile)
		return fmt.Errorf("the policy is in force, but is not saved as the last good one: %w", err)
	}
	k.unsaved = nil
	return nil
}

// load reads the stored policy as strictly as one from the API server, since a newer plugin may have written it.
func (k *policyKeeper) load(ctx context.Context) *policy.Policy {
	var stored struct {
		Name string
		Spec map[string]any
	}
	err := k.store.Read(policyFile, &stored)
	if errors.Is(err, fs.ErrNotExist) || err == nil && stored.Name == "" {
		return nil
	}
	object := &unstructured.Unstructured{Object: map[string]any{"spec": stored.Spec}}
	object.SetName(stored.Name)
	source, decodeErr := policy.Decode(object)
	err = cmp.Or(err, decodeErr)
	var compiled *policy.Policy
	if err == nil {
		compiled, err = policy.Compile(source)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot use the stored policy")
	}
	return compiled
}
