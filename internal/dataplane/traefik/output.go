package traefik

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
)

// This file reads Traefik's output. Each line is a message to pass on to Berth's log, or a receipt.
//
// A receipt shows that Traefik serves a configuration. instance.apply puts a made-up certificate resolver into each
// configuration, and Traefik logs that resolver's name as unknown once all entry points use the configuration.

// output reads Traefik's log, which has one JSON object on each line. Only one goroutine may call read.
type output struct {
	log *slog.Logger
	// receipts holds the latest receipt that Traefik has logged.
	receipts chan string
	// lastError is the last error that Traefik logged. It is reported as the likely cause if Traefik exits.
	lastError atomic.Pointer[string]
}

// logLine is one line of Traefik's log. Each JSON tag is the wire name that Traefik writes.
type logLine struct {
	Level    string `json:"level"`
	Message  string `json:"message"`
	Error    string `json:"error"`
	Router   string `json:"routerName"`
	Service  string `json:"serviceName"`
	Resolver string `json:"certificateResolver"`
	Entry    string `json:"entryPointName"`
}

func (o *output) read(text []byte) {
	var l logLine
	if json.Unmarshal(text, &l) != nil {
		l = logLine{Level: "error", Message: string(text)} // Text that is not JSON comes from the shell or from a panic.
	}
	switch {
	case strings.HasPrefix(l.Resolver, receiptPrefix):
		// Drop an earlier receipt that nobody has read, so that the send cannot block.
		select {
		case <-o.receipts:
		default:
		}
		o.receipts <- l.Resolver
	default:
		level := slog.LevelError
		switch l.Level {
		case "warn":
			level = slog.LevelWarn
		// Traefik writes debug lines only if the class asks for them. Log them as info, or Berth's logger might drop
		// them.
		case "info", "debug":
			level = slog.LevelInfo
		default:
			o.lastError.Store(new(strings.TrimSpace(l.Message + " " + l.Error)))
		}
		details := []slog.Attr{
			slog.String("error", l.Error),
			slog.String("router", l.Router),
			slog.String("service", l.Service),
			slog.String("entryPoint", l.Entry),
		}
		details = slices.DeleteFunc(details, func(detail slog.Attr) bool { return detail.Value.String() == "" })
		o.log.LogAttrs(context.Background(), level, strings.TrimSpace("traefik: "+l.Message), details...)
	}
}
