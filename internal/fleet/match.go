package fleet

import (
	"context"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/lru"
)

// features accept all that any cluster does. The API server has the last word on what its own gates allow.
var features = cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true}

var programs = cel.NewCache(256, features)

// Compile uses the scheduler's own compiler. Only short expressions are cached, since the program of a long one can
// take megabytes.
func Compile(expression string) cel.CompilationResult {
	const maxCached = 1 << 10
	if len(expression) > maxCached {
		return cel.GetCompiler(features).CompileCELExpression(expression, cel.Options{DisableCostEstimation: true})
	}
	return programs.GetOrCompile(expression)
}

// NewCELDevice converts device, which driver publishes, to the input of a compiled selector. The library converts
// attributes and capacities only as part of a ResourceSlice.
func NewCELDevice(driver string, device resourceapi.Device) (cel.Device, error) {
	published := resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Driver: driver, Devices: []resourceapi.Device{device}}}
	var slice draapi.ResourceSlice
	if err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(&published, &slice, nil); err != nil {
		return cel.Device{}, fmt.Errorf("convert a device of driver %q for CEL: %w", driver, err)
	}
	converted := &slice.Spec.Devices[0]
	return cel.Device{
		Driver:                   driver,
		AllowMultipleAllocations: converted.AllowMultipleAllocations,
		LookupUniqueString:       slice.LookupUniqueString,
		Attributes:               converted.Attributes,
		Capacity:                 converted.Capacity,
	}, nil
}

// Expressions returns the CEL of a class's or a request's selectors.
func Expressions(selectors []resourceapi.DeviceSelector) []string {
	var all []string
	for _, s := range selectors {
		if s.CEL != nil {
			all = append(all, s.CEL.Expression)
		}
	}
	return all
}

// Matcher evaluates selectors, and remembers their answers. It is not safe for concurrent use.
type Matcher struct{ selectors *lru.Cache }

// NewMatcher returns a matcher that remembers this many selectors. Each takes about 2 MiB on 5,000 nodes.
func NewMatcher(selectors int) *Matcher { return &Matcher{lru.New(selectors)} }

// Selectors must all match a device.
type Selectors []*selector

type selector struct {
	expression string
	// program is compiled on first use, within the caller's deadline.
	program *cel.CompilationResult
	answers map[Traits]bool
}

// Selectors looks expressions up. Answers about devices that have gone pile up, so a selector that has more than
// maxAnswers starts afresh.
func (m *Matcher) Selectors(expressions []string, maxAnswers int) Selectors {
	all := make(Selectors, len(expressions))
	for i, expression := range expressions {
		cached, _ := m.selectors.Get(expression)
		s, _ := cached.(*selector)
		if s == nil || len(s.answers) > maxAnswers {
			s = &selector{expression: expression, answers: map[Traits]bool{}}
			m.selectors.Add(expression, s)
		}
		all[i] = s
	}
	return all
}

// Verdict has the expression that did not match, and its error if it had one.
type Verdict struct {
	Match      bool
	Expression string
	Err        error
}

// Match runs the selectors in order, as the scheduler does, up to the first that does not match.
func (all Selectors) Match(ctx context.Context, device Traits) Verdict {
	for _, s := range all {
		match, err := s.match(ctx, device)
		if !match {
			return Verdict{Expression: s.expression, Err: err}
		}
	}
	return Verdict{Match: true}
}

func (s *selector) match(ctx context.Context, device Traits) (bool, error) {
	if answer, known := s.answers[device]; known {
		return answer, nil
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if s.program == nil {
		s.program = new(Compile(s.expression))
	}
	if s.program.Error != nil {
		return false, s.program.Error
	}
	input, err := NewCELDevice(device.unpack())
	if err != nil {
		return false, err
	}
	answer, _, err := s.program.DeviceMatches(ctx, input)
	if err != nil {
		return false, err
	}
	s.answers[device] = answer
	return answer, nil
}
