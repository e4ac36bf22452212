package logs

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxLineBytes is the longest line that can be read. A longer line ends the pod's stream with an error.
const maxLineBytes = 16 << 20

// position is how far a pod's log has been read.
type position struct {
	// isNewPod is true for a pod that appeared while logs were being followed. All of its lines are new, so Tail and Since do not apply.
	isNewPod bool
	// tailPrinted is true once the last lines of a filtered log have been printed.
	tailPrinted bool
	// lastLine is the kubelet's timestamp of the last line that was read, or zero if no line has been read.
	lastLine time.Time
}

// logOptions returns the options that open a log at a position.
func (r *Reader) logOptions(from *position) *corev1.PodLogOptions {
	options := &corev1.PodLogOptions{Follow: r.Follow, Previous: r.Previous, Timestamps: true}
	if !from.lastLine.IsZero() {
		options.SinceTime = &metav1.Time{Time: from.lastLine}
	} else if !from.isNewPod {
		if r.Tail >= 0 && !from.tailPrinted {
			options.TailLines = &r.Tail
		}
		if r.Since > 0 {
			options.SinceSeconds = new(int64(math.Ceil(r.Since.Seconds())))
		}
	}
	return options
}

// readLog opens a pod's log at a position, passes each wanted line to r.Line until the stream ends, and advances the position.
func (r *Reader) readLog(ctx context.Context, pod string, from *position) error {
	options := r.logOptions(from)
	isFiltered := r.Team != nil || !r.Route.IsZero()
	if !isFiltered || options.TailLines == nil {
		return r.readLines(ctx, pod, options, from, func(text string) { r.Line(pod, text) })
	}

	// The kubelet would count lines that are then left out. So the log is first read to its end, and only its last lines are kept.
	var last []string
	options.TailLines, options.Follow = nil, false
	err := r.readLines(ctx, pod, options, from, func(text string) {
		last = append(last, text)
		last = last[max(0, len(last)-int(r.Tail)):]
	})
	for _, text := range last {
		r.Line(pod, text)
	}
	if err != nil || !r.Follow {
		return err
	}
	from.tailPrinted = true
	return r.readLog(ctx, pod, from)
}

// readLines reads one stream of a pod's log. It gives up if the log does not open within callTimeout. Unless it follows
// the log, it also gives up after waiting that long for a line.
func (r *Reader) readLines(ctx context.Context, pod string, options *corev1.PodLogOptions, from *position, use func(string)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(callTimeout, func() {
		cancel(errors.New("its node does not answer; ask an admin to run berth doctor"))
	})
	defer timeout.Stop()
	open := r.client.open
	if r.Team != nil {
		open = r.Team.OpenLog
	}
	stream, err := open(ctx, pod, options)
	if err != nil {
		return fmt.Errorf("proxy %s: %w", pod, cmp.Or(context.Cause(ctx), err))
	}
	defer stream.Close()
	if options.Follow {
		timeout.Stop()
	}
	// SinceTime is rounded down to a whole second, so a resumed stream repeats some lines. They are skipped by their timestamps.
	resumeAfter := from.lastLine
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		timeout.Stop() // r.Line may block for any length of time, as it does when the output goes to a pager.
		stamp, text, _ := strings.Cut(lines.Text(), " ")
		timestamp, err := time.Parse(time.RFC3339Nano, stamp)
		isNew := err != nil || timestamp.After(resumeAfter)
		if err != nil {
			text = lines.Text()
		} else if isNew {
			from.lastLine = timestamp
		}
		if isNew && (r.Route.IsZero() || SourceOf([]byte(text)) == r.Route) {
			r.foundLine.Store(true)
			use(text)
		}
		if !options.Follow {
			timeout.Reset(callTimeout)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("proxy %s: %w", pod, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
