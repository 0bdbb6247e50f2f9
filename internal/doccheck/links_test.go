package doccheck

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestLinks(t *testing.T) {
	pages := pagesByPath(t)
	check := func(p page) []error {
		var problems []error
		for _, link := range p.links {
			err := follow(pages, p, link)
			if err != nil {
				problems = append(problems, fmt.Errorf("the link to %s: %w", link, err))
			}
		}
		return problems
	}
	checkPages(t, check, map[string]string{
		"[a](policies.md)":        "no such file",
		"[a](policy.md#the-spec)": "no such heading",
		"# One\n[a](#two)":        "no such heading",
	})
}

func TestPagesThatTheProductCites(t *testing.T) {
	pages := pagesByPath(t)
	cited := findInSource(t, `\b(docs/[a-z-]+\.md(#[a-z0-9_-]+)?)`,
		"api/*/*.go", "internal/*/*.go", "internal/*/*/*.go", "deployments/examples/*", "helm/*/values.yaml", "hack/*.sh", "Makefile")
	for link := range cited {
		err := follow(pages, pages["README.md"], link)
		if err != nil {
			t.Errorf("the product cites %s: %v", link, err)
		}
	}
}

func TestReadmeLeadsToEveryPage(t *testing.T) {
	pages := pagesByPath(t)
	for path := range pages {
		if path != "README.md" && !slices.Contains(pages["README.md"].links, path) {
			t.Errorf("README.md has no link to %s", path)
		}
	}
}

func pagesByPath(t *testing.T) map[string]page {
	t.Helper()
	pages := map[string]page{}
	for _, p := range readPages(t) {
		pages[p.path] = p
	}
	return pages
}

// follow leaves links to other sites alone.
func follow(pages map[string]page, from page, link string) error {
	address, err := url.Parse(link)
	if err != nil || address.IsAbs() {
		return err
	}
	target := from
	if address.Path != "" {
		path := filepath.Join(filepath.Dir(from.path), address.Path)
		_, err = os.Stat(filepath.Join(root, path))
		if err != nil {
			return err
		}
		target = pages[path]
	}
	if address.Fragment != "" && !target.anchors[address.Fragment] {
		return fmt.Errorf("no such heading: %s", address.Fragment)
	}
	return nil
}
