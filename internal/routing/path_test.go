package routing

import (
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestResolveDots(t *testing.T) {
	for path, want := range map[string]string{
		"/": "/", "/a/./b": "/a/b", "/a/../b": "/b", "/../../a": "/a", "/a/b/..": "/a/", "/a/.": "/a/", "/..": "/",
		"/a/%2e%2E/b": "/b", "/a/.%2e/b": "/b", "/a/.../b": "/a/.../b", "/a/..%2Fb": "/a/..%2Fb",
		"/a//b": "/a//b", "/a//../b": "/a/b", "/.well-known/x": "/.well-known/x",
	} {
		if got := ResolveDots(path); got != want {
			t.Errorf("ResolveDots(%q) = %q, want %q", path, got, want)
		}
	}
}

func TestPathKey(t *testing.T) {
	for path, want := range map[string]string{
		"/%61dmin": "/admin", "/a%2fb": "/a%2Fb", "/a%252Fb": "/a%252Fb", "/caf%C3%A9": "/café",
		"/a%20": "/a ", "/100%": "/100%25", "/%zz": "/%25zz", "/%+1": "/%25+1", "/%4": "/%254", "/caf%e9": "/caf%E9",
	} {
		if got := PathKey(path); got != want {
			t.Errorf("PathKey(%q) = %q, want %q", path, got, want)
		}
	}
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"a/../b", "%2e%2E/x", "a//.%2e/%2F", "%%32%65", "a/."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		resolved := ResolveDots("/" + rest)
		key := PathKey(resolved)
		if !strings.HasPrefix(key, "/") || strings.Contains(key+"/", "/../") || strings.Contains(key+"/", "/./") {
			t.Fatalf("key %q is not a resolved path", key)
		}
		isIdempotent := PathKey(key) == key && ResolveDots(resolved) == resolved
		keepsSegments := strings.Count(key, "/") == strings.Count(resolved, "/")
		if !isIdempotent || !keepsSegments || !utf8.ValidString(key) {
			t.Fatalf("%q and its key %q are not stable", resolved, key)
		}
		if want, err := url.PathUnescape(resolved); err == nil {
			if got, _ := url.PathUnescape(key); got != want {
				t.Fatalf("key %q means %q, but the path means %q", key, got, want)
			}
		}
	})
}
