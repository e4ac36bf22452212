package routing

import (
	"slices"
	"strings"
	"testing"
)

// interpretPath returns the path that a lenient backend would serve.
// Each of the four bits of mix turns on one leniency.
func interpretPath(mix uint8, key string) string {
	if mix&1 != 0 {
		key = strings.ReplaceAll(key, "%2F", "/")
	}
	if mix&2 != 0 {
		key = strings.ReplaceAll(key, `\`, "/")
	}
	if mix&4 != 0 {
		key = WithoutParameters(key)
	}
	for mix&8 != 0 && strings.Contains(key, "//") {
		key = strings.ReplaceAll(key, "//", "/")
	}
	return ResolveDots(key)
}

func FuzzAlternatePaths(f *testing.F) {
	for _, path := range []string{
		"admin/x", "/admin//b/", "a%5Cb%2F..%2Fadmin/x", `admin%2Fpublic\x`, "admin;a/b", `;a\b/admin`, "x/..;/admin",
	} {
		f.Add(path)
	}
	isAdmin := func(key string) bool { return strings.HasPrefix(key+"/", "/admin/") }
	f.Fuzz(func(t *testing.T, path string) {
		key := PathKey(ResolveDots("/" + path))
		paths, known := AlternatePaths(key)
		for mix := range uint8(16) {
			read := interpretPath(mix, key)
			if isAdmin(read) && !isAdmin(key) && known && !slices.ContainsFunc(paths, isAdmin) {
				t.Errorf("a backend reads %q as %q, which is not among %q", key, read, paths)
			}
		}
	})
}

func TestOnlyAmbiguousSegmentsGiveAlternatePaths(t *testing.T) {
	for key, want := range map[string][]string{"/a/b.c/": nil, "/a%25/b": nil, "/admin/public/a;b": {"/admin/public/a"}} {
		if got, known := AlternatePaths(key); !known || !slices.Equal(slices.Compact(got), want) {
			t.Errorf("%s gave %q, %v; want %q", key, got, known, want)
		}
	}
}
