// Package condition keeps the Node's condition RDMADegraded equal to its latest snapshot. It touches only the API server.
package condition

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

const (
	// conditionType is the one that the chart's admission policy lets the plugin change.
	conditionType corev1.NodeConditionType = "RDMADegraded"
	// maxNamed bounds the message, which every watcher of Nodes receives. It is twice the NICs of the largest machines.
	maxNamed = 64
	maxRetry = time.Minute
)

// reasons are by the Kind of a trouble. The first that any link has is the condition's.
var reasons = []struct{ kind, reason string }{
	{"", "LinkDown"},
	{offer.DegradedUnresponsive, "Unresponsive"},
	{offer.DegradedPCIe, "SlowPCIe"},
	{offer.DegradedRate, "LowRate"},
	{offer.DegradedFlapping, "Flapping"},
	{offer.DegradedErrors, "LinkErrors"},
}

// Writer writes nothing until its process leads, and then only on a change.
type Writer struct {
	Nodes     typedcorev1.NodeInterface
	Snapshots *node.Feed

	// stored is what the API server last answered, which a snapshot's Node may not show yet. It is nil at the start.
	stored *corev1.NodeCondition
}

// Run works until the context ends. It leaves the condition for the next plugin.
func (w *Writer) Run(ctx context.Context) error {
	snapshot, err := w.Snapshots.Await(ctx)
	if err != nil {
		return err
	}
	backOff := time.Second
	for {
		err := w.sync(ctx, snapshot)
		replaced := snapshot.Replaced()
		var retry <-chan time.Time
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot set the Node's condition; trying again. Without the right to patch nodes/status, pass --node-condition=false",
				"condition", conditionType)
			replaced, retry = nil, time.After(backOff)
			backOff = min(2*backOff, maxRetry)
		} else {
			backOff = time.Second
		}
		select {
		case <-replaced:
		case <-retry:
		case <-ctx.Done():
			return nil
		}
		snapshot = w.Snapshots.Latest()
	}
}

func (w *Writer) sync(ctx context.Context, snapshot *node.Snapshot) error {
	if !snapshot.Leader {
		return nil
	}
	want, cached := describe(snapshot.Plan.Troubles()), find(snapshot.Node)
	neverOffered := len(snapshot.Plan.Offers) == 0 && cached == nil && w.stored == nil
	if neverOffered || same(cached, want) && (w.stored == nil || same(w.stored, want)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	current, err := w.Nodes.Get(ctx, snapshot.Node.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	w.stored = find(current)
	if same(w.stored, want) {
		return nil
	}
	want.LastHeartbeatTime = metav1.Now()
	want.LastTransitionTime = want.LastHeartbeatTime
	if w.stored != nil && w.stored.Status == want.Status {
		want.LastTransitionTime = w.stored.LastTransitionTime
	}
	// Conditions merge by their type, so this needs no resourceVersion and cannot undo kubelet's writes.
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"conditions": []corev1.NodeCondition{want}}})
	if err != nil {
		return err
	}
	_, err = w.Nodes.PatchStatus(ctx, snapshot.Node.Name, patch)
	if err != nil {
		w.stored = &corev1.NodeCondition{} // It may have been carried out all the same, so the next pass must look.
		return err
	}
	w.stored = &want
	return nil
}

func find(n *corev1.Node) *corev1.NodeCondition {
	i := slices.IndexFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType })
	if i < 0 {
		return nil
	}
	return &n.Status.Conditions[i]
}

func same(stored *corev1.NodeCondition, want corev1.NodeCondition) bool {
	return stored != nil && stored.Status == want.Status && stored.Reason == want.Reason && stored.Message == want.Message
}

func describe(troubles []offer.Trouble) corev1.NodeCondition {
	if len(troubles) == 0 {
		return corev1.NodeCondition{Type: conditionType, Status: corev1.ConditionFalse, Reason: "NoDegradedLinks", Message: "no offered NIC is degraded or has gone down"}
	}
	c := corev1.NodeCondition{Type: conditionType, Status: corev1.ConditionTrue}
	for _, r := range reasons {
		if slices.ContainsFunc(troubles, func(t offer.Trouble) bool { return t.Kind == r.kind }) {
			c.Reason = r.reason
			break
		}
	}
	var messages []string
	for _, t := range troubles[:min(len(troubles), maxNamed)] {
		messages = append(messages, t.Message)
	}
	if len(troubles) > maxNamed {
		messages = append(messages, fmt.Sprintf("and %d more", len(troubles)-maxNamed))
	}
	// The kernel allows any bytes in a name. JSON would replace those, and the stored message would never match.
	c.Message = strings.ToValidUTF8(strings.Join(messages, "; "), "?")
	return c
}
