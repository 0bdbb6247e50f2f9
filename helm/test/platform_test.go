//go:build integration

package test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

var onOpenShift = []string{"--api-versions", "security.openshift.io/v1"}

// render decodes the first object of one template.
func render[T any](t *testing.T, template string, flags ...string) *T {
	t.Helper()
	manifest, err := testcluster.RenderChart(t, append([]string{"--show-only", "templates/" + template}, flags...)...)
	object := new(T)
	if err == nil {
		err = yaml.UnmarshalStrict([]byte(manifest), object)
	}
	if err != nil {
		t.Fatal(err)
	}
	return object
}

// optionalDirs lists the host directories that depend on the platform.
func optionalDirs(plugin *appsv1.DaemonSet) string {
	var dirs []string
	for _, volume := range plugin.Spec.Template.Spec.Volumes {
		if slices.Contains([]string{"hook", "cni-bin", "cni-conf"}, volume.Name) {
			dirs = append(dirs, volume.HostPath.Path)
		}
	}
	return strings.Join(dirs, " ")
}

func TestDirectoriesFollowThePlatform(t *testing.T) {
	for want, flags := range map[string][]string{
		"/opt/cni/bin /etc/cni/net.d":                      nil,
		"/home/kubernetes/bin /etc/cni/net.d":              {"--kube-version", "1.34.1-gke.2037001"},
		"/mine /etc/cni/net.d":                             {"--set", "platform=gke,cni.binDir=/mine"},
		"/etc/cni/net.d":                                   {"--set", "platform=gke,cni.binDir="},
		"/var/lib/cni/bin /etc/kubernetes/cni/net.d":       onOpenShift,
		"/opt/dra-driver-rdma /opt/cni/bin /etc/cni/net.d": {"--set", "platform=talos"},
	} {
		if got := optionalDirs(render[appsv1.DaemonSet](t, "plugin.yaml", flags...)); got != want {
			t.Errorf("with %q the plugin mounts %s, want %s", flags, got, want)
		}
	}
}

func TestTheControllersUser(t *testing.T) {
	for _, c := range []struct {
		flags []string
		want  string
	}{
		{nil, "65532:65532"},
		{onOpenShift, ":"},
		{[]string{"--set", "platform=openshift,controller.podSecurityContext.runAsUser=1000680000"}, "1000680000:"},
		{[]string{"--set", "controller.podSecurityContext.runAsUser=null,controller.podSecurityContext.runAsGroup=null"}, ":"},
		// The values of a release that was installed before these existed.
		{[]string{"--set", "controller.podSecurityContext=null,platform=null,resourceQuota=null"}, "65532:65532"},
	} {
		security := render[appsv1.Deployment](t, "controller.yaml", c.flags...).Spec.Template.Spec.SecurityContext
		show := func(id *int64) string {
			if id == nil {
				return ""
			}
			return fmt.Sprint(*id)
		}
		if got := show(security.RunAsUser) + ":" + show(security.RunAsGroup); got != c.want || !*security.RunAsNonRoot || security.SeccompProfile == nil {
			t.Errorf("with %q the controller runs as %s under %v, want %s", c.flags, got, security, c.want)
		}
	}
}

func TestOnlyOpenShiftGetsTheSCC(t *testing.T) {
	rules := render[rbacv1.Role](t, "plugin-scc.yaml", onOpenShift...).Rules
	if got := fmt.Sprint(rules[0].Verbs, rules[0].Resources, rules[0].ResourceNames); got != "[use] [securitycontextconstraints] [privileged]" {
		t.Errorf("the plugin may %s", got)
	}
	manifest, err := testcluster.RenderChart(t)
	if err != nil || strings.Contains(manifest, "openshift.io") {
		t.Errorf("another cluster gets OpenShift's objects, or: %v", err)
	}
}

func TestPluginsAreAdmittedUnderALimitedPriorityClass(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{AdmissionConfig: "testdata/limited-priority.yaml", MoreControllers: ",daemonset"})
	c.CreateNode(t, "a", nil)
	in := client.InNamespace(testcluster.ChartNamespace)
	c.InstallChart(t, "--set", "resourceQuota.enabled=false")
	testcluster.Eventually(t, func() error {
		var events corev1.EventList
		err := c.Client.List(t.Context(), &events, in)
		if err == nil && !strings.Contains(fmt.Sprint(events.Items), "insufficient quota to match these scopes") {
			return fmt.Errorf("the API server does not limit the priority class: %v", events.Items)
		}
		return err
	})
	c.InstallChart(t)
	testcluster.Eventually(t, func() error {
		var pods corev1.PodList
		err := c.Client.List(t.Context(), &pods, in, client.MatchingLabels{"app.kubernetes.io/component": "plugin"})
		if err == nil && len(pods.Items) != 1 {
			return fmt.Errorf("there are %d plugins", len(pods.Items))
		}
		return err
	})
}

func TestTalosIsKnownByItsNodes(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	node := c.CreateNode(t, "a", nil)
	node.Status.NodeInfo.OSImage = "Talos (v1.14.0)"
	if err := c.Client.Status().Update(t.Context(), node); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command(testcluster.Tool(t, "helm"), "install", "test", "../dra-driver-rdma", "--kubeconfig", c.Kubeconfig,
		"--dry-run=server", "--skip-crds").CombinedOutput()
	for _, want := range []string{"--hook-dir=/opt/dra-driver-rdma", "pod-security.kubernetes.io/enforce=privileged"} {
		if err != nil || !strings.Contains(string(out), want) {
			t.Errorf("Helm does not print %q: %v\n%.300s", want, err, out)
		}
	}
}
