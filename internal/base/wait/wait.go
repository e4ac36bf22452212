// Package wait has a sleep that ends early when its context is cancelled. Retry and polling loops use it.
package wait

import (
	"context"
	"time"
)

// For sleeps for a length of time, or until the context ends. It reports whether the whole time has passed.
func For(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
