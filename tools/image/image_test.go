package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const testTag = "localhost/berth:1.2.3"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program writes the smallest ELF file that has one segment.
func program(t *testing.T, base string, machine elf.Machine, segment elf.ProgType) string {
	t.Helper()
	header := elf.Header64{Machine: uint16(machine), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var content bytes.Buffer
	must(t, binary.Write(&content, binary.LittleEndian, header))
	must(t, binary.Write(&content, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
	path := filepath.Join(t.TempDir(), base)
	must(t, os.WriteFile(path, content.Bytes(), 0o600))
	return path
}

func TestImageHoldsThePrograms(t *testing.T) {
	out := filepath.Join(t.TempDir(), "new", "image.tar")
	programs := []string{program(t, "one", elf.EM_AARCH64, elf.PT_LOAD), program(t, "two", elf.EM_AARCH64, elf.PT_LOAD)}
	must(t, write(out, testTag, "arm64", "two", programs))

	tag, err := name.NewTag(testTag)
	must(t, err)
	image, err := tarball.ImageFromPath(out, &tag)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	if config.Architecture != "arm64" || !slices.Equal(config.Config.Entrypoint, []string{"/usr/bin/one"}) {
		t.Errorf("architecture %s and entrypoint %v, want arm64 and /usr/bin/one", config.Architecture, config.Config.Entrypoint)
	}

	var executables []string
	roots := x509.NewCertPool()
	files := tar.NewReader(mutate.Extract(image))
	for header, err := files.Next(); !errors.Is(err, io.EOF); header, err = files.Next() {
		must(t, err)
		if header.Typeflag == tar.TypeReg && header.Mode == 0o755 {
			executables = append(executables, header.Name)
		}
		if header.Name == "etc/ssl/certs/ca-certificates.crt" && header.Mode == 0o644 {
			text, err := io.ReadAll(files)
			must(t, err)
			roots.AppendCertsFromPEM(text)
		}
		if capable := header.PAXRecords["SCHILY.xattr.security.capability"] != ""; capable != (header.Name == "usr/bin/two-host") {
			t.Errorf("%s has a file capability: %t", header.Name, capable)
		}
	}
	if roots.Equal(x509.NewCertPool()) {
		t.Error("the image has no root certificates that every user can read")
	}
	if want := []string{"usr/bin/one", "usr/bin/two", "usr/bin/two-host"}; !slices.Equal(executables, want) {
		t.Errorf("executables are %v, want %v", executables, want)
	}
}

func TestImageIsReproducible(t *testing.T) {
	var archives [2][]byte
	for i := range archives {
		path := program(t, "one", elf.EM_X86_64, elf.PT_LOAD)
		must(t, os.Chtimes(path, time.Time{}, time.Unix(int64(i)*3600, 0)))
		out := filepath.Join(t.TempDir(), "image.tar")
		must(t, write(out, testTag, "amd64", "", []string{path}))
		var err error
		archives[i], err = os.ReadFile(out)
		must(t, err)
	}
	if !bytes.Equal(archives[0], archives[1]) {
		t.Error("the same program gave two different archives")
	}
}

func TestProgramThatCannotRunIsRefused(t *testing.T) {
	for want, path := range map[string]string{
		"not a Linux program":       "image_test.go",
		"its machine is EM_AARCH64": program(t, "arm", elf.EM_AARCH64, elf.PT_LOAD),
		"linked dynamically":        program(t, "dynamic", elf.EM_X86_64, elf.PT_INTERP),
	} {
		err := write(filepath.Join(t.TempDir(), "image.tar"), testTag, "amd64", "", []string{path})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error that says %q", path, err, want)
		}
	}
}
