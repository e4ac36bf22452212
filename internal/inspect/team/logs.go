package team

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/logs"
)

// This file streams a proxy's log to a team, with only the lines about the team's own routes.

// maxStreamTime is how long a log stays open. The CLI then opens it again, so a user who has lost its rights stops getting lines.
const maxStreamTime = 10 * time.Minute

// serveLog answers as the API server answers for a pod's log with timestamps. The query names a proxy's pod, and the body
// has PodLogOptions.
func (s *server) serveLog(w http.ResponseWriter, r *http.Request) {
	namespace, err := s.authenticate(r)
	if err != nil {
		refuse(w, err)
		return
	}
	var asked corev1.PodLogOptions
	if err := decodeBody(w, r, &asked); err != nil {
		refuse(w, err)
		return
	}
	pod := r.URL.Query().Get("pod")
	if _, err := compute(s, r, namespace, func(r request) (struct{}, error) { return struct{}{}, r.checkProxy(pod) }); err != nil {
		refuse(w, err)
		return
	}
	if !s.countLogStream(namespace, 1) {
		const format = "too many logs are being read: a namespace may read %d at once, and all namespaces %d; stop another berth logs"
		refuse(w, refusal{http.StatusTooManyRequests, fmt.Errorf(format, maxLogStreams, maxAllLogStreams)})
		return
	}
	defer s.countLogStream(namespace, -1)

	ctx, cancel := context.WithTimeout(r.Context(), maxStreamTime)
	defer cancel()
	options := &corev1.PodLogOptions{
		Timestamps: true, Follow: asked.Follow, Previous: asked.Previous, SinceSeconds: asked.SinceSeconds, SinceTime: asked.SinceTime,
	}
	stream, err := s.pods.GetLogs(pod, options).Stream(ctx)
	if err != nil {
		refuse(w, refusal{http.StatusBadGateway, err})
		return
	}
	defer stream.Close()
	w.Header().Set("Content-Type", "application/octet-stream") // The API server rewrites text that it takes for HTML.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(maxStreamTime)) // Only a test's recorder has no deadlines.
	if err := copyOwnLines(w, control.Flush, stream, namespace); err != nil && ctx.Err() == nil {
		panic(http.ErrAbortHandler) // The client must not take a log that was cut short for a whole one.
	}
}

// checkProxy returns an error unless a pod is a proxy of a load balancer that serves the namespace.
func (r request) checkProxy(pod string) error {
	for _, claim := range r.Resolved.Plan.Claims {
		if slices.ContainsFunc(claim.Stored.Status.Proxies, func(proxy berthv1.Proxy) bool { return proxy.Name == pod }) {
			return nil
		}
	}
	return refusal{http.StatusNotFound, fmt.Errorf("no proxy %.100q serves a route of namespace %s", pod, r.namespace)}
}

// countLogStream changes the count of open logs. It reports false, and changes nothing, if that would pass a limit.
func (s *server) countLogStream(namespace string, change int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logStreams[namespace]+change > maxLogStreams || s.allLogStreams+change > maxAllLogStreams {
		return false
	}
	s.logStreams[namespace] += change
	s.allLogStreams += change
	return true
}

// copyOwnLines copies the lines whose source is in a namespace. Each line starts with the kubelet's timestamp and a space.
func copyOwnLines(to io.Writer, flush func() error, from io.Reader, namespace string) error {
	if err := flush(); err != nil { // The client waits for the response's head, and a quiet route has no line for long.
		return err
	}
	mention := []byte(" " + namespace + "/")
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		_, text, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		// Most lines of a shared proxy are other teams', and looking for the namespace is far cheaper than decoding them.
		if !bytes.Contains(text, mention) || logs.SourceOf(text).Namespace != namespace {
			continue
		}
		if _, err := fmt.Fprintf(to, "%s\n", lines.Bytes()); err != nil {
			return err
		}
		if err := flush(); err != nil {
			return err
		}
	}
	return lines.Err()
}
