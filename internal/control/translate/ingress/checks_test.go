package ingress

import (
	"bufio"
	"net/http"
	"strings"
	"testing"
)

func FuzzCheckPath(f *testing.F) {
	for _, path := range []string{"/", "/readyz?verbose", "/a%2Fb", "/%zz", "//host/a", "/a b", "/a\r\nHost: b", "/#a", "readyz", ""} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		if !isValidCheckPath(path) {
			return
		}
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET " + path + " HTTP/1.1\r\nHost: a\r\n\r\n")))
		if err != nil || request.RequestURI != path || request.Host != "a" || len(request.Header) > 0 {
			t.Errorf("%q makes the request %+v (%v)", path, request, err)
		}
	})
}
