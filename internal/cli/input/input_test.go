package input

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestTextIsTheSameInEveryEncoding(t *testing.T) {
	const want = "a: é\nb: 𝛼\n"
	for name, e := range map[string]encoding.Encoding{
		"UTF-8": unicode.UTF8, "UTF-8 with BOM": unicode.UTF8BOM,
		"UTF-16LE with BOM": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE with BOM": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"UTF-32LE":          utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), "UTF-32BE": utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
			data, err := e.NewEncoder().Bytes([]byte(strings.ReplaceAll(want, "\n", lineEnd)))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := Text(data); err != nil || string(got) != want {
				t.Errorf("%s with %q gives %q, %v", name, lineEnd, got, err)
			}
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestReadStopsAtTheLimit(t *testing.T) {
	if _, err := Read(Stdin, endless{}); err == nil || err.Error() != "standard input: is larger than the limit of 4 MiB" {
		t.Errorf("endless input gives error %v", err)
	}
	if data, err := Read(Stdin, io.LimitReader(endless{}, MaxSize)); err != nil || len(data) != MaxSize {
		t.Errorf("input of the greatest size gives %d bytes, %v", len(data), err)
	}
}

func objects(data string) ([]*unstructured.Unstructured, error) {
	text, err := Text([]byte(data))
	if err != nil {
		return nil, err
	}
	found, _, err := Objects(text)
	return found, err
}

func TestObjects(t *testing.T) {
	for text, want := range map[string]string{
		"---\n# only a comment\n---\nkind: A\n---\n\nkind: B\n...\n":              "A B",
		"{\"kind\": \"A\"}\n{\n\t\"kind\": \"B\\/\\ud83d\\ude00\"}":               "A B/😀",
		"{\"kind\": \"A\"}\n---\n{\"kind\": \"B\"}":                               "A B",
		"[{\"kind\": \"A\"}, null]":                                               "A",
		"kind: |2\n   A\n\n  B":                                                   " A\n\nB",
		"{kind: A,}":                                                              "A",
		"kind: List\nitems:\n- kind: A\n- {kind: BList, items: [{metadata: {}}]}": "A B",
		"base: &b {kind: A}\n<<: *b":                                              "A",
		"<<: [{kind: A}, {kind: B}]\nkind: C":                                     "C",
		"\ufeffkind: A\n---\n\ufeffkind: B":                                       "A B",
	} {
		found, err := objects(text)
		var got []string
		for _, v := range found {
			got = append(got, v.GetKind())
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q gives %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	aliases := func(first string, levels int) string {
		text := "a0: &a0 " + first + "\n"
		for i := range levels {
			text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
		}
		return text
	}
	for text, want := range map[string]string{
		"a\x00:\x00":                      "byte 0x00 is not text: save the file as UTF-8",
		" \r\n":                           "is empty",
		"a: 1\n# caf\xe9":                 "line 2, column 6: byte 0xe9 is not text",
		"a:\n\tb: 1":                      "line 2 is indented with a tab",
		"a: {{ .Values.a }}":              "render it first",
		"a: !!int x":                      "cannot decode !!str `x` as a !!int",
		"```yaml\na: 1\n```":              "line 1 is a Markdown fence",
		"a:\u00a01\nb: 2":                 "line 1 has a no-break space",
		"// old\n{\n\"a\": 1}":            "line 1, column 1: invalid JSON: unexpected '/': JSON has no comments",
		"<<: 1":                           "map merge requires map",
		"{\"a\": 1}\n{\"é\": 1 \"b\": 2}": "line 2, column 9: invalid JSON",
		"{\"a\": 1}\n{\"a\": [1,\n]}":     "line 3, column 1: invalid JSON: remove the comma",
		"{\"a\": “b”}":                    "straight double quotes",
		"{\"a\":\u00a01}":                 `unexpected character '\u00a0'`,
		"{\"a\": [":                       "ends before",
		`{"a": [` + strings.Repeat("1,", 200_000) + "1]}": "too many values",
		"&a [*a]":                             "nested more than 100 deep",
		aliases("x", 9):                       "too many values",
		aliases(strings.Repeat("x", 9999), 4): "aliases expand it",
		`{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}": "nested more than 100 deep",
	} {
		if _, err := objects(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives error %v, want %s", text, err, want)
		}
	}
}
