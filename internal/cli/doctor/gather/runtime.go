package gather

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// runtimeConfig has the keys of containerd's and CRI-O's files that matter.
type runtimeConfig struct {
	Imports []string
	Plugins map[string]struct {
		EnableCDI  *bool `toml:"enable_cdi"`
		Disable    *bool
		SocketPath string `toml:"socket_path"`
	}
	DisabledPlugins []string `toml:"disabled_plugins"`
	CRIO            struct {
		NRI struct {
			Enable *bool  `toml:"enable_nri"`
			Listen string `toml:"nri_listen"`
		}
	}
}

const nriPlugin = "io.containerd.nri.v1.nri"

// runtimeSettings is the sum of the files, of which a later one wins.
type runtimeSettings struct{ cdiOff, nriOff, nriSocket string }

// readRuntime returns the evidence that CDI or NRI is off. A file that says nothing leaves the runtime's default,
// which depends on its version; for NRI, the socket tells.
func readRuntime(root string) (cdiOff, nriOff string, err error) {
	var s runtimeSettings
	files := []string{"/etc/containerd/config.toml"}
	if exists(root, "run/k3s/containerd/containerd.sock") {
		files = []string{"/var/lib/rancher/k3s/agent/etc/containerd/config.toml", "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"}
	} else if exists(root, "run/crio/crio.sock") || !exists(root, files[0]) {
		files = append([]string{"/etc/crio/crio.conf"}, glob(root, "/etc/crio/crio.conf.d/*")...)
	}
	for i, read := 0, map[string]bool{}; i < len(files); i++ {
		if read[files[i]] {
			continue
		}
		read[files[i]] = true
		imports, err := s.add(root, files[i])
		if err != nil {
			return "", "", err
		}
		files = append(files, imports...)
	}
	socket := cmp.Or(s.nriSocket, "/var/run/nri/nri.sock")
	running := exists(root, "run/containerd/containerd.sock", "run/k3s/containerd/containerd.sock", "run/crio/crio.sock") && exists(root, "var/lib/kubelet")
	_, err = os.Stat(filepath.Join(root, strings.TrimPrefix(socket, "/var"))) // Under a root, the link /var/run may lead outside it.
	if s.nriOff == "" && running && errors.Is(err, fs.ErrNotExist) && !exists(root, socket) {
		s.nriOff = "the runtime is running, and " + socket + " does not exist"
	}
	return s.cdiOff, s.nriOff, nil
}

func (s *runtimeSettings) add(root, file string) (imports []string, err error) {
	data, err := os.ReadFile(filepath.Join(root, file))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var config runtimeConfig
	if err == nil {
		err = toml.Unmarshal(data, &config)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	set := func(evidence *string, value *bool, off bool, setting string) {
		if value != nil {
			*evidence = ""
			if *value == off {
				*evidence = file + " has " + setting
			}
		}
	}
	set(&s.cdiOff, config.Plugins["io.containerd.grpc.v1.cri"].EnableCDI, false, "enable_cdi = false")
	set(&s.cdiOff, config.Plugins["io.containerd.cri.v1.runtime"].EnableCDI, false, "enable_cdi = false")
	set(&s.nriOff, config.Plugins[nriPlugin].Disable, true, "disable = true for "+nriPlugin)
	set(&s.nriOff, config.CRIO.NRI.Enable, false, "enable_nri = false")
	for _, name := range config.DisabledPlugins {
		if name == nriPlugin {
			s.nriOff = file + " lists " + nriPlugin + " in disabled_plugins"
		}
	}
	s.nriSocket = cmp.Or(config.Plugins[nriPlugin].SocketPath, config.CRIO.NRI.Listen, s.nriSocket)
	for _, pattern := range config.Imports {
		if !path.IsAbs(pattern) {
			pattern = path.Join(path.Dir(file), pattern)
		}
		imports = append(imports, glob(root, pattern)...)
	}
	return imports, nil
}

// glob takes and returns paths as the host knows them.
func glob(root, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(root), strings.TrimPrefix(path.Clean(pattern), "/")) // A bad pattern matches nothing.
	for i := range matches {
		matches[i] = "/" + matches[i]
	}
	return matches
}
