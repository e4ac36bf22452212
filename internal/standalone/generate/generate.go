// Package generate implements `berth generate`. It renders a file that starts `berth run` when the host boots: a systemd
// unit or a static pod's manifest. The CLI calls [Unit] and [Pod]. The code is in generate.go, beside the two templates.
package generate

import (
	"cmp"
	_ "embed"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/berth-lb/berth/internal/standalone"
)

var (
	//go:embed berth.service.tmpl
	unitTemplate string
	//go:embed berth.yaml.tmpl
	podTemplate string
)

// Unit returns a systemd unit that runs `berth run` with the options, given the path of the berth binary.
func Unit(program string, options standalone.Options) (string, error) {
	if err := checkPath("--program", program); err != nil {
		return "", err
	}
	return render(unitTemplate, program, options)
}

// Pod returns the manifest of a static pod that runs `berth run` from the image, with the options.
func Pod(image string, options standalone.Options) (string, error) {
	// The image's name goes into YAML unescaped, so it may have only the characters of a registry, path, tag and
	// digest.
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/@-]*[A-Za-z0-9]$`).MatchString(image) {
		return "", fmt.Errorf("--image %q is not an image's name; write one such as registry.example.com/berth:1.0", image)
	}
	for _, m := range mountsOf(options) {
		// The image has the program in /usr/bin, and a volume there or above it would cover the program.
		if m.Path == "/" || isWithin("/usr/bin", m.Path) {
			return "", fmt.Errorf("mounting %s would hide the pod's own program; "+
				"keep Berth's files in a folder of their own, such as /etc/berth", m.Path)
		}
	}
	return render(podTemplate, image, options)
}

// render fills in a template. program is the path of the binary for a unit, and the image for a pod.
func render(text, program string, options standalone.Options) (string, error) {
	args, err := argsOf(options)
	if err != nil {
		return "", err
	}
	values := struct {
		Program string
		Args    []string
		Mounts  []mount
	}{program, args, mountsOf(options)}
	var out strings.Builder
	err = template.Must(template.New("").Parse(text)).Execute(&out, values)
	return out.String(), err
}

// argsOf turns the options back into flags of `berth run`. It refuses any value that would need escaping in a unit or in YAML.
func argsOf(options standalone.Options) ([]string, error) {
	if err := cmp.Or(options.Group.Validate(), options.Metrics.Validate()); err != nil {
		return nil, err
	}
	type pathFlag struct{ name, value string }
	var paths []pathFlag
	for _, file := range options.Paths {
		paths = append(paths, pathFlag{"--filename", file})
	}
	paths = append(paths, pathFlag{"--state-dir", options.StateDir})
	if options.Group.KeyFile != "" {
		paths = append(paths, pathFlag{"--key-file", options.Group.KeyFile})
	}
	if options.Metrics.TokenFile != "" {
		paths = append(paths, pathFlag{"--metrics-token-file", options.Metrics.TokenFile})
	}
	var args []string
	for _, flag := range paths {
		if err := checkPath(flag.name, flag.value); err != nil {
			return nil, err
		}
		args = append(args, flag.name+"="+path.Clean(flag.value))
	}
	for _, peer := range options.Group.Peers {
		args = append(args, "--peer="+peer.String())
	}
	if port := options.Group.Port; len(options.Group.Peers) > 0 && port != standalone.DefaultHeartbeatPort {
		args = append(args, "--heartbeat-port="+strconv.Itoa(int(port)))
	}
	if options.SharePorts {
		args = append(args, "--share-ports")
	}
	if options.Metrics.Address.IsValid() {
		args = append(args, "--metrics="+options.Metrics.Address.String())
	}
	return args, nil
}

// checkPath refuses a flag's path if it cannot be used at boot. The path must be absolute and on disk. It must have no
// character that systemd or the kubelet would expand, such as % or $.
func checkPath(flag, value string) error {
	if !regexp.MustCompile(`^/[A-Za-z0-9._+@/-]*$`).MatchString(value) {
		return fmt.Errorf("%s %q cannot be used at boot; give an absolute path of letters, digits and . _ + @ -", flag, value)
	}
	for _, volatile := range []string{"/run", "/var/run", "/dev/shm"} {
		if isWithin(path.Clean(value), volatile) {
			return fmt.Errorf("%s %s is under %s, which is empty after a power cut; choose a path on disk", flag, value, volatile)
		}
	}
	return nil
}

// isWithin reports whether the first path equals the second path or lies under it.
func isWithin(inner, outer string) bool {
	return inner == outer || strings.HasPrefix(inner, outer+"/")
}

// mount is a hostPath volume, which the pod sees at the same path as the host. berth.yaml.tmpl uses the fields by name.
type mount struct {
	Name, Path, Type string
	ReadOnly         bool
}

// mountsOf returns the volumes for the state folder, the manifests, the key and the token. Only the state folder is writable.
// A path that is inside an earlier volume gets no volume of its own.
func mountsOf(options standalone.Options) []mount {
	mounts := []mount{{Name: "state", Path: path.Clean(options.StateDir), Type: "DirectoryOrCreate"}}
	add := func(name, hostPath, pathType string) {
		if !slices.ContainsFunc(mounts, func(m mount) bool { return isWithin(hostPath, m.Path) }) {
			mounts = append(mounts, mount{Name: name, Path: hostPath, Type: pathType, ReadOnly: true})
		}
	}
	for i, file := range options.Paths {
		file = path.Clean(file)
		// Mount a manifest's whole folder. If only the file were mounted, the pod would not see an editor replace it.
		if slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(file)) {
			file = path.Dir(file)
		}
		add("manifests-"+strconv.Itoa(i+1), file, "Directory")
	}
	if key := options.Group.KeyFile; key != "" {
		add("key", path.Clean(key), "File")
	}
	if token := options.Metrics.TokenFile; token != "" {
		add("metrics-token", path.Clean(token), "File")
	}
	return mounts
}
