package checkpoint

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

const blocksFile = "blocks.json"

// SaveBlocks lists the address blocks that pods may draw on. The plugin that leads takes a block off this list before it
// gives that up, so that neither it nor the other plugin of an upgrade goes by an older view.
func (s *Store) SaveBlocks(blocks []subnet.Block) error {
	var ranges []string
	for _, b := range blocks {
		ranges = append(ranges, b.String())
	}
	var saved []string
	if len(ranges) == 0 && errors.Is(s.Read(blocksFile, &saved), fs.ErrNotExist) {
		return nil
	}
	slices.Sort(ranges)
	return s.Write(blocksFile, slices.Compact(ranges))
}

// HasBlock tells whether a block is on that list.
func (s *Store) HasBlock(b subnet.Block) (bool, error) {
	var ranges []string
	err := s.Read(blocksFile, &ranges)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.Contains(ranges, b.String()), err
}
