// Command rdma-hook is the small helper of rdma-plugin, for jobs that run too often to start the large program:
// the CDI hook that guards a container's start, and the pod's probes.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/version"
)

const usage = `usage:
  rdma-hook check EXPECTATIONS   as an OCI createRuntime hook, with the container's state on standard input
  rdma-hook get PATH [SOCKET]    print a page of the plugin's status socket, such as /readyz
  rdma-hook --version`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "dra.rdma:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "check":
		return check(args[1])
	case len(args) == 2 && args[0] == "get":
		return get(args[1], guard.StatusSocket)
	case len(args) == 3 && args[0] == "get":
		return get(args[1], args[2])
	case len(args) == 1 && args[0] == "--version":
		_, err := fmt.Println("rdma-hook", version.String())
		return err
	}
	return errors.New(usage)
}

func check(expectations string) error {
	var expect guard.Expect
	var state struct {
		PID    int
		Bundle string
	}
	if err := errors.Join(json.Unmarshal([]byte(expectations), &expect), json.NewDecoder(os.Stdin).Decode(&state)); err != nil {
		return err
	}
	container, err := guard.ReadContainer(state.PID, state.Bundle)
	if err != nil {
		return err
	}
	err = expect.Check("/", container)
	if err == nil {
		err = expect.Wait("/", container, guard.AwaitTimeout)
	}
	if err != nil || container.Memlock != nil || expect.WithoutDevices {
		return err
	}
	// NRI has set no limit. This reaches the container's own processes, though not `kubectl exec`.
	// A runtime without CAP_SYS_RESOURCE refuses it, and then the container runs with the runtime's limit.
	_ = unix.Prlimit(state.PID, unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}, nil)
	return nil
}

// get speaks HTTP/1.0 by hand, since net/http would triple the program's size and start-up time.
func get(path, socket string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: socket}); err != nil {
		return fmt.Errorf("connect to %s: %w", socket, err)
	}
	conn := os.NewFile(uintptr(fd), socket)
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path); err != nil {
		return err
	}
	response, err := io.ReadAll(conn)
	if err != nil {
		return err
	}
	head, body, _ := bytes.Cut(response, []byte("\r\n\r\n"))
	if !bytes.HasPrefix(head, []byte("HTTP/1.0 200")) {
		return fmt.Errorf("%s: %s", path, bytes.TrimSpace(body))
	}
	_, err = os.Stdout.Write(body)
	return err
}
