package nginx

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
)

// This file follows nginx's workers by reading nginx's log. A generation is the set of workers that nginx starts for
// one configuration. After a reload, the older generations stop accepting, and exit when their connections have ended.

// maxOldGenerations limits the memory of old workers, which only finish long connections. Beyond this many generations,
// the oldest workers are stopped.
const maxOldGenerations = 8

// generation is the workers of one configuration.
type generation struct {
	resolver *resolver
	// size is how many workers the configuration asks for.
	size int
	// started is how many workers nginx has started so far.
	started int
	// accepting holds the PID of each running worker, and whether that worker still accepts connections.
	accepting map[int]bool
}

// rejection is nginx's refusal of a configuration.
type rejection struct {
	message string
	// line is the line number in nginx.conf, or zero if the message names none.
	line int
}

func (r *rejection) Error() string { return "nginx rejects its configuration: " + r.message }

// workers tracks nginx's worker processes by reading its log. Only the log shows that a reload has failed, or that the
// old workers have stopped accepting connections.
type workers struct {
	log *slog.Logger
	// limit paces the messages that are passed on to Berth's log.
	limit *rate.Limiter
	// linePattern splits a log line into its level, PID and message.
	linePattern *regexp.Regexp
	// requestPattern matches the end of a message from the request onwards, and captures the endpoint without its path.
	requestPattern *regexp.Regexp

	mu sync.Mutex
	// generations lists the running generations, oldest first.
	generations []*generation
	// next is the generation that nginx is about to start, if any.
	next *generation
	// rejected is set if nginx has refused the configuration of next.
	rejected *rejection
	// unlogged counts the messages that the rate limit has dropped since the last one was logged.
	unlogged int
	// changed wakes the method await after each log line.
	changed chan struct{}
	// missed counts, for each worker, the liveness checks since it last answered one.
	missed map[int]int
}

func newWorkers(log *slog.Logger) *workers {
	return &workers{
		log: log, limit: rate.NewLimiter(rate.Every(time.Second), 20), changed: make(chan struct{}, 1), missed: map[int]int{},
		linePattern:    regexp.MustCompile(`^\S+ \S+ \[(\w+)\] (\d+)#\d+: (.*)`),
		requestPattern: regexp.MustCompile(`, request: .*?(, upstream: "\w+://[^/"]*|$).*`),
	}
}

// readLogLine handles one line of nginx's error log. It updates the workers' state, records a rejected configuration,
// and passes other problems on to Berth's log at a limited rate.
func (w *workers) readLogLine(line []byte) {
	level := "error"
	pid := 0
	message := strings.TrimSpace(string(line))
	if parts := w.linePattern.FindStringSubmatch(message); parts != nil {
		level = parts[1]
		message = parts[3]
		pid, _ = strconv.Atoi(parts[2])
	} else if strings.HasPrefix(message, "nginx: [") {
		return // During its start nginx writes each message twice, once in this form.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	defer func() {
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}()
	w.trackWorkers(pid, message)
	switch {
	case level == "notice":
	case level == "emerg" && w.next != nil && w.rejected == nil:
		w.rejected = &rejection{message: message}
		if at := strings.LastIndex(message, configFile+":"); at >= 0 {
			w.rejected.line, _ = strconv.Atoi(message[at+len(configFile)+1:])
		}
	case !w.limit.Allow():
		w.unlogged++
	default:
		// The path and query are left out, since they may hold tokens.
		message = strings.Replace(w.requestPattern.ReplaceAllString(message, "$1"), `upstream: "`, "upstream: ", 1)
		w.log.Warn("nginx reports", "severity", level, "message", message, "unloggedBefore", w.unlogged)
		w.unlogged = 0
	}
}

// trackWorkers updates the generations from a log message about a worker's start, stop or liveness. The caller holds
// mu.
func (w *workers) trackWorkers(pid int, message string) {
	number := func(prefix string) (int, bool) {
		rest, found := strings.CutPrefix(message, prefix)
		digits, _, _ := strings.Cut(rest, " ")
		value, err := strconv.Atoi(digits)
		return value, found && err == nil
	}
	if message == "start worker processes" && w.next != nil {
		w.generations = append(w.generations, w.next)
		w.next = nil
	} else if worker, ok := number("start worker process "); ok && len(w.generations) > 0 {
		newest := w.generations[len(w.generations)-1]
		newest.accepting[worker] = true
		newest.started++
	} else if worker, ok := number("worker process "); ok && strings.Contains(message, " exited ") {
		for i, each := range slices.Backward(w.generations) {
			delete(each.accepting, worker)
			if len(each.accepting) == 0 && i < len(w.generations)-1 {
				each.resolver.close()
				w.generations = slices.Delete(w.generations, i, i+1)
			}
		}
	} else if message == livenessReply {
		w.missed[pid] = 0
	} else if message == "gracefully shutting down" {
		for _, each := range w.generations {
			if each.accepting[pid] {
				each.accepting[pid] = false
			}
		}
	}
}

// expect records the generation that nginx is about to start. The generation's resolver is closed when its workers are
// gone.
func (w *workers) expect(dns *resolver, size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.next != nil {
		w.next.resolver.close()
	}
	w.next = &generation{resolver: dns, size: size, accepting: map[int]bool{}}
	w.rejected = nil
}

// await returns when only the expected generation accepts connections, or when nginx has rejected the configuration.
func (w *workers) await(ctx context.Context) error {
	for {
		ended := ctx.Err() != nil
		if done, err := w.loadResult(); done {
			return err
		} else if ended {
			return fmt.Errorf("nginx has not started its workers: %w", context.Cause(ctx))
		}
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
	}
}

// loadResult reports whether the start or reload has finished, and returns nginx's rejection if it failed.
func (w *workers) loadResult() (bool, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rejected != nil {
		return true, w.rejected
	}
	if w.next != nil {
		return false, nil
	}
	old := w.generations[:len(w.generations)-1]
	newest := w.generations[len(w.generations)-1]
	for _, each := range old {
		for _, accepting := range each.accepting {
			if accepting {
				return false, nil
			}
		}
	}
	return newest.started >= newest.size, nil
}

// stopOldest stops the workers beyond maxOldGenerations, which cuts their connections.
func (w *workers) stopOldest(master *supervisor.Process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, each := range w.generations[:max(0, len(w.generations)-1-maxOldGenerations)] {
		for pid := range each.accepting {
			w.log.Warn("too many nginx workers from earlier reloads still have connections; stopping the oldest, which closes its connections",
				"pid", pid)
			master.SignalChild(pid, syscall.SIGTERM)
		}
	}
}

// countOld returns the number of running workers from before the last reload.
func (w *workers) countOld() (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, each := range w.generations[:max(0, len(w.generations)-1)] {
		count += len(each.accepting)
	}
	return count
}

func (w *workers) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, each := range append(w.generations, w.next) {
		if each != nil {
			each.resolver.close()
		}
	}
}
