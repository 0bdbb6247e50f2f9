package migrate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// resource is the name by which pods ask for a pool.
type resource struct{ prefix, name string }

func (r resource) String() string { return r.prefix + "/" + r.name }

var (
	poolName   = regexp.MustCompile(`^[-A-Za-z0-9_]+$`)
	notInLabel = regexp.MustCompile(`[^a-z0-9]+`)
)

// enter checks the name of a configuration's pool, and returns the scope for messages about it.
func (s scope) enter(index int, r resource) (scope, error) {
	if r.name == "" {
		return s, s.fail("pool %d has no resourceName", index+1)
	}
	s = s.in("pool %q", input.Shorten(r.String()))
	if !poolName.MatchString(r.name) {
		return s, s.fail("resourceName may have only letters, digits, underscores and hyphens; a prefix goes in resourcePrefix")
	}
	return s, nil
}

// refusal says why Kubernetes does not take the name for an extended resource.
func (r resource) refusal() string {
	if strings.HasSuffix(r.prefix, "kubernetes.io") || strings.HasPrefix(r.prefix, "requests.") {
		return "its prefix is reserved"
	}
	if len(validation.IsDNS1123Subdomain("requests."+r.prefix)) > 0 {
		return "its prefix must be a domain name in lower case"
	}
	if len(content.IsLabelKey(r.name)) > 0 {
		return "its name must start and end with a letter or digit, and have at most 63 characters"
	}
	return ""
}

// devicePlugin returns what Multus and the old environment variables need, if the name allows it.
func (s scope) devicePlugin(r resource) *v1alpha1.DevicePlugin {
	if why := r.refusal(); why != "" {
		s.warn("Kubernetes refuses this as an extended resource: %s. DeviceClass %s has no extendedResourceName, "+
			"and serves only claims", why, r.className())
		return nil
	}
	if len(r.String()) > resourceapi.DeviceAttributeMaxValueLength {
		s.warn("a name of more than %d characters cannot be published, so Multus will not find these devices, "+
			"and pods get no PCIDEVICE_ variables: shorten it", resourceapi.DeviceAttributeMaxValueLength)
		return nil
	}
	return &v1alpha1.DevicePlugin{ResourceName: r.String()}
}

func dnsLabel(text string, limit int) string {
	label := notInLabel.ReplaceAllString(strings.ToLower(text), "-")
	return cmp.Or(strings.Trim(label[:min(len(label), limit)], "-"), "pool")
}

// label is the name of the pool's first rule.
func (r resource) label() string { return dnsLabel(r.name, 50) }

// pool is the name of the pool in the policy. A resource whose name has to be changed for that gets a digest, so that
// hca_a and hca-a stay apart even when they are migrated at different times.
func (r resource) pool() string {
	if name := r.name + "." + r.prefix; len(name) <= validation.DNS1123LabelMaxLength && len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	prefix := r.prefix
	if len(prefix) > 24 || len(validation.IsDNS1123Subdomain(prefix)) > 0 {
		prefix = dnsLabel(prefix, 24)
	}
	digest := sha256.Sum256([]byte(r.String()))
	return fmt.Sprintf("%s-%x.%s", dnsLabel(r.name, 55-len(prefix)), digest[:3], prefix)
}

func (r resource) className() string { return r.pool() + "." + v1alpha1.DriverName }

// class does not ask for healthy devices as the chart's classes do, since neither plugin looked at a port's state.
func (r resource) class() *resourceapi.DeviceClass {
	expression := fmt.Sprintf("device.driver == %[1]q && device.attributes[%[1]q].%[2]s == %[3]q",
		v1alpha1.DriverName, v1alpha1.AttributePool, r.pool())
	class := &resourceapi.DeviceClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: resourceapi.SchemeGroupVersion.String(), Kind: "DeviceClass"},
		ObjectMeta: metav1.ObjectMeta{Name: r.className()},
		Spec: resourceapi.DeviceClassSpec{
			Selectors: []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}},
		},
	}
	if r.refusal() == "" {
		class.Spec.ExtendedResourceName = new(r.String())
	}
	return class
}
