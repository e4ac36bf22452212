package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func service(name string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {name: %s}\n", name)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

// summary lists each object as NAME@FILE, and then each finding as !FILE:LINE.
func summary(set *Set) string {
	var words []string
	for _, object := range set.Objects {
		words = append(words, object.Key.Name+"@"+filepath.ToSlash(object.At.File))
	}
	for _, finding := range set.Findings {
		words = append(words, "!"+filepath.ToSlash(finding.At.String()))
	}
	return strings.Join(words, " ")
}

// clockedReader is a Reader with a fake clock.
type clockedReader struct {
	t      *testing.T
	reader *Reader
	now    time.Time
}

// newClockedReader writes the files into a new working folder, and returns a reader of path.
func newClockedReader(t *testing.T, path string, files map[string]string) *clockedReader {
	t.Chdir(t.TempDir())
	for name, content := range files {
		write(t, name, content)
	}
	c := &clockedReader{t, must(NewReader([]string{path}, nil)), time.Unix(1, 0)}
	c.reader.Set()
	return c
}

// expectAfter scans, advances the clock by wait, scans again, and checks the summary of the Set.
func (c *clockedReader) expectAfter(wait time.Duration, want string) {
	c.t.Helper()
	c.reader.Refresh(c.now)
	c.now = c.now.Add(wait)
	c.reader.Refresh(c.now)
	if got := summary(c.reader.Set()); got != want {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestOnlyManifestsAreReadAndEachOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{
		".a.yaml", ".git/a.yaml", "a.yaml~", "#a.yaml#", "a.yaml.swp", "a.bak.yaml",
		"a_LOCAL_12.yaml", "README.md", "kustomization.yaml",
	} {
		write(t, name, "not: [valid")
	}
	write(t, "a.YAML", service("a"))
	write(t, "deep/er/b.yml", service("b"))
	check(t, os.Symlink("..", "deep/loop"))
	set := must(Load([]string{".", "a.YAML", Stdin}, strings.NewReader(service("c"))))
	if got := summary(set); got != "c@<stdin> a@a.YAML b@deep/er/b.yml" {
		t.Error(got)
	}
}

func TestConfigMapVolume(t *testing.T) {
	c := newClockedReader(t, ".", map[string]string{"..1/a.yaml": service("old"), "..2/a.yaml": service("new")})
	check(t, os.Symlink("..1", "..data"))
	check(t, os.Symlink("..data/a.yaml", "a.yaml"))
	c.expectAfter(settleTime, "old@a.yaml")
	check(t, os.Symlink("..2", "..next"))
	check(t, os.Rename("..next", "..data"))
	c.expectAfter(partialSaveTime, "new@a.yaml")
}

func TestASaveInProgressIsNotAccepted(t *testing.T) {
	whole := service("a") + service("b") + "spec: {}\n"
	c := newClockedReader(t, ".", map[string]string{"f.yaml": whole})
	for _, part := range []string{"", service("a"), whole[:20], service("a") + service("b")} {
		write(t, "f.yaml", part)
		c.expectAfter(partialSaveTime-1, "a@f.yaml b@f.yaml")
	}
	check(t, os.Remove("f.yaml"))
	c.expectAfter(partialSaveTime-1, "a@f.yaml b@f.yaml")
	write(t, "f.yaml", whole)
	c.expectAfter(partialSaveTime, "a@f.yaml b@f.yaml")
	if revision := c.reader.Set().Files[0].Revision; revision != 1 {
		t.Errorf("the file was accepted %d times", revision)
	}
	write(t, "f.yaml", service("a"))
	c.expectAfter(partialSaveTime, "a@f.yaml")
	check(t, os.Remove("f.yaml"))
	c.expectAfter(partialSaveTime, "")
}

func TestABrokenFileKeepsItsLastGoodVersion(t *testing.T) {
	c := newClockedReader(t, ".", map[string]string{"f.yaml": service("a"), "g.yaml": "["})
	c.expectAfter(0, "a@f.yaml !g.yaml:1")
	write(t, "f.yaml", service("b")+"spec: 1\n")
	write(t, "g.yaml", service("c"))
	c.expectAfter(partialSaveTime, "a@f.yaml c@g.yaml !f.yaml:5")
	write(t, "f.yaml", service("b"))
	c.expectAfter(partialSaveTime, "b@f.yaml c@g.yaml")
}

func TestAnObjectStaysInUseWhenItsFileIsCopiedOrRenamed(t *testing.T) {
	c := newClockedReader(t, ".", map[string]string{"m.yaml": service("a")})
	write(t, "copy.yaml", service("a"))
	c.expectAfter(settleTime, "a@m.yaml !copy.yaml:2")
	check(t, os.Remove("copy.yaml"))
	c.expectAfter(partialSaveTime, "a@m.yaml")
	check(t, os.Rename("m.yaml", "z.yaml"))
	c.expectAfter(settleTime, "a@m.yaml")
	c.expectAfter(partialSaveTime, "a@z.yaml")
}

func TestANamedFolderThatVanishesKeepsServing(t *testing.T) {
	c := newClockedReader(t, "etc", map[string]string{"etc/sub/f.yaml": service("a")})
	check(t, os.Rename("etc", "away"))
	c.expectAfter(partialSaveTime, "a@etc/sub/f.yaml !etc")
	check(t, os.Rename("away", "etc"))
	c.expectAfter(partialSaveTime, "a@etc/sub/f.yaml")
}

func TestALoopOfLinksIsNotBlamedOnPermissions(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.Symlink("a.yaml", "a.yaml"))
	findings := must(Load([]string{"."}, nil)).Findings
	if len(findings) != 1 || findings[0].Remedy != "repair it, or move it away" {
		t.Errorf("got %v", findings)
	}
}
