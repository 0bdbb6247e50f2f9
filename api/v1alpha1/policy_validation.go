package v1alpha1

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// format is a form of text, with the words that tell a user how to write it.
type format struct {
	pattern *regexp.Regexp
	max     int
	hint    string
}

func newFormat(pattern string, maxLength int, hint string) format {
	return format{regexp.MustCompile("^(?:" + pattern + ")$"), maxLength, hint}
}

var (
	hexFormat     = newFormat(`(0[xX])?[0-9a-fA-F]{1,4}`, 6, "up to four hexadecimal digits, such as 15b3")
	classFormat   = newFormat(`(0[xX])?([0-9a-fA-F]{2}){1,3}`, 8, "2, 4 or 6 hexadecimal digits, such as 1200")
	addressFormat = newFormat(`([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]`, 16, "a PCI address, such as 0000:3b:00.0")
	labelFormat   = newFormat(`[a-z0-9]([-a-z0-9]*[a-z0-9])?`, 63, "lower-case letters, digits and inner hyphens")
	poolFormat    = newFormat(`[a-z0-9]([-a-z0-9.]*[a-z0-9])?`, 63, "lower-case letters, digits, and inner hyphens and dots")
	nameFormat    = newFormat(`(?s).+`, 64, "a name")
	layerFormat   = newFormat(`(?i)InfiniBand|Ethernet|Unspecified`, 16, "InfiniBand, Ethernet or Unspecified")
	kindFormat    = newFormat(`(?i)PF|VF|SF|Virtual`, 16, "PF, VF, SF or Virtual")
	numberFormat  = newFormat(`[0-9]+`, 10, "a decimal number")
	rangeFormat   = newFormat(`[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*`, 1024, `numbers and ranges, such as "0,2-5"`)
	pluginFormat  = newFormat(`[A-Za-z0-9][-A-Za-z0-9_.]*`, 64, "the file name of a CNI IPAM plugin, such as host-local")

	resourceFormat = newFormat(`[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?`, 64,
		"a resource name with its prefix, such as rdma/hca")
)

const maxIPAMBytes = 16 << 10

// maxProblems is how many bad fields an error names.
const maxProblems = 20

// problems collects what is wrong with an object.
type problems struct {
	field.ErrorList
	allowEmptyLists bool
}

func (p *problems) full() bool { return len(p.ErrorList) >= maxProblems }

func (p *problems) add(errs ...*field.Error) {
	const maxValue = 100
	for _, err := range errs {
		if p.full() {
			return
		}
		value := reflect.ValueOf(err.BadValue)
		if value.Kind() == reflect.String && value.Len() > maxValue {
			err.BadValue = strings.ToValidUTF8(value.String()[:maxValue], "") + "..."
		}
		p.ErrorList = append(p.ErrorList, err)
	}
}

func (p *problems) text(path *field.Path, value string, f format) {
	switch {
	case len(value) > f.max:
		p.add(field.TooLong(path, "", f.max))
	case !f.pattern.MatchString(value):
		p.add(field.Invalid(path, value, "must be "+f.hint))
	}
}

func (p *problems) optional(path *field.Path, value string, f format) {
	if value != "" {
		p.text(path, value, f)
	}
}

func (p *problems) number(path *field.Path, value, low, high int32) {
	if value < low || value > high {
		p.add(field.Invalid(path, value, "must be from "+strconv.Itoa(int(low))+" to "+strconv.Itoa(int(high))))
	}
}

func (p *problems) fits(path *field.Path, length, limit int) bool {
	if length > limit {
		p.add(field.TooMany(path, length, limit))
	}
	return length <= limit
}

func texts[T ~string](p *problems, path *field.Path, values []T, limit int, f format) {
	if values != nil && len(values) == 0 && !p.allowEmptyLists {
		p.add(field.Required(path, "must not be empty: fill it in, or leave it out if all are meant"))
	}
	if p.fits(path, len(values), limit) {
		for i, value := range values {
			p.text(path.Index(i), string(value), f)
		}
	}
}

func oneOf[T ~string](p *problems, path *field.Path, value T, allowed ...T) {
	if !slices.Contains(allowed, value) {
		p.add(field.NotSupported(path, value, allowed))
	}
}

// Validate returns an error that names up to 20 bad fields. It checks all that the CRD does, for policies that come
// from a file, and a little that a CRD cannot. It does not parse the topology.
func (p *RDMAPolicy) Validate() error { return p.validate(problems{}) }

// ValidateStored is Validate for a policy that the API server has already. It accepts empty lists: see Rule.HasEmptyList.
func (p *RDMAPolicy) ValidateStored() error { return p.validate(problems{allowEmptyLists: true}) }

func (p *RDMAPolicy) validate(found problems) error {
	spec := field.NewPath("spec")
	if p.Spec.NodeSelector != nil {
		found.nodeSelector(spec.Child("nodeSelector"), p.Spec.NodeSelector)
	}
	if p.Spec.Rails != nil {
		found.rails(spec.Child("rails"), p.Spec.Rails)
	}
	if soft := p.Spec.SoftRoCE; soft != nil {
		path := spec.Child("softRoCE", "match")
		if len(soft.Match) == 0 {
			found.add(field.Required(path, "say which interfaces get an rxe device"))
		}
		if found.fits(path, len(soft.Match), 32) {
			for i := range soft.Match {
				found.match(path.Index(i), &soft.Match[i])
			}
		}
	}
	if found.fits(spec.Child("virtualFunctions"), len(p.Spec.VirtualFunctions), 32) {
		for i := range p.Spec.VirtualFunctions {
			found.virtualFunctions(spec.Child("virtualFunctions").Index(i), &p.Spec.VirtualFunctions[i])
		}
	}
	if health := p.Spec.Health; health != nil && health.Degraded != "" {
		oneOf(&found, spec.Child("health", "degraded"), health.Degraded, DegradedReport, DegradedUnhealthy)
	}
	if health := p.Spec.Health; health != nil && health.WindowSeconds != nil {
		found.number(spec.Child("health", "windowSeconds"), *health.WindowSeconds, 30, 86400)
	}
	if found.fits(spec.Child("rules"), len(p.Spec.Rules), 128) {
		names := sets.New[string]()
		for i := range p.Spec.Rules {
			rule, path := &p.Spec.Rules[i], spec.Child("rules").Index(i)
			if names.Has(rule.Name) {
				found.add(field.Duplicate(path.Child("name"), rule.Name))
			}
			names.Insert(rule.Name)
			found.rule(path, rule)
		}
	}
	return found.ToAggregate()
}

// nodeSelector checks one label at a time, so that it can stop: a selector has no limit on its size.
func (p *problems) nodeSelector(path *field.Path, selector *metav1.LabelSelector) {
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		if p.full() {
			return
		}
		p.add(metavalidation.ValidateLabels(map[string]string{key: selector.MatchLabels[key]}, path.Child("matchLabels"))...)
	}
	withoutValues := metavalidation.LabelSelectorValidationOptions{AllowInvalidLabelValueInSelector: true}
	for i, requirement := range selector.MatchExpressions {
		if p.full() {
			return
		}
		path := path.Child("matchExpressions").Index(i)
		p.add(metavalidation.ValidateLabelSelectorRequirement(requirement, withoutValues, path)...)
		for n, value := range requirement.Values {
			if p.full() {
				return
			}
			for _, problem := range content.IsLabelValue(value) {
				p.add(field.Invalid(path.Child("values").Index(n), value, problem))
			}
		}
	}
}

func (p *problems) rails(path *field.Path, rails *Rails) {
	if rails.Mode != "" {
		oneOf(p, path.Child("mode"), rails.Mode, RailsAuto, RailsFollowGPUs, RailsNone)
	}
	if rails.PodsPerGPU != nil {
		p.number(path.Child("podsPerGPU"), *rails.PodsPerGPU, 1, 16)
		if rails.Mode != RailsFollowGPUs {
			p.add(field.Forbidden(path.Child("podsPerGPU"), "needs mode: FollowGPUs"))
		}
	}
	if len(rails.Topology) > 256<<10 {
		p.add(field.TooLong(path.Child("topology"), "", 256<<10))
	}
	if !p.fits(path.Child("accelerators"), len(rails.Accelerators), 32) {
		return
	}
	for i, a := range rails.Accelerators {
		path := path.Child("accelerators").Index(i)
		if a == (Accelerator{}) {
			p.add(field.Required(path, "give a class, a vendor or a deviceID"))
		}
		p.optional(path.Child("class"), a.Class, classFormat)
		p.optional(path.Child("vendor"), string(a.Vendor), hexFormat)
		p.optional(path.Child("deviceID"), string(a.DeviceID), hexFormat)
	}
}

func (p *problems) match(path *field.Path, m *Match) {
	texts(p, path.Child("vendors"), m.Vendors, 64, hexFormat)
	texts(p, path.Child("deviceIDs"), m.DeviceIDs, 64, hexFormat)
	texts(p, path.Child("drivers"), m.Drivers, 64, nameFormat)
	texts(p, path.Child("linkLayers"), m.LinkLayers, 3, layerFormat)
	texts(p, path.Child("functions"), m.Functions, 4, kindFormat)
	texts(p, path.Child("pfNames"), m.PFNames, 64, nameFormat)
	texts(p, path.Child("pfAddresses"), m.PFAddresses, 64, addressFormat)
	texts(p, path.Child("netdevs"), m.Netdevs, 256, nameFormat)
	texts(p, path.Child("pciAddresses"), m.PCIAddresses, 1024, addressFormat)
	texts(p, path.Child("pkeys"), m.PKeys, 64, hexFormat)
	texts(p, path.Child("acpiIndexes"), m.ACPIIndexes, 256, numberFormat)
	p.optional(path.Child("vfRange"), m.VFRange, rangeFormat)
	for piece := range strings.SplitSeq(m.VFRange, ",") {
		from, to, _ := strings.Cut(strings.TrimSpace(piece), "-")
		low, _ := strconv.Atoi(from)
		if high, err := strconv.Atoi(to); err == nil && high < low {
			p.add(field.Invalid(path.Child("vfRange"), piece, "must give the lower number first"))
		}
	}
}

func (p *problems) rule(path *field.Path, r *Rule) {
	p.text(path.Child("name"), r.Name, labelFormat)
	p.match(path.Child("match"), &r.Match)
	if r.Access != "" {
		oneOf(p, path.Child("access"), r.Access, AccessShared, AccessDedicated, AccessNone)
	}
	if r.Shares != nil {
		p.number(path.Child("shares"), *r.Shares, 1, 65536)
		if r.Access != "" && r.Access != AccessShared {
			p.add(field.Forbidden(path.Child("shares"), "needs access: Shared"))
		}
	}
	if r.Bundle && r.Access != AccessShared {
		p.add(field.Forbidden(path.Child("bundle"), "needs access: Shared"))
	}
	p.optional(path.Child("pool"), r.Pool, poolFormat)
	texts(p, path.Child("namespaces"), r.Namespaces, 256, labelFormat)
	for n, namespace := range r.Namespaces[:min(len(r.Namespaces), 256)] {
		if slices.Contains(r.Namespaces[:n], namespace) {
			p.add(field.Duplicate(path.Child("namespaces").Index(n), namespace))
		}
	}
	if r.Interface != nil {
		p.podInterface(path.Child("interface"), r.Interface, r.Access)
	}
	if r.TrafficClass != nil {
		p.number(path.Child("trafficClass"), *r.TrafficClass, 0, 255)
	}
	if r.ExpectedRateGbps != nil {
		p.number(path.Child("expectedRateGbps"), *r.ExpectedRateGbps, 1, 100000)
	}
	if r.Memlock != nil && r.Memlock.Sign() < 0 {
		p.add(field.Invalid(path.Child("memlock"), r.Memlock.String(), "must not be negative; leave it out for no limit"))
	}
	if r.Memlock != nil && r.Memlock.AsApproximateFloat64() > math.MaxUint64 {
		p.add(field.Invalid(path.Child("memlock"), r.Memlock.String(), "is more than the kernel can take; leave it out for no limit"))
	}
	if l := r.Limits; l != nil {
		if *l == (Limits{}) {
			p.add(field.Required(path.Child("limits"), "give hcaHandles or hcaObjects"))
		}
		if l.HCAHandles != nil {
			p.number(path.Child("limits", "hcaHandles"), *l.HCAHandles, 0, 1<<31-1)
		}
		if l.HCAObjects != nil {
			p.number(path.Child("limits", "hcaObjects"), *l.HCAObjects, 0, 1<<31-1)
		}
	}
	if r.DevicePlugin != nil {
		p.text(path.Child("devicePlugin", "resourceName"), r.DevicePlugin.ResourceName, resourceFormat)
		p.fits(path.Child("devicePlugin", "additionalInfo"), len(r.DevicePlugin.AdditionalInfo), 256)
	}
}

func (p *problems) podInterface(path *field.Path, i *Interface, access Access) {
	oneOf(p, path.Child("mode"), i.Mode, InterfaceMove, InterfaceMacvlan, InterfaceIPvlan, InterfaceVLAN,
		InterfaceIPoIB, InterfaceNone, InterfaceExternal)
	if i.Mode == InterfaceMove && access != "" && access != AccessDedicated {
		p.add(field.Forbidden(path.Child("mode"), "Move needs access: Dedicated"))
	}
	if (i.Mode == InterfaceVLAN) != (len(i.VLANs) > 0) {
		p.add(field.Forbidden(path.Child("vlans"), "mode VLAN needs vlans, and no other mode takes them"))
	}
	if p.fits(path.Child("vlans"), len(i.VLANs), 256) {
		for n, id := range i.VLANs {
			p.number(path.Child("vlans").Index(n), id, 1, 4094)
			if slices.Contains(i.VLANs[:n], id) {
				p.add(field.Duplicate(path.Child("vlans").Index(n), id))
			}
		}
	}
	p.optional(path.Child("pkey"), string(i.PKey), hexFormat)
	if i.PKey != "" && i.Mode != InterfaceIPoIB {
		p.add(field.Forbidden(path.Child("pkey"), "needs mode IPoIB"))
	}
	if i.MTU != 0 {
		p.number(path.Child("mtu"), i.MTU, 68, 65520)
	}
	if (i.Mode == InterfaceNone || i.Mode == InterfaceExternal) && (i.MTU != 0 || i.IPAM != nil) {
		p.add(field.Forbidden(path, "modes None and External take no mtu and no ipam"))
	}
	p.interfaceAddresses(path.Child("addresses"), i)
	if i.IPAM == nil {
		return
	}
	var ipam struct {
		Type string `json:"type"`
	}
	switch {
	case len(i.IPAM.Raw) > maxIPAMBytes:
		p.add(field.TooLong(path.Child("ipam"), "", maxIPAMBytes))
	case json.Unmarshal(i.IPAM.Raw, &ipam) != nil:
		p.add(field.TypeInvalid(path.Child("ipam"), field.OmitValueType{}, "must be an object with a type, as in a CNI configuration"))
	default:
		p.text(path.Child("ipam", "type"), ipam.Type, pluginFormat)
	}
}
