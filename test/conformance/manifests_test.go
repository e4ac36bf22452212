//go:build conformance

package conformance

import (
	"bytes"
	"io/fs"
	"regexp"
	"testing"
	"testing/fstest"

	"sigs.k8s.io/gateway-api/conformance"
)

// manifests gives the suite's own, but for the line that has CoreDNS forward to public resolvers.
// The tests ask only for names in its local zone, and the lab sends nothing outside.
func manifests(t *testing.T) fs.FS {
	files := fstest.MapFS{}
	must(t, fs.WalkDir(conformance.Manifests, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := conformance.Manifests.ReadFile(path)
		files[path] = &fstest.MapFile{Data: data}
		return err
	}))
	base := files["base/manifests.yaml"]
	local := regexp.MustCompile(`(?m)^ +forward \. .*\n`).ReplaceAll(base.Data, nil)
	if bytes.Equal(local, base.Data) {
		t.Fatal("base/manifests.yaml has no forward line to remove; check that its Corefile names no outside resolver")
	}
	base.Data = local
	return files
}
