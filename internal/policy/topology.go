package policy

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
)

// forNCCL writes a topology again in the little XML that NCCL's own parser knows. That has no byte order mark,
// declaration, tab or entity.
func forNCCL(topology string) ([]byte, error) {
	decoder := xml.NewDecoder(strings.NewReader(topology))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var out bytes.Buffer
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return out.Bytes(), nil
		}
		if err != nil {
			return nil, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			out.WriteString("<" + token.Name.Local)
			for _, attr := range token.Attr {
				fmt.Fprintf(&out, ` %s="%s"`, attr.Name.Local, strings.ReplaceAll(attr.Value, `"`, "'"))
			}
			out.WriteString(">\n")
		case xml.EndElement:
			out.WriteString("</" + token.Name.Local + ">\n")
		}
	}
}
