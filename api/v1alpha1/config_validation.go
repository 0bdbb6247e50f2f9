package v1alpha1

import (
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var interfaceFormat = newFormat(`[A-Za-z][-A-Za-z0-9_.]*`, 13,
	"a letter, and then letters, digits, hyphens, dots and underscores")

// Validate returns an error that names every bad field.
func (c *DeviceConfig) Validate() error {
	var found problems
	oneOf(&found, field.NewPath("apiVersion"), c.APIVersion, GroupVersion.String())
	oneOf(&found, field.NewPath("kind"), c.Kind, "DeviceConfig")
	name := field.NewPath("interfaceName")
	found.optional(name, c.InterfaceName, interfaceFormat) // The kernel's 15 characters, less two for a number.
	switch c.InterfaceName {
	case "all", "default", "lo":
		found.add(field.Invalid(name, c.InterfaceName, "is reserved by the kernel"))
	}
	return found.ToAggregate()
}
