//go:build integration

package plugin_test

import (
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
)

// meter counts what plugins ask of the API server.
type meter struct {
	mu sync.Mutex
	usage
}

type usage struct {
	// calls are in the form "GET nodes" or "watch nodes". Dry runs count as writes.
	calls  []string
	writes int
	// bytes are those of the bodies in both directions, by resource.
	bytes map[string]int
}

func (u usage) total() (bytes int) {
	for _, n := range u.bytes {
		bytes += n
	}
	return bytes
}

// meter measures the plugins that are started from now on.
func (n *node) meter() *meter {
	m := &meter{usage: usage{bytes: map[string]int{}}}
	n.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return meteredTransport{m, next} })
	return m
}

// take returns what has been used since the last call.
func (m *meter) take() usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	used := m.usage
	m.usage = usage{bytes: map[string]int{}}
	return used
}

type meteredTransport struct {
	*meter
	next http.RoundTripper
}

func (m meteredTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	resource, verb := path.Base(request.URL.Path), request.Method
	if strings.Contains(request.URL.Path, "/resourceslices") {
		resource = "resourceslices"
	}
	if request.URL.Query().Has("watch") {
		verb = "watch"
	}
	m.mu.Lock()
	m.calls = append(m.calls, verb+" "+resource)
	m.bytes[resource] += int(max(request.ContentLength, 0))
	if request.Method != http.MethodGet {
		m.writes++
	}
	m.mu.Unlock()
	response, err := m.next.RoundTrip(request)
	if err == nil {
		response.Body = meteredBody{m.meter, resource, response.Body}
	}
	return response, err
}

type meteredBody struct {
	*meter
	resource string
	io.ReadCloser
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes[b.resource] += n
	return n, err
}
