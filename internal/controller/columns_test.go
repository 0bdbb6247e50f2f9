//go:build integration

package controller_test

import (
	"encoding/json"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

// awaitRow waits until kubectl's table for an object has these cells. A nil one must be empty or absent.
func awaitRow(t *testing.T, c *cluster, path string, want map[string]any) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		body, err := c.Clientset.CoreV1().RESTClient().Get().AbsPath("/apis/dra.rdma/v1alpha1", path).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context())
		must(t, err)
		var table metav1.Table
		must(t, json.Unmarshal(body, &table))
		row := map[string]any{}
		for i, column := range table.ColumnDefinitions {
			row[column.Name] = table.Rows[0].Cells[i]
		}
		for column, cell := range want {
			if fmt.Sprint(row[column]) != fmt.Sprint(cell) {
				return fmt.Errorf("%s has the row %v, want %v", path, row, want)
			}
		}
		return nil
	})
}

func testColumns(t *testing.T, s space) {
	s.template("huge", "count: 16, gpu: {GPUS}", "UpToDate")
	awaitRow(t, s.cluster, "namespaces/"+s.name+"/affinityclaimtemplates/huge",
		map[string]any{"Ready": nil, "Satisfiable": "False", "Nodes": 0, "Template": "UpToDate"})

	apply := func(spec string) {
		s.Apply(t, "", "{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: shown}, spec: {nodeSelector: {matchLabels: {shown: a}}, "+spec+"}}")
	}
	await := func(problems any) {
		t.Helper()
		awaitRow(t, s.cluster, "rdmapolicies/shown", map[string]any{"Problems": problems})
	}
	apply("rules: [{name: all, interface: {mode: Macvlan, ipam: {type: host-local, subnet: 10.1.0.0/24}}}, " +
		"{name: other, interface: {mode: Macvlan, ipam: {type: whereabouts}}}]")
	await("NoNodes,UnsafeIPAM")
	s.CreateNode(t, "shown-1", map[string]string{"shown": "a"})
	s.CreateNode(t, "shown-2", map[string]string{"shown": "a"})
	await("UnsafeIPAM,AddressConflict")
	apply("rails: {topology: '<system>'}")
	await("Invalid")
	apply("priority: 1")
	await(nil)
}
