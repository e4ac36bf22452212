//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// waitLimit is long enough that only a hung proxy reaches it.
const waitLimit = 20 * time.Second

// verify shows that a contender does the same work as the others: it has every
// route and no catch-all, and sends the same forwarded headers.
func (b *bench) verify(ctx context.Context, r *running) error {
	plain := "http://" + loopback(r.HTTP)
	err := r.await(ctx, func() error {
		_, err := fetch(ctx, plain+b.Paths[0]+"/small", b.LoadedHost())
		return err
	})
	if err != nil {
		return err
	}
	conn, err := net.Dial("tcp", loopback(r.HTTP))
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, host := range b.Hosts {
		for _, path := range b.Paths {
			if err := requestSmallBody(conn, host, path); err != nil {
				return err
			}
		}
	}
	if _, err := fetch(ctx, plain+"/unrouted", b.LoadedHost()); err == nil {
		return errors.New("it serves a path that has no route")
	}
	for scheme, port := range map[string]uint16{"http": r.HTTP, "https": r.HTTPS} {
		got, err := fetch(ctx, scheme+"://"+loopback(port)+b.Paths[0]+"/headers", b.LoadedHost())
		if err != nil {
			return err
		}
		if want := fmt.Sprintf("HTTP/1.1 %[1]s for=127.0.0.1 ip=127.0.0.1 host=%[1]s proto=%[2]s port=set", b.LoadedHost(), scheme); got != want {
			return fmt.Errorf("the backend got %q, want %q", got, want)
		}
	}
	return nil
}

// fetch returns the body of a 200. Like Prometheus, it accepts gzip.
func fetch(ctx context.Context, url, host string) (string, error) {
	return fetchWith(ctx, url, host, http.Header{})
}

func fetchWith(ctx context.Context, url, host string, header http.Header) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Host, request.Header = host, header
	transport := &http.Transport{TLSClientConfig: &tls.Config{ServerName: host, InsecureSkipVerify: true}}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: waitLimit}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// requestSmallBody makes one request on a connection, and leaves it open.
func requestSmallBody(conn net.Conn, host, path string) error {
	_ = conn.SetDeadline(time.Now().Add(waitLimit))
	if _, err := fmt.Fprintf(conn, "GET %s/small HTTP/1.1\r\nHost: %s\r\n\r\n", path, host); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	size, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || size != smallBody) {
		return fmt.Errorf("%s%s answered %s with %d bytes", host, path, response.Status, size)
	}
	return err
}
