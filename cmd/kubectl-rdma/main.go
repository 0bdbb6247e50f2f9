// Command kubectl-rdma is the driver's command line. On the PATH, it is also "kubectl rdma".
package main

import (
	"os"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli"
)

func main() { os.Exit(cli.Main()) }
