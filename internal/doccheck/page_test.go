package doccheck

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	table "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
)

const root = "../.."

// page is what the checks need of one Markdown file.
type page struct {
	// path is relative to the repository.
	path    string
	anchors map[string]bool
	links   []string
	spans   []span
	blocks  []block
}

// span is a piece of code within a line.
type span struct {
	text string
	// column is the heading of its table's first column, if it stands in that column.
	column string
}

type block struct{ language, text string }

// find returns the files that match the patterns, relative to the repository.
func find(t *testing.T, patterns ...string) []string {
	t.Helper()
	var paths []string
	for _, pattern := range patterns {
		matches, err := filepath.Glob(filepath.Join(root, pattern))
		if err != nil || len(matches) == 0 {
			t.Fatalf("no file matches %s: %v", pattern, err)
		}
		for _, match := range matches {
			paths = append(paths, strings.TrimPrefix(match, root+"/"))
		}
	}
	return paths
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(root, path))
	must(t, err)
	return string(content)
}

// findInSource returns the first group of each match in the files, other than tests.
func findInSource(t *testing.T, expression string, patterns ...string) map[string]bool {
	t.Helper()
	compiled := regexp.MustCompile(expression)
	found := map[string]bool{}
	for _, path := range find(t, patterns...) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		for _, match := range compiled.FindAllStringSubmatch(read(t, path), -1) {
			found[match[1]] = true
		}
	}
	if len(found) == 0 {
		t.Fatalf("nothing in %v matches %s", patterns, expression)
	}
	return found
}

func readPages(t *testing.T) []page {
	t.Helper()
	var pages []page
	for _, path := range find(t, "*.md", "docs/*.md") {
		pages = append(pages, parsePage(path, read(t, path)))
	}
	return pages
}

func parsePage(path, markdown string) page {
	p := page{path: path, anchors: map[string]bool{}}
	source := []byte(markdown)
	parser := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser()
	walk(parser.Parse(text.NewReader(source)), func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Heading:
			p.addAnchor(textOf(node, source))
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.CodeSpan:
			p.spans = append(p.spans, span{textOf(node, source), firstColumn(node, source)})
		case *ast.FencedCodeBlock:
			p.blocks = append(p.blocks, block{string(node.Language(source)), string(node.Lines().Value(source))})
		case *ast.CodeBlock:
			p.blocks = append(p.blocks, block{"", string(node.Lines().Value(source))})
		}
	})
	return p
}

func walk(node ast.Node, visit func(ast.Node)) {
	visit(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		walk(child, visit)
	}
}

func textOf(node ast.Node, source []byte) string {
	var all strings.Builder
	walk(node, func(node ast.Node) {
		piece, isText := node.(*ast.Text)
		if isText {
			all.Write(piece.Value(source))
		}
	})
	return strings.ReplaceAll(all.String(), "\n", " ")
}

func firstColumn(node ast.Node, source []byte) string {
	for node != nil && node.Kind() != table.KindTableCell {
		node = node.Parent()
	}
	if node == nil || node.PreviousSibling() != nil {
		return ""
	}
	header := node.Parent().Parent().FirstChild()
	return textOf(header.FirstChild(), source)
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN_ -]`)

// addAnchor names a heading as GitHub does.
func (p *page) addAnchor(heading string) {
	base := notInAnchors.ReplaceAllString(strings.ToLower(heading), "")
	base = strings.ReplaceAll(base, " ", "-")
	anchor := base
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", base, n)
	}
	p.anchors[anchor] = true
}

// checkPages runs a check on all pages. Then it shows that the check works: each mistake is a piece of Markdown, with
// a part of the problem that the check must find in it.
func checkPages(t *testing.T, check func(page) []error, mistakes map[string]string) {
	t.Helper()
	for _, p := range readPages(t) {
		for _, problem := range check(p) {
			t.Errorf("%s: %v", p.path, problem)
		}
	}
	for markdown, want := range mistakes {
		problems := check(parsePage("docs/mistake.md", markdown))
		if len(problems) != 1 || !strings.Contains(problems[0].Error(), want) {
			t.Errorf("in %q the check finds %v, and should find %q", markdown, problems, want)
		}
	}
}
