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
	// lastLine is the kubelet's timestamp of the last line that was read, or zero if no line has been read.
	lastLine time.Time
}

// logOptions returns the options that open a log at a position.
func (r *Reader) logOptions(from *position) *corev1.PodLogOptions {
	options := &corev1.PodLogOptions{Follow: r.Follow, Previous: r.Previous, Timestamps: true}
	if !from.lastLine.IsZero() {
		options.SinceTime = &metav1.Time{Time: from.lastLine}
	} else if !from.isNewPod {
		if r.Tail >= 0 {
			options.TailLines = &r.Tail
		}
		if r.Since > 0 {
			options.SinceSeconds = new(int64(math.Ceil(r.Since.Seconds())))
		}
	}
	return options
}

// readLog opens a pod's log at a position, passes each line to r.Line until the stream ends, and advances the position.
// It gives up if the log does not open within callTimeout. Without Follow, it also gives up after waiting that long for a line.
func (r *Reader) readLog(ctx context.Context, pod string, from *position) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(callTimeout, func() {
		cancel(errors.New("its node does not answer; ask an admin to run berth doctor"))
	})
	defer timeout.Stop()
	stream, err := r.client.open(ctx, pod, r.logOptions(from))
	if err != nil {
		return fmt.Errorf("proxy %s: %w", pod, cmp.Or(context.Cause(ctx), err))
	}
	defer stream.Close()
	if r.Follow {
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
		if err != nil {
			r.Line(pod, lines.Text())
		} else if timestamp.After(resumeAfter) {
			from.lastLine = timestamp
			r.Line(pod, text)
		}
		if !r.Follow {
			timeout.Reset(callTimeout)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("proxy %s: %w", pod, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
