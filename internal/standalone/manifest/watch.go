package manifest

import (
	"context"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// pollInterval is the time between scans when no event arrives. Network filesystems and the targets of links send no
	// events.
	pollInterval = 2 * time.Second
	// eventDelay is the time from an event to the scan, so that a burst of events causes only one scan.
	eventDelay = 50 * time.Millisecond
)

// Follow sends a new Set after every edit, until ctx ends. Filesystem events only decide when to scan. A scan finds
// changes by comparing content, so a lost event only delays an edit until the next poll.
func (r *Reader) Follow(ctx context.Context, sets chan<- *Set) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	// Creating the watcher fails if the inotify limit is reached. Edits are then found only by polling.
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		events = watcher.Events
		failures = watcher.Errors
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	nextScan := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-failures: // An event was lost. The next poll finds its change.
		case <-events:
			if time.Until(nextScan) > eventDelay {
				nextScan = time.Now().Add(eventDelay)
				timer.Reset(eventDelay)
			}
		case <-timer.C:
			if watcher != nil {
				for _, folder := range r.folders {
					_ = watcher.Add(folder) // Polling covers a folder that cannot be watched.
				}
			}
			changed, wait := r.Refresh(time.Now())
			if changed {
				select {
				case sets <- r.Set():
				case <-ctx.Done():
				}
			}
			if wait == 0 {
				wait = pollInterval
			}
			nextScan = time.Now().Add(wait)
			timer.Reset(wait)
		}
	}
}
