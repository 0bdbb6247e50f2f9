package address

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	cnibase "github.com/containernetworking/cni/pkg/types"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"
)

func TestARouteTakesTheGatewayOfItsFamily(t *testing.T) {
	network := func(prefix string) net.IPNet { return *ToIPNet(netip.MustParsePrefix(prefix)) }
	_, routes := fromCNI(&cnitypes.Result{
		IPs: []*cnitypes.IPConfig{{Address: network("10.0.0.7/24"), Gateway: net.ParseIP("10.0.0.1")}, {Address: network("fd00::7/64")}},
		Routes: []*cnibase.Route{
			{Dst: network("10.8.0.0/16")}, {Dst: network("10.9.0.0/16"), GW: net.ParseIP("10.0.0.2")}, {Dst: network("fd01::/64")},
		},
	})
	var got string
	for _, r := range routes {
		got += fmt.Sprintf("%s via %s scope %d; ", r.To, r.Via, r.Scope)
	}
	const want = "10.8.0.0/16 via 10.0.0.1 scope 0; 10.9.0.0/16 via 10.0.0.2 scope 0; fd01::/64 via invalid IP scope 253; "
	if got != want {
		t.Errorf("got %s", got)
	}
}
