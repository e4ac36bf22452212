// Package wait pauses a goroutine without outliving its context.
package wait

import (
	"context"
	"time"
)

// For pauses for a time, or until the context ends. It reports whether the whole time has passed.
func For(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
