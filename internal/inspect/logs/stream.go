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

const maxLine = 16 << 20

// position is how far a pod's log has been printed.
type position struct {
	// whole is for a pod that came later, of which every line is new.
	whole bool
	// last is the kubelet's time of the latest line.
	last time.Time
}

func (r *Reader) request(from *position) *corev1.PodLogOptions {
	options := &corev1.PodLogOptions{Follow: r.Follow, Previous: r.Previous, Timestamps: true}
	if !from.last.IsZero() {
		options.SinceTime = &metav1.Time{Time: from.last}
	} else if !from.whole {
		if r.Tail >= 0 {
			options.TailLines = &r.Tail
		}
		if r.Since > 0 {
			options.SinceSeconds = new(int64(math.Ceil(r.Since.Seconds())))
		}
	}
	return options
}

// copy prints one stream to its end.
func (r *Reader) copy(ctx context.Context, pod string, from *position) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(callTimeout, func() { cancel(errors.New("its node does not answer; ask an admin to run berth doctor")) })
	defer silence.Stop()
	stream, err := r.access.open(ctx, pod, r.request(from))
	if err != nil {
		return fmt.Errorf("proxy %s: %w", pod, cmp.Or(context.Cause(ctx), err))
	}
	defer stream.Close()
	lines, printed := bufio.NewScanner(stream), from.last
	lines.Buffer(nil, maxLine)
	if r.Follow {
		silence.Stop()
	}
	for lines.Scan() {
		silence.Stop() // a pager may hold up a line for any time
		stamp, text, _ := strings.Cut(lines.Text(), " ")
		// A stream resumes at a whole second, so it repeats some lines.
		if at, err := time.Parse(time.RFC3339Nano, stamp); err != nil {
			r.Line(pod, lines.Text())
		} else if at.After(printed) {
			from.last = at
			r.Line(pod, text)
		}
		if !r.Follow {
			silence.Reset(callTimeout)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("proxy %s: %w", pod, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
