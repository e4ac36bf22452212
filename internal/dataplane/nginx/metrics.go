package nginx

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"
)

// Ping requests the status page, which a worker serves. The supervisor checks only that Ping returns, to detect a hung nginx.
// So an error does not matter: a worker at its connection limit closes the connection, but it has not hung.
func (n *instance) Ping(ctx context.Context) { _, _ = n.fetchStatus(ctx) }

// Metrics writes the figures of nginx's stub_status page, and Berth's own about nginx, in Prometheus's format.
func (n *instance) Metrics(ctx context.Context, to io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	page, err := n.fetchStatus(ctx)
	if err != nil {
		return fmt.Errorf("ask nginx for its status: %w", err)
	}
	var active, accepted, handled, requests, reading, writing, waiting uint64
	_, body, _ := strings.Cut(page, "\r\n\r\n")
	const format = "Active connections: %d server accepts handled requests %d %d %d Reading: %d Writing: %d Waiting: %d"
	if _, err := fmt.Sscanf(strings.Join(strings.Fields(body), " "), format,
		&active, &accepted, &handled, &requests, &reading, &writing, &waiting); err != nil {
		return fmt.Errorf("read nginx's status %.200q: %w", page, err)
	}
	var text strings.Builder
	for _, metric := range []struct {
		name, kind, help string
		value            uint64
	}{
		{"nginx_connections_active", "gauge", "Open client connections.", active},
		{"nginx_connections_reading", "gauge", "Connections whose request head is being read.", reading},
		{"nginx_connections_writing", "gauge", "Connections whose request is being served.", writing},
		{"nginx_connections_waiting", "gauge", "Idle client connections.", waiting},
		{"nginx_connections_accepted", "counter", "Client connections accepted.", accepted},
		{"nginx_connections_handled", "counter", "Accepted connections for which there was room.", handled},
		{"nginx_http_requests_total", "counter", "HTTP requests.", requests},
		{"berth_nginx_reloads_total", "counter", "Reloads of nginx's configuration.", n.reloads.Load()},
		{"berth_nginx_old_workers", "gauge", "Workers that only finish connections from before a reload.", uint64(n.workers.countOld())},
		{"berth_nginx_access_log_dropped_total", "counter", "Access log lines dropped because the output was slow.", n.access.dropped.Load()},
	} {
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n%[1]s %[4]d\n", metric.name, metric.help, metric.kind, metric.value)
	}
	_, err = io.WriteString(to, text.String())
	return err
}

// fetchStatus returns nginx's whole HTTP response for the stub_status page.
func (n *instance) fetchStatus(ctx context.Context) (string, error) {
	// The folder's path may be too long for a Unix socket address, so the socket is reached through a descriptor.
	dir, err := os.Open(n.launch.Dir)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), statusSocket))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return "", err
	}
	page, err := io.ReadAll(conn)
	return string(page), err
}
