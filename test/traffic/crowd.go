package traffic

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

const (
	// crowdAtOnce limits concurrent dials to fit a listener's backlog, so that the server sees each connection and can
	// refuse it.
	crowdAtOnce  = 100
	crowdTimeout = 30 * time.Second
	// crowdInterval is the pause between requests on an open connection. It is well below a server's idle timeout.
	crowdInterval = 20 * time.Second
)

var errBusy = errors.New("status 503")

// CrowdReport says what became of each connection.
type CrowdReport struct {
	// Served counts the connections that were answered until all connections had been tried, and once more after that.
	Served int
	// Refused counts the connections that got a 503, were refused or were closed.
	Refused int
	// Failures has an error for each connection that got another status or timed out.
	Failures []error
}

// Crowd opens many connections, keeps each open for as long as the server answers on it, and closes them all before it
// returns.
func Crowd(ctx context.Context, to netip.AddrPort, host string, connections int) CrowdReport {
	c := &crowd{to: to, host: host, turns: make(chan struct{}, crowdAtOnce), laterTurns: make(chan struct{}, crowdAtOnce)}
	c.offered.Add(connections)
	allOffered, allAsked := make(chan struct{}), make(chan struct{})
	outcomes := make(chan error)
	var members sync.WaitGroup
	defer members.Wait()
	defer close(allAsked)
	for range connections {
		members.Go(func() {
			conn, err := c.serveUntilAllTried(ctx, allOffered)
			if err == nil {
				defer conn.Close()
			}
			outcomes <- err
			<-allAsked
		})
	}
	members.Go(func() {
		c.offered.Wait()
		close(allOffered)
	})

	var report CrowdReport
	for range connections {
		switch err := <-outcomes; {
		case err == nil:
			report.Served++
		case errors.Is(err, errBusy), isRefusal(err):
			report.Refused++
		default:
			report.Failures = append(report.Failures, err)
		}
	}
	return report
}

// isRefusal reports whether the server refused or closed the connection. A client's own failure, such as running out of
// files, does not count.
func isRefusal(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNREFUSED) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

type crowd struct {
	to   netip.AddrPort
	host string
	// turns and laterTurns are semaphores for first and later requests. They are separate, so that an open connection
	// does not time out while it waits behind connections that are still to be dialled.
	turns, laterTurns chan struct{}
	offered           sync.WaitGroup
}

// serveUntilAllTried opens a connection and keeps it in use. It returns the connection once it has been answered after
// allOffered is closed.
func (c *crowd) serveUntilAllTried(ctx context.Context, allOffered <-chan struct{}) (net.Conn, error) {
	c.turns <- struct{}{}
	conn, err := (&net.Dialer{Timeout: crowdTimeout}).DialContext(ctx, "tcp", c.to.String())
	if err == nil {
		err = c.ask(ctx, conn)
	}
	<-c.turns
	c.offered.Done()
	for last := false; err == nil && !last; {
		select {
		case <-allOffered:
			last = true
		case <-time.After(crowdInterval):
		}
		c.laterTurns <- struct{}{}
		err = c.ask(ctx, conn)
		<-c.laterTurns
	}
	if err != nil && conn != nil {
		_ = conn.Close()
	}
	return conn, err
}

func (c *crowd) ask(ctx context.Context, conn net.Conn) error {
	if err := errors.Join(ctx.Err(), conn.SetDeadline(time.Now().Add(crowdTimeout))); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", c.host); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		_, err = io.Copy(io.Discard, response.Body)
		return err
	case http.StatusServiceUnavailable:
		return errBusy
	}
	return fmt.Errorf("status %d", response.StatusCode)
}
