package guard

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// AwaitTimeout covers moving the devices and the plugin's wait for a link. Kubelet waits 2 minutes for the runtime.
const AwaitTimeout = 100 * time.Second

// Wait returns once the claim is attached to the sandbox of c, with the devices and variables that c was given. The
// plugin says so by writing the claim's CDI spec again, without Await. root holds the host's sys.
func (e Expect) Wait(root string, c Container, timeout time.Duration) error {
	if e.Await == "" {
		return nil
	}
	deadline := time.Now().Add(timeout)
	var parsed fs.FileInfo
	var now []Expect
	for pause := 5 * time.Millisecond; ; pause = min(pause+pause/4, 200*time.Millisecond) {
		// In a burst many hooks wait at once, so the spec is parsed only when it has been replaced.
		info, _ := os.Stat(e.Await) // Nil stands for no spec.
		if len(now) == 0 || info == nil || !os.SameFile(info, parsed) || !info.ModTime().Equal(parsed.ModTime()) || info.Size() != parsed.Size() {
			parsed, now = info, ReadSpec(e.Await)
		}
		switch {
		case len(now) == 0: // It is withdrawn while the plugin has no connection to NRI, and after a failed attach.
		case e.Digest != "" && now[0].Digest != e.Digest:
			return fmt.Errorf("claim %s has other device nodes, interfaces or GIDs by now than this container was given", e.Claim)
		case now[0].Await == "":
			for _, attached := range now {
				if err := attached.checkAttachment(root, c); err != nil {
					return err
				}
			}
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("claim %s has not been attached within %s: see the pod's events", e.Claim, timeout)
		}
		time.Sleep(pause)
	}
}

// ReadSpec returns what each request of a claim's CDI spec expects. It returns none if the spec cannot be read.
func ReadSpec(path string) []Expect {
	var spec struct {
		Devices []struct {
			ContainerEdits struct{ Hooks []struct{ Args []string } }
		}
	}
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &spec) != nil {
		return nil
	}
	var all []Expect
	for _, device := range spec.Devices {
		for _, hook := range device.ContainerEdits.Hooks {
			var e Expect
			if len(hook.Args) == 0 || json.Unmarshal([]byte(hook.Args[len(hook.Args)-1]), &e) != nil {
				return nil
			}
			all = append(all, e)
		}
	}
	return all
}
