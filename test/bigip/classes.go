package bigip

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// This file parses each AS3 class that the simulator models. Every item is decoded into a struct that is first set to
// the defaults of AS3's schema, so a property that the driver omits behaves as on a real device.

// application is an AS3 application that is being parsed into a partition.
type application struct {
	items     object
	partition *partition
	pools     map[string]*pool
}

// pointer refers to an item of the same application (Use), or to a built-in object of the device (BigIP).
type pointer struct{ Use, BigIP string }

// UnmarshalJSON also accepts a bare string, which names a built-in object in /Common.
func (p *pointer) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &p.BigIP) == nil {
		p.BigIP = "/Common/" + p.BigIP
		return nil
	}
	type fields pointer
	return decodeStrict(text, (*fields)(p))
}

// resolve decodes the named item, and fails unless the item has the given class.
func resolve[T any](a application, name, class string, into *T) error {
	if _, err := parseClass(a.items[name], class); err != nil {
		return fmt.Errorf("AS3 pointer %q does not point to required object type %s", name, class)
	}
	return decodeStrict(a.items[name], into)
}

// add validates the named item, and adds what it defines to the partition.
func (a application) add(name string) (err error) {
	var item object
	_ = json.Unmarshal(a.items[name], &item) // An item that is not a JSON object gets no class, and is refused below.
	switch class := item.text("class"); class {
	case "Service_HTTP", "Service_HTTPS", "Service_TCP":
		err = a.addService(name, class)
	case "Pool":
		_, err = a.pool(name)
	case "Monitor":
		_, err = a.monitor(pointer{Use: name})
	case "Certificate":
		_, err = a.certificate(name)
	case "TLS_Server":
		_, err = a.tlsServer(name, false)
	case "Endpoint_Policy":
		_, err = a.policy(name)
	case "iRule":
		_, err = a.iRule(name)
	case "HTTP_Profile":
		_, err = a.httpProfile(pointer{Use: name})
	default:
		err = fmt.Errorf("class %q is not modelled", class)
	}
	return err
}

// addService adds one virtual server to the partition for each address of a service.
func (a application) addService(name, class string) (err error) {
	s := struct {
		Class, SNAT, Pool, PolicyEndpoint, ProfileHTTP2, ServerTLS string
		VirtualAddresses                                           []netip.Addr
		VirtualPort                                                uint16
		PersistenceMethods, IRules                                 []string
		ProfileHTTP, ProfileMultiplex                              pointer
		Redirect80                                                 bool
	}{SNAT: "auto", PersistenceMethods: []string{"cookie or source-address"}, Redirect80: class == "Service_HTTPS"}
	s.VirtualPort = map[string]uint16{"Service_HTTP": 80, "Service_HTTPS": 443}[class]
	if err := resolve(a, name, class, &s); err != nil {
		return err
	}
	v := virtualServer{class: class}
	switch {
	case len(s.PersistenceMethods) > 0, s.Redirect80, s.SNAT != "auto":
		return errors.New("persistence, redirect80 and any snat but auto are not modelled")
	case class != "Service_TCP" && s.ProfileMultiplex.BigIP != "/Common/oneconnect":
		return errors.New("HTTP without OneConnect is not modelled")
	case s.VirtualPort == 0, len(s.VirtualAddresses) == 0:
		return errors.New("should have virtualPort and virtualAddresses")
	case class != "Service_HTTPS" && s.ServerTLS+s.ProfileHTTP2 != "",
		class == "Service_TCP" && (s.PolicyEndpoint != "" || s.IRules != nil):
		return errors.New("a property is not modelled for this class")
	}
	v.profile, err = a.httpProfile(s.ProfileHTTP)
	if err == nil && s.Pool != "" {
		v.pool, err = a.pool(s.Pool)
	}
	if err == nil && s.PolicyEndpoint != "" {
		v.rules, err = a.policy(s.PolicyEndpoint)
	}
	if err == nil && class == "Service_HTTPS" {
		v.tls, err = a.tlsServer(s.ServerTLS, s.ProfileHTTP2 != "")
	}
	for _, each := range s.IRules {
		statements, problem := a.iRule(each)
		v.statements = append(v.statements, statements...)
		err = errors.Join(err, problem)
	}
	for _, address := range s.VirtualAddresses {
		server := v
		server.at = netip.AddrPortFrom(address, s.VirtualPort)
		a.partition.virtuals = append(a.partition.virtuals, &server)
	}
	return err
}

type httpProfile struct {
	Class, WebSocketMasking          string
	XForwardedFor, WebSocketsEnabled bool
}

func (a application) httpProfile(to pointer) (httpProfile, error) {
	if to == (pointer{}) || to.BigIP == "/Common/basic" {
		return httpProfile{}, nil
	}
	profile := httpProfile{XForwardedFor: true}
	err := resolve(a, to.Use, "HTTP_Profile", &profile)
	return profile, err
}

// pool returns the named pool. The first call parses the pool and adds it to the partition.
func (a application) pool(name string) (*pool, error) {
	if parsed := a.pools[name]; parsed != nil {
		return parsed, nil
	}
	p := struct {
		Class, LoadBalancingMode string
		SlowRampTime             int
		Monitors                 []pointer
		Members                  []struct {
			AddressDiscovery string
			ServicePort      uint16
			ServerAddresses  []netip.Addr
			ShareNodes       bool
		}
	}{LoadBalancingMode: "round-robin", SlowRampTime: 10}
	err := resolve(a, name, "Pool", &p)
	if err != nil {
		return nil, err
	}
	parsed := &pool{leastConnections: p.LoadBalancingMode == "least-connections-member"}
	if !parsed.leastConnections && p.LoadBalancingMode != "round-robin" || p.SlowRampTime != 0 || len(p.Monitors) > 1 {
		return nil, errors.New("this loadBalancingMode, a slow ramp and several monitors are not modelled")
	}
	var check monitor
	if len(p.Monitors) == 1 {
		check, err = a.monitor(p.Monitors[0])
		if err != nil {
			return nil, err
		}
	}
	for _, group := range p.Members {
		for _, address := range group.ServerAddresses {
			at := probe{netip.AddrPortFrom(address, group.ServicePort), check}
			if slices.ContainsFunc(parsed.members, func(other *member) bool { return other.probe == at }) {
				return nil, fmt.Errorf("member %s is there twice", at.address)
			}
			parsed.members = append(parsed.members, &member{probe: at})
			a.partition.nodes[address] = group.ShareNodes
		}
	}
	a.pools[name] = parsed
	a.partition.pools = append(a.partition.pools, parsed)
	return parsed, nil
}

func (a application) monitor(to pointer) (monitor, error) {
	if to.BigIP == "/Common/tcp" {
		return monitor{MonitorType: "tcp", Interval: 5, Timeout: 16}, nil
	}
	m := monitor{Interval: 5, Timeout: 16, Send: `HEAD / HTTP/1.0\r\n\r\n`, Receive: "HTTP/1."}
	if err := resolve(a, to.Use, "Monitor", &m); err != nil {
		return m, err
	}
	if !slices.Contains([]string{"tcp", "http", "https"}, m.MonitorType) || m.Interval < 1 || m.Timeout <= m.Interval ||
		strings.Contains(m.Send+m.Receive, "`") {
		return m, errors.New("this monitorType, interval, timeout or backquote is not modelled")
	}
	_, err := regexp.Compile(m.Receive)
	return m, err
}

func (a application) certificate(name string) (*tls.Certificate, error) {
	var c struct{ Class, Certificate, ChainCA, PrivateKey string }
	if err := resolve(a, name, "Certificate", &c); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(c.Certificate+"\n"+c.ChainCA), []byte(c.PrivateKey))
	switch pair.PrivateKey.(type) {
	case *rsa.PrivateKey, *ecdsa.PrivateKey:
		return &pair, nil
	}
	return nil, errors.Join(err, errors.New("should be an RSA or ECDSA pair"))
}

// tlsServer returns the TLS configuration for a TLS_Server item. The certificate is chosen by exact server name, then
// by wildcard, and otherwise is the default.
func (a application) tlsServer(name string, http2 bool) (*tls.Config, error) {
	s := struct {
		Class        string
		CipherGroup  pointer
		Certificates []struct {
			Certificate, MatchToSNI string
			SNIDefault              bool
		}
		SSL3Enabled, RenegotiationEnabled bool
		TLS10                             bool `json:"tls1_0Enabled"`
		TLS11                             bool `json:"tls1_1Enabled"`
		TLS12                             bool `json:"tls1_2Enabled"`
		TLS13                             bool `json:"tls1_3Enabled"`
	}{SSL3Enabled: true, RenegotiationEnabled: true, TLS10: true, TLS11: true, TLS12: true}
	if err := resolve(a, name, "TLS_Server", &s); err != nil {
		return nil, err
	}
	switch {
	case s.SSL3Enabled, !s.TLS12, len(s.Certificates) == 0:
		return nil, errors.New("SSL 3, no TLS 1.2 and no certificate are not modelled")
	case s.TLS13 && s.CipherGroup.BigIP == "":
		return nil, errors.New("TLS 1.3 needs a cipher group")
	case http2 && s.RenegotiationEnabled:
		return nil, errors.New("renegotiation must be disabled with an HTTP/2 profile")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	if s.TLS10 {
		config.MinVersion = tls.VersionTLS10
	} else if s.TLS11 {
		config.MinVersion = tls.VersionTLS11
	}
	if s.TLS13 {
		config.MaxVersion = tls.VersionTLS13
	}
	if http2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	var fallback *tls.Certificate
	byName := map[string]*tls.Certificate{}
	for _, each := range s.Certificates {
		pair, err := a.certificate(each.Certificate)
		if err != nil {
			return nil, err
		}
		if byName[strings.ToLower(each.MatchToSNI)] != nil {
			return nil, fmt.Errorf("more than one profile has the server name %q", each.MatchToSNI)
		}
		byName[strings.ToLower(each.MatchToSNI)] = pair
		if fallback == nil || each.SNIDefault {
			fallback = pair
		}
	}
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		serverName := strings.ToLower(hello.ServerName)
		_, parent, _ := strings.Cut(serverName, ".")
		for _, candidate := range []string{serverName, "*." + parent} {
			if pair := byName[candidate]; pair != nil && serverName != "" {
				return pair, nil
			}
		}
		return fallback, nil
	}
	return config, nil
}
