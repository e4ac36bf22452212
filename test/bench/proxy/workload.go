//go:build linux

package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"embed"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/template"
	"time"
)

//go:embed templates
var templates embed.FS

const (
	hostCount, pathsPerHost = 100, 10
	smallBody, largeBody    = 1 << 10, 1 << 20
	backendPort             = 8000
)

// workload is what every contender serves: a route for each path of each host, all to one backend.
type workload struct {
	Dir          string
	Hosts, Paths []string
	Backend      string
	Small        string
	// NginxHome is the folder that holds nginx's lib and sbin.
	NginxHome  string
	chain, key []byte
}

// ports are one contender's listeners. TCP is zero unless it is measured.
type ports struct{ HTTP, HTTPS, TCP uint16 }

func loopback(port uint16) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// newWorkload writes the files that all contenders share into dir.
// If oneRoute is set, the workload has one host with one path.
func newWorkload(dir, nginx string, oneRoute bool) (*workload, error) {
	hosts, paths := hostCount, pathsPerHost
	if oneRoute {
		hosts, paths = 1, 1
	}
	s := &workload{
		Dir:       dir,
		Backend:   loopback(backendPort),
		Small:     strings.Repeat("x", smallBody),
		NginxHome: filepath.Dir(filepath.Dir(nginx)),
	}
	for i := range hosts {
		s.Hosts = append(s.Hosts, fmt.Sprintf("team%03d.bench.test", i))
	}
	for i := range paths {
		s.Paths = append(s.Paths, fmt.Sprintf("/app%d", i))
	}
	if err := s.makeCertificate(); err != nil {
		return nil, err
	}
	return s, errors.Join(
		s.write("large", bytes.Repeat([]byte("x"), largeBody)),
		s.write("site.pem", bytes.Join([][]byte{s.chain, s.key}, nil)),
		s.render("load.lua", "load.lua", ports{}),
		s.render("backend.conf", "backend.conf", ports{}),
	)
}

// LoadedHost returns the host that receives the load.
// It is the middle host, so a proxy that tries routes in order pays its average cost.
func (s *workload) LoadedHost() string { return s.Hosts[len(s.Hosts)/2] }

func (s *workload) routeCount() int { return len(s.Hosts) * len(s.Paths) }

func (s *workload) makeCertificate() error {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	wanted := &x509.Certificate{
		DNSNames:  []string{"*.bench.test"},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().AddDate(1, 0, 0),
	}
	wanted.Subject.CommonName = "bench.test"
	signed, signErr := x509.CreateCertificate(rand.Reader, wanted, wanted, &private.PublicKey, private)
	encoded, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	s.chain = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	s.key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})
	return errors.Join(signErr, encodeErr)
}

func (s *workload) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *workload) write(name string, content []byte) error {
	return os.WriteFile(s.path(name), content, 0o600)
}

// templateData is what a template sees.
type templateData struct {
	*workload
	ports
}

func (s *workload) render(name, source string, listeners ports) error {
	parsed, err := template.New(source).Funcs(template.FuncMap{
		"rank": func(host, path int) int { return host*len(s.Paths) + path + 1 },
	}).ParseFS(templates, "templates/"+source)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := parsed.Execute(&text, templateData{s, listeners}); err != nil {
		return err
	}
	return s.write(name, text.Bytes())
}
