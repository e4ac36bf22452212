package annotations

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// get takes an empty value for none, as charts leave many so. An empty guard is a fault.
func (r *reader) get(name string) (string, bool) {
	v, set := r.values[name]
	if set && v.text == "" && !r.used[name] && mightGuard(name) && !strings.HasSuffix(name, "snippet") {
		r.bad(name, fault.Errorf("it is empty").WithRemedy("give it a value, or remove it"))
	}
	if set {
		r.used[name] = true
	}
	return v.text, v.text != ""
}

func (r *reader) has(name string) bool { return r.values[name].text != "" }

func (r *reader) flag(name string, otherwise bool) bool {
	text, set := r.get(name)
	if !set {
		return otherwise
	}
	switch strings.ToLower(text) {
	case "true", "t", "1", "on":
		return true
	case "false", "f", "0", "off":
		return false
	}
	r.bad(name, fault.Remedyf(`write "true" or "false"`))
	return otherwise
}

// choice gives the first of the choices if there is no good value.
func (r *reader) choice(name string, choices ...string) string {
	text, set := r.get(name)
	if i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); i >= 0 {
		return choices[i]
	}
	if set {
		r.bad(name, fault.Remedyf("write one of %s", strings.TrimPrefix(strings.Join(choices, ", "), ", ")))
	}
	return choices[0]
}

func (r *reader) number(name string, otherwise, least, most uint32) uint32 {
	text, set := r.get(name)
	if !set {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || uint32(n) < least || uint32(n) > most {
		r.bad(name, fault.Remedyf("write a whole number from %d to %d, with no unit", least, most))
		return otherwise
	}
	return uint32(n)
}

const largest = 1<<31 - 1

func (r *reader) seconds(name string, otherwise uint32) time.Duration {
	return time.Duration(r.number(name, otherwise, 0, largest)) * time.Second
}

// parsed gives the zero value if there is no good one.
func parsed[T any](r *reader, name string, parse func(string) (T, error)) (result T) {
	text, set := r.get(name)
	if !set {
		return result
	}
	got, err := parse(text)
	if err != nil {
		r.bad(name, err)
		return result
	}
	return got
}

func (r *reader) template(name string) routing.Template {
	return parsed(r, name, func(text string) (routing.Template, error) { return parseTemplate(text, r.constants()) })
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}

// parseRanges drops host bits, as ingress-nginx does.
func parseRanges(text string) ([]netip.Prefix, error) {
	items := list(text)
	if len(items) == 0 || len(items) > 1000 {
		return nil, fault.Errorf("it lists %d ranges", len(items)).WithRemedy("list 1 to 1000, such as 10.20.0.0/24")
	}
	var ranges []netip.Prefix
	for _, item := range items {
		network, err := netip.ParsePrefix(item)
		if address, notOne := netip.ParseAddr(item); notOne == nil && address.Zone() == "" {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil || network.Addr().Is4In6() {
			return nil, fault.Errorf("%.64q is no address or CIDR", item).WithRemedy("write one such as 10.20.0.0/24")
		}
		ranges = append(ranges, network.Masked())
	}
	return ranges, nil
}

// local is the name of an object in the Ingress's namespace, written with that namespace or without.
func (r *reader) local(text string) (string, error) {
	namespace, name, both := strings.Cut(text, "/")
	if !both {
		return text, nil
	}
	if namespace != r.Namespace {
		return "", fault.Errorf("it names another namespace").WithRemedy("copy the object to %s, and name it there", r.Namespace)
	}
	return name, nil
}

// SecretsOfTLS names the Secrets whose content a table has more than once: the clients' CA for each host, and the Secret for
// speaking to backends in each backend. A name is empty if no annotation gives it.
func (s *Settings) SecretsOfTLS() (clients, backends string) {
	local := func(annotation string) string {
		text := s.values[annotation].text
		return text[strings.LastIndexByte(text, '/')+1:]
	}
	return local("auth-tls-secret"), local("proxy-ssl-secret")
}

func plainText(text string) (string, error) {
	if len(text) > 1024 || !httpguts.ValidHeaderFieldValue(text) {
		return "", fault.Remedyf("write one line of at most 1024 bytes")
	}
	return text, nil
}

func token(text string) (string, error) {
	if len(text) > 256 || !httpguts.ValidHeaderFieldName(text) {
		return "", fault.Remedyf("write a name of letters, digits, dashes and underscores")
	}
	return text, nil
}

func expression(text string) (string, error) {
	return text, routing.CheckPattern(text)
}
