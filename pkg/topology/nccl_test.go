package topology_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

func TestHintOverridesTheTree(t *testing.T) {
	file := testhost.AzureTopology()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`<?xml version="1.0" encoding="UTF-16"?>` + file)
	if err != nil {
		t.Fatal(err)
	}
	gpus, nics := parts(t, testhost.Azure())
	for name, text := range map[string]string{
		"plain":          file,
		"BOM and CRLF":   "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"),
		"UTF-16":         utf16,
		"long domains":   strings.ReplaceAll(file, `busid="0`, `busid="00000`),
		"dumped by NCCL": strings.ReplaceAll(file, `0x030200"/>`, `0x030200"><gpu dev="0"><nvlink target="ffff:ff:ff.0"/></gpu></pci>`),
	} {
		hint, err := topology.ParseNCCL([]byte(text))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := summary(t, gpus, nics, hint); got != "3 2 1 0 7 6 5 4 switch" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestHintForAnotherMachine(t *testing.T) {
	gpus, nics := parts(t, testhost.Azure())
	for want, edit := range map[string]*strings.Replacer{
		"does not have GPU 0003:00:00.0":    strings.NewReplacer("0003:", "0013:"),
		"none of this host's NICs":          strings.NewReplacer(`"010`, `"020`),
		"line 4 has a NIC at 0001:":         strings.NewReplacer("0x030200", "0x020700"),
		"line 17 has a GPU at 0101:":        strings.NewReplacer("0003:", "0013:", "0x020700", "0x030200"),
		"none of this host's GPUs and NICs": strings.NewReplacer(`"0x030200"`, `""`, `"0x020700"`, `""`, `busid="0`, `busid="1`),
		"lacks most of its devices":         strings.NewReplacer(`"0x030200"`, `""`, `"0x020700"`, `""`, `busid="0001:`, `busid="0001:`, `busid="0`, `busid="1`),
	} {
		hint, err := topology.ParseNCCL([]byte(edit.Replace(testhost.AzureTopology())))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := topology.Pair(gpus, nics, hint); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

var malformed = map[string]string{
	"":                                     "names no device",
	"/etc/topo.xml":                        "not its name",
	"<graphs/>":                            "found <graphs>",
	"<system/><system/>":                   "one <system> element",
	"<system>\n<cpu>\n</system>":           "line 3 of the NCCL topology is not valid XML",
	"<system>\n<cpu>":                      "unexpected EOF",
	"<system>\n<cpu numaid='x'/></system>": `line 2 of the NCCL topology: numaid "x"`,
	"<system><pci/></system>":              "belongs in <cpu>",
	"<system><cpu>\n\n<pci busid='3b:00.0'/></cpu></system>":                               `line 3 of the NCCL topology: busid "3b:00.0"`,
	"<system><cpu><pci busid='0000:3b:00.0'/>\n<pci busid='0000:3B:00.0'/></cpu></system>": "on line 1 already",
	"<system><cpu>" + strings.Repeat("<pci>", 100):                                         "nested more than",
}

func TestMalformedHints(t *testing.T) {
	check := func(text, want string) {
		if _, err := topology.ParseNCCL([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
	for text, want := range malformed {
		check(text, want)
	}
	check(strings.Repeat(" ", 1<<20+1), "the limit is")
}

func FuzzParseNCCL(f *testing.F) {
	f.Add([]byte(testhost.AzureTopology()))
	for text := range malformed {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if hint, err := topology.ParseNCCL(data); (hint == nil) == (err == nil) {
			t.Errorf("got %v and %v", hint, err)
		}
	})
}
