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

// virtualServer is a running virtual server on one address and port.
type virtualServer struct {
	class      string
	at         netip.AddrPort
	pool       *pool
	profile    httpProfile
	rules      []rule
	statements []statement
	tls        *tls.Config
}

// socket is the listener of a virtual server. It stays bound when the virtual server is updated.
type socket struct {
	virtual  atomic.Pointer[virtualServer]
	listener net.Listener
	// end closes the socket's connections.
	end context.CancelFunc
}

// syncDataPlane makes the sockets and monitors match the live configuration.
func (d *Device) syncDataPlane() (err error) {
	d.syncMonitors()
	wanted := map[netip.AddrPort]*virtualServer{}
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

// listen binds a virtual server's address and starts to serve it.
func (d *Device) listen(v *virtualServer) error {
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
		ErrorLog: discardLogger(), BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { d.serve(w, r, bound.virtual.Load()) }),
	}
	served := listener
	if v.tls != nil {
		currentConfig := func(*tls.ClientHelloInfo) (*tls.Config, error) { return bound.virtual.Load().tls, nil }
		served = tls.NewListener(listener, &tls.Config{GetConfigForClient: currentConfig})
	}
	d.running.Go(func() {
		_ = server.Serve(served) // It ends when the listener is closed.
		_ = server.Close()
	})
	return nil
}

// relay copies a TCP connection to and from a member of the pool.
func (d *Device) relay(ctx context.Context, client *net.TCPConn, from *pool) {
	defer client.Close()
	picked := from.pick()
	if picked == nil {
		return
	}
	defer picked.open.Add(-1)
	server, err := dialLoopback(ctx, "tcp", picked.address.String())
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

// serve handles an HTTP request: it runs the policy and then the iRules, and forwards the request to a pool member. It
// aborts wherever a real device would reset the connection.
func (d *Device) serve(w http.ResponseWriter, r *http.Request, v *virtualServer) {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	host := (&url.URL{Host: r.Host}).Hostname()
	var matched rule
	if i := slices.IndexFunc(v.rules, func(each rule) bool { return each.matches(host, path) }); i >= 0 {
		matched = v.rules[i]
	}
	target := v.pool
	variables := map[string]string{}
	for _, act := range matched.Actions {
		switch act.Type {
		case "forward":
			target = act.pool
		case "tcl":
			variables[act.SetVariable.Name] = act.SetVariable.Expression
		case "httpRedirect":
			w.Header().Set("Location", expandTcl(act.Location, r.Host, r.RequestURI))
			w.WriteHeader(cmp.Or(act.Code, http.StatusFound))
			return
		}
	}
	for _, each := range v.statements {
		value, isSet := variables[each.variable]
		if !isSet {
			panic(http.ErrAbortHandler)
		}
		if value == each.value {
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
		Transport: d.members, FlushInterval: -1, ErrorLog: discardLogger(),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = "http"
			p.Out.URL.Host = picked.address.String()
			p.Out.URL.RawQuery = r.URL.RawQuery
			p.Out.Header = r.Header.Clone()
			if client, _, err := net.SplitHostPort(r.RemoteAddr); err == nil && v.profile.XForwardedFor {
				p.Out.Header.Add("X-Forwarded-For", client)
			}
			p.Out.Header.Set("Host", r.Host)
			matched.editHeaders("request", p.Out.Header)
			p.Out.Host = p.Out.Header.Get("Host")
		},
		ModifyResponse: func(response *http.Response) error {
			matched.editHeaders("response", response.Header)
			return nil
		},
	}
	// Without full duplex, Go's server closes the request's body when the response starts, while the transport may
	// still be reading it.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy.ServeHTTP(w, r)
}
