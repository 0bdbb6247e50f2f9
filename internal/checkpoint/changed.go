package checkpoint

import (
	"os"
	"time"
)

// ClaimsChanged is when any process last saved or removed a claim. If that cannot be told, it is now.
func (s *Store) ClaimsChanged() time.Time {
	info, err := os.Stat(s.path(claimsDir))
	if err != nil {
		return time.Now()
	}
	return info.ModTime()
}
