package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// outputFormat is the value of an --output flag.
type outputFormat struct {
	value   string
	allowed []string
}

// addOutputFlag adds --output, with the first format as its default.
func addOutputFlag(cmd *cobra.Command, allowed ...string) *outputFormat {
	format := &outputFormat{allowed[0], allowed}
	cmd.Flags().VarP(format, "output", "o", "output format: "+strings.Join(allowed, ", "))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)))
	return format
}

func (f *outputFormat) String() string { return f.value }
func (f *outputFormat) Type() string   { return "format" }

func (f *outputFormat) Set(value string) error {
	value = strings.ToLower(value)
	if !slices.Contains(f.allowed, value) {
		return fmt.Errorf("must be one of %s", strings.Join(f.allowed, ", "))
	}
	f.value = value
	return nil
}

// printable escapes whatever a terminal would act on or hide, since hosts, files and clusters may supply any text.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; unicode.IsPrint(r) && utf8.ValidString(piece) {
			out.WriteString(piece)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(piece), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// report writes an error, warning or note. Further lines are indented, so that none can pass for another message.
func report(w io.Writer, level, message string) {
	lines := strings.Split(strings.TrimRight(strings.ReplaceAll(message, "\n\t", "\n  "), "\n"), "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	_, _ = fmt.Fprintf(w, "%s: %s\n", level, strings.Join(lines, "\n  ")) // There is nowhere left to report a failure.
}

// formatTable aligns rows in columns, with a dash for an empty cell.
func formatTable(rows [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // A strings.Builder does not fail.
	}
	_ = w.Flush()
	return out.String()
}

// writeJSON also escapes the control characters that JSON allows in a string but a terminal acts on.
func writeJSON(w io.Writer, value any) error {
	var encoded, out bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

// writeList prints objects as one v1 List in JSON.
func writeList[T any](w io.Writer, items []T) error {
	return writeJSON(w, struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Items      []T    `json:"items"`
	}{"v1", "List", append([]T{}, items...)})
}

// writeDocuments prints objects as YAML documents.
func writeDocuments(w io.Writer, objects []any) error {
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		var err error
		documents[i], err = yaml.Marshal(object)
		if err != nil {
			return err
		}
	}
	_, err := w.Write(bytes.Join(documents, []byte("---\n")))
	return err
}
