package pods

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
)

func TestGivingUpDeletesUnscheduledPods(t *testing.T) {
	deletions := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		items := ""
		switch {
		case r.Method == http.MethodDelete:
			deletions <- r.URL.Query().Get("labelSelector") + " " + r.URL.Query().Get("fieldSelector")
		case strings.HasSuffix(r.URL.Path, "/pods"):
			items = `{"metadata": {"name": "waits"}}, {"metadata": {"name": "bound"}, "spec": {"nodeName": "b"}}`
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"items": [%s]}`, items)
	}))
	defer server.Close()
	test, err := New(&rest.Config{Host: server.URL}, Options{Namespace: "ns", Timeout: time.Minute, Progress: func(string) {}})
	if err != nil {
		t.Fatal(err)
	}
	test.awaitStart(t.Context(), []*worker{{name: "waits", failure: "given up"}, {name: "bound", failure: "given up"}})
	close(deletions)
	var got []string
	for deletion := range deletions {
		got = append(got, deletion)
	}
	ours := runLabel + "=" + test.id
	if diff := cmp.Diff([]string{ours + " metadata.name=waits,spec.nodeName=", ours + " spec.nodeName="}, got); diff != "" {
		t.Errorf("deletions (-want +got):\n%s", diff)
	}
}

func TestClaimChoosesTheGIDOfAPortWithoutAnAddress(t *testing.T) {
	with, without := fabric.Claimed{}, fabric.Claimed{Target: fabric.Target{LacksHostAddress: true}}
	for name, tc := range map[string]struct {
		claimed []fabric.Claimed
		want    []string
	}{
		"all have one":  {claimed: []fabric.Claimed{with, with}},
		"none has one":  {claimed: []fabric.Claimed{without, without}},
		"one lacks one": {claimed: []fabric.Claimed{with, without}, want: []string{"port-1"}},
	} {
		var got []string
		for _, config := range new(Test).claim(&worker{claimed: tc.claimed}, &corev1.Pod{}).Spec.Devices.Config {
			got = append(got, config.Requests...)
		}
		if !cmp.Equal(got, tc.want) {
			t.Errorf("%s: the requests with a DeviceConfig are %v, want %v", name, got, tc.want)
		}
	}
}
