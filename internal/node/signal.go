package node

// Signal is a wake-up call for one waiter, which is neither lost nor queued twice.
type Signal chan struct{}

// NewSignal returns one that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s Signal) clear() {
	select {
	case <-s:
	default:
	}
}
