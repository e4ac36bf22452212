package manifest

import (
	"context"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// pollInterval catches what sends no event: network filesystems, and the targets of links.
	pollInterval = 2 * time.Second
	// eventDelay gathers a burst of events into one look.
	eventDelay = 50 * time.Millisecond
)

// Follow sends a new Set after every edit, until ctx ends. Events only say when
// to look; what changed is found by comparing content, so a lost event loses nothing.
func (r *Reader) Follow(ctx context.Context, sets chan<- *Set) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	// Without a watcher, as when the inotify limit is reached, polling does the job more slowly.
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		events, failures = watcher.Events, watcher.Errors
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	next := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-failures: // It means a lost event, which the next poll makes up for.
		case <-events:
			if time.Until(next) > eventDelay {
				next = time.Now().Add(eventDelay)
				timer.Reset(eventDelay)
			}
		case <-timer.C:
			if watcher != nil {
				for _, folder := range r.folders {
					_ = watcher.Add(folder)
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
			next = time.Now().Add(wait)
			timer.Reset(wait)
		}
	}
}
