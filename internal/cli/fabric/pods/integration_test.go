//go:build integration

package pods

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
)

const bindings = `
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: rdma-test},
 roleRef: {kind: ClusterRole, name: rdma-test}, subjects: [{kind: User, name: operator}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: rdma-test},
 roleRef: {kind: Role, name: rdma-test}, subjects: [{kind: User, name: operator}]}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// There is no kubelet here, so this goes as far as bound pods, and is then interrupted.
func TestClaimsAndCleansUpWithTheDocumentedRights(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{})
	cluster.InstallChart(t)
	machines := map[string]*testhost.Machine{"a": testhost.DellH100(), "b": testhost.DellH100(), "c": testhost.SRIOVInUse(), "d": testhost.SRIOVInUse()}
	for name, machine := range machines {
		node := cluster.CreateNode(t, name, nil)
		node.Spec.Unschedulable = true
		must(t, cluster.Client.Update(t.Context(), node))
		for _, slice := range testslices.Of(name, testhost.Scan(t, machine), nil) {
			must(t, cluster.Client.Create(t.Context(), &slice))
		}
	}
	namespace := cluster.CreateNamespace(t)
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate.UserName = "operator"
	test, err := New(config, Options{Namespace: namespace, Image: "image", Timeout: 10 * time.Minute, Progress: func(string) {}})
	must(t, err)
	_, err = test.Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "you may not create pods, list pods") || test.created {
		t.Fatalf("without rights: %v", err)
	}

	page, err := os.ReadFile("../../../../docs/fabric-test.md")
	must(t, err)
	cluster.Apply(t, namespace, string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1])+bindings)
	testcluster.Eventually(t, func() error { return test.checkRights(t.Context()) })
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	reports := make(chan fabric.Report)
	go func() {
		report, err := test.Run(ctx)
		if err != nil {
			t.Error(err)
		}
		reports <- report
	}()
	allocated := 0
	testcluster.Eventually(t, func() error {
		s, err := test.look(t.Context())
		if err != nil || len(s.claims) != len(machines) || len(s.pods) != len(machines) {
			return fmt.Errorf("%d claims, %w", len(s.claims), err)
		}
		allocated = 0
		for name, pod := range s.pods {
			claim := s.claims[name]
			if pod.Spec.NodeName == "" || claim.Status.Allocation == nil || !metav1.IsControlledBy(claim, pod) {
				return fmt.Errorf("pod %s: %v", name, pod.Status.Conditions)
			}
			allocated += len(claim.Status.Allocation.Devices.Results)
		}
		return nil
	})
	interrupt()
	report := <-reports
	if report.Result != fabric.NotTested || report.Stopped == "" || len(report.Ports) != allocated || allocated <= 16 {
		t.Errorf("%d offers were allocated, and the report is %+v", allocated, report)
	}

	must(t, test.Delete(ctx))
	s, err := test.look(t.Context())
	if err != nil || s.anyUndeleted() {
		t.Fatalf("not all is being deleted: %v", err)
	}
	err = test.AwaitGone(ctx)
	if err == nil || !strings.Contains(err.Error(), "kubectl delete pods,resourceclaims") {
		t.Errorf("while pods are left: %v", err)
	}
	// As kubelet would.
	must(t, cluster.Clientset.CoreV1().Pods(namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	must(t, test.AwaitGone(t.Context()))
}
