package traefik

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// output reads Traefik's log, which has one JSON object on each line. Only one goroutine may call read.
type output struct {
	log, access *slog.Logger
	entries     []entry
	// applied holds the latest receipt that Traefik has logged; see instance.apply.
	applied chan string
	// lastError explains an exit.
	lastError atomic.Pointer[string]
}

// logLine is one line of Traefik's log or access log.
type logLine struct {
	Level    string `json:"level"`
	Message  string `json:"message"`
	Error    string `json:"error"`
	Router   string `json:"routerName"`
	Service  string `json:"serviceName"`
	Resolver string `json:"certificateResolver"`
	Entry    string `json:"entryPointName"`

	// The remaining fields are from the access log. The next two need their own tags, or encoding/json, which ignores
	// case, would store them in Router and Service.
	RequestRouter  string `json:"RouterName"`
	RequestService string `json:"ServiceName"`
	RequestMethod  string
	RequestHost    string
	RequestPath    string
	Protocol       string `json:"RequestProtocol"`
	Client         string `json:"ClientHost"`
	UserAgent      string `json:"request_User-Agent"`
	Status         int    `json:"DownstreamStatus"`
	Size           int64  `json:"DownstreamContentSize"`
	Duration       time.Duration
	Endpoint       string `json:"ServiceAddr"`
}

func (o *output) read(text []byte) {
	var l logLine
	if json.Unmarshal(text, &l) != nil {
		l = logLine{Level: "error", Message: string(text)} // Text that is not JSON comes from the shell or from a panic.
	}
	switch {
	case l.RequestMethod != "":
		o.logRequest(l)
	case strings.HasPrefix(l.Resolver, receiptPrefix):
		select {
		case <-o.applied:
		default:
		}
		o.applied <- l.Resolver
	default:
		level := slog.LevelError
		switch l.Level {
		case "warn":
			level = slog.LevelWarn
		case "info", "debug": // The class has asked for them, whatever Berth's own level is.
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

// logRequest writes an access log line in the builtin proxy's format, which leaves out the query.
func (o *output) logRequest(l logLine) {
	for _, each := range o.entries {
		if each.name == l.Entry {
			path, _, _ := strings.Cut(l.RequestPath, "?")
			o.access.Info("request", "client", l.Client, "listener", each.listener, "protocol", l.Protocol, "method", l.RequestMethod,
				"host", l.RequestHost, "path", path, "userAgent", l.UserAgent, "status", l.Status, "bytesSent", l.Size,
				"seconds", l.Duration.Seconds(), "router", l.RequestRouter, "endpoint", l.Endpoint)
		}
	}
}
