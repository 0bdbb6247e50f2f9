package doccheck

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli"
)

// foreignFlags stand in the docs without their program, which is not the driver's.
var foreignFlags = []string{"--mca", "--kube-version"}

var (
	flagPattern = regexp.MustCompile(`(?:^|[\s\[])(--[a-z][a-z0-9-]*|-[a-z]\b)`)
	// cliPattern matches the words after the CLI's name, up to the end of that command.
	cliPattern = regexp.MustCompile(`(?m)(?:^|[\s|])kubectl[ -]rdma ([a-z-](?:[^|>#&;\n]|\|\S)*)`)
	// helmPattern matches a chart value on a command line.
	helmPattern = regexp.MustCompile(`--set(?:-file|-string)? (\S+)`)
	makePattern = regexp.MustCompile(`(?m)^make((?: [a-z][a-z0-9-]*)+)`)
	filePattern = regexp.MustCompile(`(?:^|[\s(])((?:deployments|helm|hack|internal|e2e|api|pkg)/[\w./-]+)`)
	// continuation matches the end of a line that goes on: by a backslash, or in a synopsis by a further [option].
	continuation = regexp.MustCompile(`\\\n|\n +\[`)
)

// runCLI runs kubectl-rdma in this process, and returns what it prints.
func runCLI(t *testing.T, args ...string) string {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	realArgs, realStdout := os.Args, os.Stdout
	os.Args = append([]string{"kubectl-rdma"}, args...)
	os.Stdout = output
	status := cli.Main()
	os.Args, os.Stdout = realArgs, realStdout
	printed, err := os.ReadFile(output.Name())
	if err != nil || status != 0 {
		t.Fatalf("kubectl rdma %v: exit status %d, %v", args, status, err)
	}
	return string(printed)
}

// commands has the flags of each command of the CLI. The keys are such as "", "inspect" and "inspect node".
type commands map[string][]string

var (
	helpCommands = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	helpFlag     = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)
)

func (c commands) add(t *testing.T, name string) {
	t.Helper()
	help := runCLI(t, append(strings.Fields(name), "--help")...)
	for _, match := range helpFlag.FindAllStringSubmatch(help, -1) {
		c[name] = append(c[name], match[1], match[2])
	}
	list := helpCommands.FindStringSubmatch(help)
	if list == nil {
		return
	}
	for line := range strings.Lines(list[1]) {
		c.add(t, strings.TrimSpace(name+" "+strings.Fields(line)[0]))
	}
}

// check takes the words that follow the program's name, of which there is at least one.
func (c commands) check(arguments string) []error {
	words := strings.Fields(arguments)
	name := ""
	for _, word := range words {
		longer := strings.TrimSpace(name + " " + word)
		if c[longer] == nil {
			break
		}
		name = longer
	}
	if name == "" && !strings.HasPrefix(words[0], "-") {
		return []error{fmt.Errorf("kubectl rdma has no command %s", words[0])}
	}
	return unknownFlags("kubectl rdma "+name, c[name], arguments)
}

func unknownFlags(program string, known []string, arguments string) []error {
	var problems []error
	for _, match := range flagPattern.FindAllStringSubmatch(arguments, -1) {
		if !slices.Contains(known, match[1]) {
			problems = append(problems, fmt.Errorf("%s has no flag %s", program, match[1]))
		}
	}
	return problems
}

// commandLines returns the text of all spans, and of the blocks that can hold commands.
func (p page) commandLines() []string {
	var lines []string
	for _, s := range p.spans {
		lines = append(lines, s.text)
	}
	for _, b := range p.blocks {
		if b.language == "" || b.language == "sh" || b.language == "console" {
			lines = append(lines, continuation.ReplaceAllString(b.text, " "))
		}
	}
	return lines
}

// inCommands returns the first group of each match in the page's commands.
func (p page) inCommands(pattern *regexp.Regexp) []string {
	var found []string
	for _, line := range p.commandLines() {
		for _, match := range pattern.FindAllStringSubmatch(line, -1) {
			found = append(found, match[1])
		}
	}
	return found
}

func TestFlags(t *testing.T) {
	known := commands{}
	known.add(t, "")
	anyFlag := slices.Concat(slices.Collect(maps.Values(known))...)
	anyFlag = append(anyFlag, foreignFlags...)
	for name := range findInSource(t, `flag\.\w+\((?:&[\w.]+, )?"([\w-]+)"`, "cmd/*/main.go") {
		anyFlag = append(anyFlag, "--"+name)
	}
	check := func(p page) []error {
		var problems []error
		for _, arguments := range p.inCommands(cliPattern) {
			problems = append(problems, known.check(arguments)...)
		}
		for _, s := range p.spans {
			first, _, _ := strings.Cut(s.text, " ")
			switch {
			case strings.HasPrefix(first, "--") && !helmPattern.MatchString(s.text):
				problems = append(problems, unknownFlags("the driver", anyFlag, first)...)
			case first != "" && known[first] != nil:
				problems = append(problems, known.check(s.text)...)
			}
		}
		return problems
	}
	checkPages(t, check, map[string]string{
		"`kubectl rdma diagnose`":                       "no command diagnose",
		"`kubectl rdma status --image a`":               "status has no flag --image",
		"`kubectl rdma inspect node a --root /`":        "inspect node has no flag --root",
		"```sh\nkubectl rdma test \\\n  --rate 1\n```":  "test has no flag --rate",
		"    kubectl-rdma claim [-o a|b]\n      [-z Z]": "claim has no flag -z",
		"`doctor host --deep`":                          "doctor has no flag --deep",
		"Give `--min-rate`.":                            "no flag --min-rate",
	})
}

func TestChartValuesInCommands(t *testing.T) {
	chart := readSchemas(t).chart
	check := func(p page) []error {
		var problems []error
		for _, settings := range p.inCommands(helmPattern) {
			for setting := range strings.SplitSeq(settings, ",") {
				path, _, _ := strings.Cut(setting, "=")
				err := chart.fits(nest(path, nil))
				if err != nil {
					problems = append(problems, fmt.Errorf("the chart's value %s: %w", path, err))
				}
			}
		}
		return problems
	}
	checkPages(t, check, map[string]string{
		"`helm install --set image.tag=a,image.name=b`":     "unknown field name",
		"`helm install --set-file policies.a.topology=a.b`": "unknown field topology",
	})
}

func TestMakeTargetsAndFiles(t *testing.T) {
	targets := findInSource(t, `(?m)^([a-z0-9-]+):`, "Makefile")
	check := func(p page) []error {
		var problems []error
		for _, target := range strings.Fields(strings.Join(p.inCommands(makePattern), " ")) {
			if !targets[target] {
				problems = append(problems, fmt.Errorf("the Makefile has no target %s", target))
			}
		}
		for _, path := range p.inCommands(filePattern) {
			_, err := os.Stat(filepath.Join(root, path))
			if err != nil {
				problems = append(problems, err)
			}
		}
		return problems
	}
	checkPages(t, check, map[string]string{
		"`make build install`":                          "no target install",
		"`kubectl apply -f deployments/examples/a.yml`": "no such file",
	})
}
