package migrate

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func (s stream) text() string {
	flag := map[bool]string{true: "PROXY"}
	port := cmp.Or(s.servicePort.Name, strconv.Itoa(int(s.servicePort.Number)))
	return fmt.Sprintf("%s:%s:%s:%s", s.service, port, flag[s.acceptsProxy], flag[s.sendsProxy])
}

func TestParseStream(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"53", "kube-system/dns:53", "kube-system/dns:53::"},
		{"22", " git/shell:ssh:proxy\n", "git/shell:ssh:PROXY:"},
		{"25", "mail/in:25::PROXY", "mail/in:25::PROXY"},
		{"65535", "a/b:1:PROXY:PROXY", "a/b:1:PROXY:PROXY"},
		{"0", "a/b:1", "key is not a port"},
		{"65536", "a/b:1", "key is not a port"},
		{"1", "a/b", "write NAMESPACE/SERVICE:PORT"},
		{"1", "a/b:1:::", "write NAMESPACE/SERVICE:PORT"},
		{"1", "b:1", `"b" names no Service`},
		{"1", "a/b.c:1", "names no Service"},
		{"1", "a/b:70000", `"70000" is not a port`},
		{"1", "a/b:", `"" is not a port`},
		{"1", "a/b:1:PROXI", `"PROXI" follows the port`},
	} {
		s, err := parseStream(c.key, c.value)
		if err == nil && s.text() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: %q gives %s and %v, want %s", c.key, c.value, s.text(), err, c.want)
		}
	}
}

func FuzzStream(f *testing.F) {
	f.Add("53", "kube-system/dns:53")
	f.Add("022", "git/shell:ssh:PROXY")
	f.Add("25", "mail/in:25::proxy")
	f.Fuzz(func(t *testing.T, key, value string) {
		s, err := parseStream(key, value)
		if err != nil {
			return
		}
		number := s.servicePort.Number
		hasNumberOrName := (number == 0) != (s.servicePort.Name == "")
		if s.port < 1 || s.port > 65535 || number < 0 || number > 65535 || !hasNumberOrName {
			t.Fatalf("%q: %q gives %+v, which the API would refuse", key, value, s)
		}
		if again, err := parseStream(strconv.Itoa(int(s.port)), s.text()); err != nil || again != s {
			t.Fatalf("%q: %q gives %+v, but written out gives %+v and %v", key, value, s, again, err)
		}
	})
}
