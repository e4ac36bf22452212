package annotations

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// Destination is where an auth or mirror URL leads.
type Destination struct {
	// Subject names the annotation, for messages.
	Subject string
	// Default says that the claim wrote it.
	Default, TLS bool
	// Host is a DNS name or an address. Empty stands for the route's own.
	Host string
	Port uint16
}

// destination reads a URL that the proxy itself calls. No request may choose its host.
func (r *reader) destination(name string) (d *Destination, host, target routing.Template) {
	text, set := r.get(name)
	if !set {
		return nil, nil, nil
	}
	d, host, target, err := parseDestination(text, r.constants())
	if err != nil {
		r.bad(name, err)
		return nil, nil, nil
	}
	d.Subject, d.Default = r.subject(name), r.values[name].key == ""
	return d, host, target
}

func parseDestination(text string, known map[string]routing.Template) (d *Destination, host, target routing.Template, err error) {
	malformed := fault.Remedyf("write a URL such as http://auth.shop.svc:8080/check, with no login or space, and as its host no variable but $host")
	t, err := parseTemplate(text, known)
	if err != nil {
		return nil, nil, nil, err
	}
	scheme, rest, _ := strings.Cut(t.String(), "://")
	if scheme != "http" && scheme != "https" || strings.ContainsAny(text, " \t#") {
		return nil, nil, nil, malformed
	}
	d = &Destination{TLS: scheme == "https", Port: 80}
	if d.TLS {
		d.Port = 443
	}
	const standIn = "own.invalid"
	for _, own := range []string{"${host}", "${http_host}"} {
		if after, is := strings.CutPrefix(rest, own); is {
			rest = standIn + after
		}
	}
	end := strings.IndexAny(rest+"/", "/?$")
	authority, path := rest[:end], rest[end:]
	u, err := url.Parse("//" + authority)
	if err != nil || u.User != nil || strings.HasPrefix(path, "$") && !strings.HasPrefix(path, "${request_uri}") && !strings.HasPrefix(path, "${uri}") {
		return nil, nil, nil, malformed
	}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 || port == routing.AdminPort {
			return nil, nil, nil, fault.Errorf("its port is out of range, or the proxies' admin port").WithRemedy("use another")
		}
		d.Port = uint16(port)
	}
	d.Host, host = strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), routing.Literal(authority)
	if err := checkHost(d.Host); err != nil {
		return nil, nil, nil, err
	}
	if d.Host == standIn {
		d.Host, host = "", routing.Template{{Variable: routing.VarHost}}
	}
	if path == "" || path[0] == '?' {
		path = "/" + path
	}
	// The target is the parts that lie wholly in the path, after the end of the one that holds the host.
	skip := len(t)
	for skip > 0 && len(t[skip-1:].String()) <= len(path) && strings.HasSuffix(path, t[skip-1:].String()) {
		skip--
	}
	if head := strings.TrimSuffix(path, t[skip:].String()); head != "" {
		target = routing.Literal(head)
	}
	return d, host, join(target, t[skip:]), nil
}

func checkHost(host string) error {
	address, err := netip.ParseAddr(host)
	if err == nil && !routing.Forbidden(address) {
		return nil
	}
	// Some resolvers take a name that ends in a number, such as 0x7f.1, for an address.
	last := host[strings.LastIndexByte(host, '.')+1:]
	if err == nil || last == "localhost" || strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x") || len(validation.IsDNS1123Subdomain(host)) > 0 {
		return fault.Errorf("its host is no DNS name, or is a loopback, link-local or multicast address").WithRemedy("name a Service, such as auth.shop.svc")
	}
	return nil
}
