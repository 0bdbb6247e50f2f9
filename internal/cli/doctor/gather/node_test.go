package gather

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPeersAreTheFewNodesMostAlike(t *testing.T) {
	node := func(name, pool string) corev1.Node {
		return corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"os": "linux", "pool": pool}}}
	}
	all := []corev1.Node{node("gpu-1", "gpu"), node("gpu-2", "gpu"), node("gpu-3", "gpu")}
	for i := range 100 {
		all = append(all, node(fmt.Sprint("cpu-", i), "cpu"))
	}
	peers := mostAlike(all[1], all)
	if len(peers) != peerCount || !slices.Equal(peers[:2], []string{"gpu-1", "gpu-3"}) || slices.Contains(peers, "gpu-2") {
		t.Errorf("the peers are %v", peers)
	}
}
