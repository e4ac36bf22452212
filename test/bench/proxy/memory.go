//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"time"
)

const (
	idleConnections = 5000
	// settling is how long a proxy gets to free the memory that idle connections do not need.
	settling = 2 * time.Second
)

// measureMemory gives each contender a fresh process, whose heap no load has grown.
func (b *bench) measureMemory(ctx context.Context, r *results) error {
	for i, c := range r.contenders {
		fresh, err := b.start(ctx, c, i)
		if err != nil {
			return err
		}
		got, err := b.holdConnections(fresh)
		fresh.kill()
		if err != nil {
			return fresh.withLogTail(fmt.Errorf("%s, idle connections: %w", c.title, err))
		}
		r.add(c.key, idle, got)
		fmt.Printf("%-10s %5.1f KiB per idle connection, on top of %.0f MiB\n", c.key, got.figure, got.restingMiB)
	}
	return nil
}

func (b *bench) holdConnections(r *running) (sample, error) {
	before, err := r.residentBytes()
	if err != nil {
		return sample{}, err
	}
	var held []net.Conn
	defer func() {
		for _, conn := range held {
			_ = conn.Close()
		}
	}()
	for range idleConnections {
		conn, err := net.Dial("tcp", loopback(r.HTTP))
		if err != nil {
			return sample{}, err
		}
		held = append(held, conn)
		if err := requestSmallBody(conn, b.LoadedHost(), b.Paths[0]); err != nil {
			return sample{}, err
		}
	}
	time.Sleep(settling)
	after, err := r.residentBytes()
	if err != nil {
		return sample{}, err
	}
	for _, conn := range held {
		if err := requestSmallBody(conn, b.LoadedHost(), b.Paths[0]); err != nil {
			return sample{}, fmt.Errorf("a connection was not kept: %w", err)
		}
	}
	return sample{figure: float64(after-before) / idleConnections / (1 << 10), restingMiB: float64(before) / (1 << 20)}, nil
}
