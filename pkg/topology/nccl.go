package topology

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxHintBytes = 1 << 20
	maxHintDepth = 64
)

// Hint is the PCI tree that an NCCL topology file describes.
type Hint struct {
	functions map[string]*hinted
}

// hinted is a leaf of the file's tree. Bridges and CPUs go by number, since their addresses are often made up.
type hinted struct {
	cpu     int
	bridges []int
	// switches are the addresses that the file gives those bridges.
	switches []string
	// numaNode is -1 if the file gives none.
	numaNode int
	class    string
	line     int
}

// ParseNCCL reads an NCCL topology file of up to 1 MiB, as a cloud provider ships it or NCCL_TOPO_DUMP_FILE writes it.
func ParseNCCL(data []byte) (*Hint, error) {
	if len(data) > maxHintBytes {
		return nil, fmt.Errorf("the NCCL topology has %d bytes, but the limit is %d", len(data), maxHintBytes)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, fmt.Errorf("the NCCL topology is neither UTF-8 nor UTF-16: %w", err)
	}
	p := &hintParser{decoder: xml.NewDecoder(bytes.NewReader(data)), hint: &Hint{functions: map[string]*hinted{}}, cpus: map[int]int{}}
	// The text is decoded already, whatever it declares, and all that matters in it is ASCII.
	p.decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	if err := p.parse(); err != nil {
		if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d of the NCCL topology is not valid XML: %s", syntax.Line, syntax.Msg)
		}
		line, _ := p.decoder.InputPos()
		return nil, fmt.Errorf("line %d of the NCCL topology: %w", line, err)
	}
	if len(p.hint.functions) == 0 {
		return nil, errors.New(`the NCCL topology names no device: it needs <pci busid="..."> elements inside <system> and <cpu>`)
	}
	return p.hint, nil
}

type hintParser struct {
	decoder *xml.Decoder
	hint    *Hint
	// open are the elements around the present position.
	open []element
	// count is the number of elements so far.
	count int
	// cpus gives the first element with each NUMA ID.
	cpus map[int]int
}

type element struct {
	name   string
	id     int
	busID  string
	bridge bool
	hinted
}

func (p *hintParser) parse() error {
	for {
		token, err := p.decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		switch token := token.(type) {
		case xml.StartElement:
			err = p.start(token)
		case xml.EndElement:
			err = p.end()
		case xml.CharData:
			if len(p.open) == 0 && len(bytes.TrimSpace(token)) > 0 {
				err = errors.New("there is text outside <system>: give the XML file's content, not its name")
			}
		}
		if err != nil {
			return err
		}
	}
}

func (p *hintParser) start(token xml.StartElement) error {
	p.count++
	e := element{name: token.Name.Local, id: p.count}
	e.line, _ = p.decoder.InputPos()
	if len(p.open) == 0 {
		if e.name != "system" || e.id > 1 {
			return fmt.Errorf("found <%.40s>, but the file must be one <system> element", e.name)
		}
		p.open = append(p.open, e)
		return nil
	}
	if len(p.open) >= maxHintDepth {
		return fmt.Errorf("elements are nested more than %d deep", maxHintDepth)
	}
	switch parent := &p.open[len(p.open)-1]; {
	case e.name == "cpu":
		e.cpu = e.id
		e.numaNode = -1
		if value := attribute(token, "numaid"); value != "" {
			node, err := strconv.Atoi(value)
			if err != nil {
				return fmt.Errorf("numaid %.40q is not a number", value)
			}
			if p.cpus[node] == 0 {
				p.cpus[node] = e.id
			}
			e.cpu = p.cpus[node]
			e.numaNode = node
		}
	case e.name == "pci" && parent.name != "cpu" && parent.name != "pci":
		return fmt.Errorf("<pci> is inside <%.40s>, but belongs in <cpu> or another <pci>", parent.name)
	case e.name == "pci":
		e.cpu, e.busID = parent.cpu, attribute(token, "busid")
		e.numaNode = parent.numaNode
		e.class = strings.TrimPrefix(strings.ToLower(attribute(token, "class")), "0x")
		if parent.name == "pci" {
			parent.bridge = true
			e.bridges = append(slices.Clone(parent.bridges), parent.id)
			e.switches = append(slices.Clone(parent.switches), kernelAddress(parent.busID))
		}
	}
	p.open = append(p.open, e)
	return nil
}

// nvidia-smi pads the domain to eight digits, where the kernel pads it to four.
var busID = regexp.MustCompile(`^0{0,4}([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)

// kernelAddress spells a bus ID as the kernel does. It gives "" for one that is no PCI address.
func kernelAddress(id string) string {
	parts := busID.FindStringSubmatch(strings.ToLower(id))
	if parts == nil {
		return ""
	}
	return parts[1]
}

func (p *hintParser) end() error {
	e := p.open[len(p.open)-1]
	p.open = p.open[:len(p.open)-1]
	if e.name != "pci" || e.bridge || strings.HasPrefix(e.class, "0604") {
		return nil
	}
	address := kernelAddress(e.busID)
	if address == "" {
		return fmt.Errorf("busid %.40q is not a PCI address such as 0000:3b:00.0", e.busID)
	}
	first := p.hint.functions[address]
	if first != nil {
		return fmt.Errorf("%s is on line %d already", address, first.line)
	}
	p.hint.functions[address] = &e.hinted
	return nil
}

func attribute(token xml.StartElement, name string) string {
	for _, a := range token.Attr {
		if a.Name.Local == name {
			return strings.TrimSpace(a.Value)
		}
	}
	return ""
}
