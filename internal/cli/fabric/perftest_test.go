package fabric

import (
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
)

// The files in testdata are what the lab's programs have printed.
func sample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func tagged(tag, text string) (out string) {
	for line := range strings.Lines(text) {
		out += tag + " " + strings.TrimSuffix(line, "\n") + "\n"
	}
	return out
}

func TestTrials(t *testing.T) {
	const (
		header  = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
		refused = "Couldn't connect to 10.244.2.2:20000\nUnable to open file descriptor for socket connection\nexit 1"
		left    = "Couldn't read remote address\nexit 1"
	)
	for name, c := range map[string]struct {
		sender, receiver string
		err              error
		want             Trial
	}{
		"400 Gb/s":      {sender: header + " 65536      2242876          0.00               391.97 \t\t   0.747625\nexit 0", want: Trial{Gbps: 391.97}},
		"no clock":      {sender: header + " 62500      6000          -nan         0.000000    0.000000\nexit 0", want: Trial{Gbps: 1}},
		"no message":    {sender: header + " 65536      0          0.000000         0.000000    0.000000\nexit 0", want: Trial{Failed: true, Detail: "no message"}},
		"retries":       {sender: "Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\nexit 1", receiver: left, want: Trial{Failed: true, Detail: "Failed status 12"}},
		"no neighbour":  {sender: left, receiver: "Failed to modify QP 17 to RTR\nexit 1", want: Trial{Failed: true, Detail: "to RTR"}},
		"a hang":        {sender: header + "exit 124", receiver: header + "exit 124", want: Trial{Failed: true, Detail: "hangs"}},
		"iWARP":         {sender: noCMListener + "\nexit 1", receiver: "exit 143", want: Trial{Failed: true, Detail: "rdma_cm"}},
		"TCP refused":   {sender: refused, receiver: "* Waiting for client to connect... *\nexit 124", want: Trial{Detail: "NetworkPolicy"}},
		"TCP dropped":   {sender: "exit 143", receiver: "exit 143", want: Trial{Detail: "NetworkPolicy"}},
		"no receiver":   {sender: refused, receiver: "Couldn't get context for the device\nexit 1", want: Trial{Detail: "get context"}},
		"no memory":     {sender: "Couldn't allocate MR\nexit 1", receiver: left, want: Trial{Detail: "allocate MR"}},
		"old perftest":  {sender: "ib_write_bw: unrecognized option '--ipv6-addr'\nexit 1", receiver: "exit 1", want: Trial{Detail: "unrecognized"}},
		"peer killed":   {sender: "Failed status 12\nexit 1", receiver: "exit 137", want: Trial{Detail: "killed"}},
		"peer is gone":  {sender: header + " 65536 0 0.0 0.0 0.0\nexit 0", err: errors.New("not found"), want: Trial{Detail: "on b: not found"}},
		"no output":     {want: Trial{Detail: "killed"}},
		"nothing known": {sender: "exit 139", receiver: "exit 1", want: Trial{Detail: "exit 139"}},
	} {
		t.Run(name, func(t *testing.T) {
			ports := []Port{{Place: Place{Node: "a"}}, {Place: Place{Node: "b"}}}
			got := Trials(ports, []Pair{{0, 1}}, map[string]Output{"a": {Text: tagged("from0", c.sender)}, "b": {tagged("to1", c.receiver), c.err}})[0]
			if got.Gbps != c.want.Gbps || got.Failed != c.want.Failed || !strings.Contains(got.Detail, c.want.Detail) || got.Pair != (Pair{0, 1}) {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

// shell runs a script beside stand-ins for the image's programs.
func shell(t *testing.T, script string, programs map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, body := range programs {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+body), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + ":/usr/bin:/bin", "RDMA_TRAFFIC_CLASS=106"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

const awkwardName = `it's "$(echo a)" *`

func TestScriptsPassTheirArguments(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.244.0.1"), netip.MustParseAddr("fd00::1")
	const common = "-d|" + awkwardName + "|-i|2|-p|20000|-D|5|-F|--report_gbits|"
	for want, e := range map[string]Endpoint{
		"write|-q|4|-t|16|-u|18|-x|3|--tclass=106|" + common + "10.244.0.1|":              {Transport: RoCE, GIDIndex: 3, PodIP: v4},
		"write|-q|4|-t|16|-u|18|--pkey_index=1|--ipv6-addr|" + common + "fd00::1|":        {Transport: InfiniBand, PKeyIndex: 1, PodIP: v6},
		"write|-q|4|-t|16|-u|18|-R|--bind_source_ip|10.244.0.1|" + common + "10.244.0.1|": {Transport: IWARP, Address: v4, PodIP: v6},
		"send|-c|SRD|-x|0|" + common + "10.244.0.1|":                                      {Transport: EFA, PodIP: v4},
	} {
		ports := []Port{{Place: Place{Node: "a", Device: awkwardName, PortNumber: 2}, Endpoint: e}}
		out := shell(t, Scripts(ports, []Pair{{0, 0}})["a"], map[string]string{"ib_write_bw": `printf '%s|' write "$@"`, "ib_send_bw": `printf '%s|' send "$@"`})
		if !strings.Contains(out, "from0 "+want+"\n") || !strings.Contains(out, "to0 exit 0\n") {
			t.Errorf("%s: want %s in\n%s", e.Transport, want, out)
		}
	}
}

func TestSenderWaitsForItsReceiver(t *testing.T) {
	endpoint := Endpoint{Transport: RoCE, PodIP: netip.MustParseAddr("127.0.0.1")}
	ports := []Port{{Place: Place{Node: "a"}, Endpoint: endpoint}, {Place: Place{Node: "b"}, Endpoint: endpoint}}
	pairs := []Pair{{0, 1}}
	out := shell(t, Scripts(ports, pairs)["a"], map[string]string{
		"ib_write_bw": "if mkdir tried; then echo \"Couldn't connect to 127.0.0.1:20000\" >&2; exit 1; fi\ncat <<'END'\n" + sample(t, "sender") + "END",
	})
	trial := Trials(ports, pairs, map[string]Output{"a": {Text: out}})[0]
	if trial.Gbps != 0.056648 {
		t.Errorf("%+v from\n%s", trial, out)
	}
}

func TestProbe(t *testing.T) {
	claimed := []Claimed{{Devices: []inject.Facts{{Name: awkwardName}}}}
	programs := map[string]string{"ibv_devinfo": `[ "$3" = ` + quote(awkwardName) + " ] && cat <<'END'\n" + sample(t, "devinfo") + "END", "ib_write_bw": ""}
	ports := Ports(claimed, netip.Addr{}, shell(t, ProbeScript(claimed), programs))
	want := Endpoint{Transport: RoCE, GIDIndex: 1, Address: netip.MustParseAddr("10.11.0.1")}
	if len(ports) != 1 || ports[0].Endpoint != want || ports[0].Skip != "" || ports[0].PortNumber != 1 {
		t.Errorf("%+v", ports)
	}
	ports = Ports(claimed, netip.Addr{}, shell(t, "PATH=$PWD\n"+ProbeScript(claimed), map[string]string{"timeout": "", "date": ""}))
	if len(ports) != 1 || ports[0].Skip != "the image lacks ibv_devinfo, ib_write_bw" {
		t.Errorf("%+v", ports)
	}
}

func TestEndpoints(t *testing.T) {
	const (
		active   = "port: 1\nstate: PORT_ACTIVE (4)\n"
		ethernet = active + "link_layer: Ethernet\n"
		gids     = ethernet + "GID[  0]: fe80::1, RoCE v2\nGID[  1]: fd00::1, RoCE v2\n" +
			"GID[  2]: 0000:0000:0000:0000:0000:ffff:0a00:0001, RoCE v1\nGID[  3]: ::ffff:10.0.0.1, RoCE v2\n" +
			"GID[  4]: 0000:0000:0000:0000:0000:ffff:0a00:0009, RoCE v1\nGID[  5]: ::ffff:10.0.0.9, RoCE v2\n"
	)
	address := netip.MustParseAddr
	for name, c := range map[string]struct {
		devinfo, own, skip string
		want               Endpoint
	}{
		"the host's":      {devinfo: gids, want: Endpoint{Transport: RoCE, GIDIndex: 3, Address: address("10.0.0.1")}},
		"the pod's own":   {devinfo: gids, own: "10.0.0.9/24", want: Endpoint{Transport: RoCE, GIDIndex: 5, Address: address("10.0.0.9")}},
		"its own in IPv6": {devinfo: gids, own: "fd00::1/64", want: Endpoint{Transport: RoCE, GIDIndex: 1, Address: address("fd00::1")}},
		"no versions": {devinfo: strings.NewReplacer(", RoCE v1", "", ", RoCE v2", "").Replace(gids),
			want: Endpoint{Transport: RoCE, GIDIndex: 3, Address: address("10.0.0.1")}},
		"link-local only": {devinfo: ethernet + "GID[  0]: fe80::1, RoCE v2\nGID[  1]: ::ffff:169.254.0.1, RoCE v2", skip: "no routable GID"},
		"a partition": {devinfo: "port: 1\nstate: PORT_DOWN (1)\nport: 2\nstate: PORT_ACTIVE (4)\nlink_layer: InfiniBand\nfull_member: 1 0\nfull_member: 2 1",
			want: Endpoint{Transport: InfiniBand, PKeyIndex: 1}},
		"EFA":                 {devinfo: "transport: unspecified (4)\n" + active + "link_layer: Unspecified", want: Endpoint{Transport: EFA}},
		"iWARP":               {devinfo: "transport: iWARP (1)\n" + ethernet, own: "10.0.0.9/24", want: Endpoint{Transport: IWARP, Address: address("10.0.0.9")}},
		"iWARP, no interface": {devinfo: "transport: iWARP (1)\n" + ethernet, skip: "needs an interface"},
		"down":                {devinfo: "port: 1\nstate: PORT_DOWN (1)", skip: "not active"},
		"no provider":         {devinfo: "No IB devices found", skip: "provider: No IB devices found"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := inject.Facts{Name: "mlx5_0"}
			if c.own != "" {
				facts.Interfaces = []inject.Interface{{Name: "rdma0", Addresses: []string{c.own}}}
			}
			ports := Ports([]Claimed{{Devices: []inject.Facts{facts}}}, netip.Addr{}, tagged("0.0", c.devinfo))
			if len(ports) != 1 || !strings.Contains(ports[0].Skip, c.skip) || c.skip == "" && (ports[0].Skip != "" || ports[0].Endpoint != c.want) {
				t.Errorf("%+v", ports)
			}
		})
	}
}

func TestNICsOfOneRailKeepTheirRings(t *testing.T) {
	const (
		bare      = "port: 1\nstate: PORT_ACTIVE (4)\nlink_layer: Ethernet\n"
		addressed = bare + "GID[  1]: ::ffff:10.0.0.1, RoCE v2"
	)
	rail := []Claimed{{Devices: []inject.Facts{{Name: "mlx5_0"}, {Name: "mlx5_1"}}}}
	whole := Ports(rail, netip.Addr{}, tagged("0.0", addressed)+tagged("0.1", addressed))
	half := Ports(rail, netip.Addr{}, tagged("0.0", bare)+tagged("0.1", addressed))
	if whole[0].Ring == whole[1].Ring || half[1].Ring != whole[1].Ring {
		t.Errorf("%+v\n%+v", whole, half)
	}
}
