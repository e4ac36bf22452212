package bigip

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
)

type virtual struct {
	class      string
	at         netip.AddrPort
	pool       *pool
	profile    httpProfile
	rules      []rule
	statements []statement
	tls        *tls.Config
}

// socket stays bound while its virtual server is changed.
type socket struct {
	virtual  atomic.Pointer[virtual]
	listener net.Listener
	// end cuts its connections.
	end context.CancelFunc
}

// program makes the sockets and monitors match the live configuration.
func (d *Device) program() (err error) {
	d.programMonitors()
	wanted := map[netip.AddrPort]*virtual{}
	for _, tenant := range d.live {
		for _, v := range tenant.virtuals {
			if v.at.Addr().IsLoopback() {
				wanted[v.at] = v
			}
		}
	}
	for at, bound := range d.sockets {
		if wanted[at] == nil || wanted[at].class != bound.virtual.Load().class {
			_ = bound.listener.Close()
			bound.end()
			delete(d.sockets, at)
		}
	}
	for at, v := range wanted {
		if bound := d.sockets[at]; bound != nil {
			bound.virtual.Store(v)
		} else {
			err = errors.Join(err, d.listen(v))
		}
	}
	return err
}

func (d *Device) listen(v *virtual) error {
	listener, err := net.Listen("tcp", v.at.String())
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(d.life)
	bound := &socket{listener: listener, end: end}
	bound.virtual.Store(v)
	d.sockets[v.at] = bound
	if v.class == "Service_TCP" {
		d.running.Go(func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				d.running.Go(func() { d.relay(ctx, client.(*net.TCPConn), bound.virtual.Load().pool) })
			}
		})
		return nil
	}
	server := &http.Server{
		ErrorLog: quiet(), BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { d.serve(w, r, bound.virtual.Load()) }),
	}
	served := listener
	if v.tls != nil {
		served = tls.NewListener(listener, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return bound.virtual.Load().tls, nil }})
	}
	d.running.Go(func() {
		_ = server.Serve(served) // It ends when the listener is closed.
		_ = server.Close()
	})
	return nil
}

func (d *Device) relay(ctx context.Context, client *net.TCPConn, from *pool) {
	defer client.Close()
	picked := from.pick()
	if picked == nil {
		return
	}
	defer picked.open.Add(-1)
	server, err := dial(ctx, "tcp", picked.address.String())
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })()
	sent := make(chan struct{})
	d.running.Go(func() {
		defer close(sent)
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	})
	_, _ = io.Copy(client, server)
	_ = client.CloseWrite()
	<-sent
}

// serve runs the policy and then the iRules. Where the device would reset the connection, it aborts.
func (d *Device) serve(w http.ResponseWriter, r *http.Request, v *virtual) {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	host := (&url.URL{Host: r.Host}).Hostname()
	var matched rule
	if i := slices.IndexFunc(v.rules, func(each rule) bool { return each.matches(host, path) }); i >= 0 {
		matched = v.rules[i]
	}
	target, variables := v.pool, map[string]string{}
	for _, act := range matched.Actions {
		switch act.Type {
		case "forward":
			target = act.pool
		case "tcl":
			variables[act.SetVariable.Name] = act.SetVariable.Expression
		case "httpRedirect":
			w.Header().Set("Location", expand(act.Location, r.Host, r.RequestURI))
			w.WriteHeader(cmp.Or(act.Code, http.StatusFound))
			return
		}
	}
	for _, each := range v.statements {
		if value, set := variables[each.variable]; !set {
			panic(http.ErrAbortHandler)
		} else if value == each.value {
			w.Header().Set("Content-Type", each.contentType)
			w.WriteHeader(each.status)
			_, _ = io.WriteString(w, each.content)
			return
		}
	}
	if r.Header.Get("Upgrade") != "" && !v.profile.WebSocketsEnabled {
		panic(http.ErrAbortHandler)
	}
	picked := target.pick()
	if picked == nil {
		panic(http.ErrAbortHandler)
	}
	defer picked.open.Add(-1)
	proxy := httputil.ReverseProxy{
		Transport: d.members, FlushInterval: -1, ErrorLog: quiet(),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", picked.address.String(), r.URL.RawQuery
			p.Out.Header = r.Header.Clone()
			if client, _, err := net.SplitHostPort(r.RemoteAddr); err == nil && v.profile.XForwardedFor {
				p.Out.Header.Add("X-Forwarded-For", client)
			}
			p.Out.Header.Set("Host", r.Host)
			matched.edit("request", p.Out.Header)
			p.Out.Host = p.Out.Header.Get("Host")
		},
		ModifyResponse: func(response *http.Response) error {
			matched.edit("response", response.Header)
			return nil
		},
	}
	// Otherwise Go's server closes a request's body, which the transport may still be reading, once the response starts.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy.ServeHTTP(w, r)
}
