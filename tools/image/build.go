package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// netBindService is cap_net_bind_service=ep as Linux stores it: revision 2 with the effective flag, then bit 10 permitted.
const netBindService = "\x01\x00\x00\x02" + "\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// rootsFile is the first place where Go looks for the system's root certificates on Linux.
const rootsFile = "etc/ssl/certs/ca-certificates.crt"

// build makes an image of one layer, with the programs in /usr/bin and the public root certificates. It runs the first by default.
func build(arch, version, binder string, programs []string) (v1.Image, error) {
	files, err := pack(arch, binder, programs)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files)), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       "65532:65532",
			Env:        []string{"PATH=/usr/bin"},
			Entrypoint: []string{"/usr/bin/" + filepath.Base(programs[0])},
			Labels:     map[string]string{"org.opencontainers.image.version": version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// pack returns the layer as a tar file. It records no time and no owner, so that the layer depends only on its files.
func pack(arch, binder string, programs []string) ([]byte, error) {
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for _, dir := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/", "usr/", "usr/bin/"} {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}); err != nil {
			return nil, err
		}
	}
	roots := publicRoots()
	if err := archive.WriteHeader(&tar.Header{Name: rootsFile, Mode: 0o644, Size: int64(len(roots))}); err != nil {
		return nil, err
	}
	if _, err := archive.Write(roots); err != nil {
		return nil, err
	}
	for _, path := range programs {
		program, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if err := checkRunnable(program, arch); err != nil {
			return nil, fmt.Errorf("%s: %w; build it with CGO_ENABLED=0 GOOS=linux GOARCH=%s", path, err, arch)
		}
		header := &tar.Header{Name: "usr/bin/" + filepath.Base(path), Mode: 0o755, Size: int64(len(program))}
		headers := []*tar.Header{header}
		if filepath.Base(path) == binder {
			// Not a link, which would share the capability: a pod that drops it cannot start a file that has it.
			headers = append(headers, &tar.Header{Name: header.Name + "-host", Mode: header.Mode, Size: header.Size,
				PAXRecords: map[string]string{"SCHILY.xattr.security.capability": netBindService}})
		}
		for _, header := range headers {
			if err := archive.WriteHeader(header); err != nil {
				return nil, err
			}
			if _, err := archive.Write(program); err != nil {
				return nil, err
			}
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return files.Bytes(), nil
}

// publicRoots is Mozilla's root certificates as PEM. Compiled into the proxy, they would take memory even where no backend needs them.
// A PEM file cannot say that a root is distrusted from some date on, so such roots are left out.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// checkRunnable catches here what a node would report only as "exec format error" or "no such file".
func checkRunnable(program []byte, arch string) error {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return fmt.Errorf("not a Linux program (%w)", err)
	}
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	if machine, known := machines[arch]; !known || file.Machine != machine {
		return fmt.Errorf("its machine is %s, and the image is for %s", file.Machine, arch)
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return fmt.Errorf("it is linked dynamically, and the %s image has no C library", arch)
		}
	}
	return nil
}
