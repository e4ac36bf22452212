package ingress

import (
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
)

func TestHeaderValuesArriveAsWrittenAndAreNeverQuotedInErrors(t *testing.T) {
	got, errs := parseHeaders("Link: <https://a.test/>; rel=x, b\r\n\n  -X-User\nEmpty:\n" +
		"Token secret\nToken=secret: x\n-Token: secret\nLink: secret\nToken: secret\x00\n")
	want := &routing.HeaderChanges{
		Remove: []string{"X-User"},
		Set:    []routing.Header{{Name: "Link", Value: "<https://a.test/>; rel=x, b"}, {Name: "Empty"}},
	}
	if !reflect.DeepEqual(got, want) || len(errs) != 5 {
		t.Errorf("got %+v and %v", got, errs)
	}
	for _, err := range errs {
		if strings.Contains(err.Error(), "secret") {
			t.Errorf("a value is in %q", err)
		}
	}
}

func TestFiltersAreBounded(t *testing.T) {
	if _, err := parseSourceRanges(strings.Repeat("10.0.0.1,", maxSourceRanges+1)); err == nil {
		t.Error("too many ranges were taken")
	}
	if _, err := parseReplacePrefix("/" + strings.Repeat("a", maxPrefixBytes)); err == nil {
		t.Error("too long a prefix was taken")
	}
	if changes, errs := parseHeaders(strings.Repeat("-A\n", maxHeaderLines+9)); len(changes.Remove) != maxHeaderLines || len(errs) != 1 {
		t.Errorf("too many lines gave %d changes and %v", len(changes.Remove), errs)
	}
	if changes, errs := parseHeaders("A: " + strings.Repeat("a", maxHeaderBytes)); changes != nil || len(errs) != 1 {
		t.Errorf("too long a line gave %v", errs)
	}
}

// Whatever the annotation's value is, the route either has the access rule, or is closed with a fault.
func FuzzSourceRanges(f *testing.F) {
	for _, seed := range []string{
		"10.0.0.0/8, 2001:db8::1\n192.0.2.1", "", ",", "10.0.0.1/8", "::ffff:10.0.0.1", "fe80::1%eth0", "10.0.0.0/8;all",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o, problems := readOptions(map[string]string{berthv1.AnnotationSourceRanges: text}, 443)
		if o.closed != (len(problems) > 0) {
			t.Fatalf("closed is %t with %d problems", o.closed, len(problems))
		}
		if o.closed {
			return
		}
		allow := o.nginx.Filters(newBuilder(Target{}, nil).routeContext(routing.Route{Path: routing.PathMatch{}}, &o))[0].SourceRanges.Allow
		if len(allow) != len(strings.Fields(strings.ReplaceAll(text, ",", " "))) || len(allow) == 0 ||
			slices.ContainsFunc(allow, func(p netip.Prefix) bool { return !p.IsValid() || p != p.Masked() || p.Addr().Is4In6() }) {
			t.Errorf("%q gave %v", text, allow)
		}
	})
}

func FuzzReplacePrefix(f *testing.F) {
	for _, seed := range []string{"/", "/v2/%41", "v2", "/a/%2e%2E", "/a?b", "/a b/c", "/%", "/\r\n", "/é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		prefix, err := parseReplacePrefix(text)
		if err != nil {
			return
		}
		parsed, err := url.Parse("http://a.test" + prefix.With)
		if err != nil || parsed.Host != "a.test" || parsed.EscapedPath() != text || slices.Contains(strings.Split(text, "/"), "..") {
			t.Errorf("%q reads as %v, %v", text, parsed, err)
		}
	})
}

// Accepted headers contain nothing that could split an HTTP message. Writing them out and parsing them again gives the same changes.
func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"A: b\n-C", "A: b\rC: d", "Content-Length: 1", "-Host", "Host: a b", "A:\nA:", ":", "-", "--A"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		changes, errs := parseHeaders(text)
		if changes == nil {
			if len(errs) == 0 && strings.TrimSpace(text) != "" {
				t.Errorf("%q was dropped in silence", text)
			}
			return
		}
		var lines []string
		for _, name := range changes.Remove {
			lines = append(lines, "-"+name)
		}
		for _, header := range changes.Set {
			lines = append(lines, header.Name+":"+header.Value)
		}
		again, errs := parseHeaders(strings.Join(lines, "\n"))
		if strings.ContainsAny(strings.Join(lines, ""), "\r\n\x00") || len(errs) > 0 || !reflect.DeepEqual(again, changes) {
			t.Errorf("%q gave %q, then %+v and %v", text, lines, again, errs)
		}
	})
}

func FuzzHashKey(f *testing.F) {
	for _, seed := range []string{"client", "path", "path:x", "header:X-User", "cookie: id", "cookie:", "header:a b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, valid := parseHashKey(text)
		named := key.Source == routing.HashHeader || key.Source == routing.HashCookie
		if named != (key.Name != "") || !valid && key != (routing.HashKey{}) || strings.ContainsAny(key.Name, " :;=\r\n") {
			t.Errorf("%q gave %+v, %t", text, key, valid)
		}
	})
}
