package topology

import (
	"fmt"
	"maps"
	"slices"
)

// shares gives the NICs of each GPU, by the GPU's index.
type shares map[int]class

// shareWithinSockets shares the fabric among all GPUs. If that takes a GPU off a socket that has NICs, each socket
// shares out its own, and no GPU gets more than it would have.
func shareWithinSockets(gpuCount int, fabric class) shares {
	gpus := make([]int, gpuCount)
	for i := range gpus {
		gpus[i] = i
	}
	given := share(gpus, fabric, len(fabric))
	limit := 0
	strays := false
	for gpu, nics := range given {
		limit = max(limit, len(nics))
		strays = strays || len(where(nics, fabric.allowedFor(gpu).has)) < len(nics)
	}
	if !strays {
		return given
	}
	sockets := groupBy(gpus, func(gpu int) string { return fmt.Sprint(fabric.allowedFor(gpu).ids()) })
	// GPUs that may go anywhere come last, and take what is left if that is enough.
	slices.SortStableFunc(sockets, func(a, b []int) int { return bySize(fabric.allowedFor(a[0]), fabric.allowedFor(b[0])) })
	given = shares{}
	for _, socket := range sockets {
		nics := fabric.allowedFor(socket[0])
		unused := slices.DeleteFunc(slices.Clone(nics), given.has)
		if len(unused) >= len(socket) {
			nics = unused
		}
		maps.Copy(given, share(socket, nics, limit))
	}
	return given
}

// allowedFor returns the NICs that are not across sockets from a GPU or, if there are none, all.
func (cl class) allowedFor(gpu int) class {
	own := where(cl, func(c *candidate) bool { return !c.paths[gpu].across })
	if len(own) == 0 {
		return cl
	}
	return own
}

func (cl class) ids() []string {
	ids := make([]string, len(cl))
	for i, c := range cl {
		ids[i] = c.ID
	}
	return ids
}

func (s shares) has(c *candidate) bool {
	for _, nics := range s {
		if nics.has(c) {
			return true
		}
	}
	return false
}

// share gives each GPU at least one NIC and at most limit.
func share(gpus []int, nics class, limit int) shares {
	size := min(max(len(nics)/len(gpus), 1), limit)
	even := shareEvenly(gpus, nics, size)
	if size == limit || len(nics) <= size*len(gpus) {
		return even
	}
	// NICs are left over. Either they are spare, or the machine was built with more and has lost some.
	larger := shareWithGaps(gpus, nics, size+1, even)
	full := where(gpus, func(gpu int) bool { return len(larger[gpu]) > size })
	if 2*len(full) > len(gpus) {
		return larger
	}
	// Two GPUs have no majority. Three NICs that are as near to one as to the other are one each and a spare.
	if len(gpus) == 2 && len(full) == 1 {
		common := slices.ContainsFunc(larger[full[0]], func(c *candidate) bool { return len(c.neighbours) > 1 })
		if size > 1 || !common {
			return larger
		}
	}
	return even
}

func (c *candidate) costFor(gpu int) cost {
	p := c.paths[gpu]
	result := cost{byDistance: int64(p.distance), byDoubt: c.doubt, byDepth: -int64(p.shared)}
	if p.across {
		result[bySocket] = 1
	}
	return result
}

func disorder(row, column int) int64 { return int64(row-column) * int64(row-column) }

// shareEvenly gives each GPU size NICs. With fewer NICs than GPUs, no NIC serves two GPUs more than another.
func shareEvenly(gpus []int, nics class, size int) shares {
	// Each GPU has a row for every NIC of its share, and each NIC a column for every GPU that it may serve.
	load := (len(gpus) + len(nics) - 1) / len(nics)
	leastLoad := len(gpus) / len(nics)
	columns := assign(len(gpus)*size, len(nics)*load, func(row, column int) cost {
		c := nics[column/load].costFor(gpus[row/size])
		if column%load >= leastLoad {
			c[byBalance] = 1
		}
		c[byOrder] = disorder(row, column)
		return c
	})
	given := shares{}
	for row, column := range columns {
		gpu := gpus[row/size]
		given[gpu] = append(given[gpu], nics[column/load])
	}
	return given
}

// shareWithGaps gives each GPU from one to size NICs of its own, none of them farther than those of its even share.
func shareWithGaps(gpus []int, nics class, size int, even shares) shares {
	reach := map[int]int{}
	for gpu, own := range even {
		for _, c := range own {
			reach[gpu] = max(reach[gpu], c.paths[gpu].length())
		}
	}
	positions := nics.positions()
	rows := len(gpus) * size
	// The columns after those of the NICs leave a row empty.
	columns := assign(rows, len(nics)+rows, func(row, column int) cost {
		gpu := gpus[row/size]
		rank := row % size
		switch {
		case column >= len(nics) && rank == 0:
			return cost{byBalance: 1}
		case column >= len(nics):
			return cost{byUse: 1, bySpread: int64(size - rank)}
		case nics[column].paths[gpu].length() > reach[gpu]:
			return cost{byBalance: 1}
		}
		c := nics[column].costFor(gpu)
		c[byOrder] = disorder(row, positions[nics[column]])
		return c
	})
	given := shares{}
	for row, column := range columns {
		gpu := gpus[row/size]
		if column < len(nics) {
			given[gpu] = append(given[gpu], nics[column])
		}
	}
	return given
}

// positions numbers the NICs as if no card lacked a port, so that a gap does not shift the cards after it.
func (cl class) positions() map[*candidate]int {
	cards := cl.cards()
	width := len(slices.MaxFunc(cards, bySize))
	positions := map[*candidate]int{}
	for i, ports := range cards {
		for j, c := range ports {
			positions[c] = i*width + j
		}
	}
	return positions
}
