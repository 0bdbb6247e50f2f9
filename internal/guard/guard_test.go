package guard_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
)

func TestCheck(t *testing.T) {
	root := t.TempDir()
	for name, content := range map[string]string{
		"ibdev": "mlx5_1\n", "netns": "", "other": "",
		"config.json": `{"process": {"rlimits": [{"type": "RLIMIT_MEMLOCK", "hard": 64}]}, "linux": {"resources": {"unified": {"rdma.max": "mlx5_10 hca_handle=1"}}}}`,
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	limited, err := guard.ReadContainer(1, root)
	if err != nil {
		t.Fatal(err)
	}
	inPod := guard.Container{NetNS: filepath.Join(root, "netns")}
	for name, tc := range map[string]struct {
		expect    guard.Expect
		container guard.Container
		want      string
	}{
		"as expected":                  {guard.Expect{Files: map[string]string{"/ibdev": "mlx5_1"}, NetNS: inPod.NetNS}, inPod, ""},
		"renumbered":                   {guard.Expect{Files: map[string]string{"/ibdev": "mlx5_0"}}, inPod, `is "mlx5_1" and was "mlx5_0"`},
		"gone":                         {guard.Expect{Files: map[string]string{"/none": "mlx5_0"}}, inPod, "have changed"},
		"another pod":                  {guard.Expect{NetNS: filepath.Join(root, "other")}, inPod, "another pod"},
		"sandbox replaced":             {guard.Expect{NetNS: filepath.Join(root, "none")}, inPod, "earlier sandbox"},
		"limits applied":               {guard.Expect{Memlock: new(int64(64)), RDMAMax: []string{"mlx5_10"}}, limited, ""},
		"memlock not applied":          {guard.Expect{Memlock: new(int64(64))}, inPod, "not applied"},
		"the runtime's higher memlock": {guard.Expect{Memlock: new(int64(32))}, limited, "not applied"},
		"another device's max":         {guard.Expect{RDMAMax: []string{"mlx5_1"}}, limited, "not applied"},
	} {
		err := tc.expect.Check(root, tc.container)
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}

func TestOnlyItsOwnPodsUseAClosedClaim(t *testing.T) {
	for annotations, admitted := range map[string]bool{
		`"io.kubernetes.cri.sandbox-uid": "old"`: true,
		`"io.kubernetes.pod.uid": "old"`:         true,
		`"io.kubernetes.cri.sandbox-uid": "new"`: false,
		``:                                       false,
		// CRI-O passes on a pod's own annotations.
		`"io.kubernetes.pod.uid": "new", "io.kubernetes.cri.sandbox-uid": "old"`: false,
	} {
		bundle := t.TempDir()
		if err := os.WriteFile(filepath.Join(bundle, "config.json"), []byte(`{"annotations": {`+annotations+`}}`), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := guard.ReadContainer(1, bundle)
		if err == nil {
			err = guard.Expect{Closed: true, Pods: []string{"old"}}.Check("/", c)
		}
		if (err == nil) != admitted {
			t.Errorf("with %s: %v", annotations, err)
		}
	}
}

func TestCheckNeedsTheAnnotationOfNRI(t *testing.T) {
	// A memlock limit is no sign of NRI, since the runtime's base spec can have one.
	for config, want := range map[string]bool{
		`{"annotations": {"dra.rdma/adjusted": "true"}}`:                     true,
		`{"process": {"rlimits": [{"type": "RLIMIT_MEMLOCK", "hard": 64}]}}`: false,
	} {
		bundle := t.TempDir()
		err := os.WriteFile(filepath.Join(bundle, "config.json"), []byte(config), 0o600)
		c, readErr := guard.ReadContainer(1, bundle)
		if err := errors.Join(err, readErr, guard.Expect{}.Check("/", c)); err != nil {
			t.Fatal(err)
		}
		if err := (guard.Expect{NeedsNRI: true}).Check("/", c); (err == nil) != want {
			t.Errorf("with %s: got %v, want it to start: %t", config, err, want)
		}
	}
}

func TestWait(t *testing.T) {
	const own = "/proc/self/ns/net"
	attached := &guard.Expect{Digest: "a", NetNS: own}
	for name, tc := range map[string]struct {
		// later has what the spec expects after each second. nil stands for no spec.
		later []*guard.Expect
		want  string
	}{
		"attached as planned":         {later: []*guard.Expect{attached}},
		"attached at the second try":  {later: []*guard.Expect{nil, {Digest: "a", Await: "spec"}, attached}},
		"the link stays down":         {later: []*guard.Expect{{Digest: "a", Await: "spec"}}, want: "has not been attached"},
		"the attach fails":            {later: []*guard.Expect{nil}, want: "has not been attached"},
		"planned again":               {later: []*guard.Expect{{Digest: "b", Await: "spec"}}, want: "other device nodes, interfaces or GIDs"},
		"attached to another sandbox": {later: []*guard.Expect{{Digest: "a", NetNS: "/dev/null"}}, want: "another pod or an earlier sandbox"},
		"the device has changed":      {later: []*guard.Expect{{Digest: "a", Files: map[string]string{"/none": "mlx5_0"}}}, want: "have changed"},
	} {
		path := filepath.Join(t.TempDir(), "spec")
		synctest.Test(t, func(t *testing.T) {
			expect := guard.Expect{Digest: "a", Await: path}
			writeSpec(t, path, &expect)
			for i, later := range tc.later {
				time.AfterFunc(time.Duration(i+1)*time.Second, func() { writeSpec(t, path, later) })
			}
			start := time.Now()
			err := expect.Wait("/", guard.Container{NetNS: own}, time.Minute)
			early := time.Since(start) < time.Duration(len(tc.later))*time.Second
			if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) || early {
				t.Errorf("%s: got %v after %s, want %q", name, err, time.Since(start), tc.want)
			}
		})
	}
}

func writeSpec(t *testing.T, path string, expect *guard.Expect) {
	argument, err := json.Marshal(expect)
	spec := fmt.Sprintf(`{"devices": [{"containerEdits": {"hooks": [{"args": ["rdma-hook", "check", %q]}]}}]}`, argument)
	err = errors.Join(err, os.WriteFile(path, []byte(spec), 0o600))
	if expect == nil {
		err = os.Remove(path)
	}
	if err != nil {
		t.Error(err)
	}
}
