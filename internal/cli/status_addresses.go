package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
)

// blocksShown is how many blocks of a node the table names, unless it is wide.
const blocksShown = 2

// formatAddresses returns a table and its remarks, or nothing where no node has or wants a block.
func formatAddresses(nodes []doctor.NodeAddresses, wide bool) string {
	if len(nodes) == 0 {
		return ""
	}
	rows := [][]string{{"NODE", "ADDRESSES USED", "BLOCKS"}}
	var remarks strings.Builder
	for _, n := range nodes {
		remark := func(format string, args ...any) {
			fmt.Fprintln(&remarks, printable(n.Node+": "+fmt.Sprintf(format, args...)))
		}
		var blocks []string
		for _, block := range n.Blocks {
			blocks = append(blocks, block.First+"-"+block.Last)
			if len(block.Conflicts) > 0 {
				remark("a host or a gateway has %s, in the block %s-%s", strings.Join(block.Conflicts, ", "), block.First, block.Last)
			}
		}
		if !wide && len(blocks) > blocksShown {
			blocks = append(blocks[:blocksShown], fmt.Sprintf("+%d", len(blocks)-blocksShown))
		}
		rows = append(rows, []string{n.Node, fmt.Sprintf("%d/%d", n.Used, n.Addresses), strings.Join(blocks, ",")})
		if n.GoneSince != nil {
			remark("the Node has been gone since %s; `kubectl delete rdmanode %s` frees its blocks", n.GoneSince.UTC().Format(time.RFC3339), n.Node)
			continue
		}
		for _, need := range n.Waiting {
			if n.Reason == "Exhausted" {
				remark("%s is exhausted: it has no free block of %d", need.CIDR, need.Size)
			} else {
				remark("waits for a block of %d in %s; `kubectl rdma doctor` says why", need.Size, need.CIDR)
			}
		}
	}
	text := "\n" + formatTable(rows)
	if remarks.Len() > 0 {
		text += "\n" + remarks.String()
	}
	return text
}
